"""Sampling that depends only on the seed and the position, so that it resumes at any iteration."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np


@dataclass
class ResumableBatchSampler:
    """Yields, for each iteration, this process's shard of positions in the sample stream."""

    total_batch_size: int
    rank: int
    world_size: int
    start_iter: int = 0

    def __iter__(self) -> Iterator[list[int]]:
        size = self.total_batch_size
        for first in count(self.start_iter * size, size):
            yield list(range(first + self.rank, first + size, self.world_size))


@dataclass
class ShuffledEpochs:
    """Maps a position in the endless sample stream to a dataset index.

    Index i occurs `repeat_factors[i]` times per epoch on average. Detectron2 rounds each factor at
    random, which varies the epoch's length. Systematic resampling keeps it fixed.
    """

    repeat_factors: Sequence[float]
    seed: int
    _epoch: int = field(default=-1, init=False)

    def __post_init__(self) -> None:
        self._bounds = np.cumsum(self.repeat_factors, dtype=np.float64)
        self._length = round(self._bounds[-1])

    def __getitem__(self, position: int) -> int:
        epoch, offset = divmod(position, self._length)
        if epoch != self._epoch:
            rng = np.random.default_rng([self.seed, 0, epoch])
            points = rng.permutation(self._length) + rng.random()
            scaled = points * (self._bounds[-1] / self._length)
            self._epoch, self._indices = epoch, np.searchsorted(self._bounds[:-1], scaled, "right")
        return int(self._indices[offset])
