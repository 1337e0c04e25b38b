"""Readers of saved predictions: label maps, and instance id maps with their scores."""

import csv
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from ..data.formats.mask_files import MaskEncoding, are_binary, read_instance_mask
from ..errors import UserError
from ..inference.manifest import INSTANCES_DIRECTORY, MANIFEST_FILE, REGIONS_FILE, get_map_name
from ..structures.instances import InstanceSet
from ..structures.label_space import Level
from ..utils.csv_io import escape_cell
from .instance_metrics import classify_instances


@dataclass(frozen=True)
class LabelMapReader:
    """The label maps of one level."""

    paths: dict[str, str]  # by image id
    level: Level
    encoding: MaskEncoding
    class_ids: np.ndarray | None  # for each saved id, the dataset's id; None if they are equal

    @classmethod
    def open(
        cls,
        directory: Path,
        kind: str,
        stems: dict[str, str],
        level: Level,
        names: list[str] | None,
    ) -> Self:
        """`names` are the predicted classes in id order, where a manifest records them."""
        paths = {key: str(directory / get_map_name(kind, stem)) for key, stem in stems.items()}
        if names is None:
            is_binary = len(level) == 2 and are_binary(list(paths.values()), len(paths))
            return cls(paths, level, MaskEncoding(colored=True, binary=is_binary), None)
        if sorted(names) != sorted(level.names):
            predicted, labeled = (
                ", ".join(sorted(set(first) - set(second))[:5]) or "none"
                for first, second in ((names, level.names), (level.names, names))
            )
            raise UserError(
                f"{directory / MANIFEST_FILE}: the predicted {kind} are not the dataset's. "
                f"Only predicted: {predicted}. Only in the dataset: {labeled}."
            )
        class_ids = np.array([*map(level.names.index, names), level.void], level.dtype)
        return cls(paths, level, MaskEncoding(), None if tuple(names) == level.names else class_ids)

    def read(self, image_id: str, ground_truth: np.ndarray) -> np.ndarray:
        path = self.paths[image_id]
        label_map = self.encoding.read(path, self.level)
        _check_shape(path, label_map, ground_truth)
        if self.class_ids is not None:
            label_map = self.class_ids.take(label_map)
        if (is_void := label_map == self.level.void).any():
            # Skipping these pixels would reward a model for omitting the difficult ones.
            if (ground_truth[is_void] != self.level.void).any():
                raise UserError(
                    f"{path}: has the ignore value (255 or 65535) on labeled pixels; "
                    f"predict a class from 0 to {len(self.level) - 1} there"
                )
            label_map = np.where(is_void, self.level.dtype(self.level.background), label_map)
        return label_map


@dataclass(frozen=True)
class InstanceReader:
    """Object instances. Each has the class of most of its pixels in the predicted object map."""

    directory: Path
    stems: dict[str, str]  # by image id
    scores: dict[str, dict[int, float]] | None  # by escaped stem and id; None without regions.csv

    @classmethod
    def open(cls, directory: Path, stems: dict[str, str]) -> Self:
        path = directory / REGIONS_FILE
        return cls(directory, stems, _read_scores(path) if path.is_file() else None)

    def read(self, image_id: str, objects: np.ndarray, level: Level) -> InstanceSet:
        stem = self.stems[image_id]
        path = str(self.directory / get_map_name(INSTANCES_DIRECTORY, stem))
        ids = read_instance_mask(path)
        _check_shape(path, ids, objects)
        instances, saved_ids = classify_instances(ids, objects, level)
        if self.scores is None:
            return replace(instances, scores=np.full(len(instances), np.nan))
        try:
            scores = [self.scores.get(escape_cell(stem), {})[i] for i in saved_ids.tolist()]
        except KeyError as error:
            raise UserError(
                f"{self.directory / REGIONS_FILE} has no row for instance {error} of {path}"
            ) from None
        return InstanceSet.from_id_map(instances.ids, instances.classes, np.array(scores))


def _read_scores(path: Path) -> dict[str, dict[int, float]]:
    scores: dict[str, dict[int, float]] = defaultdict(dict)
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        rows = csv.DictReader(file)
        try:
            for row in rows:
                if row.get("level", "objects") == "objects":
                    if not 0 <= (score := float(row["score"])) <= 1:
                        raise ValueError(score)
                    scores[escape_cell(row["stem"])][int(row["instance"])] = score
        except (csv.Error, AttributeError, KeyError, TypeError, ValueError):
            raise UserError(
                f"{path}, line {rows.line_num}: expected the comma-separated columns 'stem', "
                "'instance' (an integer) and 'score' (from 0 to 1)"
            ) from None
    return scores


def _check_shape(path: str, prediction: np.ndarray, ground_truth: np.ndarray) -> None:
    if prediction.shape != ground_truth.shape:
        actual, expected = (f"{x.shape[1]} x {x.shape[0]}" for x in (prediction, ground_truth))
        raise UserError(
            f"{path}: is {actual}, but its ground truth is {expected}; "
            "save it at the size of the image, upright by its EXIF tag"
        )
