"""The argmax of bilinearly resized scores, without holding the resized volume.

There are two implementations: a chunked one for every device and for export, and a blockwise one
that is faster for large images on a CPU.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import product
from operator import mul
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from ...layers.functional import resize

MAX_VOLUME_ELEMENTS = 2**25  # of a temporary score tensor
MIN_BLOCKWISE_PIXELS = 2**20
BLOCK_SIZE = 128


class ClassCandidates(NamedTuple):
    """The labels that a pixel can take: one class per volume, scored by their scores' product."""

    volumes: list[Tensor]  # each (B, K, h, w)
    classes: Tensor  # (volumes, candidates)

    @classmethod
    def from_scores(cls, scores: Tensor) -> Self:
        # Without `dtype`, the exported graph makes ONNX Runtime log warnings.
        classes = torch.arange(scores.shape[1], dtype=torch.int64, device=scores.device)
        return cls([scores], classes[None])

    def slice_batch(self, start: int, count: int) -> Self:
        return self._replace(volumes=[volume[start : start + count] for volume in self.volumes])

    def compute_scores(self, indices: Tensor | slice = slice(None)) -> Tensor:
        """(B, len(indices), h, w)"""
        # Indexed, because the ONNX exporter cannot unbind an axis of length 1.
        return reduce(mul, (x[:, self.classes[i, indices]] for i, x in enumerate(self.volumes)))


def compute_resized_argmax(candidates: ClassCandidates, size: tuple[int, ...]) -> Tensor:
    """(B, H, W): the index of the best candidate after a bilinear resize to `size`."""
    batch_size, _, height, width = candidates.volumes[0].shape
    count = candidates.classes.shape[1]
    if torch.compiler.is_exporting():  # sizes are symbolic, so there is a single chunk
        return _compute_chunked_argmax(candidates, size, count)
    max_channels = max(MAX_VOLUME_ELEMENTS // max(size[0] * size[1], height * width), 1)
    if (
        candidates.classes.is_cpu
        and size[0] * size[1] >= MIN_BLOCKWISE_PIXELS
        and count * height * width <= MAX_VOLUME_ELEMENTS
    ):
        volumes = (candidates.slice_batch(i, 1).compute_scores()[0] for i in range(batch_size))
        return torch.stack([_compute_blockwise_argmax(scores, size) for scores in volumes])
    image_count = max(max_channels // count, 1)
    chunks = (candidates.slice_batch(i, image_count) for i in range(0, batch_size, image_count))
    return torch.cat([_compute_chunked_argmax(chunk, size, max_channels) for chunk in chunks])


def _compute_chunked_argmax(
    candidates: ClassCandidates, size: tuple[int, ...], max_channels: int
) -> Tensor:
    """A running maximum over chunks of at most `max_channels` candidates."""
    if candidates.classes.shape[1] <= max_channels:
        return _compute_resized_max(candidates.compute_scores(), size)[1]
    first, *others = _prune_candidates(candidates, max_channels).split(max_channels)
    best_scores, winners = _compute_resized_max(candidates.compute_scores(first), size)
    best_indices = first[winners]
    for chunk in others:
        scores, winners = _compute_resized_max(candidates.compute_scores(chunk), size)
        best_indices = torch.where(scores > best_scores, chunk[winners], best_indices)
        torch.maximum(best_scores, scores, out=best_scores)
    return best_indices


def _prune_candidates(candidates: ClassCandidates, max_channels: int) -> Tensor:
    """The indices of the candidates that can win a pixel, usually a few of hundreds.

    A resized score lies between the scores at the four corners of its cell, so a candidate whose
    highest corner is below another's lowest corner cannot win in that cell.
    """
    classes = candidates.classes
    indices = torch.arange(classes.shape[1], dtype=torch.int32, device=classes.device)

    def pool_corners(sign: int) -> Iterator[Tensor]:
        for chunk in indices.split(max_channels):
            yield sign * F.max_pool2d(sign * candidates.compute_scores(chunk), 2, 1, 1)

    lower_bound = reduce(torch.maximum, (x.amax(1, keepdim=True) for x in pool_corners(-1)))
    # "Not below" keeps every candidate where a score is NaN.
    return indices[~torch.cat([(x < lower_bound).all((0, 2, 3)) for x in pool_corners(1)])]


def _compute_resized_max(scores: Tensor, size: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The (B, H, W) maxima over the channels, and their indices."""
    # PyTorch's CPU kernels are several times faster in channels-last layout, and CUDA's slower.
    if scores.is_cpu and not torch.compiler.is_exporting():
        volume = resize(scores.contiguous(memory_format=torch.channels_last), size)
        return volume.permute(0, 2, 3, 1).max(3)
    return resize(scores.contiguous(), size).max(1)


def _compute_blockwise_argmax(scores: Tensor, size: tuple[int, ...]) -> Tensor:
    """(H, W) int32: the argmax of (K, h, w) scores after a bilinear resize.

    A resized score is a weighted mean of the surrounding cells. In a block of pixels, a class that
    exceeds the block's top class in none of those cells cannot win, so most blocks have one class.
    """
    indices = torch.empty(size, dtype=torch.int32)
    rows, columns = (_split_axis(*sides) for sides in zip(scores.shape[1:], size, strict=True))
    for (ys, cell_ys, y_weights), (xs, cell_xs, x_weights) in product(rows, columns):
        cells = scores[:, cell_ys, cell_xs].float()
        top_class = cells.sum((1, 2)).argmax()
        can_win = (cells > cells[top_class]).flatten(1).any(1)
        if not can_win.any():
            indices[ys, xs] = top_class
            continue
        can_win[top_class] = True
        classes = can_win.nonzero()[:, 0].int()
        upsampled = y_weights @ cells[classes] @ x_weights.T
        indices[ys, xs] = classes[upsampled.permute(1, 2, 0).contiguous().argmax(2)]
    return indices


def _split_axis(cell_count: int, pixel_count: int) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yield each block's pixels, its surrounding cells, and the (pixels, cells) weights."""
    centers = (torch.arange(pixel_count) + 0.5) * (cell_count / pixel_count) - 0.5
    centers = centers.clamp(0, cell_count - 1)
    for start in range(0, pixel_count, BLOCK_SIZE):
        block = centers[start : start + BLOCK_SIZE, None]
        first, stop = int(block[0]), int(block[-1].ceil()) + 1
        weights = (1 - (block - torch.arange(first, stop)).abs()).clamp(min=0)
        yield slice(start, start + BLOCK_SIZE), slice(first, stop), weights
