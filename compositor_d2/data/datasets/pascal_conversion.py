"""Rendering Pascal-Part's `.mat` files as PNG masks, once."""

import zlib
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from ...utils.file_io import get_cache_directory, write_atomically
from ...utils.image_io import open_image
from ...utils.parallel import map_with_progress
from ..formats.mask_directory import INSTANCE_DIRECTORIES
from ..formats.writing import write_instance_mask, write_mask
from . import pascal_labels
from .downloads import TABLES
from .pascal_labels import LabelSet


def convert_annotations(
    name: str, annotations: Path, images: Path, lists: Mapping[str, list[str]]
) -> Path:
    """Return a directory with each kind of mask as `<kind>/<id>.png`, and ids in `<split>.txt`.

    It is in the user's cache, since datasets are often read-only. Its name is a hash of everything
    that determines its content.
    """
    rules = (TABLES / f"{name}.yaml").read_bytes() + Path(pascal_labels.__file__).read_bytes()
    key = zlib.crc32(rules + repr((annotations.resolve(), lists)).encode())
    directory = get_cache_directory() / f"{name}-{key:08x}"
    directory.mkdir(parents=True, exist_ok=True)
    label_set = LabelSet.load(name)
    labels = label_set.labels

    def convert_image(image_id: str) -> bool:
        """Whether the image is kept. Its part mask is written last, and marks it as done."""
        if (directory / "parts" / f"{image_id}.png").exists():
            return True
        with open_image(images / f"{image_id}.jpg") as image:
            maps = label_set.paint(annotations / f"{image_id}.mat", (image.height, image.width))
        if label_set.drop_empty and (maps["objects"] == labels.objects.background).all():
            return False
        for key, kind in INSTANCE_DIRECTORIES.items():
            with write_atomically(directory / kind / f"{image_id}.png") as temporary_path:
                write_instance_mask(temporary_path, maps[key])
        for level in ("objects", "parts"):
            with write_atomically(directory / level / f"{image_id}.png") as temporary_path:
                write_mask(temporary_path, maps[level], labels[level])
        return True

    with FileLock(directory / ".lock"):  # other processes wait here, then find the work done
        for split, image_ids in lists.items():
            if not (listing := directory / f"{split}.txt").exists():
                kept = map_with_progress(convert_image, image_ids, f"converting {name} {split}")
                lines = [f"{i}\n" for i, keep in zip(image_ids, kept, strict=True) if keep]
                with write_atomically(listing) as temporary_path:
                    temporary_path.write_text("".join(lines), encoding="utf-8")
    return directory
