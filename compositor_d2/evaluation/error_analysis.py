"""Compositor's error analysis: the outcome of each ground-truth part among the part proposals."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..layers.mask_ops import compute_intersections, group_consecutive, pool_class_areas
from ..structures.label_space import Level
from ..structures.predictions import Proposals

OUTCOMES = ("detected", "missing", "wrong", "top3")  # "top3" is a subset of "wrong"


def count_outcomes(
    ground_truths: Sequence[Tensor], proposals: Sequence[Proposals], areas: Tensor, parts: Level
) -> Tensor:
    """(4, K) ground-truth parts by outcome and class, from (H, W) maps and (B, K) class areas."""
    class_count = len(parts)
    masks = torch.stack([proposal.masks.permute(1, 2, 0) for proposal in proposals]).float()
    grid = (masks.shape[1], masks.shape[2])

    def intersect(run: slice) -> Tensor:
        cell_areas = pool_class_areas(torch.stack(list(ground_truths[run])), class_count, grid)
        return compute_intersections(masks[run], cell_areas)

    # (B, Q, K) pixels of each ground-truth class under each coarse mask, without upsampling it.
    runs = group_consecutive(ground_truth.shape for ground_truth in ground_truths)
    intersections = torch.cat([intersect(run) for run in runs])
    classes = torch.stack([proposal.classes for proposal in proposals])
    is_top1 = classes.argmax(2, keepdim=True) == torch.arange(class_count, device=classes.device)
    top3 = classes[..., :class_count].topk(min(3, class_count)).indices
    is_top3 = torch.zeros_like(is_top1).scatter_(2, top3, True)

    unions = intersections.sum(2, keepdim=True) + areas[:, None] - intersections
    covers = (2 * intersections > unions) & is_top1.any(2, keepdim=True)  # not "no object"
    detected = (covers & is_top1).any(1)
    wrong = covers.any(1) & ~detected
    missing = (areas > 0) & ~covers.any(1)
    counts = torch.stack([detected, missing, wrong, wrong & (covers & is_top3).any(1)]).sum(1)
    counts[:, parts.background].zero_()
    return counts
