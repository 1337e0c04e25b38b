"""Listing input files, size-limited reads, and atomic writes."""

import os
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError

_TEMPORARY_PREFIX = ".draft-"
_SYSTEM_FILES = frozenset({"thumbs.db", "desktop.ini", "__macosx"})
MAX_EXAMPLES = 5


class FileListing(NamedTuple):
    """Sorted paths. Hidden files and operating system metadata are in neither list."""

    files: list[Path]
    skipped: list[Path]  # other file types, unreadable directories, and links to listed ones


def find_files(directory: Path, suffixes: Collection[str]) -> FileListing:
    """Recursively list the files whose lowercase suffix is in `suffixes`.

    Symbolic links are followed, and each directory is listed once: under its own path if it has
    one below `directory`. A link to an ancestor of `directory` is skipped.
    """
    files: list[Path] = []
    skipped: list[Path] = []
    visited = set(directory.resolve().parents)
    pending = deque([directory] if directory.is_dir() else [])
    while pending:
        current = pending.popleft()
        if (target := current.resolve()) in visited or not os.access(current, os.R_OK | os.X_OK):
            skipped.append(current)
            continue
        visited.add(target)
        for entry in sorted(os.scandir(current), key=lambda entry: entry.name):
            if is_hidden(entry.name):
                continue
            path = current / entry.name
            if entry.is_symlink() and os.path.isdir(path):
                pending.append(path)
            elif entry.is_dir(follow_symlinks=False):
                pending.appendleft(path)
            else:
                (files if path.suffix.lower() in suffixes else skipped).append(path)
    return FileListing(sorted(files), sorted(skipped))


def list_directory(directory: Path) -> list[Path]:
    """List the entries of `directory` that are not hidden, sorted; none if it does not exist."""
    entries = directory.iterdir() if directory.is_dir() else ()
    return sorted(path for path in entries if not is_hidden(path.name))


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FILES


def format_examples(items: Sequence[object], count: int = MAX_EXAMPLES) -> str:
    """Format the first `count` of `items` for a message: 'a, b, c, d, e and 3 more'."""
    remainder = f" and {len(items) - count:,} more" if len(items) > count else ""
    return ", ".join(map(str, items[:count])) + remainder


def read_bytes_with_limit(path: Path, megabytes: int) -> bytes:
    """Read a file that will be parsed whole, which takes several times its size in memory."""
    if (size := path.stat().st_size / 1e6) > megabytes:
        raise UserError(
            f"{path}: {size:,.1f} MB exceeds the limit of {megabytes} MB; "
            "check that it is the right file, or make it smaller"
        )
    return path.read_bytes()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = get_temporary_path(path)
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def get_temporary_path(path: Path) -> Path:
    return path.with_name(f"{_TEMPORARY_PREFIX}{os.getpid()}.{path.name}")


def remove_temporary_files(directory: Path) -> None:
    """Remove the files that killed processes left. No process may be writing to `directory`."""
    for temporary_path in filter(Path.is_file, directory.glob(f"{_TEMPORARY_PREFIX}*")):
        temporary_path.unlink(missing_ok=True)


def get_cache_directory() -> Path:
    """Return the directory of synthetic and converted datasets."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "compositor_d2"
