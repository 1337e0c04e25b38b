"""The layers that cluster pixels into parts and compose parts into objects."""

from collections.abc import Callable
from itertools import cycle
from typing import Any, Self

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from ....config.validation import require_choice
from ....layers.attention import FeedForward, SelfAttention
from ....structures.label_space import LabelSpace
from .clustering import Clustering

# From class logits (..., K + 1), with no-object last, to each part's weight in compositing.
FILTERS: dict[str, Callable[[Tensor], Tensor]] = {
    "hard": lambda logits: (logits.argmax(-1) < logits.shape[-1] - 1).to(logits.dtype),
    "soft": lambda logits: 1 - logits.softmax(-1)[..., -1],
    "none": lambda logits: torch.ones_like(logits[..., -1]),
}


class CompositorLayer(nn.Module):
    def __init__(self, width: int, heads: int, ffn_width: int, mean: bool) -> None:
        super().__init__()
        self.clustering = Clustering(width, heads, mean)
        self.among_parts = SelfAttention(width, heads)
        self.part_ffn = FeedForward(width, ffn_width)
        self.compositing = Clustering(width, heads, mean)
        self.object_ffn = FeedForward(width, ffn_width)

    @classmethod
    def build_stack(cls, keys: CfgNode) -> list[Self]:
        """`keys` is MODEL.PARTS.COMPOSITOR."""
        require_choice("MODEL.PARTS.COMPOSITOR.UPDATE", keys.UPDATE, "mean", "sum")
        sizes = keys.WIDTH, keys.HEADS, keys.FFN_WIDTH
        return [cls(*sizes, mean=keys.UPDATE == "mean") for _ in range(keys.LAYERS)]

    def cluster(self, parts: Tensor, pixels: Tensor) -> Tensor:
        parts, _ = self.clustering(parts, pixels)
        return self.part_ffn(self.among_parts(parts))

    def compose(self, objects: Tensor, parts: Tensor, detected: Tensor) -> tuple[Tensor, Tensor]:
        objects, assignment = self.compositing(objects, parts, detected)
        return self.object_ffn(objects), assignment


class CompositorDecoder(nn.Module):
    def __init__(self, queries: nn.ModuleDict, layers: list[CompositorLayer]) -> None:
        super().__init__()
        self.queries: Any = queries
        self.layers: Any = nn.ModuleList(layers)

    def forward(
        self, pixels: list[Tensor], detect: Callable[[Tensor], Tensor]
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Return each level's embeddings after every layer, (B, L, Q, C), and the last assignment.

        `detect` maps part embeddings to their weights in compositing. The assignment is
        (B, part queries, heads, object queries). Objects see pixels only through the parts.
        """
        batch = pixels[0].shape[0]
        parts, objects = (
            self.queries[k].weight.expand(batch, -1, -1) for k in ("parts", "objects")
        )
        history: dict[str, list[Tensor]] = {"parts": [], "objects": []}
        for layer, members in zip(self.layers, cycle(pixels)):
            parts = layer.cluster(parts, members)
            objects, assignment = layer.compose(objects, parts, detect(parts.detach()).detach())
            history["parts"].append(parts)
            history["objects"].append(objects)
        return {level: torch.stack(states, 1) for level, states in history.items()}, assignment


def build_allowed_pairs(labels: LabelSpace) -> Tensor:
    """Return (parts + 1, objects + 1) bool, with no-object last. Background lies on background."""
    allowed = F.pad(torch.from_numpy(labels.hierarchy), (0, 1, 0, 1))
    allowed[labels.parts.background] = torch.arange(allowed.shape[1]) == labels.objects.background
    return allowed


def find_parent_classes(
    assignment: Tensor, parts: Tensor, objects: Tensor, allowed: Tensor
) -> Tensor:
    """Return for each part query the class of the object with its largest assignment, or -1.

    `parts` and `objects` are the queries' (B, Q) classes. No loss ties the assignment to the
    hierarchy, so only objects that can have the part compete.
    """
    weights = assignment.float().mean(2) * allowed[parts[:, :, None], objects[:, None]]
    largest, query = weights.max(2)
    return torch.where(largest > 0, objects.gather(1, query), -1)
