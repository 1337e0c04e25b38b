"""A class-balanced loss of per-pixel logits, for label spaces with a long tail."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...layers.mask_ops import pool_class_areas

COMMON_FRACTION = 0.01  # classes with at least this fraction of the pixels share the least weight
MIN_FRACTION = 1e-5


def compute_class_weights(fractions: Sequence[float], power: float) -> Tensor:
    """Return (K,) weights, proportional to fraction^-power, whose mean over the pixels is 1."""
    values = torch.tensor(fractions)
    weights = values.clamp(MIN_FRACTION, COMMON_FRACTION) ** -power
    return weights / (weights * values).sum()


def compute_balanced_losses(
    logits: Tensor, label_maps: Tensor, class_weights: Tensor, dice: bool = True
) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy summed over the pixels, and dice summed over the present classes.

    `logits` is (B, h, w, K), and `label_maps` (B, H, W) with K where ignored.
    """
    areas = pool_class_areas(label_maps, logits.shape[3], (logits.shape[1], logits.shape[2]))
    log_probabilities = logits.float().log_softmax(3)
    cross_entropy = -((areas * log_probabilities).sum((0, 1, 2)) * class_weights).sum()
    if not dice:
        return cross_entropy, cross_entropy.new_zeros(())
    probabilities, target_areas = log_probabilities.exp(), areas.sum((1, 2))
    intersections = (probabilities * areas).sum((1, 2))
    predicted_areas = (probabilities * areas.sum(3, keepdim=True)).sum((1, 2))
    scores = 2 * intersections / (predicted_areas + target_areas).clamp(min=1)
    return cross_entropy, ((1 - scores) * (target_areas > 0)).sum()
