"""Masks whose ids are a flat list of categories, as in Pascal VOC and `load_sem_seg`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from ...errors import UserError
from ...structures.colors import Color
from ...structures.instances import INSTANCE_KEYS, UNKNOWN_INSTANCE
from ...structures.label_space import LEVELS, LabelSpace, Level
from ..records import map_ids
from .categories import Target
from .category_names import Category
from .implied_objects import group_nearby_parts
from .mask_decoding import read_instance_mask
from .mask_files import MaskEncoding


@dataclass(frozen=True)
class CategoryTable:
    """How the masks of a dataset are decoded, and the classes that their ids denote."""

    categories: Level
    encoding: MaskEncoding
    class_ids: Mapping[str, np.ndarray]  # for each level, category id -> class id, void included

    @classmethod
    def build(
        cls,
        categories: Sequence[Category],
        colors: Sequence[Color],
        encoding: MaskEncoding,
        targets: Mapping[Category, Target],
        labels: LabelSpace,
    ) -> Self:
        rows = []
        for level, class_id in (
            *map(targets.__getitem__, categories),
            ("parts", labels.parts.void),
        ):
            if level == "objects":
                rows.append((labels.parts.background, class_id))
            elif class_id == labels.parts.background:
                rows.append((class_id, labels.objects.background))
            elif class_id == labels.parts.void or len(labels.parents[class_id]) > 1:
                rows.append((class_id, labels.objects.void))
            else:
                rows.append((class_id, labels.parents[class_id][0]))
        class_ids = {v: np.array(rows)[:, i].astype(labels[v].dtype) for i, v in enumerate(LEVELS)}
        names = tuple(category.name for category in categories)
        return cls(Level(names, tuple(colors), tuple(range(len(names)))), encoding, class_ids)


@dataclass(frozen=True, slots=True)
class CategoryMaskLoader:
    """One category mask and, optionally, a mask of the categories' instances."""

    source: str
    table: CategoryTable
    instance_file: str | None = None

    @property
    def instance_levels(self) -> tuple[str, ...]:
        return LEVELS if self.instance_file else ()

    def read(self, labels: LabelSpace, instances: bool = False) -> dict[str, np.ndarray]:
        categories = self.table.encoding.read(self.source, self.table.categories)
        maps = {level: map_ids(categories, self.table.class_ids[level]) for level in LEVELS}
        if not (instances and self.instance_file):
            return maps
        ids = read_instance_mask(self.instance_file)
        if ids.shape != categories.shape:
            raise UserError(
                f"{self.instance_file} and {self.source} differ in size; export them again"
            )
        is_part = maps["parts"] != labels.parts.background
        ids[maps["parts"] == labels.parts.void] = UNKNOWN_INSTANCE
        part_ids = ids * is_part
        last_id = int(ids.max(initial=0, where=ids != UNKNOWN_INSTANCE))
        object_ids = self._imply_objects(part_ids, maps["objects"], labels, last_id)
        return maps | {
            INSTANCE_KEYS["parts"]: part_ids,
            INSTANCE_KEYS["objects"]: np.where(is_part, object_ids, ids),
        }

    def _imply_objects(
        self, part_ids: np.ndarray, objects: np.ndarray, labels: LabelSpace, last_id: int
    ) -> np.ndarray:
        """Return each part pixel's object id, above `last_id`: the masks do not link them."""
        table = np.full(UNKNOWN_INSTANCE + 1, UNKNOWN_INSTANCE, np.uint16)
        windows = ndimage.find_objects(part_ids * (part_ids != UNKNOWN_INSTANCE))
        ids = np.flatnonzero([window is not None for window in windows]) + 1
        boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in filter(None, windows)])
        classes = np.zeros(len(table), objects.dtype)
        classes[part_ids] = objects
        groups = group_nearby_parts(boxes.reshape(-1, 4), classes[ids], part_ids.shape)
        # Objects that are categories have instances of their own, whose parts are unknown.
        class_ids = self.table.class_ids
        labeled = class_ids["objects"][class_ids["parts"] == labels.parts.background]
        is_implied = ~np.isin(classes[ids], [*labeled, labels.objects.void])
        table[ids[is_implied]] = last_id + groups[is_implied]
        return table.take(part_ids)
