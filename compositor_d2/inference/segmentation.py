"""The result of `Segmenter` for one image."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image
from torch import Tensor

from ..errors import UserError
from ..structures.instances import InstanceSet
from ..structures.label_space import LEVELS, LabelSpace
from ..structures.predictions import Proposals
from ..visualizer import overlay
from .tracking import InstanceTracker


class PartProposal(NamedTuple):
    part: str
    score: float
    object: str | None  # the class that it was composed into; None if no object was detected
    mask: np.ndarray  # bool, on a coarse grid that spans the image


@dataclass(frozen=True, eq=False)
class Instance:
    """One object, or one part."""

    name: str
    score: float
    box: tuple[int, int, int, int]  # x0, y0, x1, y1, where x1 and y1 are exclusive
    area: int  # pixels
    id: int  # its value in `id_map`
    id_map: np.ndarray = field(repr=False)  # of all the instances of its level
    parts: list["Instance"] = field(default_factory=list, repr=False)
    track_id: int | None = None  # of an object in a video

    @property
    def mask(self) -> np.ndarray:
        """(H, W) bool. It is computed on each access, so that a crowd needs little memory."""
        x0, y0, x1, y1 = self.box
        mask = np.zeros(self.id_map.shape, bool)
        mask[y0:y1, x0:x1] = self.id_map[y0:y1, x0:x1] == self.id
        return mask


class ArrayMapping(Mapping[str, np.ndarray]):
    """A NumPy view of a mapping of CPU tensors, which keeps a lazy mapping lazy."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = tensors

    def __getitem__(self, key: str) -> np.ndarray:
        return self._tensors[key].numpy()

    def __contains__(self, key: object) -> bool:
        return key in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)


@dataclass(frozen=True)
class Segmentation:
    parts: np.ndarray | None  # (H, W) class ids; None for a level that the model does not predict
    objects: np.ndarray | None
    image: np.ndarray = field(repr=False)
    labels: LabelSpace = field(repr=False)
    proposals: Proposals | None = field(default=None, repr=False)
    # For each level, the (H, W) float32 probability of the predicted class.
    confidence: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    instance_sets: dict[str, InstanceSet] | None = field(default=None, repr=False)
    track_ids: np.ndarray | None = field(default=None, repr=False)  # one per object, in a video

    @property
    def part_names(self) -> list[str]:
        return list(self.labels.parts.names)

    @property
    def object_names(self) -> list[str]:
        return list(self.labels.objects.names)

    @property
    def maps(self) -> dict[str, np.ndarray]:
        return {level: ids for level in LEVELS if (ids := getattr(self, level)) is not None}

    def get_mask(self, name: str) -> np.ndarray:
        """The (H, W) bool mask of a part or object class. "background" is the objects' class."""
        masks = {
            class_name: (label_map, class_id)
            for level, label_map in self.maps.items()
            for class_id, class_name in enumerate(self.labels[level].names)
        }
        if name not in masks:
            closest = ", ".join(difflib.get_close_matches(str(name), masks, cutoff=0))
            raise UserError(f"the model predicts no class '{name}'; the closest are {closest}")
        label_map, class_id = masks[name]
        return label_map == class_id

    @property
    def instance_ids(self) -> np.ndarray | None:
        """(H, W) int32: 0 is no instance, and i + 1 is `instances[i]`."""
        return self.instance_sets["objects"].ids if self.instance_sets else None

    @cached_property
    def instances(self) -> list[Instance] | None:
        """The objects, each with its parts, by descending score."""
        if not self.instance_sets:
            return None
        objects = self._list_instances(self.instance_sets["objects"], "objects", self.track_ids)
        if (part_set := self.instance_sets.get("parts")) is not None:
            parts = self._list_instances(part_set, "parts")
            for part, parent in zip(parts, part_set.parents, strict=True):
                if parent >= 0:
                    objects[parent].parts.append(part)
        return objects

    def filter_instances(self, min_score: float) -> Self:
        """Drop the objects and parts that score below `min_score`, and dropped objects' parts.

        The label maps are unchanged.
        """
        if not self.instance_sets:
            return self
        # Sets are sorted by score, so the kept objects are a prefix and keep their indices.
        object_count = int((self.instance_sets["objects"].scores >= min_score).sum())
        instance_sets = {
            level: _select_instances(x, (x.scores >= min_score) & (x.parents < object_count))
            for level, x in self.instance_sets.items()
        }
        track_ids = None if self.track_ids is None else self.track_ids[:object_count]
        return replace(self, instance_sets=instance_sets, track_ids=track_ids)

    @property
    def composition(self) -> list[PartProposal]:
        """The detected part proposals by descending score. Empty with sliding windows."""
        if self.proposals is None:
            return []
        classes, masks, parents = (x.cpu().numpy() for x in self.proposals)
        parts, objects = self.part_names, [*self.object_names, None]
        detected = [
            PartProposal(parts[scores.argmax()], float(scores.max()), objects[parent], mask)
            for scores, mask, parent in zip(classes, masks, parents, strict=True)
            if scores.argmax() < len(parts)
        ]
        return sorted(detected, key=lambda proposal: -proposal.score)

    def track_objects(self, tracker: InstanceTracker) -> Self:
        """Return a copy with track ids, as the next frame of `tracker`'s video."""
        if self.instance_sets is None:
            return self
        return replace(self, track_ids=tracker.update(self.instance_sets["objects"]))

    def overlay(self, **options: Any) -> Image.Image:
        """Draw the result on the image. `options` are those of `visualizer.overlay`."""
        options = {"instance_sets": self.instance_sets, "track_ids": self.track_ids} | options
        return overlay(self.image, self.maps, self.labels, **options)

    def _list_instances(
        self, instance_set: InstanceSet, level: str, track_ids: np.ndarray | None = None
    ) -> list[Instance]:
        return [
            Instance(
                name=self.labels[level].names[instance_set.classes[i]],
                score=float(instance_set.scores[i]),
                box=tuple(instance_set.boxes[i].tolist()),
                area=int(instance_set.areas[i]),
                id=i + 1,
                id_map=instance_set.ids,
                track_id=None if track_ids is None else int(track_ids[i]),
            )
            for i in range(len(instance_set))
        ]


def _select_instances(instance_set: InstanceSet, is_kept: np.ndarray) -> InstanceSet:
    if is_kept.all():
        return instance_set
    new_ids = np.r_[0, is_kept.cumsum() * is_kept].astype(np.int32)
    rows = {name: x[is_kept] for name, x in vars(instance_set).items() if name != "ids"}
    return InstanceSet(ids=new_ids[instance_set.ids], **rows)
