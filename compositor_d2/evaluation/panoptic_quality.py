"""PQ (Kirillov et al., 2019) and PartPQ (de Geus et al., 2021) over foreground classes.

Both are computed from (4, K) counts: true positives, false positives, false negatives, and the sum
of the true positives' IoUs in `IOU_UNIT`.
"""

from collections import Counter
from functools import lru_cache

import numpy as np

from ..structures.label_space import LabelSpace
from .matching import MATCH_IOU, NO_CLASS, Matching
from .metrics import IOU_UNIT, divide


def classify_predictions(matching: Matching) -> tuple[np.ndarray, np.ndarray]:
    """(P,) bool each: the true positives and the false positives."""
    matched = matching.pair_predictions[matching.compute_ious() > MATCH_IOU]
    return _classify(matching, matched, matching.ignored_areas)


def count_panoptic_matches(matching: Matching, class_count: int) -> np.ndarray:
    """The (4, K) counts of PQ for one image."""
    ious = matching.compute_ious()
    is_match = ious > MATCH_IOU
    return _count_matches(
        matching,
        matching.pair_predictions[is_match],
        ious[is_match],
        matching.target_classes,
        matching.ignored_areas,
        class_count,
    )


def count_part_panoptic_matches(
    matching: Matching, target_parts: np.ndarray, predicted_parts: np.ndarray, labels: LabelSpace
) -> np.ndarray:
    """The (4, K) counts of PartPQ, given the (R,) part columns of the joint histogram.

    As in the `panoptic-parts` package, a class with fewer than two parts keeps its mask IoU, and
    an instance of another class that has no part label is a crowd of that class.
    """
    _, target_ids, predicted_ids, areas = matching.overlaps
    target_classes, class_count = matching.target_classes, len(labels.objects)
    has_part = (target_parts != labels.parts.background) & (target_parts != labels.parts.void)
    uses_parts = (target_classes != NO_CLASS) & _find_classes_with_parts(labels)[target_classes]
    is_crowd = uses_parts & (np.bincount(target_ids, has_part) == 0)
    on_crowd = is_crowd[target_ids] & (
        target_classes[target_ids] == matching.predicted_classes[predicted_ids]
    )

    ious = matching.compute_ious()
    is_match = (ious > MATCH_IOU) & ~is_crowd[matching.pair_targets]
    targets, predictions = matching.pair_targets[is_match], matching.pair_predictions[is_match]

    # A match is evaluated on the whole image, except ignored pixels, crowds of its class, and
    # the pixels of its ground-truth instance that have no part.
    crowd_areas = np.bincount(
        target_classes[is_crowd], matching.target_areas[is_crowd], class_count
    )
    evaluated_areas = (
        areas[~matching.ignored].sum()
        - crowd_areas[target_classes[targets]]
        - np.bincount(target_ids, areas * ~has_part)[targets]
    )
    target_match = _invert(targets, len(target_classes))[target_ids]
    predicted_match = _invert(predictions, len(matching.predicted_classes))[predicted_ids]
    is_shared = target_match == predicted_match
    inside = (target_match >= 0) & has_part
    outside = (predicted_match >= 0) & ~is_shared & ~matching.ignored & ~on_crowd

    # Within a predicted instance, background means "no part": a miss, but no false positive.
    background, void = labels.parts.background, labels.parts.void
    predicted_parts = np.where(predicted_parts == background, void, predicted_parts)
    part_ious = _compute_mean_ious(
        np.append(target_match[inside], predicted_match[outside]),
        np.append(target_parts[inside], np.full(outside.sum(), background)),
        np.append(
            np.where(is_shared, predicted_parts, background)[inside], predicted_parts[outside]
        ),
        np.append(areas[inside], areas[outside]),
        evaluated_areas,
        background,
        void,
    )
    crowd_overlaps = np.bincount(predicted_ids, areas * on_crowd, len(matching.predicted_classes))
    return _count_matches(
        matching,
        predictions,
        np.where(uses_parts[targets], part_ious, ious[is_match]),
        target_classes[~is_crowd],
        matching.ignored_areas + crowd_overlaps,
        class_count,
    )


def compute_panoptic_quality(counts: np.ndarray) -> dict[str, np.ndarray]:
    """(K,) percentages, with NaN for a class that has neither instances nor false positives."""
    true_positives, false_positives, false_negatives, iou_sums = counts
    denominator = true_positives + (false_positives + false_negatives) / 2
    iou_sums = iou_sums / IOU_UNIT
    return {
        "PQ": 100 * divide(iou_sums, denominator),
        "SQ": 100 * divide(iou_sums, np.maximum(true_positives, denominator > 0)),
        "RQ": 100 * divide(true_positives, denominator),
    }


def _classify(
    matching: Matching, matched: np.ndarray, ignored_areas: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    is_true = _invert(matched, len(ignored_areas)) >= 0
    is_false = ~is_true & (2 * ignored_areas <= matching.predicted_areas)
    is_false[0] = False
    return is_true, is_false


def _count_matches(
    matching: Matching,
    matched: np.ndarray,
    ious: np.ndarray,
    target_classes: np.ndarray,
    ignored_areas: np.ndarray,
    class_count: int,
) -> np.ndarray:
    _, is_false = _classify(matching, matched, ignored_areas)
    matched_classes = matching.predicted_classes[matched]
    counts = np.zeros((4, class_count), np.int64)
    counts[0] = np.bincount(matched_classes, minlength=class_count)
    counts[1] = np.bincount(matching.predicted_classes[is_false], minlength=class_count)
    counts[2] = np.bincount(target_classes[target_classes != NO_CLASS], minlength=class_count)
    counts[2] -= counts[0]
    np.add.at(counts[3], matched_classes, np.rint(ious * IOU_UNIT).astype(np.int64))
    return counts


def _compute_mean_ious(
    matches: np.ndarray,
    target_parts: np.ndarray,
    predicted_parts: np.ndarray,
    areas: np.ndarray,
    evaluated_areas: np.ndarray,
    background: int,
    void: int,
) -> np.ndarray:
    """(M,) mean IoUs over the labels that occur. Evaluated pixels in no row are background."""
    intersections, unions = np.zeros((2, len(evaluated_areas), void + 1))
    is_correct = target_parts == predicted_parts
    np.add.at(intersections, (matches, target_parts), areas * is_correct)
    np.add.at(unions, (matches, target_parts), areas)
    np.add.at(unions, (matches, predicted_parts), areas * ~is_correct)
    remainders = evaluated_areas - np.bincount(matches, areas, len(evaluated_areas))
    intersections[:, background] += remainders
    unions[:, background] += remainders
    label_counts = np.count_nonzero(unions[:, :void], axis=1)
    return (intersections / np.maximum(unions, 1)).sum(1) / np.maximum(label_counts, 1)


def _invert(ids: np.ndarray, id_count: int) -> np.ndarray:
    """(id_count,) the index of each id in `ids`, or -1."""
    indices = np.full(id_count, -1)
    indices[ids] = np.arange(len(ids))
    return indices


@lru_cache(maxsize=4)
def _find_classes_with_parts(labels: LabelSpace) -> np.ndarray:
    """(K,) bool: the object classes that have at least two parts."""
    part_counts = Counter(parent for parents in labels.parents for parent in parents)
    # Every object class is also a parent of the background part.
    return np.array([part_counts[i] > 2 for i in range(len(labels.objects))])
