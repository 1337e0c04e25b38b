"""From the backbone's maps to pixel embeddings, and to the fine map that masks are read from."""

from itertools import pairwise
from typing import Self

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from ....errors import UserError
from ....layers.attention import FeedForward, SelfAttention, build_mlp
from ....layers.functional import normalize, resize

POSITION_GRID = 16  # learned positions are resized from this many cells a side


class PixelDecoder(nn.Module):
    """A light FPN on the maps of stride 8 and coarser. A plain ViT's maps make a single level."""

    def __init__(
        self,
        shapes: dict[str, ShapeSpec],
        width: int,
        mask_width: int,
        heads: int,
        context_layers: int,
    ) -> None:
        super().__init__()
        strides = sorted({shape.stride for shape in shapes.values() if shape.stride > 4})[::-1]
        self.levels = [[name for name in shapes if shapes[name].stride == s] for s in strides]
        self.laterals = nn.ModuleList(
            nn.Linear(sum(shapes[name].channels for name in names), width) for names in self.levels
        )
        self.positions = nn.Parameter(0.1 * torch.randn(1, width, POSITION_GRID, POSITION_GRID))
        self.context = nn.Sequential()
        for _ in range(context_layers):
            self.context += nn.Sequential(
                SelfAttention(width, heads), FeedForward(width, 4 * width)
            )
        self.mlps = nn.ModuleList(build_mlp(width, width, width, bias=False) for _ in strides)
        self.mask_features = MaskFeatures(shapes, strides[-1], width, mask_width)

    @classmethod
    def from_keys(cls, keys: CfgNode, shapes: dict[str, ShapeSpec]) -> Self:
        """`keys` is MODEL.PARTS.COMPOSITOR."""
        if keys.WIDTH % keys.HEADS:
            raise UserError("MODEL.PARTS.COMPOSITOR.HEADS must divide its WIDTH")
        return cls(shapes, keys.WIDTH, keys.MASK_WIDTH, keys.HEADS, keys.CONTEXT_LAYERS)

    def forward(self, features: dict[str, Tensor], images: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the embeddings, (B, N, C) for each level, coarsest first, and (B, C', h, w)."""
        embeddings = []
        coarser = None
        for names, lateral, embed in zip(self.levels, self.laterals, self.mlps, strict=True):
            size = features[names[0]].shape[2:]
            x = normalize(
                lateral(_concatenate_blocks([_to_tokens(features[name]) for name in names]))
            )
            if coarser is None:  # finer levels inherit the positions with the rest
                x = self.context(x + _to_tokens(resize(self.positions, size))).to(x.dtype)
            else:
                x = x + _to_tokens(resize(coarser, size))
            embeddings.append(normalize(x + embed(x)))
            coarser = embeddings[-1].unflatten(1, size).permute(0, 3, 1, 2)
        return embeddings, self.mask_features(coarser, features, images)


class MaskFeatures(nn.Module):
    """Upsamples the finest embeddings to about stride 4, and adds the detail that they lack.

    That comes from the backbone's stride-4 map or, as a ViT has none, from a stem on the image.
    """

    def __init__(self, shapes: dict[str, ShapeSpec], stride: int, width: int, out: int) -> None:
        super().__init__()
        doublings = max(round(stride / 4).bit_length() - 1, 1)
        self.upsample = nn.Sequential()
        for inputs, outputs in pairwise([width, *[max(out, width // 2)] * (doublings - 1), out]):
            self.upsample += nn.Sequential(nn.ConvTranspose2d(inputs, outputs, 2, 2), nn.GELU())
        del self.upsample[-1]

        self.source = next((name for name in shapes if shapes[name].stride == 4), None)
        self.detail: nn.Module
        if self.source:
            self.detail = nn.Conv2d(shapes[self.source].channels, out, 1)
        else:
            self.detail = nn.Sequential(
                Patches(),
                nn.Conv2d(48, 64, 3, 1, 1),
                nn.GELU(),
                nn.Conv2d(64, out, 3, 1, 1),
            )
        self.fuse = nn.Sequential(nn.GELU(), nn.Conv2d(out, out, 3, 1, 1))

    def forward(self, embeddings: Tensor, features: dict[str, Tensor], images: Tensor) -> Tensor:
        x = self.upsample(embeddings)
        height, width = x.shape[2:]
        source = features[self.source] if self.source else resize(images, (4 * height, 4 * width))
        return self.fuse(x + self.detail(source))


class Patches(nn.Module):
    """`nn.PixelUnshuffle(4)`, which ONNX exports with another channel order."""

    def forward(self, images: Tensor) -> Tensor:
        blocks = images.unflatten(3, (-1, 4)).unflatten(2, (-1, 4))  # (B, 3, h, 4, w, 4)
        return blocks.permute(0, 2, 4, 1, 3, 5).flatten(3).permute(0, 3, 1, 2)


def _concatenate_blocks(taps: list[Tensor]) -> Tensor:
    """Several blocks of a ViT are normalized first, as activations grow with depth."""
    return torch.cat([normalize(x) for x in taps], 2) if len(taps) > 1 else taps[0]


def _to_tokens(maps: Tensor) -> Tensor:
    """(B, C, h, w) to (B, h * w, C): a view, as maps are channels-last."""
    return maps.permute(0, 2, 3, 1).flatten(1, 2)
