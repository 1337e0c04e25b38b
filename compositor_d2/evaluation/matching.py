"""Matching of predicted and ground-truth instances, from the joint histogram of an image's maps."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..structures.instances import UNKNOWN_INSTANCE
from ..structures.label_space import Level

MATCH_IOU = 0.5
NO_CLASS = -1


class Overlaps(NamedTuple):
    """One level's columns of the joint histogram: R rows, each a combination of map values."""

    target_classes: np.ndarray
    target_ids: np.ndarray
    predicted_ids: np.ndarray
    areas: np.ndarray


@dataclass(frozen=True)
class Matching:
    """G ground-truth ids and P predicted ids. Index 0 of each axis is "no instance"."""

    overlaps: Overlaps  # with a ground-truth id of 0 in ignored rows
    ignored: np.ndarray  # (R,) bool
    target_classes: np.ndarray  # (G,) NO_CLASS for an unused id
    target_areas: np.ndarray  # (G,)
    predicted_classes: np.ndarray  # (P,)
    predicted_areas: np.ndarray  # (P,)
    ignored_areas: np.ndarray  # (P,) the part of each predicted area that is ignored
    # The overlapping pairs of equal class, sorted by ground-truth id and then by predicted id.
    pair_targets: np.ndarray
    pair_predictions: np.ndarray
    intersections: np.ndarray

    def compute_ious(self, exclude_ignored: bool = True) -> np.ndarray:
        """The IoU of each pair."""
        areas = self.predicted_areas - exclude_ignored * self.ignored_areas
        totals = self.target_areas[self.pair_targets] + areas[self.pair_predictions]
        return self.intersections / (totals - self.intersections)


def compute_joint_histogram(
    maps: Mapping[str, np.ndarray],
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each distinct combination of values in (H, W) maps, as (R,) columns, and its (R,) area.

    Label maps are long runs of one value, so one comparison per map is the only full-size work.
    """
    flat_maps = [label_map.ravel() for label_map in maps.values()]
    starts = _find_run_starts(flat_maps)
    lengths = np.diff(starts, append=flat_maps[0].size)
    runs = [flat_map[starts] for flat_map in flat_maps]
    order = np.lexsort(runs)
    runs = [column[order] for column in runs]
    rows = _find_run_starts(runs)
    columns = {key: column[rows].astype(np.int64) for key, column in zip(maps, runs, strict=True)}
    return columns, np.add.reduceat(lengths[order], rows)


def match_instances(overlaps: Overlaps, predicted_classes: np.ndarray, level: Level) -> Matching:
    """Intersect the instances of one image. Predicted id i + 1 has `predicted_classes[i]`.

    A ground-truth instance has the foreground class of most of its pixels. Void pixels, crowds
    and foreground pixels without an instance are ignored.
    """
    classes, target_ids, predicted_ids, areas = overlaps
    foreground = classes != level.background
    ignored = (classes == level.void) | (target_ids == UNKNOWN_INSTANCE)
    ignored |= foreground & (target_ids == 0)
    target_ids = np.where(ignored, 0, target_ids)

    target_classes = np.full(target_ids.max() + 1, NO_CLASS)
    ids, candidates, votes = _sum_pairs(target_ids, classes, areas * (foreground & ~ignored))
    order = np.lexsort((-votes, ids))
    winners = order[_find_run_starts([ids[order]])] if len(ids) else order
    target_classes[ids[winners]] = candidates[winners]
    ignored |= (target_ids > 0) & (target_classes[target_ids] == NO_CLASS)
    target_ids[ignored] = 0

    predicted_classes = np.concatenate([[NO_CLASS], predicted_classes]).astype(np.int64)
    comparable = (target_ids > 0) & (target_classes[target_ids] == predicted_classes[predicted_ids])
    return Matching(
        overlaps._replace(target_ids=target_ids),
        ignored,
        target_classes,
        np.bincount(target_ids, areas),
        predicted_classes,
        np.bincount(predicted_ids, areas, len(predicted_classes)),
        np.bincount(predicted_ids, areas * ignored, len(predicted_classes)),
        *_sum_pairs(target_ids, predicted_ids, areas * comparable),
    )


def _find_run_starts(columns: list[np.ndarray]) -> np.ndarray:
    """Index 0, and each index at which any column differs from its previous element."""
    changed = np.zeros(len(columns[0]), bool)
    changed[0] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(changed)


def _sum_pairs(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sorted distinct pairs that have a positive weight, and the total weight of each."""
    positive = weights > 0
    keys, inverse = np.unique((first << 32 | second)[positive], return_inverse=True)
    return keys >> 32, keys & (2**32 - 1), np.bincount(inverse, weights[positive])
