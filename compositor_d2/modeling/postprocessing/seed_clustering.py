"""Cluster cells into any number of instances, starting from the most reliable seeds."""

import torch
from torch import Tensor

from ...layers.affinity import QUALITY, compute_affinities

MIN_SEED_QUALITY = 0.3
MIN_CLUSTER_QUALITY = 0.3
EXPLAINED_AFFINITY = 0.0  # above this logit to some cluster, a cell seeds no other
MERGE_AFFINITY = -3.0  # above this logit to some cluster, a new center is a duplicate


def find_clusters(cells: Tensor, coverage: Tensor) -> tuple[Tensor, Tensor, list[float]]:
    """Cluster (P, C) descriptors, which weigh (P,) `coverage` each.

    Return the (N, C) centers, each cell's cluster, and each cluster's expected IoU. N > 0.
    """
    centers = _select_centers(cells, coverage)
    members, qualities = _assign_cells(centers, cells, coverage)
    is_kept = (qualities >= MIN_CLUSTER_QUALITY) | (qualities == qualities.max())
    if not is_kept.all():  # fragments join their nearest cluster
        centers = centers[is_kept]
        members, qualities = _assign_cells(centers, cells, coverage)
    return centers, members, qualities.tolist()


def _select_centers(cells: Tensor, coverage: Tensor) -> Tensor:
    priorities = cells[:, QUALITY].sigmoid() * coverage
    centers = cells[:0]
    while len(cells):
        priority, seed = priorities.max(0)
        if len(centers) and priority < MIN_SEED_QUALITY:
            break
        center = cells[seed, None]
        for _ in range(2):  # mean shift
            weights = compute_affinities(center, cells).sigmoid() * priorities + 1e-12
            center = weights @ cells / weights.sum()
        if not (compute_affinities(centers, center) > MERGE_AFFINITY).any():
            centers = torch.cat([centers, center])
        remains = compute_affinities(center, cells)[0] <= EXPLAINED_AFFINITY
        remains[seed] = False
        cells, priorities = cells[remains], priorities[remains]
    return centers


def _assign_cells(centers: Tensor, cells: Tensor, coverage: Tensor) -> tuple[Tensor, Tensor]:
    """Return each cell's cluster, and each cluster's quality.

    That is its cells' mean predicted IoU, times the root of its members' IoU with its soft mask.
    """
    members, totals = [], cells.new_zeros(4, len(centers))
    chunk_size = max(2**22 // len(centers), 1)
    for chunk, weights in zip(cells.split(chunk_size), coverage.split(chunk_size), strict=True):
        logits = compute_affinities(centers, chunk)
        best, indices = logits.max(0)
        terms = torch.stack([torch.ones_like(best), best.sigmoid(), chunk[:, QUALITY].sigmoid()])
        totals[:3].index_add_(1, indices, terms * weights)
        totals[3] += logits.sigmoid() @ weights
        members.append(indices)
    areas, intersections, quality_sums, mask_areas = totals + 1e-6
    agreement = intersections / (areas + mask_areas - intersections)
    return torch.cat(members), quality_sums / areas * agreement.sqrt()
