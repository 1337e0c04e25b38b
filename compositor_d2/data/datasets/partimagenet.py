"""PartImageNet (He et al., ECCV 2022), in its two releases. Background is the last class."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ...errors import UserError
from ...structures.label_space import BACKGROUND, LabelSpace
from ..dataset import PartDataset
from ..formats.categories import Target
from ..formats.category_names import Category
from ..formats.coco import add_coco_split
from ..formats.documents import load_json
from ..formats.image_files import ImageIndex
from ..formats.mask_files import MaskEncoding
from ..formats.shape_export import ShapeExport
from ..splits import SPLITS
from .downloads import TABLES, build_download_error, find_download, read_split_directories

ADVICE = "Download {} from https://github.com/TACJu/PartImageNet and unpack it there, {}."


def read_partimagenet(name: str) -> PartDataset:
    """The Seg release: PNG masks, with the 158 ImageNet classes as objects."""
    root = find_download("annotations/*_whole", "images/*/n*_*.JPEG")
    if root is None:
        layout = "to get PartImageNet/images/train/ and PartImageNet/annotations/train_whole/"
        advice = ADVICE.format("PartImageNet_Seg", layout) + " Its masks define the object ids."
        raise build_download_error(name, _build_seg_labels(list(_get_synset_names())), advice)
    labels = _build_seg_labels(_read_synset_order(root / "annotations"))
    return read_split_directories(name, labels, root / "images", root / "annotations")


def read_partimagenet_ood(name: str) -> PartDataset:
    """The OOD release: polygons. Its splits share no class, so objects are supercategories."""
    labels = _build_labels(list(_load_table()["parts"]))
    roots = {split: find_download(f"{split}.json", f"{split}/n*/n*_*.JPEG") for split in SPLITS}
    if not any(roots.values()):
        layout = "with the zips inside it, to get train.json beside train/<synset>/"
        raise build_download_error(name, labels, ADVICE.format("PartImageNet_OOD", layout))
    export = ShapeExport(name)
    targets: dict[Category, Target] = {}
    for split, root in roots.items():
        if root:
            path, directory = root / f"{split}.json", root / split
            index = ImageIndex(directory, export.list_images(directory))
            categories = add_coco_split(export, split, path, load_json(path), index)
            if not set(categories) <= set(map(str, range(labels.parts.background))):
                raise UserError(
                    f"{path}: its category ids are not PartImageNet's; download it again"
                )
            targets |= {category: Target("parts", int(i)) for i, category in categories.items()}
    return export.fill_dataset(PartDataset(name, labels, {}), targets)


@cache
def _load_table() -> dict[str, Any]:
    return yaml.safe_load((TABLES / "partimagenet.yaml").read_bytes())


def _get_synset_names() -> dict[str, str]:
    groups = _load_table()["synsets"].values()
    return dict(sorted(item for group in groups for item in group.items()))


def _build_labels(objects: list[str], groups: dict[str, list[str]] | None = None) -> LabelSpace:
    parts = [f"{group}/{part}" for group, names in _load_table()["parts"].items() for part in names]
    animals = _load_table()["animals"]
    return LabelSpace.from_names(
        [*objects, BACKGROUND], [*parts, BACKGROUND], groups, connected=animals, animate=animals
    )


def _build_seg_labels(synsets: Sequence[str]) -> LabelSpace:
    names = _get_synset_names()
    groups = {group: list(members.values()) for group, members in _load_table()["synsets"].items()}
    return _build_labels([names[synset] for synset in synsets], groups)


def _read_synset_order(annotations: Path) -> list[str]:
    """Return the synset of each object id. No table is published, so read one mask of each."""
    known = list(_get_synset_names())
    level = _build_seg_labels(known).objects
    synsets_by_id: dict[int, str] = {}
    for path in sorted(annotations.glob("*_whole/n*.png"), key=str):
        synset = path.name.partition("_")[0]
        if synset in synsets_by_id.values():
            continue
        if synset not in known:
            raise UserError(f"{path}: {synset} is no class of PartImageNet; remove its files")
        ids = set()
        with suppress(UserError):  # validation reports it
            ids = set(np.unique(MaskEncoding().read(str(path), level)).tolist())
        ids -= {level.background, level.void}
        if len(ids) == 1 and (other := synsets_by_id.setdefault(ids.pop(), synset)) != synset:
            raise UserError(f"{path}: has the object id of {other}; download PartImageNet again")
    # In a partial copy, the absent classes take the ids that no mask uses.
    absent = (synset for synset in known if synset not in synsets_by_id.values())
    return [synsets_by_id.get(i) or next(absent) for i in range(len(known))]
