"""Writing a dataset as a mask directory."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from ...structures.instances import UNKNOWN_INSTANCE
from ...structures.label_space import LEVELS, LabelSpace, Level
from ...utils.file_io import get_temporary_path
from ...utils.image_io import write_label_map
from .class_file import CLASS_FILE, convert_to_fields
from .mask_directory import INSTANCE_DIRECTORIES


@contextmanager
def write_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory, which replaces the absent or empty `directory` on success."""
    temporary_path = get_temporary_path(directory)
    temporary_path.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary_path
        temporary_path.rename(directory)
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)


def write_sample(
    root: Path, name: str, image: np.ndarray, maps: Mapping[str, np.ndarray], labels: LabelSpace
) -> None:
    """Save an image and its label maps as `name`, which is `<split>/<image id>`."""
    path = root / "images" / f"{name}.jpg"
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, quality=95, subsampling=0)
    for key, ids in maps.items():
        if key in LEVELS:
            write_mask(root / key / f"{name}.png", ids, labels[key])
        else:
            write_instance_mask(root / INSTANCE_DIRECTORIES[key] / f"{name}.png", ids)


def write_instance_mask(path: Path, ids: np.ndarray) -> None:
    """Save uint16 instance ids, in 8 bits if they fit: `UNKNOWN_INSTANCE` then becomes 255."""
    fits_8_bits = ids.max(initial=0, where=ids != UNKNOWN_INSTANCE) < 255
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(ids.astype(np.uint8 if fits_8_bits else np.uint16)).save(path, compress_level=1)


def write_mask(path: Path, ids: np.ndarray, level: Level) -> None:
    """Save a ground-truth label map, with the default ignore value for ignored pixels."""
    ignore = np.uint16(255 if level.dtype is np.uint8 else 65535)
    write_label_map(path, np.where(ids == level.void, ignore, ids), level)


def write_classes(root: Path, labels: LabelSpace) -> None:
    """Save a class file that reads back as `labels`."""
    fields = convert_to_fields(labels)
    if all(labels[level].dtype is np.uint8 for level in LEVELS):
        fields["ignore"] = (
            255  # explicit, because with two classes 255 may also be the second class
        )
    text = yaml.safe_dump(fields, sort_keys=False, default_flow_style=None, allow_unicode=True)
    (root / CLASS_FILE).write_text(text, encoding="utf-8")
