"""Run-length encoding of id maps. Statistics over runs are far faster than over pixels."""

import numpy as np


def find_runs(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the id, flat start index and length of each run in the rows of an (H, W) map."""
    is_start = np.ones(ids.shape, bool)
    np.not_equal(ids[:, 1:], ids[:, :-1], out=is_start[:, 1:])
    starts = np.flatnonzero(is_start)
    return ids.ravel()[starts], starts, np.diff(starts, append=ids.size)
