"""Rasterizing the annotations of one image into label maps and instance id maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pycocotools import mask as mask_utils

from ...errors import UserError
from ...structures.instances import INSTANCE_KEYS, UNKNOWN_INSTANCE
from ...structures.label_space import LEVELS, LabelSpace
from .distant_pieces import find_distant_pieces
from .implied_objects import group_nearby_parts
from .outlines import RLE, Outline, decode_window

MAX_BOX_AREA = 2 * 10**9  # pixels in the bounding boxes of one image, which bound the time
_KEYS = (*LEVELS, *(INSTANCE_KEYS[level] for level in LEVELS))


class Annotation(NamedTuple):
    level: str
    class_id: int  # at the part level, this may also be background or void
    outline: Outline
    is_crowd: bool = False
    group: str | None = None  # shared by an object and its parts, where the file links them


@dataclass(frozen=True, slots=True)
class AnnotationRasterizer:
    """Paints small shapes above large ones, and each object below its own parts."""

    source: str
    height: int
    width: int
    annotations: tuple[Annotation, ...]
    # The object classes whose instances the dataset labels. Other objects are implied by parts.
    labeled_objects: frozenset[int] = frozenset()

    @property
    def instance_levels(self) -> tuple[str, ...]:
        return () if all(annotation.is_crowd for annotation in self.annotations) else LEVELS

    def read(self, labels: LabelSpace, instances: bool = False) -> dict[str, np.ndarray]:
        size = self.height, self.width
        rles = [annotation.outline.encode(*size, self.source) for annotation in self.annotations]
        boxes = mask_utils.toBbox(rles) if rles else np.zeros((0, 4))  # x, y, width, height
        if boxes[:, 2:].prod(1).sum() > MAX_BOX_AREA:
            raise UserError(
                f"{self.source}: the shapes' bounding boxes exceed the limit of "
                f"{MAX_BOX_AREA:,} pixels in total; merge the shapes, or use a mask directory"
            )
        areas = [int(mask_utils.area(rle)) for rle in rles]
        parts = [
            i
            for i, (level, class_id, *_) in enumerate(self.annotations)
            if areas[i] and level == "parts"
            if class_id not in (labels.parts.background, labels.parts.void)
        ]
        parents = self._find_parents(parts, rles, areas, labels)
        depths = np.array(areas, float)
        for part, parent in parents.items():
            depths[parent] = max(depths[parent], areas[part] + 0.5)

        maps = {v: np.full(size, labels[v].background, labels[v].dtype) for v in LEVELS}
        object_ids = {}
        if instances:
            maps |= {key: np.zeros(size, np.uint16) for key in INSTANCE_KEYS.values()}
            object_ids = self._imply_objects([i for i in parts if i not in parents], boxes, labels)
        piece_ids = iter(range(len(areas) + 1, UNKNOWN_INSTANCE))
        separable = {i for i in parts if instances and not self.annotations[i].is_crowd}
        for index in np.argsort(-depths, kind="stable").tolist():
            if areas[index]:
                window, mask = decode_window(rles[index])
                implied_id = object_ids.get(index, UNKNOWN_INSTANCE)
                values = self._get_values(index, parents.get(index), implied_id, labels)
                for key, canvas in maps.items():
                    np.copyto(canvas[window], values[_KEYS.index(key)], where=mask)
                if index in separable:
                    for piece, piece_id in zip(find_distant_pieces(mask), piece_ids, strict=False):
                        maps[INSTANCE_KEYS["parts"]][window][piece] = piece_id
        return maps

    def _get_values(
        self, index: int, parent: int | None, implied_id: int, labels: LabelSpace
    ) -> tuple[int, int, int, int]:
        """Return what annotation `index` paints into the maps of `_KEYS`."""
        level, class_id, *_ = self.annotations[index]
        instance_id = self._get_instance_id(index)
        if level == "objects":
            return labels.parts.background, class_id, 0, instance_id
        if class_id == labels.parts.background:
            return class_id, labels.objects.background, 0, 0
        if class_id == labels.parts.void:
            return class_id, labels.objects.void, UNKNOWN_INSTANCE, UNKNOWN_INSTANCE
        if parent is not None:
            parent_class = self.annotations[parent].class_id
            return class_id, parent_class, instance_id, self._get_instance_id(parent)
        if len(labels.parents[class_id]) > 1:
            return class_id, labels.objects.void, instance_id, UNKNOWN_INSTANCE
        return class_id, labels.parents[class_id][0], instance_id, implied_id

    def _imply_objects(
        self, parts: Sequence[int], boxes: np.ndarray, labels: LabelSpace
    ) -> dict[int, int]:
        """Return object instance ids for parts that no object shape covers, where they follow."""
        keys: dict[int, object] = {}
        unlabeled: dict[int, int] = {}  # part index -> object class
        for index in parts:
            _, class_id, _, is_crowd, group = self.annotations[index]
            object_class = labels.parents[class_id][0]
            if not is_crowd and object_class not in self.labeled_objects:
                unlabeled[index] = object_class
            elif not is_crowd and group is not None:
                keys[index] = object_class, group
        corners = boxes[list(unlabeled)].reshape(-1, 2, 2).cumsum(1).reshape(-1, 4)
        classes, size = np.array([*unlabeled.values()]), (self.height, self.width)
        keys |= zip(unlabeled, group_nearby_parts(corners, classes, size).tolist(), strict=True)
        ids = {key: len(self.annotations) + index + 1 for index, key in keys.items()}
        return {index: ids[key] for index, key in keys.items()}

    def _get_instance_id(self, index: int) -> int:
        return UNKNOWN_INSTANCE if self.annotations[index].is_crowd else index + 1

    def _find_parents(
        self, parts: Sequence[int], rles: Sequence[RLE], areas: Sequence[int], labels: LabelSpace
    ) -> dict[int, int]:
        """Map each part's index to its group's object, else to the one that covers most of it."""
        objects = [
            i for i, annotation in enumerate(self.annotations) if annotation.level == "objects"
        ]
        if not objects:
            return {}
        objects.sort(key=areas.__getitem__)  # of two that cover a part, the smaller one is on top
        object_rles = [rles[i] for i in objects]
        classes = np.array([self.annotations[i].class_id for i in objects])
        groups = np.array([self.annotations[i].group for i in objects], object)
        parents = {}
        for i, scores in zip(
            parts, compute_coverage([rles[i] for i in parts], object_rles), strict=True
        ):
            _, class_id, _, _, group = self.annotations[i]
            if group is not None:
                scores += 2 * (groups == group)
            scores *= np.isin(classes, labels.parents[class_id])
            if scores.any():
                parents[i] = objects[scores.argmax()]
        return parents


def compute_coverage(parts: list[RLE], objects: list[RLE]) -> np.ndarray:
    """Return the (parts, objects) fractions of each part that each object covers."""
    if not parts or not objects:
        return np.zeros((len(parts), len(objects)))
    return mask_utils.iou(
        parts, objects, [True] * len(objects)
    )  # "crowd" divides by the part's area
