"""The check that every command makes before any work: it replaces only its own outputs."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from ..errors import UserError


def guard_outputs(
    paths: Iterable[Path], is_own_output: Callable[[Path], bool], option: str = "--output"
) -> None:
    """Raise if one of `paths` exists and `is_own_output` does not recognize it.

    `option` is the command-line option or config key that selects the output location.
    """
    foreign = [
        path
        for path in paths
        if os.path.lexists(path) and not (path.is_file() and is_own_output(path))
    ]
    if foreign:
        others = f" (and {len(foreign) - 1} more)" if len(foreign) > 1 else ""
        raise UserError(
            f"{foreign[0]}{others} exists, and this command did not write it or it was modified; "
            f"move it, or change {option}"
        )
