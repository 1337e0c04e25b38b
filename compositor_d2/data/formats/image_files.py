"""Finding the image files that annotation files refer to."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath

from ..records import DatasetDict
from .documents import normalize_name


class ImageIndex:
    """Finds a file name that tools write bare, with directories, or as a path on their machine."""

    def __init__(self, directory: Path, paths: Iterable[Path]) -> None:
        self._by_suffix: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for path in paths:
            components = _split_path(path.relative_to(directory).as_posix())
            for start in range(len(components)):
                self._by_suffix[components[start:]].append(path)

    def find_matches(self, file_name: str) -> list[Path]:
        """Return the images that share the most trailing path components with `file_name`."""
        components = _split_path(file_name)
        suffixes = (components[start:] for start in range(len(components)))
        return next((self._by_suffix[s] for s in suffixes if s in self._by_suffix), [])


def convert_to_path(text: str) -> Path:
    """Parse a path that was written on any operating system."""
    return Path(PureWindowsPath(text).as_posix())


def get_image_id(file_name: str | Path, directory: Path) -> str:
    return Path(file_name).relative_to(directory).with_suffix("").as_posix()


def assign_image_ids(records: Sequence[DatasetDict], errors: list[str]) -> list[DatasetDict]:
    """Name each image by its path below their common directory, and drop repeated names."""
    if not records:
        return []
    directory = Path(os.path.commonpath([os.path.dirname(r["file_name"]) for r in records]))
    by_id: dict[str, DatasetDict] = {}
    for record in records:
        record["image_id"] = get_image_id(record["file_name"], directory)
        first = by_id.setdefault(record["image_id"], record)
        if first is record:
            continue
        if first["file_name"] == record["file_name"]:
            errors.append(
                f"{record['masks'].source}: {first['file_name']} is listed twice; keep one"
            )
        else:
            errors.append(
                f"{record['file_name']}: has the stem of {first['file_name']}; rename one"
            )
    return list(by_id.values())


def _split_path(path: str) -> tuple[str, ...]:
    return ("", *convert_to_path(normalize_name(path)).parts)  # "" marks a complete path
