"""The affinity of two grid cells: the logit that they belong to one instance."""

import torch
from torch import Tensor

# The channels of an instance map. Lengths are in cells, so they do not depend on the image's size.
OFFSET = slice(0, 2)  # (y, x) from the cell to its instance's center
LOG_RADIUS = slice(2, 4)  # (y, x) distance between two centers that costs one logit
QUALITY = 4  # logit of the IoU that the cell reaches as a seed
EMBEDDING = slice(5, None)
CHANNEL_COUNT = 21
MAX_AFFINITY = 4.0


def build_descriptors(maps: Tensor) -> Tensor:
    """(..., C, h, w) instance maps to (..., h * w, C), with each offset replaced by its center."""
    axes = [torch.arange(side, device=maps.device) for side in maps.shape[-2:]]
    centers = maps[..., OFFSET, :, :] + torch.stack(torch.meshgrid(*axes, indexing="ij"))
    return torch.cat([centers, maps[..., OFFSET.stop :, :, :]], -3).flatten(-2).mT


def compute_affinities(seeds: Tensor, cells: Tensor) -> Tensor:
    """Descriptors (..., A, C) and (..., P, C) to (..., A, P) logits.

    logit = MAX_AFFINITY - |(center_p - center_a) / radius_a|^2 - |embedding_p - embedding_a|^2,
    expanded into one matrix product.
    """
    precision = (-2 * seeds[..., LOG_RADIUS]).exp()
    center, embedding = seeds[..., OFFSET], seeds[..., EMBEDDING]
    bias = (precision * center.square()).sum(-1, True) + embedding.square().sum(-1, True)
    weights = torch.cat([2 * precision * center, -precision, 2 * embedding], -1)
    center, embedding = cells[..., OFFSET], cells[..., EMBEDDING]
    products = weights @ torch.cat([center, center.square(), embedding], -1).mT
    return products + (MAX_AFFINITY - bias) - embedding.square().sum(-1)[..., None, :]
