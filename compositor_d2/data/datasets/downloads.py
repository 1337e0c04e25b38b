"""Finding unpacked downloads."""

import os
from pathlib import Path

from ...errors import UserError
from ...structures.label_space import LEVELS, LabelSpace
from ..dataset import PartDataset
from ..formats.mask_directory import add_split
from ..formats.mask_files import MaskEncoding
from ..splits import SPLITS

TABLES = Path(__file__).parent / "tables"
PLAIN_IDS = dict.fromkeys(LEVELS, MaskEncoding())


class MissingDownloadError(UserError):
    """A built-in benchmark is not on disk. Its classes are known regardless."""

    labels: LabelSpace


def get_datasets_root() -> Path:
    return Path(os.environ.get("DETECTRON2_DATASETS") or "datasets").expanduser().absolute()


def find_download(*patterns: str) -> Path | None:
    """Return the directory that matches all `patterns`. Archives add up to two directory levels."""
    root = get_datasets_root()
    for depth in range(3):
        for directory in sorted(root.glob("*/" * depth)) if depth else [root]:
            if all(any(directory.glob(pattern)) for pattern in patterns):
                return directory
    return None


def build_download_error(name: str, labels: LabelSpace, advice: str) -> MissingDownloadError:
    error = MissingDownloadError(
        f"{name} was not found in {get_datasets_root()} "
        f"(set DETECTRON2_DATASETS to look elsewhere). {advice}"
    )
    error.labels = labels
    return error


def read_split_directories(name: str, labels: LabelSpace, images: Path, masks: Path) -> PartDataset:
    """Compositor's layout: parts in `<masks>/<split>/`, objects in `<masks>/<split>_whole/`."""
    dataset = PartDataset(name, labels, {})
    for split in SPLITS:
        directories = {"parts": masks / split, "objects": masks / f"{split}_whole"}
        add_split(dataset, split, images / split, directories, PLAIN_IDS)
    return dataset
