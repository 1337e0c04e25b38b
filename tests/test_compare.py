"""`benchmarks/compare.py`, as a user runs it."""

import json
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest

from compositor_d2 import get_config
from compositor_d2_cli import main
from tests.conftest import NARROW

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run_comparison(synthetic_data, tmp_path, monkeypatch, capsys):
    """Returns the table's rows and the started commands, which run in this process."""

    def run(*rows):
        started = []

        def train_net(command, **_):
            started.append(command)
            main(["train", *command[2:]])
            return subprocess.CompletedProcess(command, 0)

        budget = [*NARROW, "SOLVER.MAX_ITER", 5, "MODEL.DEVICE", "cpu"]
        options = ["--data", synthetic_data, "--output", tmp_path, "--budget", *budget]
        arguments = ["compare.py", *rows, *options]
        monkeypatch.setattr("sys.argv", list(map(str, arguments)))
        monkeypatch.setattr("subprocess.run", train_net)
        runpy.run_path(str(ROOT / "benchmarks/compare.py"), run_name="__main__")
        lines = (tmp_path / synthetic_data.name / "table.md").read_text().splitlines()
        header, _, *body = ([cell.strip() for cell in line[1:-1].split(" | ")] for line in lines)
        return [dict(zip(header, row, strict=True)) for row in body], started

    return run


def test_a_table_has_the_metrics_of_each_run_and_resumes(run_comparison, tmp_path):
    [first], started = run_comparison("1 | b: baselines/unet")
    [run] = tmp_path.glob("*/unet-*")
    clean, occluded = (
        json.loads(path.read_text()) for path in [run / "results.json", *run.glob("*/results.json")]
    )
    assert len(started) == 2 and first["Model"] == r"1 \| b" and "Objects" not in first
    assert float(first["Parts"]) == pytest.approx(clean["parts"]["mIoU"], abs=0.005)
    assert float(first["Parts, occluded"]) == pytest.approx(occluded["parts"]["mIoU"], abs=0.005)
    for name in ("PQ", "PartPQ"):
        assert float(first[name]) == pytest.approx(clean["instances"][name], abs=0.005)

    # The object model is trained once, for the row that needs it and as a row.
    rows, started = run_comparison(
        "baselines/unet", "baselines/float", "baselines/deeplabv3plus_objects"
    )
    assert len(started) == 4 and rows[0]["Parts"] == first["Parts"]
    assert float(rows[1]["Parameters (M)"]) > 1.5 * float(rows[2]["Parameters (M)"])
    assert len(run_comparison("baselines/unet SEED 1", "--no-occlusion")[1]) == 1


@pytest.mark.parametrize(
    "table", sorted(ROOT.glob("benchmarks/tables/[!b]*.txt")), ids=lambda x: x.stem
)
def test_the_table_files_name_existing_configs_and_keys(table):
    rows = [
        shlex.split(line.rpartition(": ")[2])
        for line in table.read_text().splitlines()
        if ": " in line
    ]
    assert len(rows) > 1 and all(get_config(config, opts) for config, *opts in rows)
