"""Instance id maps: the ground truth's conventions, and the instances predicted in one image."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

# For each level, the key of its (H, W) instance id map beside the label maps.
INSTANCE_KEYS = {"parts": "part_instances", "objects": "object_instances"}
# In a ground-truth id map (uint16), 0 is no instance, and this marks crowds and unknown pixels.
UNKNOWN_INSTANCE = 65535


@dataclass(frozen=True)
class InstanceSet:
    """The N disjoint, non-empty instances of one level in one image, by descending score.

    An object's score estimates the probability that it matches a ground-truth instance of its class
    at an IoU above 0.5. A part's score estimates the fraction of its pixels that have its class.
    """

    ids: np.ndarray  # (H, W) int32: 0 is no instance, and i + 1 is row i of the other fields
    classes: np.ndarray  # (N,) class ids
    scores: np.ndarray  # (N,) in 0..1
    boxes: np.ndarray  # (N, 4) x0, y0, x1, y1, where x1 and y1 are exclusive
    areas: np.ndarray  # (N,) pixels
    parents: np.ndarray  # (N,) a part's row in the object set; -1 for none, and for objects

    def __len__(self) -> int:
        return len(self.classes)

    @classmethod
    def from_id_map(
        cls,
        ids: np.ndarray,
        classes: np.ndarray,
        scores: np.ndarray,
        parents: np.ndarray | None = None,
    ) -> Self:
        """Sort by score and drop instances without pixels. Id i + 1 has row i of the arguments."""
        areas = np.bincount(ids.ravel(), minlength=len(classes) + 1)[1:]
        order = np.argsort(-scores, kind="stable")
        order = order[areas[order] > 0]
        new_ids = np.zeros(len(classes) + 1, np.int32)
        new_ids[order + 1] = np.arange(1, len(order) + 1)
        ids = new_ids.take(ids)
        windows = ndimage.find_objects(ids, len(order)) if len(order) else []
        boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in windows], np.int64)
        parents = np.full(len(classes), -1) if parents is None else parents
        return cls(
            ids, classes[order], scores[order], boxes.reshape(-1, 4), areas[order], parents[order]
        )
