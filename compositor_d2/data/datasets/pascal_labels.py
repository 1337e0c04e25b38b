"""The label sets of Pascal-Part, and painting a raw `.mat` annotation in one of them.

Each set is a file in `tables/`. Under `parts` it lists each object's classes in the order of their
ids, with the raw parts that they merge. A class with none takes the raw part of its own name, and
REST stands for the pixels of the object that no part covers. The other keys are `LabelSet`'s.
"""

import re
import zlib
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from struct import unpack_from
from typing import Any, Self

import numpy as np
import yaml

from ...errors import UserError
from ...structures.instances import INSTANCE_KEYS, UNKNOWN_INSTANCE
from ...structures.label_space import BACKGROUND, LabelSpace
from ...utils.file_io import read_bytes_with_limit
from ..records import derive_object_map
from .downloads import TABLES

ANIMATE = ("bird", "cat", "cow", "dog", "horse", "person", "sheep")  # FLOAT's split
REST = "REST"
_SIDED_PART = re.compile(
    "(left|right|[lr][fb]?|[fb])"
    "(eye|ear|ebrow|horn|wing|[lu]?arm|hand|[lu]?leg|foot|pa|ho|wheel|liplate|mirror)"
)
MAX_MEGABYTES = 250  # of one annotation, unpacked: over a thousand masks of a VOC image


class LabelSet:
    def __init__(
        self,
        parts: Mapping[str, Mapping[str, str | None]],
        ignored: Mapping[str, str] | None = None,  # each object's raw parts to paint as ignored
        on_top: Sequence[str] = (),  # raw parts that file order would hide under a larger one
        background_last: bool = False,
        drop_empty: bool = False,  # skip the images that contain none of its objects
        silhouettes: bool = True,  # if not, an object is the union of its parts
    ) -> None:
        self.on_top, self.drop_empty, self.silhouettes = on_top, drop_empty, silhouettes
        names = [f"{parent}/{part}" for parent in parts for part in parts[parent]]
        objects, names = (
            [*classes, BACKGROUND] if background_last else [BACKGROUND, *classes]
            for classes in (list(parts), names)
        )
        animals = [name for name in ANIMATE if name in parts]
        self.labels = LabelSpace.from_names(objects, names, connected=animals, animate=animals)
        self.part_ids = {
            (parent, raw): names.index(f"{parent}/{part}")
            for parent in parts
            for part, merged in parts[parent].items()
            for raw in (merged or part).split()
        }
        for parent, raws in (ignored or {}).items():
            self.part_ids |= {(parent, raw): self.labels.parts.void for raw in raws.split()}

    @classmethod
    def load(cls, name: str) -> Self:
        return cls(**yaml.safe_load((TABLES / f"{name}.yaml").read_bytes()))

    def paint(self, path: Path, shape: tuple[int, int]) -> dict[str, np.ndarray]:
        """Return the (H, W) class and instance maps. The last mask in the file wins."""
        labels = self.labels
        parts = np.full(shape, labels.parts.background, labels.parts.dtype, order="F")  # as MATLAB
        objects = np.full_like(parts, labels.objects.background)
        part_ids, object_ids = (np.zeros_like(parts, np.uint16) for _ in range(2))
        instance_ids: dict[tuple[int, int, str], int] = {}
        for object_id, (name, silhouette, raw_parts) in enumerate(_read_objects(path, shape), 1):
            if name in labels.objects.names and self.silhouettes:
                np.copyto(objects, labels.objects.names.index(name), where=silhouette)
                np.copyto(object_ids, object_id, where=silhouette)
            raw_parts.sort(key=lambda part: part[0] in self.on_top)
            if (name, REST) in self.part_ids:
                raw_parts.insert(0, (REST, silhouette))
            background = labels.parts.background
            classes = [
                self.part_ids.get((name, raw.partition("_")[0]), background) for raw, _ in raw_parts
            ]
            positions = [_get_position(raw) for raw, _ in raw_parts]
            # A class with a raw part that has no position, such as the head, occurs once.
            single = {c for c, position in zip(classes, positions, strict=True) if not position}
            for class_id, position, (_, mask) in zip(classes, positions, raw_parts, strict=True):
                key = object_id, class_id, "" if class_id in single else position
                np.copyto(parts, class_id, where=mask)
                np.copyto(part_ids, instance_ids.setdefault(key, len(instance_ids) + 1), where=mask)
                if not self.silhouettes:
                    np.copyto(object_ids, object_id, where=mask)
        parts = np.ascontiguousarray(parts)
        if not self.silhouettes:
            objects = derive_object_map(parts, labels)
        part_ids[parts == labels.parts.background] = 0
        part_ids[parts == labels.parts.void] = UNKNOWN_INSTANCE
        object_ids[objects == labels.objects.background] = 0
        maps = {"parts": parts, "objects": objects}
        maps |= {INSTANCE_KEYS["parts"]: part_ids, INSTANCE_KEYS["objects"]: object_ids}
        return {key: np.ascontiguousarray(ids) for key, ids in maps.items()}


def _get_position(raw_part: str) -> str:
    """Return what distinguishes repeated parts: '2' for 'wheel_2', 'lf' for 'lfleg' and 'lfpa'."""
    name, _, number = raw_part.partition("_")
    match = _SIDED_PART.fullmatch(name)
    return number or (match[1] if match else "")


def _read_objects(
    path: Path, shape: tuple[int, int]
) -> list[tuple[str, np.ndarray, list[tuple[str, np.ndarray]]]]:
    """Return each object's class, silhouette and raw parts."""
    from scipy.io import loadmat  # slow to import, and needed for one conversion only

    def parse_mask(struct: Any) -> np.ndarray:
        if struct["mask"].shape != shape:
            raise ValueError(f"its masks are {struct['mask'].shape}, its image {shape}")
        return struct["mask"] != 0

    content = read_bytes_with_limit(path, MAX_MEGABYTES)
    try:
        if _get_unpacked_size(content) > MAX_MEGABYTES * 1e6:
            raise ValueError(f"unpacked, it exceeds the limit of {MAX_MEGABYTES} MB")
        return [
            (
                re.sub("^table$", "diningtable", entry["class"].item()),
                parse_mask(entry),
                [(p["part_name"].item(), parse_mask(p)) for p in entry["parts"].flat],
            )
            for entry in loadmat(BytesIO(content))["anno"]["objects"].item().flat
        ]
    except Exception as error:  # SciPy raises many types for a damaged file
        raise UserError(f"{path}: cannot be read ({error}); unpack Pascal-Part again") from error


def _get_unpacked_size(content: bytes) -> int:
    """Return the bytes that a MAT-file's variables declare. SciPy would have to unpack them."""
    tag = "<II" if content[126:128] == b"IM" else ">II"  # a type and a length
    start, total = 128, 0
    while start < len(content):
        kind, length = unpack_from(tag, content, start)
        body, start = content[start + 8 : start + 8 + length], start + 8 + length
        if kind == 15:  # compressed, and starting with the tag of its content
            _, length = unpack_from(tag, zlib.decompressobj().decompress(body, 8))
        total += length
    return total
