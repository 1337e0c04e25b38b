"""`predictions.json`: the record of what `predict` wrote into an output directory."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..structures.label_space import LEVELS
from ..utils.file_io import write_atomically

MANIFEST_FILE = "predictions.json"
INSTANCES_DIRECTORY = "instances"
MAP_DIRECTORIES = (*LEVELS, INSTANCES_DIRECTORY)
OVERLAY_DIRECTORY = "overlay"
REGIONS_FILE = "regions.csv"
COCO_FILE = "annotations.json"
_FORMAT = "compositor_d2 predictions 1"


@dataclass(frozen=True)
class PredictionManifest:
    """`files` covers every run into the directory; the other fields describe the last run."""

    model: str
    class_names: dict[str, list[str]]  # for each predicted level; the index is the class id
    class_colors: dict[str, list[list[int]]]
    has_instances: bool
    is_complete: bool  # False while the run is in progress, and after an interruption
    images: dict[str, str]  # output stem -> absolute path of the image, or of the frame's video
    files: dict[str, str]  # POSIX path relative to the directory -> SHA-256 of what was written

    @classmethod
    def read(cls, directory: Path) -> Self | None:
        """Return None if `directory` has no `predictions.json` that `predict` wrote."""
        try:
            fields = json.loads((directory / MANIFEST_FILE).read_bytes())
            return cls(**fields) if fields.pop("format") == _FORMAT else None
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def write(self, directory: Path) -> None:
        with write_atomically(directory / MANIFEST_FILE) as temporary_path:
            temporary_path.write_text(json.dumps({"format": _FORMAT, **vars(self)}, indent=1))


def get_map_name(kind: str, stem: str) -> str:
    """The relative path of a map. `kind` is a level or `INSTANCES_DIRECTORY`."""
    return f"{kind}/{stem}.png"
