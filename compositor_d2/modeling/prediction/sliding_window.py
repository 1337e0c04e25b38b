"""Sliding-window inference, for inputs that are too large for one forward pass."""

import math
from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor

from ...structures.predictions import Prediction

MIN_OVERLAP = 0.25  # of adjacent windows, as a fraction of the window size


def predict_sliding_window(
    predict: Callable[[Tensor], Prediction], images: Tensor, window_size: int, divisor: int
) -> Prediction:
    """Blend the scores and instance maps of overlapping windows of (B, C, H, W) images.

    H, W and `window_size` are multiples of `divisor`.
    """
    height, width = images.shape[2:]
    if max(height, width) <= window_size:
        return predict(images)
    score_sums: dict[str, Tensor] = {}
    instance_sums: dict[str, Tensor] = {}
    starts = (_get_window_starts(length, window_size, divisor) for length in (height, width))
    for top, left in product(*starts):
        window = images[:, :, top : top + window_size, left : left + window_size]
        scores, _, instance_maps = predict(window)
        for sums, outputs in [(score_sums, scores), (instance_sums, instance_maps or {})]:
            for level, values in outputs.items():
                batch_size, channels, h, w = values.shape
                rows, columns, y, x = (n * h // window.shape[2] for n in (height, width, top, left))
                if level not in sums:  # the extra channel sums the weights
                    sums[level] = values.new_zeros(batch_size, channels + 1, rows, columns)
                weights = _compute_blend_weights(values)
                sums[level][:, :-1, y : y + h, x : x + w] += values * weights
                sums[level][:, -1, y : y + h, x : x + w] += weights
    return Prediction(
        _divide_by_weights(score_sums), None, _divide_by_weights(instance_sums) or None
    )


def _get_window_starts(length: int, window_size: int, divisor: int) -> list[int]:
    """Evenly spaced multiples of `divisor`, from 0 to `length - window_size`."""
    last_start = max(length - window_size, 0) // divisor
    max_stride = max(int((1 - MIN_OVERLAP) * window_size / divisor), 1)
    stride_count = math.ceil(last_start / max_stride)
    return [divisor * (last_start * i // max(stride_count, 1)) for i in range(stride_count + 1)]


def _compute_blend_weights(values: Tensor) -> Tensor:
    """(h, w) weights that fall linearly toward a window's borders, where it has least context."""
    ramps = [torch.arange(1, side + 1, device=values.device) for side in values.shape[2:]]
    rows, columns = (torch.minimum(ramp, ramp.flip(0)) for ramp in ramps)
    return rows[:, None] * columns


def _divide_by_weights(sums: dict[str, Tensor]) -> dict[str, Tensor]:
    return {level: total[:, :-1].div_(total[:, -1:]) for level, total in sums.items()}
