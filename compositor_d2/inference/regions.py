"""The objects and parts of one result, as rows of `regions.csv`."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..structures.instances import InstanceSet
from ..structures.label_space import Level
from ..utils.csv_io import escape_cell
from ..utils.runs import find_runs
from .segmentation import Segmentation

REGION_COLUMNS = (
    *("image", "instance", "parent", "class", "score", "area", "x0", "y0", "x1", "y1"),
    *("level", "stem", "frame", "track"),
)


def build_region_rows(
    result: Segmentation, name: str, stem: str, frame: int | None, min_score: float
) -> Iterator[Sequence[object]]:
    """Yield a row for each instance or, for a model without instances, each class present.

    An object's number is its id in the instance map, and the parts' numbers continue from there.
    """
    name, stem, number = escape_cell(name), escape_cell(stem), 0
    for level in reversed(result.maps):
        class_names = result.labels[level].names
        instances = (result.instance_sets or {}).get(level)
        if instances is None:
            regions = measure_classes(
                result.maps[level], result.confidence[level], result.labels[level]
            )
            for index, score, area, box in regions:
                if score >= min_score:
                    fields = escape_cell(class_names[index]), f"{score:.4f}", area, *box
                    yield name, None, None, *fields, level, stem, frame, None
            continue
        for row in range(len(instances)):
            number += 1
            parent = int(instances.parents[row])
            object_row = row if level == "objects" else parent
            tracks = result.track_ids
            track = None if tracks is None or object_row < 0 else tracks[object_row]
            yield (
                *(name, number, parent + 1 or None),
                *_format_instance(instances, row, class_names),
                *(level, stem, frame, track),
            )


def measure_classes(
    label_map: np.ndarray, confidence: np.ndarray, level: Level
) -> Iterator[tuple[int, float, int, tuple[int, int, int, int]]]:
    """Yield the id, mean confidence, area and box of each foreground class in an (H, W) map."""
    ids, starts, lengths = find_runs(label_map)
    areas = np.bincount(ids, lengths)
    totals = np.bincount(ids, np.add.reduceat(confidence.ravel(), starts))
    y, x = np.divmod(starts, label_map.shape[1])
    for index in np.flatnonzero(areas).tolist():
        if index != level.background:
            runs = np.flatnonzero(ids == index)
            box = x[runs].min(), y[runs[0]], (x[runs] + lengths[runs]).max(), y[runs[-1]] + 1
            yield index, totals[index] / areas[index], int(areas[index]), box


def _format_instance(instances: InstanceSet, row: int, names: Sequence[str]) -> list[object]:
    name, score = escape_cell(names[instances.classes[row]]), f"{instances.scores[row]:.4f}"
    return [name, score, instances.areas[row], *instances.boxes[row]]
