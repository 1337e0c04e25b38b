"""Which saved prediction belongs to which image of a split."""

import filecmp
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePath

from ..data.dataset import DatasetDict
from ..errors import UserError
from ..inference.manifest import MANIFEST_FILE, PredictionManifest, get_map_name


def find_listed_stems(
    directory: Path, manifest: PredictionManifest, dataset_dicts: Sequence[DatasetDict]
) -> dict[str, str]:
    """Map each image id to its output stem in the last run of `predict`."""
    path = directory / MANIFEST_FILE
    if not manifest.is_complete:
        raise UserError(f"{path}: the last run of `predict` did not finish; run it again")
    stems_by_source = {source: stem for stem, source in manifest.images.items()}
    stem_counts = Counter(manifest.images.values())
    image_ids = {x["image_id"] for x in dataset_dicts}

    def is_same_image(source: str, file_name: str) -> bool:
        """A source that was moved, or that is a video, cannot be compared."""
        is_comparable = stem_counts[source] == 1 and all(map(os.path.isfile, (source, file_name)))
        return not is_comparable or filecmp.cmp(source, file_name, shallow=False)

    def list_matches(dataset_dict: DatasetDict) -> list[str]:
        file_name = dataset_dict["file_name"]
        if stem := stems_by_source.get(os.path.realpath(file_name)):
            return [stem]
        stems = (x for x in _list_candidates(dataset_dict, image_ids) if x in manifest.images)
        return [stem for stem in stems if is_same_image(manifest.images[stem], file_name)]

    matches = [list_matches(x) for x in dataset_dicts]
    if missing := [x for x, stems in zip(dataset_dicts, matches, strict=True) if not stems]:
        raise UserError(
            f"{path}: the last run of `predict` did not include {missing[0]['file_name']} "
            f"({len(missing)} of {len(matches)} images are missing); "
            "predict the whole split in one run, or change --split. To match the files by name "
            f"alone, remove {MANIFEST_FILE}."
        )
    return _select_unique(directory, next(iter(manifest.class_names)), dataset_dicts, matches)


def find_existing_stems(
    directory: Path, kind: str, dataset_dicts: Sequence[DatasetDict]
) -> dict[str, str]:
    """Map each image id to the stem of its file in `directory/kind`, without a manifest."""
    image_ids = {x["image_id"] for x in dataset_dicts}
    matches = [
        [
            x
            for x in _list_candidates(item, image_ids)
            if (directory / get_map_name(kind, x)).exists()
        ]
        for item in dataset_dicts
    ]
    if missing := [x for x, stems in zip(dataset_dicts, matches, strict=True) if not stems]:
        raise UserError(
            f"{directory / get_map_name(kind, missing[0]['image_id'])} is missing "
            f"({len(missing)} of {len(matches)} predictions are); "
            "predict every image of the split, or change --split"
        )
    return _select_unique(directory, kind, dataset_dicts, matches)


def _list_candidates(dataset_dict: DatasetDict, image_ids: set[str]) -> list[str]:
    """The image id, and the image's path without its suffix, relative to each parent directory."""
    image_id, parts = dataset_dict["image_id"], PurePath(dataset_dict["file_name"]).parts
    parents = parts[1 : -len(PurePath(image_id).parts)]
    nested = ("/".join([*parents[start:], image_id]) for start in range(len(parents)))
    return [image_id, *(stem for stem in nested if stem not in image_ids)]


def _select_unique(
    directory: Path, kind: str, dataset_dicts: Sequence[DatasetDict], matches: list[list[str]]
) -> dict[str, str]:
    stems = {}
    for dataset_dict, candidates in zip(dataset_dicts, matches, strict=True):
        if len(candidates) > 1:
            first, second = (directory / get_map_name(kind, stem) for stem in candidates[:2])
            raise UserError(
                f"{first} and {second} both match {dataset_dict['file_name']}; "
                "remove the outdated predictions"
            )
        stems[dataset_dict["image_id"]] = candidates[0]
    return stems
