"""The add-on that separates instances, beside any head.

Each cell predicts its instance's center, as in Panoptic-DeepLab (Cheng et al., 2020), a radius
around it, and an embedding that separates instances whose centers coincide.
"""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import UserError
from ...layers.affinity import CHANNEL_COUNT, LOG_RADIUS, OFFSET, QUALITY
from ...layers.attention import FeedForward, SelfAttention
from ...layers.functional import normalize, resize
from ...structures.instances import INSTANCE_KEYS
from ..losses.instance_loss import compute_instance_loss
from .base import get_normalizer

OFFSET_UNIT = 8.0  # cells


class InstanceHead(nn.Module):
    @configurable
    def __init__(
        self,
        *,
        shapes: dict[str, ShapeSpec],
        levels: tuple[str, ...],
        width: int,
        layers: int,
        stride: int,
        loss_weight: float,
    ) -> None:
        super().__init__()
        self.levels, self.loss_weight = levels, loss_weight
        strides = {name: shape.stride for name, shape in shapes.items()}
        stride = max((s for s in strides.values() if s <= stride), default=min(strides.values()))
        self.in_features = [name for name in shapes if strides[name] >= stride]
        self.skip_feature = next((n for n in reversed(shapes) if strides[n] < stride), None)
        self.laterals = nn.ModuleList(
            nn.Linear(shapes[name].channels, width, bias=False) for name in self.in_features
        )
        self.blocks = nn.Sequential(*(_ContextBlock(width, 2 ** (i % 3)) for i in range(layers)))
        half = width // 2
        self.upsample = nn.ConvTranspose2d(width, half, 2, 2)
        self.skip = (
            nn.Conv2d(shapes[self.skip_feature].channels, half, 1)
            if self.skip_feature
            else nn.Sequential(nn.Conv2d(3, half, 4, 4), nn.GELU(), nn.Conv2d(half, half, 1))
        )
        self.fuse = nn.Sequential(nn.GELU(), nn.Conv2d(half, half, 3, padding=1), nn.GELU())
        self.coarse = nn.ModuleDict({v: nn.Conv2d(width, CHANNEL_COUNT, 1) for v in levels})
        self.fine = nn.ModuleDict({v: nn.Conv2d(half, CHANNEL_COUNT, 1) for v in levels})
        for layer in (*self.coarse.values(), *self.fine.values()):
            nn.init.normal_(layer.get_parameter("weight"), std=0.01)

    @classmethod
    def from_config(cls, cfg: CfgNode, shapes: dict[str, ShapeSpec]) -> dict[str, Any]:
        keys = cfg.MODEL.PARTS.INSTANCE_HEAD
        return {
            "shapes": shapes,
            "levels": tuple(keys.LEVELS),
            "width": keys.WIDTH,
            "layers": keys.LAYERS,
            "stride": keys.STRIDE,
            "loss_weight": cfg.MODEL.PARTS.LOSS.INSTANCE_WEIGHT,
        }

    def forward(self, features: dict[str, Tensor], images: Tensor) -> dict[str, Tensor]:
        """Return each level's (B, C, h, w) instance map, as in `layers/affinity.py`."""
        height, width = features[self.in_features[0]].shape[2:]
        x = sum(
            resize(_to_maps(lateral(normalize(_to_tokens(features[name])))), (height, width))
            for name, lateral in zip(self.in_features, self.laterals, strict=True)
        )
        x, grid = self.blocks(x), (2 * height, 2 * width)
        if self.skip_feature:
            skip = resize(self.skip(features[self.skip_feature]), grid)
        else:
            skip = self.skip(resize(images, (8 * height, 8 * width)))
        fine = self.fuse(self.upsample(x) + skip)
        return {
            level: _scale_channels(
                resize(self.coarse[level](x).float(), grid) + self.fine[level](fine).float()
            )
            for level in self.levels
        }

    def losses(
        self, features: dict[str, Tensor], images: Tensor, targets: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        losses = {}
        for level, maps in self(features, images).items():
            key = INSTANCE_KEYS[level]
            with torch.autocast(maps.device.type, enabled=False):
                loss = compute_instance_loss(maps, targets[key], targets[level])
            losses[f"loss_{key}"] = self.loss_weight * loss / get_normalizer(targets, key)
        return losses

    def count_targets(self, targets: dict[str, Tensor]) -> dict[str, Tensor]:
        """Count the images that have instances."""
        keys = [INSTANCE_KEYS[level] for level in self.levels]
        if missing := [key for key in keys if key not in targets]:
            raise UserError(f"the samples lack {missing}; add them, or set PARTS.INSTANCES False")
        return {key: (targets[key] != 0).flatten(1).any(1) for key in keys}


class _ContextBlock(nn.Module):
    """A dilated convolution for relative positions, then attention for distant cells."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)
        self.attention = SelfAttention(width, max(width // 32, 1))
        self.ffn = FeedForward(width, 2 * width)

    def forward(self, x: Tensor) -> Tensor:
        tokens = _to_tokens(x + F.gelu(self.conv(x)))
        return _to_maps(self.ffn(self.attention(tokens.flatten(1, 2))).view_as(tokens))


def _scale_channels(maps: Tensor) -> Tensor:
    """Give offsets and radii their units. The radius is bounded to between 0.2 and 90 cells."""
    log_radius = 1.5 + 3 * (maps[:, LOG_RADIUS] / 3).tanh()
    return torch.cat([OFFSET_UNIT * maps[:, OFFSET], log_radius, maps[:, QUALITY:]], 1)


def _to_tokens(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1)


def _to_maps(tokens: Tensor) -> Tensor:
    return tokens.permute(0, 3, 1, 2)
