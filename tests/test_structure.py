"""Imports run one way."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import compositor_d2
from compositor_d2_cli import COMMANDS

PACKAGE = Path(compositor_d2.__file__).parent
# A module imports only from its own top-level package, and from those of a lower rank.
RANKS = {
    name: rank
    for rank, names in enumerate(
        [
            ["errors"],
            ["structures"],
            ["utils"],
            ["config"],
            ["checkpoint", "hook"],
            ["layers", "visualizer"],
            ["data"],
            ["modeling"],
            ["inference"],
            ["solver", "evaluation"],
            ["olaf", "engine"],
        ]
    )
    for name in names
}


def test_imports_run_one_way():
    violations = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                target = (node.module or node.names[0].name).split(".")[0]
                if target != parts[0] and RANKS[target] >= RANKS[parts[0]]:
                    violations.append(f"{'/'.join(parts)} imports {target}")
    assert violations == []


def test_the_library_never_imports_the_command_line():
    assert [
        path for path in PACKAGE.rglob("*.py") if b"compositor_d2_cli" in path.read_bytes()
    ] == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["train_net.py"],
        *(["-c", "from compositor_d2_cli import main; main()", *c] for c in [[], *zip(COMMANDS)]),
    ],
)
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", *arguments, "--help"]
    result = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout.startswith("usage: compositor-d2") and "argparse" in imported
    assert not imported & {"torch", "numpy", "detectron2", "compositor_d2"}
