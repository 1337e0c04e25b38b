"""The content of `results.json`, and its tables for a terminal."""

import logging
import math
from typing import Any

import numpy as np
from tabulate import tabulate

from ..structures.label_space import LEVELS, LabelSpace
from .calibration import summarize_calibration
from .error_analysis import OUTCOMES
from .instance_metrics import COMPONENTS, INSTANCE_TASKS
from .metrics import SMALL_AREA, compute_level_metrics, compute_mean, find_small_classes
from .state import EvaluationState

logger = logging.getLogger(__name__)

Results = dict[str, Any]
Metrics = dict[str, dict[str, float]]  # task -> metric -> value, NaN if it is undefined


def summarize_state(state: EvaluationState, labels: LabelSpace) -> Results:
    """Plain values only, with None for a metric that has nothing to average."""
    results: Results = {}
    columns = {level: x.compute_class_metrics() for level, x in state.confusions.items()}
    small_classes = {}
    for level in columns:
        names, background = labels[level].names, labels[level].background
        means = compute_level_metrics(columns[level], labels, level)
        if not np.delete(columns[level]["images"], background).any():
            # Background alone would give an empty prediction an mIoU of 100.
            logger.warning("The ground truth of %s has no foreground: no mean is defined.", level)
            means = dict.fromkeys(means, math.nan)
        results[level] = _replace_nans(means)
        small_classes[level] = [names[i] for i in find_small_classes(columns[level], background)]
    for task, level in INSTANCE_TASKS.items():
        if task in state.instances:
            metrics = state.instances[task].compute_class_metrics()
            means = {name: compute_mean(x) for name, x in metrics.items() if name != "instances"}
            results[task] = _replace_nans(means)
            if task != COMPONENTS:
                columns.setdefault(level, {}).update(metrics)
    for level, counts in state.outcomes.items():
        outcomes = dict(zip(OUTCOMES, counts.numpy(), strict=True))
        results["errors"] = {name: int(x.sum()) for name, x in outcomes.items()}
        columns[level] |= outcomes
    if kinds := sorted(kind for kind, bins in state.calibration.items() if bins.any()):
        results["calibration"] = {x: summarize_calibration(state.calibration[x]) for x in kinds}
    return results | {
        "images": state.image_count,
        "small": {"area_below": SMALL_AREA, **small_classes},
        "classes": {level: _transpose(x, labels[level].names) for level, x in columns.items()},
    }


def flatten_results(results: Results) -> Metrics:
    """The form that Detectron2's hooks and writers accept."""
    tasks = {x: results[x] for x in (*LEVELS, *INSTANCE_TASKS, "errors") if x in results}
    if "calibration" in results:
        tasks["calibration"] = {kind: x["ECE"] for kind, x in results["calibration"].items()}
    return {
        task: {name: math.nan if x is None else float(x) for name, x in metrics.items()}
        for task, metrics in tasks.items()
    }


def format_tables(results: Results) -> str:
    """A table of classes for each level, then the error analysis, calibration and the means."""
    tables = dict(results["classes"])
    if "errors" in results:
        tables["error analysis"] = {"parts": results["errors"]}
    if "calibration" in results:
        errors = {kind: x["ECE"] for kind, x in results["calibration"].items()}
        tables["calibration"] = {"ECE": errors}
    tables["instance metrics"] = {x: results[x] for x in INSTANCE_TASKS if x in results}
    tables[""] = {level: results[level] for level in LEVELS if level in results}
    return "\n\n".join(_format_table(title, rows) for title, rows in tables.items() if rows)


def _format_table(title: str, rows: dict[str, dict[str, float | None]]) -> str:
    headers = list(dict.fromkeys(key for row in rows.values() for key in row))
    return tabulate(
        [[name, *map(row.get, headers)] for name, row in rows.items()],
        headers=[title, *headers],
        floatfmt=".2f",
        missingval="-",
        numalign="right",
        disable_numparse=[0],  # a class named "1e3" stays text
    )


def _transpose(columns: dict[str, np.ndarray], names: tuple[str, ...]) -> Results:
    return {
        name: _replace_nans({key: column[i].item() for key, column in columns.items()})
        for i, name in enumerate(names)
    }


def _replace_nans(metrics: dict[str, float]) -> dict[str, float | None]:
    return {name: None if math.isnan(value) else value for name, value in metrics.items()}
