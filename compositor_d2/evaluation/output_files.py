"""The two files that an evaluation writes, and which evaluations may replace them."""

import json
import re
from pathlib import Path

from ..utils.file_io import write_atomically
from ..utils.output_guard import guard_outputs
from .results import Results

RESULTS_FILE, REPORT_FILE = "results.json", "report.html"
# What was evaluated. Both files record it, and only an evaluation of that source replaces them.
MODEL, SAVED_PREDICTIONS = "model", "saved_predictions"

_SIGNATURES = {
    RESULTS_FILE: rb'\n  "images": \d+,\s+"small": {\s+"area_below"',
    REPORT_FILE: rb'<section id="scores">\s+<h2>(Scores|Metrics)</h2>\s+<table class="large">',
}
_SOURCE = re.compile(rb'(?:\n  "source": |<meta name="source" content=)"(\w+)"')
_HEADER_BYTES = 2**16  # signatures and sources precede the classes and the images


def guard_evaluation_outputs(
    directory: str | Path, option: str = "OUTPUT_DIR", source: str = MODEL
) -> None:
    """Raise if an evaluation into `directory` would replace a file of another origin."""

    def is_own_output(path: Path) -> bool:
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
        if not re.search(_SIGNATURES[path.name], header):
            return False
        if recorded := _SOURCE.search(header):
            return recorded[1].decode() == source
        # Version 0.2 recorded no source. Beside a log or a config, the files are a run's.
        is_run = any(path.with_name(name).exists() for name in ("log.txt", "config.yaml"))
        return source == MODEL or not is_run

    guard_outputs([Path(directory, name) for name in _SIGNATURES], is_own_output, option)


def write_outputs(directory: Path, results: Results, report: str) -> None:
    contents = {RESULTS_FILE: json.dumps(results, indent=2) + "\n", REPORT_FILE: report}
    for name, text in contents.items():
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8", errors="replace")
