"""Merging datasets by class name."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..structures.colors import get_distinct_color
from ..structures.instances import INSTANCE_KEYS, UNKNOWN_INSTANCE
from ..structures.label_space import BACKGROUND, LEVELS, LabelSpace, Level
from .dataset import PartDataset
from .formats.class_file import convert_to_fields
from .records import AnnotationLoader, DatasetDict, map_ids
from .splits import sort_splits


@dataclass(frozen=True, slots=True)
class RemappedLoader:
    """Reads in the label space of the image's own dataset, and converts to the merged one."""

    loader: AnnotationLoader
    source_labels: LabelSpace
    tables: Mapping[str, np.ndarray]  # for each level, source id -> merged id, void included
    hides_object_instances: bool

    @property
    def source(self) -> str:
        return self.loader.source

    @property
    def instance_levels(self) -> tuple[str, ...]:
        return self.loader.instance_levels

    def read(self, labels: LabelSpace, instances: bool = False) -> dict[str, np.ndarray]:
        maps = self.loader.read(self.source_labels, instances)
        if self.hides_object_instances and (ids := maps.get(INSTANCE_KEYS["objects"])) is not None:
            ids[ids > 0] = UNKNOWN_INSTANCE
        return maps | {level: map_ids(maps[level], self.tables[level]) for level in LEVELS}


def merge_datasets(datasets: Sequence[PartDataset]) -> PartDataset:
    """Concatenate each split. An image file that occurs twice keeps its last labels and split."""
    labels = merge_label_spaces([dataset.labels for dataset in datasets])
    merged = PartDataset("+".join(dataset.name for dataset in datasets), labels, {})
    has_labeled_objects = any(d.instance_levels and not d.has_implied_objects for d in datasets)
    last_indices = {
        os.path.realpath(record["file_name"]): index
        for index, dataset in enumerate(datasets)
        for records in dataset.splits.values()
        for record in records
    }
    splits: dict[str, dict[str, DatasetDict]] = {}
    for index, dataset in enumerate(datasets):
        merged.notes += [f"{dataset.name}: {note}" for note in dataset.notes]
        for reason, names in dataset.skipped.items():
            merged.skip(reason, *names)
        for split, errors in dataset.errors.items():
            merged.errors.setdefault(split, []).extend(errors)
        tables = {level: _build_table(dataset.labels[level], labels[level]) for level in LEVELS}
        # Implied object instances would contradict the labeled ones of another dataset.
        hides_objects = has_labeled_objects and dataset.has_implied_objects
        for split, records in dataset.splits.items():
            by_id = splits.setdefault(split, {})
            for record in records:
                if last_indices[os.path.realpath(record["file_name"])] != index:
                    merged.skip("labels that a later dataset replaces", record["file_name"])
                    continue
                record = record.copy()
                if dataset.labels != labels or hides_objects:
                    loader = RemappedLoader(record["masks"], dataset.labels, tables, hides_objects)
                    record["masks"] = loader
                    record.pop("sem_seg_file_name", None)  # its ids are not the merged ones
                while record["image_id"] in by_id:
                    record["image_id"] = f"{dataset.name}/{record['image_id']}"
                by_id[record["image_id"]] = record
    merged.splits = sort_splits({split: list(by_id.values()) for split, by_id in splits.items()})
    return merged


def merge_label_spaces(spaces: Sequence[LabelSpace]) -> LabelSpace:
    """Return the union by name. The first space keeps its ids, colors and flips."""
    fields: dict[str, Any] = {"groups": {}, "colors": {}, "animate": [], "connected": []}
    for level in LEVELS:
        first = spaces[0][level]
        added = (name for s in spaces for name in s[level].names if name.lower() != BACKGROUND)
        fields[level] = list(dict.fromkeys([*first.names, *added]))
        for space in reversed(spaces):
            fields["colors"] |= _get_custom_colors(space[level])
        fields["colors"] |= dict(zip(first.names, first.colors, strict=True))
    for space in spaces:
        source = convert_to_fields(space)
        fields["animate"] += source["animate"]
        fields["connected"] += source["connected"]
        for prefix in {name.rpartition("/")[0] for name in space.parts.names} - {""}:
            members = fields["groups"].setdefault(prefix, [])
            members += source["groups"].get(prefix, [prefix])

    # The first space that has both classes of a pair decides whether flips swap them.
    spaces = [*spaces, LabelSpace.from_names(**fields)]
    flips = [
        pair
        for level in LEVELS
        for index, space in enumerate(spaces)
        for pair in space[level].flip_pairs
        if not any(set(pair) <= set(earlier[level].names) for earlier in spaces[:index])
    ]
    return LabelSpace.from_names(**fields, flips=flips)


def _get_custom_colors(level: Level) -> dict[str, tuple[int, int, int]]:
    """Return the colors that are not defaults, which would repeat those of other datasets."""
    foreground = [i for i in range(len(level)) if i != level.background]
    return {
        level.names[i]: level.colors[i]
        for rank, i in enumerate(foreground)
        if level.colors[i] != get_distinct_color(rank)
    }


def _build_table(source: Level, target: Level) -> np.ndarray:
    ids = {name: i for i, name in enumerate(target.names)}
    table = [ids.get(name, target.background) for name in source.names]
    return np.array([*table, target.void], target.dtype)
