"""Losses of (B, K, h, w) logits against (B, H, W) label maps, with K at ignored pixels.

Each cell's target is the fraction of it that each class covers, so logits are never upsampled.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...layers.mask_ops import compute_intersections, pool_class_areas


def cross_entropy(
    logits: Tensor,
    label_maps: Tensor,
    class_weights: Tensor | None = None,
    normalizer: Tensor | None = None,
) -> Tensor:
    """Return the sum over the labeled pixels, divided by `normalizer`.

    Without one, return the mean over the images of each image's weighted mean. Either form is
    the same for any split of the batch.
    """
    areas = pool_class_areas(label_maps, logits.shape[1], (logits.shape[2], logits.shape[3]))
    if class_weights is not None:
        areas = areas * class_weights
    losses = -areas * logits.permute(0, 2, 3, 1).float().log_softmax(3)
    if normalizer is not None:
        return losses.sum() / normalizer
    return (losses.sum((1, 2, 3)) / areas.sum((1, 2, 3)).clamp(min=1e-6)).mean()


def compute_graph_loss(logits: Tensor, label_maps: Tensor, background: int) -> Tensor:
    """GMNet's loss: the squared error of each image's class adjacency matrix, averaged.

    The authors' code takes an argmax, and so has no gradient. This takes probabilities.
    """
    class_count, grid = logits.shape[1], (logits.shape[2], logits.shape[3])
    areas = pool_class_areas(label_maps, class_count, grid).permute(0, 3, 1, 2)
    labeled = areas.sum(1, keepdim=True)
    with torch.autocast(label_maps.device.type, enabled=False):
        predicted = _compute_adjacency(logits.float().softmax(1) * (labeled > 0), background)
        target = _compute_adjacency(areas / labeled.clamp(min=1), background)
    return (predicted - target).square().sum((1, 2)).mean() / class_count


def _compute_adjacency(masks: Tensor, background: int) -> Tensor:
    """Return the (B, K - 1, K - 1) intersections of the dilated masks, with unit-norm rows."""
    masks = torch.cat([masks[:, :background], masks[:, background + 1 :]], 1)
    dilated = F.max_pool2d(masks, 3, 1, 1).permute(0, 2, 3, 1)
    intersections = compute_intersections(dilated, dilated)
    intersections = intersections * (1 - torch.eye(masks.shape[1], device=masks.device))
    # With a smaller eps, the row of an absent class would be scaled up to unit norm.
    return F.normalize(intersections, dim=2, eps=1.0)
