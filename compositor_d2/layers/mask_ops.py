"""Pixel counts of label maps: per cell of a coarser grid, and per pair of ids."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import groupby

import numpy as np
import torch
from torch import Tensor


def pool_class_areas(ids: Tensor, count: int, grid: tuple[int, int]) -> Tensor:
    """Count the pixels of each id in each cell of a grid laid over the maps.

    `ids` is (B, H, W) with values up to `count`, where `count` itself means "ignored". The result
    is (B, h, w, count). Unlike subsampling, this keeps a part that is smaller than a cell.
    """
    batch, height, width = ids.shape
    rows = torch.arange(1, 2 * height, 2, device=ids.device) * grid[0] // (2 * height)
    columns = torch.arange(1, 2 * width, 2, device=ids.device) * grid[1] // (2 * width)
    index = ((rows[:, None] * grid[1] + columns) * (count + 1) + ids).flatten(1)
    areas = torch.zeros(batch, grid[0] * grid[1] * (count + 1), device=ids.device)
    areas.scatter_add_(1, index, areas.new_ones(()).expand_as(index))
    return areas.view(batch, *grid, count + 1)[..., :count]


def find_present_classes(ids: Tensor, class_count: int) -> Tensor:
    """(B, H, W) ids to (B, K) bool."""
    present = ids.new_zeros((len(ids), class_count + 1), dtype=torch.bool)
    return present.scatter_(1, ids.flatten(1).long(), True)[:, :class_count]


def compute_intersections(first: Tensor, second: Tensor) -> Tensor:
    """(B, h, w, M) and (B, h, w, N) to (B, M, N): their products, summed over the grid.

    Computed per row, since one long, thin product would occupy only a few of a GPU's cores.
    """
    return (first.mT @ second).sum(1)


def count_label_pairs(first: np.ndarray, second: np.ndarray, counts: tuple[int, int]) -> np.ndarray:
    """Count the pixels of each pair of ids in two label maps, in a matrix of shape `counts`.

    Label maps are long runs of one id, so only the first pixel of each run is read.
    """
    first, second = first.ravel(), second.ravel()
    starts = np.flatnonzero(np.r_[True, (first[1:] != first[:-1]) | (second[1:] != second[:-1])])
    areas = np.zeros(counts, np.int64)
    np.add.at(areas, (first[starts], second[starts]), np.diff(starts, append=first.size))
    return areas


def group_consecutive(sizes: Iterable[Hashable]) -> Iterator[slice]:
    """Yield the slices of consecutive equal items, which can be stacked into one batch."""
    start = 0
    for _, run in groupby(sizes):
        stop = start + len(list(run))
        yield slice(start, stop)
        start = stop
