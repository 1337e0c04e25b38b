"""One level of `PartCentroidHead`: from per-pixel logits to queries, and back."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ....layers.attention import build_mlp
from ....layers.functional import resize
from .clustering import EMPTY_CLUSTER


class ClassBranch(nn.Module):
    class_weights: Tensor

    def __init__(
        self, width: int, mask_width: int, query_count: int, fractions: Tensor, weights: Tensor
    ) -> None:
        """`fractions` are each class's fraction of the pixels, and `weights` its loss weight."""
        super().__init__()
        self.query_count = query_count
        self.register_buffer("class_weights", weights, False)
        self.classifier = nn.Linear(width, len(weights))
        self.classifier.bias.data = (weights * fractions + 1e-5).log() / 2
        # For each class, weights on the mask features and a bias.
        self.mask_rows = nn.Parameter(torch.zeros(len(weights), mask_width + 1))
        if query_count:
            self.class_tokens = nn.Parameter(0.3 * torch.randn(len(weights), width))
            self.norm = nn.LayerNorm(width)
            self.mask_mlp = build_mlp(width, width, mask_width + 1)
            nn.init.normal_(self.mask_mlp[-1].get_parameter("weight"), std=1e-3)

    def propose_queries(self, logits: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From (B, N, K) logits of (B, N, C) pixels, select the Q most probable classes.

        Return their (B, Q, C) queries, (B, Q) class ids and (B, Q) peak probabilities.
        """
        probabilities = logits.detach().float().softmax(2)
        peaks, classes = probabilities.amax(1).topk(self.query_count)
        weights = probabilities.gather(2, classes[:, None].expand(-1, pixels.shape[1], -1))
        centroids = (weights / (weights.sum(1, keepdim=True) + EMPTY_CLUSTER)).mT @ pixels
        return self.norm(centroids + F.embedding(classes, self.class_tokens)), classes, peaks

    def forward(
        self, logits: Tensor, mask_features: Tensor, queries: Tensor | None, classes: Tensor | None
    ) -> Tensor:
        """Upsample (B, h', w', K) logits to (B, h, w, K), and add each class's mask logits."""
        rows = self.mask_rows.expand(logits.shape[0], -1, -1)
        if queries is not None and classes is not None:
            updates = self.mask_mlp(queries).float()
            rows = rows.scatter_add(1, classes[..., None].expand_as(updates), updates)
        logits = (logits + rows[:, None, None, :, -1].to(logits.dtype)).permute(0, 3, 1, 2)
        logits = resize(logits, mask_features.shape[2:]).permute(0, 2, 3, 1)
        masks = mask_features.permute(0, 2, 3, 1).flatten(1, 2) @ rows[..., :-1].mT
        return logits + masks.unflatten(1, mask_features.shape[2:])
