"""Expanding the input paths of `predict` into files, each with a unique output stem."""

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from glob import glob
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from ..utils.file_io import find_files, format_examples, is_hidden
from ..utils.image_io import IMAGE_SUFFIXES
from .manifest import MANIFEST_FILE, MAP_DIRECTORIES, OVERLAY_DIRECTORY
from .output_directory import read_digests
from .video import VIDEO_SUFFIXES

# Media that are reported as errors. Pillow would open some camera RAW files, but as thumbnails.
_RAW_SUFFIXES = "3fr arw cr2 cr3 crw dng iiq nef nrw orf pef raf raw rw2 srw x3f"
_OTHER_SUFFIXES = "dcm exr hdr jxl jxr psd svg xcf asf dv mxf rm rmvb vob"
UNSUPPORTED_SUFFIXES = frozenset(f".{x}" for x in f"{_RAW_SUFFIXES} {_OTHER_SUFFIXES}".split())
_UNREADABLE = "the directory cannot be listed; check its permissions"
FRAME_NAME = re.compile(r"\d{6,}")


class Source(NamedTuple):
    path: Path
    name: str  # the path below the input directory; the whole path if that is not unique
    stem: str  # of its outputs

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES

    def get_frame_stem(self, index: int) -> str:
        return f"{self.stem}/{index:06d}"

    def check_supported(self) -> None:
        if os.path.isdir(self.path):
            raise UserError(f"{self.path}: {_UNREADABLE}")
        if self.path.suffix.lower() in UNSUPPORTED_SUFFIXES - IMAGE_SUFFIXES:
            raise UserError(f"{self.path}: unsupported format; convert it to JPEG, PNG or MP4")


def find_sources(inputs: Sequence[str | Path], output_directory: Path) -> list[Source]:
    """Expand files, directories and glob patterns. Directories keep their layout."""
    paths = [path for pattern in inputs for path in _expand_pattern(Path(pattern).expanduser())]
    root = output_directory.resolve()
    earlier_outputs = {root / name for name in (*read_digests(root), MANIFEST_FILE)}
    names: dict[Path, Path] = {}
    skipped = []
    for path in paths:
        resolved = path.resolve()
        if any(resolved.is_relative_to(root / x) for x in (*MAP_DIRECTORIES, OVERLAY_DIRECTORY)):
            raise UserError(f"{path}: is inside a directory of outputs; change --output")
        if not path.is_dir():
            names.setdefault(path, Path(path.name))
            continue
        if not os.access(path, os.R_OK | os.X_OK):
            raise UserError(f"{path}: {_UNREADABLE}")
        prefix = resolved.name if len(paths) > 1 else ""
        files, others = find_files(path, IMAGE_SUFFIXES | VIDEO_SUFFIXES | UNSUPPORTED_SUFFIXES)
        unreadable = {x for x in others if x.is_dir() and not os.access(x, os.R_OK | os.X_OK)}
        for file in (*files, *sorted(unreadable)):
            if file.resolve() not in earlier_outputs:
                names.setdefault(file, prefix / file.relative_to(path))
        skipped += [x for x in others if x not in unreadable and x.resolve() not in earlier_outputs]
    if skipped:
        message = "Skipped %d files that are not images or videos: %s"
        logging.getLogger(__name__).warning(message, len(skipped), format_examples(skipped))
    if not names:
        raise UserError(f"{', '.join(map(str, inputs))}: contains no image or video")
    stems, name_counts = _assign_unique_stems(list(names.values())), Counter(names.values())
    return [
        Source(path, (name if name_counts[name] == 1 else path).as_posix(), stem)
        for (path, name), stem in zip(names.items(), stems, strict=True)
    ]


def _expand_pattern(path: Path) -> list[Path]:
    if path.exists():
        return [path]
    if matches := sorted(x for x in map(Path, glob(str(path))) if not is_hidden(x.name)):
        return matches
    raise UserError(f"{path}: no such file or directory")


def _assign_unique_stems(names: list[Path]) -> list[str]:
    """`a.jpg` gets `a`; beside `a.png` it gets `a.jpg`, and beside another `a.jpg`, `a.jpg-2`."""
    plain_stems = [name.with_suffix("").as_posix() for name in names]
    counts = Counter(stem.casefold() for stem in plain_stems)  # some file systems ignore case
    # The image `clip/000001.jpg` would collide with a frame of `clip.mp4`.
    frame_directories = {
        name.parent.as_posix().casefold() for name in names if FRAME_NAME.fullmatch(name.stem)
    }
    used = set(counts) | frame_directories
    stems = []
    for name, stem in zip(names, plain_stems, strict=True):
        is_video = name.suffix.lower() in VIDEO_SUFFIXES
        if counts[stem.casefold()] > 1 or (is_video and stem.casefold() in frame_directories):
            candidates = (name.as_posix() + (f"-{n}" if n > 1 else "") for n in count(1))
            stem = next(candidate for candidate in candidates if candidate.casefold() not in used)
            used.add(stem.casefold())
        stems.append(stem)
    return stems
