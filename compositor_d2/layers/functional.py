"""Resizing and normalization that keep their input's dtype under autocast."""

import torch
from torch import Tensor
from torch.nn import functional as F


def resize(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize (B, C, h, w) bilinearly, without autocast's conversion to float32."""
    if not torch.compiler.is_exporting() and maps.shape[2:] == tuple(size):
        return maps
    with torch.autocast(maps.device.type, enabled=False):
        return F.interpolate(maps, size, mode="bilinear")


def normalize(tokens: Tensor) -> Tensor:
    """Apply a layer norm without affine parameters, and without conversion to float32."""
    with torch.autocast(tokens.device.type, enabled=False):
        return F.layer_norm(tokens, tokens.shape[-1:])
