"""The output directory of `predict`, which replaces a file only if it is as `predict` wrote it."""

import hashlib
import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ..utils.file_io import write_atomically
from ..utils.output_guard import guard_outputs
from .manifest import MANIFEST_FILE, PredictionManifest

# Exists during a run. Each file's digest is appended before the file gets its name, so a run that
# is killed at any moment leaves no output unrecorded.
JOURNAL_FILE = ".predictions.journal"


class OutputDirectory:
    """File names are POSIX paths relative to `path`."""

    def __init__(self, path: Path) -> None:
        guard_outputs([path / MANIFEST_FILE], lambda _: bool(PredictionManifest.read(path)))
        self.path = path
        self.digests = read_digests(path)  # of earlier runs
        self._changes: dict[str, str | None] = {}  # this run's digests; None for a deleted file
        self._lock = threading.Lock()

    def guard(self, names: Iterable[str]) -> None:
        """Raise if one of the files exists, and `predict` did not write it or it has changed."""
        guard_outputs((self.path / name for name in names), self._is_unmodified)

    @contextmanager
    def record(self, manifest: PredictionManifest) -> Iterator[None]:
        """Enclose a run, which fills `manifest.images`."""
        replace(manifest, is_complete=False, files=self.digests).write(self.path)
        with (self.path / JOURNAL_FILE).open("w", buffering=1) as self._journal:
            yield
        # Another process may have finished a run into this directory in the meantime.
        latest = PredictionManifest.read(self.path)
        digests = self.digests | (latest.files if latest else {}) | self._changes
        files = {name: digest for name, digest in sorted(digests.items()) if digest}
        images = dict(sorted(manifest.images.items()))
        replace(manifest, is_complete=True, images=images, files=files).write(self.path)
        (self.path / JOURNAL_FILE).unlink(missing_ok=True)

    @contextmanager
    def write(self, name: str) -> Iterator[Path]:
        """`write_atomically`, which also records the file. Threads may call this concurrently."""
        with write_atomically(self.path / name) as temporary_path:
            yield temporary_path
            digest = _compute_digest(temporary_path)
            with self._lock:
                self._journal.write(json.dumps([name, digest]) + "\n")
                self._changes[name] = digest

    def remove_stale(self, names: Iterable[str]) -> None:
        """Delete those of the files that an earlier run wrote and this run did not."""
        for name in names:
            is_stale = name in self.digests and name not in self._changes
            if is_stale and self._is_unmodified(self.path / name):
                (self.path / name).unlink()
                self._changes[name] = None

    def _is_unmodified(self, path: Path) -> bool:
        digest = self.digests.get(path.relative_to(self.path).as_posix())
        return digest is not None and path.is_file() and digest == _compute_digest(path)


def read_digests(directory: Path) -> dict[str, str]:
    """Return the digest of each file that `predict` wrote there, in interrupted runs too."""
    manifest = PredictionManifest.read(directory)
    digests = dict(manifest.files) if manifest else {}
    if (directory / JOURNAL_FILE).is_file():
        for line in (directory / JOURNAL_FILE).read_bytes().splitlines():
            with suppress(ValueError, OSError):  # the last line or file may be unfinished
                name, digest = json.loads(line)
                if name not in digests or digest == _compute_digest(directory / name):
                    digests[name] = digest
    return digests


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
