"""The probability of each pixel's predicted class."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from .upsampling import MAX_VOLUME_ELEMENTS

MAX_EXACT_PIXELS = 2**19
SAMPLES_PER_CELL = 4  # along each axis of the score grid, for a map above that size
_EPSILON = 1e-30  # guards the division where all scores are 0
_SMALL_SCORE_COUNT = 2**18  # 1 MiB, which a result can always keep


class ConfidenceMaps(Mapping[str, Tensor]):
    """Maps each level of one image to an (H, W) float32 tensor in 0..1, computed on first access.

    `scores` are (K, h, w) and `label_maps` (H, W). `hierarchy` is a (parts, objects) matrix of the
    pairs that decoding can choose, or None if the levels are decoded independently.
    """

    def __init__(
        self, scores: dict[str, Tensor], label_maps: dict[str, Tensor], hierarchy: Tensor | None
    ) -> None:
        self._scores, self._label_maps, self._hierarchy = scores, label_maps, hierarchy
        self._cache: dict[str, Tensor] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._label_maps)

    def __len__(self) -> int:
        return len(self._label_maps)

    def __contains__(self, level: object) -> bool:
        return level in self._label_maps  # `Mapping` would compute the value

    def __getitem__(self, level: str) -> Tensor:
        if level not in self._cache:
            self._cache[level] = self._compute_map(level)
        return self._cache[level]

    def compute_strided(self, level: str, stride: int) -> Tensor:
        """Return the confidence at the pixels `[::stride, ::stride]`, and compute no others."""
        label_map = self._label_maps[level]
        ys, xs = (_get_pixel_centers(side, stride, label_map.device) for side in label_map.shape)
        classes = label_map[::stride, ::stride]
        return _sample_classes(self.compute_probabilities(level), classes, ys, xs)

    def compute_probabilities(self, level: str) -> Tensor:
        """(K, h, w): the level's class distribution on the grid of the scores.

        Joint decoding has P(p, o) proportional to hierarchy[p, o] * parts[p] * objects[o], and this
        is its marginal. Without object scores, an object has the sum of its parts' probabilities.
        """
        other_level = "objects" if level == "parts" else "parts"
        weights = self._scores.get(level)
        if self._hierarchy is not None and other_level in self._scores:
            matrix = self._hierarchy if level == "parts" else self._hierarchy.T
            support = torch.tensordot(matrix, self._scores[other_level].float(), 1)
            weights = support if weights is None else support.mul_(weights)
        assert weights is not None
        return weights.float() / weights.sum(0).clamp_(min=_EPSILON)

    def to_cpu(self, label_maps: dict[str, Tensor]) -> Self | dict[str, Tensor]:
        """A copy for a result that may be kept for long, given the label maps' CPU copies.

        With many classes the scores are larger than the confidence maps, so those replace them.
        """
        score_count = sum(x.numel() for x in self._scores.values())
        if score_count > max(sum(x.numel() for x in label_maps.values()), _SMALL_SCORE_COUNT):
            return {level: x.cpu() for level, x in self.items()}
        scores = {level: x.cpu() for level, x in self._scores.items()}
        hierarchy = None if self._hierarchy is None else self._hierarchy.cpu()
        return type(self)(scores, label_maps, hierarchy)

    def _compute_map(self, level: str) -> Tensor:
        """Interpolate a large map from samples, which blurs only by a fraction of a cell."""
        label_map, grid = self._label_maps[level], next(iter(self._scores.values())).shape[1:]
        if label_map.numel() <= max(MAX_EXACT_PIXELS, SAMPLES_PER_CELL**2 * grid.numel()):
            return self.compute_strided(level, 1)
        height, width = label_map.shape
        ys, xs = (_get_pixel_centers(SAMPLES_PER_CELL * n, 1, label_map.device) for n in grid)
        classes = label_map[((ys[:, None] + 1) * height / 2).long(), ((xs + 1) * width / 2).long()]
        samples = _sample_classes(self.compute_probabilities(level), classes, ys, xs)
        return F.interpolate(samples[None, None], (height, width), mode="bilinear")[0, 0].clamp_(
            0, 1
        )


def _sample_classes(probabilities: Tensor, classes: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """Interpolate (K, h, w) `probabilities` at `(ys[i], xs[j])` for the class `classes[i, j]`.

    The class is the depth coordinate of a 3-D lookup, so no other class is resized.
    """
    class_count, row_count = len(probabilities), max(MAX_VOLUME_ELEMENTS // (8 * len(xs)), 1)
    volume, bands = probabilities[None, None], []
    for band_ys, band_classes in zip(ys.split(row_count), classes.split(row_count), strict=True):
        depths = (band_classes * (2 / class_count)).add_(1 / class_count - 1)
        grid = torch.stack(torch.broadcast_tensors(xs, band_ys[:, None], depths), 2)[None, None]
        band = F.grid_sample(volume, grid, padding_mode="border", align_corners=False)
        bands.append(band[0, 0, 0].clamp_(0, 1))
    return torch.cat(bands) if len(bands) > 1 else bands[0]


@lru_cache(1024)
def _get_pixel_centers(length: int, stride: int, device: torch.device) -> Tensor:
    """In `grid_sample`'s coordinates. Cached, since evaluation is bound by kernel launches."""
    return (torch.arange(0, length, stride, device=device) + 0.5) * (2 / length) - 1
