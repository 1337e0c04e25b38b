"""Train configs at an equal budget, evaluate them with and without occlusion, in one table.

    python benchmarks/compare.py --data DATA r50 "r50 SEED 1" baselines/dual --budget KEY VALUE ...

A row is `[TITLE:] CONFIG [KEY VALUE ...]`. `@FILE` stands for a file's lines, one argument each.
Run it again to resume. Tables with the same `--output` share their runs.
"""

import argparse
import hashlib
import json
import os
import shlex
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from filelock import FileLock
from tabulate import tabulate

from compositor_d2 import UserError, get_config
from compositor_d2.config.keys import get_config_values
from compositor_d2.data.occlusion import write_occluded
from compositor_d2.data.readers import open_dataset
from compositor_d2.inference.model_loading import load_model
from compositor_d2.utils.parallel import get_cpu_count
from compositor_d2_cli import report_user_errors

TRAIN_NET = Path(__file__).parents[1] / "train_net.py"
OBJECT_MODEL = "baselines/deeplabv3plus_objects"
COLUMNS = {
    "parts": "Parts",
    "objects": "Objects",
    "occluded_parts": "Parts, occluded",
    "occluded_objects": "Objects, occluded",
    "sqIoU": "Part sqIoU",
    "mIoU_small": "Part mIoU_small",
    "PQ": "PQ",
    "PartPQ": "PartPQ",
    "parameters": "Parameters (M)",
    "iteration": "Iteration (ms)",
}


class Comparison:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.dataset = args, open_dataset(args.data)
        self.directory = args.output / self.dataset.name
        self.directory.mkdir(parents=True, exist_ok=True)
        self.budget = ["PARTS.DATA", args.data, *shlex.split(" ".join(args.budget))]

    def build_table(self) -> str:
        rows = [self._parse_row(row) for row in self.args.rows]
        with ThreadPoolExecutor(self.args.jobs) as pool:
            results = list(pool.map(lambda row: self._measure_row(*row[1:]), rows))
        columns = [key for key in COLUMNS if any(result.get(key) is not None for result in results)]
        return tabulate(
            [
                [row[0].replace("|", r"\|"), *map(result.get, columns)]
                for row, result in zip(rows, results, strict=True)
            ],
            ["Model", *map(COLUMNS.__getitem__, columns)],
            "pipe",
            ["", *(".0f" if key == "iteration" else ".2f" for key in columns)],
            disable_numparse=[0],
        )

    def _parse_row(self, row: str) -> tuple[str, str, list[str]]:
        title, _, command = row.rpartition(": ")
        config, *opts = shlex.split(command)
        get_config(config, [*self.budget, *opts])  # report an invalid row before any training
        return title or row, config, opts

    def _measure_row(self, config: str, opts: list[str]) -> dict[str, float | None]:
        run = self._train_model(config, opts)
        model = load_model(get_config(run / "model_final.pth", ["MODEL.DEVICE", "cpu"]))
        logged = map(json.loads, (run / "metrics.json").read_text().splitlines())
        seconds = [line["time"] for line in logged if "time" in line]
        clean = _read_results(run)
        result = {level: clean[level]["mIoU"] for level in model.levels}
        result |= {key: clean.get("parts", {}).get(key) for key in ("sqIoU", "mIoU_small")}
        result |= {key: clean.get("instances", {}).get(key) for key in ("PQ", "PartPQ")}
        result["parameters"] = sum(p.numel() for p in model.parameters()) / 1e6
        result["iteration"] = 1000 * statistics.median(seconds) if seconds else None
        if self.args.occlusion:
            occluded = self._evaluate_occluded(run, config, opts)
            result |= {f"occluded_{level}": occluded[level]["mIoU"] for level in model.levels}
        return result

    def _train_model(self, config: str, opts: list[str]) -> Path:
        opts = [*self.budget, *opts]
        cfg = get_config(config, opts)
        run = self.directory / f"{Path(config).stem}-{_hash_config(cfg)}"
        meta_arch = META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)
        if meta_arch.needs_object_model(cfg) and not cfg.MODEL.PARTS.OBJECT_MODEL.WEIGHTS:
            # One object model serves the whole table, with the budget's backbone.
            backbone = ["MODEL.PARTS.TIMM.NAME", cfg.MODEL.PARTS.TIMM.NAME]
            weights = self._train_model(OBJECT_MODEL, backbone) / "model_final.pth"
            opts += ["MODEL.PARTS.OBJECT_MODEL.WEIGHTS", str(weights)]
        self._run_train_net(run, "--config-file", config, "--resume", *opts)
        return run

    def _evaluate_occluded(self, run: Path, config: str, opts: list[str]) -> dict[str, Any]:
        occluders = open_dataset(self.args.occluders or self.args.data)
        data = self.directory / f"occluded-by-{occluders.name}"
        with FileLock(f"{data}.lock"):
            if not data.exists():
                write_occluded(self.dataset, data, 1, occluders)
        overrides = ["PARTS.DATA", str(data), "MODEL.WEIGHTS", str(run / "model_final.pth")]
        self._run_train_net(
            run / data.name, "--config-file", config, "--eval-only", *self.budget, *opts, *overrides
        )
        return _read_results(run / data.name)

    def _run_train_net(self, directory: Path, *arguments: str) -> None:
        """Run `train_net.py`, unless it has already completed in `directory`."""
        directory.mkdir(exist_ok=True)
        with FileLock(directory / ".lock"):
            if (directory / "results.json").exists():
                return
            print(f"Running in {directory}", file=sys.stderr)
            threads = {"OMP_NUM_THREADS": str(max(get_cpu_count() // self.args.jobs, 1))}
            command = [sys.executable, str(TRAIN_NET), *arguments, "OUTPUT_DIR", str(directory)]
            process = subprocess.run(
                command, capture_output=True, text=True, env=threads | os.environ
            )
            if process.returncode:
                raise UserError(f"the run in {directory} failed:\n{process.stderr[-2000:]}")


def _hash_config(cfg: CfgNode) -> str:
    """Hash the keys that differ from the defaults, so that a changed row gets a new directory."""
    values, defaults = (get_config_values(each, *each) for each in (cfg, get_config("base")))
    changed = {key: x for key, x in values.items() if x != defaults[key] and key != "OUTPUT_DIR"}
    changed["PARTS.DATA"] = Path(cfg.PARTS.DATA).name
    return hashlib.sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()[:8]


def _read_results(directory: Path) -> dict[str, Any]:
    return json.loads((directory / "results.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
        fromfile_prefix_chars="@",
    )
    add = parser.add_argument
    add("rows", nargs="+", metavar="ROW")
    add("--data", required=True, help="a dataset's path or a benchmark's name")
    add(
        "--budget",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY VALUE",
        help="config overrides for every row",
    )
    add("--occluders", metavar="DATA", help="the source of the occluders (default: --data)")
    add(
        "--occlusion",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="also evaluate at occlusion level 1",
    )
    add("--output", type=Path, default=Path("output/compare"), metavar="DIR")
    add("--jobs", type=int, default=1, help="the number of parallel runs")
    args = parser.parse_intermixed_args()
    with report_user_errors():
        comparison = Comparison(args)
        table = comparison.build_table()
        (comparison.directory / "table.md").write_text(f"{table}\n", encoding="utf-8")
        print(table)


if __name__ == "__main__":
    main()
