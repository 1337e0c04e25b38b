"""All instance metrics of one image, from one pass over its maps."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from ..structures.instances import INSTANCE_KEYS, InstanceSet
from ..structures.label_space import LabelSpace, Level
from .average_precision import DETECTION, compute_average_precision, list_detections
from .matching import NO_CLASS, Overlaps, compute_joint_histogram, match_instances
from .panoptic_quality import (
    classify_predictions,
    compute_panoptic_quality,
    count_panoptic_matches,
    count_part_panoptic_matches,
)

COMPONENTS = "connected_components"
# For each key of results.json that holds instance metrics, the level that it evaluates.
INSTANCE_TASKS = {"instances": "objects", "part_instances": "parts", COMPONENTS: "objects"}


@dataclass
class InstanceStatistics:
    """One task's statistics over any number of images."""

    counts: np.ndarray  # (1, 4, K) for PQ, or (2, 4, K) for PQ and PartPQ
    detections: list[tuple[str, bytes]]  # each image's id and `DETECTION` rows

    def __iadd__(self, other: "InstanceStatistics") -> Self:
        self.counts += other.counts
        self.detections += other.detections
        return self

    def compute_class_metrics(self) -> dict[str, np.ndarray]:
        """(K,) columns: metrics in percent, and the number of ground-truth instances."""
        instance_counts = self.counts[0, 0] + self.counts[0, 2]
        columns = compute_panoptic_quality(self.counts[0])
        if len(self.counts) > 1:
            columns["PartPQ"] = compute_panoptic_quality(self.counts[1])["PQ"]
        if self.detections:
            # Sorted by image id, so that equal scores have one order for any process count.
            rows = np.frombuffer(b"".join(rows for _, rows in sorted(self.detections)), DETECTION)
            if not np.isnan(rows["score"]).any():  # saved instances may have no scores
                columns |= compute_average_precision(rows, instance_counts)
        return columns | {"instances": instance_counts}


def evaluate_instances(
    image_id: str,
    ground_truth: Mapping[str, np.ndarray],
    predicted_parts: np.ndarray | None,
    instance_sets: Mapping[str, InstanceSet],
    labels: LabelSpace,
) -> tuple[dict[str, InstanceStatistics], dict[str, np.ndarray]]:
    """Evaluate the instance sets of one image, which are keyed by `INSTANCE_TASKS`.

    Returns the statistics of each task that the ground truth has instances for, and for each level
    (3, N) calibration samples: the scores, the outcomes that they estimate, and a weight of 0 or 1.
    """
    maps = {**ground_truth, **{f"predicted_{task}": x.ids for task, x in instance_sets.items()}}
    if predicted_parts is not None:
        maps["predicted_parts"] = predicted_parts
    columns, areas = compute_joint_histogram(maps)

    statistics, samples = {}, {}
    for task, instances in instance_sets.items():
        level, predicted_ids = INSTANCE_TASKS[task], columns[f"predicted_{task}"]
        if level == "parts":
            samples[level] = _sample_part_precision(
                instances, predicted_ids, columns[level], areas, labels.parts
            )
        if INSTANCE_KEYS[level] not in columns:
            continue
        overlaps = Overlaps(columns[level], columns[INSTANCE_KEYS[level]], predicted_ids, areas)
        matching = match_instances(overlaps, instances.classes, labels[level])
        counts = [count_panoptic_matches(matching, len(labels[level]))]
        if level == "objects" and predicted_parts is not None:
            part_columns = columns["parts"], columns["predicted_parts"]
            counts.append(count_part_panoptic_matches(matching, *part_columns, labels))
        statistics[task] = InstanceStatistics(np.stack(counts), [])
        if task == COMPONENTS:
            continue
        rows = list_detections(matching, instances.scores)
        statistics[task].detections.append((image_id, rows.tobytes()))
        if level == "objects":
            is_true, is_false = classify_predictions(matching)
            weights = (is_true | is_false)[1:] & ~np.isnan(instances.scores)
            samples[level] = np.stack([instances.scores, is_true[1:], weights])
    return statistics, samples


def find_connected_components(label_map: np.ndarray, level: Level) -> InstanceSet:
    """The baseline: each 8-connected region of one foreground class is an instance."""
    ids = np.zeros(label_map.shape, np.int32)
    classes: list[int] = []
    for class_id in np.flatnonzero(np.bincount(label_map.ravel())).tolist():
        if class_id != level.background:
            mask = label_map == class_id
            count, components = cv2.connectedComponents(mask.view(np.uint8))
            np.add(components, len(classes), out=ids, where=mask)
            classes += [class_id] * (count - 1)
    return InstanceSet.from_id_map(ids, np.array(classes, np.int64), np.ones(len(classes)))


def classify_instances(
    ids: np.ndarray, label_map: np.ndarray, level: Level
) -> tuple[InstanceSet, np.ndarray]:
    """The instances of an (H, W) id map with their majority classes, and their ids in that map."""
    columns, areas = compute_joint_histogram({"ids": ids, "classes": label_map})
    overlaps = Overlaps(columns["classes"], columns["ids"], np.zeros_like(areas), areas)
    classes = match_instances(overlaps, np.zeros(0), level).target_classes
    source_ids = np.flatnonzero(classes != NO_CLASS)
    new_ids = np.zeros(columns["ids"].max() + 1, np.int32)
    new_ids[source_ids] = np.arange(1, len(source_ids) + 1)
    scores = np.ones(len(source_ids))
    return InstanceSet.from_id_map(new_ids.take(ids), classes[source_ids], scores), source_ids


def _sample_part_precision(
    parts: InstanceSet,
    predicted_ids: np.ndarray,
    target_classes: np.ndarray,
    areas: np.ndarray,
    level: Level,
) -> np.ndarray:
    """A part's outcome is the fraction of its labeled pixels that have its class."""
    is_correct = target_classes == np.append(NO_CLASS, parts.classes)[predicted_ids]
    correct, labeled = (
        np.bincount(predicted_ids, areas * selected, len(parts) + 1)[1:]
        for selected in (is_correct, target_classes != level.void)
    )
    return np.stack([parts.scores, correct / np.maximum(labeled, 1), labeled > 0])
