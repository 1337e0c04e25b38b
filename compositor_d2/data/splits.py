"""Split names, and the validation split of a dataset that has none."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from .dataset import PartDataset
from .records import DatasetDict

SPLITS = ("train", "val", "test")
UNNAMED_SPLIT = "default"  # CVAT's name for images that are in no subset
VAL_FRACTION = 0.1
MIN_IMAGES_TO_HOLD_OUT = 5
_SPLIT_PATTERN = re.compile(
    r"(?:(train|test)(?:ing)?|(val)(?:id|idation)?)(?:[-_ ]?(?:set|\d{4}))?"
)


def recognize_split(name: str) -> str | None:
    """Return the member of `SPLITS` that `name` denotes: 'Validation' and 'val2017' are 'val'."""
    match = _SPLIT_PATTERN.fullmatch(name.lower())
    return match[1] or match[2] if match else None


def assign_splits(names: Collection[str]) -> dict[str, str]:
    """Map each name to its split. The first alias of a split becomes that split.

    Other names are kept, except that without any recognized name, all images are training images.
    """
    if not any(map(recognize_split, names)):
        return dict.fromkeys(names, "train")
    splits = {name: name for name in names}
    for name in sorted(names):
        split = "train" if name == UNNAMED_SPLIT else recognize_split(name)
        has_alias = name == UNNAMED_SPLIT and "train" in map(recognize_split, names)
        if split and split not in splits.values() and not has_alias:
            splits[name] = split
    return splits


def sort_splits(splits: dict[str, list[DatasetDict]]) -> dict[str, list[DatasetDict]]:
    """Order the non-empty splits as `SPLITS`, followed by any others."""
    return {name: splits[name] for name in (*SPLITS, *splits) if splits.get(name)}


def hold_out_val_split(dataset: PartDataset) -> PartDataset:
    """Move a tenth of train to val, if there is no val. Adding images moves no others to val."""
    records = dataset.splits.get("train")
    if "val" in dataset.splits or not records:
        return dataset
    if len(records) < MIN_IMAGES_TO_HOLD_OUT:
        note = f"no val split, and under {MIN_IMAGES_TO_HOLD_OUT} images: nothing is evaluated"
        return replace(dataset, notes=[*dataset.notes, note])
    hashes = [_hash_file_name(record["file_name"]) for record in records]
    threshold = max(VAL_FRACTION, min(hashes))  # at least one image
    train = [record for record, value in zip(records, hashes, strict=True) if value > threshold]
    val = [record for record, value in zip(records, hashes, strict=True) if value <= threshold]
    if not train:
        return replace(dataset, notes=[*dataset.notes, "no val split: nothing is evaluated"])
    note = f"no val split: held out {len(val):,} of {len(records):,} images, by file name hash"
    splits = sort_splits(dataset.splits | {"train": train, "val": val})
    return replace(dataset, splits=splits, notes=[*dataset.notes, note])


def _hash_file_name(file_name: str) -> float:
    """Return a uniform value in 0..1 that is the same on every machine."""
    # Roboflow names the augmented copies of an image `<image>.rf.<hash>`: keep them together.
    stem = unicodedata.normalize("NFC", Path(file_name).stem.partition(".rf.")[0])
    return int.from_bytes(hashlib.sha256(os.fsencode(stem)).digest()[:8]) / 2**64
