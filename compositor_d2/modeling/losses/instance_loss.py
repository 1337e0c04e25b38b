"""The loss of an instance map against instance ids.

Seed cells are sampled from the instances, and each must separate its instance from the others of
its class. There is no matching and no limit on the instance count, and all shapes are fixed.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...layers.affinity import OFFSET, QUALITY, build_descriptors, compute_affinities

SEED_COUNT = 32  # per image
ID_COUNT = 2**16


def compute_instance_loss(maps: Tensor, instance_ids: Tensor, class_ids: Tensor) -> Tensor:
    """Return the sum over images of each image's mean loss.

    `maps` is (B, C, h, w). The id maps are (B, H, W); instance id 0 is not supervised.
    """
    ids, classes = (_sample_cells(x, maps.shape[2:]) % ID_COUNT for x in (instance_ids, class_ids))
    cells, is_known = build_descriptors(maps), ids > 0
    positions = cells[..., OFFSET].detach() - maps.detach()[:, OFFSET].flatten(2).mT
    # (B, P, 3): the area and the center of each cell's instance.
    moments = torch.cat([torch.ones_like(positions[..., :1]), positions], 2)
    index = ids[..., None].expand_as(moments)
    moments = (
        moments.new_zeros(len(ids), ID_COUNT, 3).scatter_add_(1, index, moments).gather(1, index)
    )
    areas, centers = moments[..., 0], moments[..., 1:] / moments[..., :1]

    # An instance weighs sqrt(area): small ones count, without dominating.
    weights = is_known * areas.rsqrt()
    weights = weights / weights.sum(1, keepdim=True).clamp(min=1e-6)
    offset_errors = (cells[..., OFFSET] - centers).abs().sum(2) / (areas + 4).sqrt()

    # Evenly spaced quantiles, so that no random state is involved.
    quantiles = (torch.arange(SEED_COUNT, device=ids.device) + 0.5) / SEED_COUNT
    index = torch.searchsorted(weights.cumsum(1), quantiles.repeat(len(ids), 1))
    index = index.clamp(max=ids.shape[1] - 1)
    seeds = cells.gather(1, index[..., None].expand(-1, -1, cells.shape[2]))
    logits = compute_affinities(seeds, cells)  # (B, A, P)
    is_candidate = is_known[:, None] & (classes.gather(1, index)[..., None] == classes[:, None])
    is_member = is_candidate & (ids.gather(1, index)[..., None] == ids[:, None])

    probabilities, seed_areas = logits.sigmoid() * is_candidate, is_member.sum(2)
    intersections = (probabilities * is_member).sum(2)
    ious = intersections / (probabilities.sum(2) + seed_areas - intersections).clamp(min=1e-6)
    # The logarithm bounds the gradient of a cell whose quadratic distance is large.
    bce = F.softplus(torch.where(is_member, -logits, logits)).log1p() * is_candidate
    bce = bce.sum(2) / is_candidate.sum(2).clamp(min=1)
    quality = F.binary_cross_entropy_with_logits(
        seeds[..., QUALITY], ious.detach(), reduction="none"
    )
    seed_losses = (1 - ious + bce + 0.5 * quality).mean(1) * is_known.any(1)
    return seed_losses.sum() + (weights * offset_errors).sum()


def _sample_cells(ids: Tensor, grid: tuple[int, ...]) -> Tensor:
    """(B, H, W) to (B, h * w): the id at each cell's center."""
    rows, columns = (
        torch.arange(1, 2 * cells, 2, device=ids.device) * pixels // (2 * cells)
        for cells, pixels in zip(grid, ids.shape[1:], strict=True)
    )
    return ids[:, rows[:, None], columns].flatten(1).long()
