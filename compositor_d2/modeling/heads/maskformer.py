"""MaskFormer (Cheng et al., 2021) for one level, and the Compositor paper's Dual for both.

They have Compositor's pixel decoder, predictors and loss. Only the decoder differs: every level's
queries attend to the pixels, by ordinary cross-attention, and never to the other level's.
"""

from itertools import cycle
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY
from torch import Tensor, nn

from ...config.validation import require_choice
from ...layers.attention import CrossAttention, FeedForward, SelfAttention
from ...structures.label_space import LEVELS, LabelSpace
from .compositor.query_head import QueryHead, build_query_embeddings


class AttentionLayer(nn.Module):
    """Each level has its own attention. Sharing the FFN keeps Dual at the paper's size."""

    def __init__(self, levels: tuple[str, ...], width: int, heads: int, ffn_width: int) -> None:
        super().__init__()
        self.among_queries = nn.ModuleDict({v: SelfAttention(width, heads) for v in levels})
        self.to_pixels = nn.ModuleDict({v: CrossAttention(width, heads) for v in levels})
        self.ffn = FeedForward(width, ffn_width)

    def forward(self, level: str, queries: Tensor, pixels: Tensor) -> Tensor:
        return self.ffn(self.to_pixels[level](self.among_queries[level](queries), pixels))


class AttentionDecoder(nn.Module):
    def __init__(
        self, queries: nn.ModuleDict, layers: list[AttentionLayer], map_count: int
    ) -> None:
        super().__init__()
        self.queries: Any = queries
        self.layers, self.map_count = nn.ModuleList(layers), map_count

    def forward(self, pixels: list[Tensor]) -> dict[str, Tensor]:
        """Return each level's embeddings after every layer, (B, L, Q, C)."""
        embeddings = {}
        for level, table in self.queries.items():
            states = [table.weight.expand(pixels[0].shape[0], -1, -1)]
            for layer, memory in zip(self.layers, cycle(pixels[: self.map_count])):
                states.append(layer(level, states[-1], memory))
            embeddings[level] = torch.stack(states[1:], 1)
        return embeddings


@SEM_SEG_HEADS_REGISTRY.register()
class PartDualHead(QueryHead):
    @classmethod
    def get_levels(cls, cfg: CfgNode) -> tuple[str, ...]:
        return LEVELS

    @classmethod
    def from_config(
        cls, cfg: CfgNode, shapes: dict[str, ShapeSpec], labels: LabelSpace
    ) -> dict[str, Any]:
        keys, levels = cfg.MODEL.PARTS.COMPOSITOR, cls.get_levels(cfg)
        map_count = cfg.MODEL.PARTS.MASKFORMER.MAPS
        require_choice("MODEL.PARTS.MASKFORMER.MAPS", map_count, 1, 2, 3)
        shared = cls.build_shared_arguments(cfg, shapes, labels, levels)
        layers = [
            AttentionLayer(levels, keys.WIDTH, keys.HEADS, keys.FFN_WIDTH)
            for _ in range(keys.LAYERS)
        ]
        return shared | {
            "decoder": AttentionDecoder(build_query_embeddings(cfg, levels), layers, map_count)
        }


@SEM_SEG_HEADS_REGISTRY.register()
class PartMaskFormerHead(PartDualHead):
    @classmethod
    def get_levels(cls, cfg: CfgNode) -> tuple[str, ...]:
        return (cfg.MODEL.PARTS.LEVEL,)
