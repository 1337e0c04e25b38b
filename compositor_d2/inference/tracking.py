"""Stable instance ids across the frames of a video."""

import numpy as np
from pycocotools import mask as mask_utils

from ..structures.instances import InstanceSet

_TRACK = np.dtype([("id", int), ("class", int), ("box", float, 4), ("age", int)])


class InstanceTracker:
    """Matches each frame's instances to the tracks of their class by box IoU.

    A track keeps its last box, and ends after `max_age` consecutive frames without a match.
    """

    def __init__(self, min_iou: float = 0.2, max_age: int = 15) -> None:
        self.min_iou, self.max_age = min_iou, max_age
        self._tracks = np.zeros(0, _TRACK)
        self._next_id = 1

    def update(self, instances: InstanceSet) -> np.ndarray:
        """Return the (N,) track ids of the next frame's instances. Ids start at 1."""
        from scipy.optimize import linear_sum_assignment  # slow to import, and only for video

        previous, current = self._tracks, np.zeros(len(instances), _TRACK)
        corners = instances.boxes
        current["class"] = instances.classes
        current["box"] = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
        if len(current) and len(previous):
            iou = mask_utils.iou(current["box"].copy(), previous["box"].copy(), [0] * len(previous))
            is_allowed = (iou >= self.min_iou) & (current["class"][:, None] == previous["class"])
            # The discount makes an instance prefer its live track to a lost one that it passes.
            affinity = iou * is_allowed * np.where(previous["age"], 0.5, 1)
            rows, columns = linear_sum_assignment(affinity, maximize=True)
            is_match = is_allowed[rows, columns]
            current["id"][rows[is_match]] = previous["id"][columns[is_match]]
            previous = np.delete(previous, columns[is_match])

        new_rows = np.flatnonzero(current["id"] == 0)
        current["id"][new_rows] = self._next_id + np.arange(len(new_rows))
        self._next_id += len(new_rows)
        previous["age"] += 1
        self._tracks = np.concatenate([current, previous[previous["age"] <= self.max_age]])
        return current["id"].copy()
