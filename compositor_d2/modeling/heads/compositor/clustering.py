"""Attention with the softmax on the query axis: Eq. 4 on pixels, and Eq. 5 on parts."""

import torch
from torch import Tensor, nn

EMPTY_CLUSTER = 1e-3  # added to a cluster's total weight, so that one with no members is unchanged


class Clustering(nn.Module):
    """Softly assigns every member to the centers, and adds its members' values to each center."""

    def __init__(self, width: int, heads: int, mean: bool) -> None:
        super().__init__()
        self.heads, self.mean = heads, mean
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Parameter(torch.randn(heads, width // heads, width) * width**-0.5)
        self.value = nn.Parameter(torch.randn(heads, width // heads, width) * width**-0.5)
        self.out = nn.Linear(width, width, bias=False)
        self.norm = nn.LayerNorm(width)

    def forward(
        self, centers: Tensor, members: Tensor, presence: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the new centers (B, Q, C) and the assignment W (B, N, heads, Q).

        `members` is (B, N, C). `presence` (B, N) scales each member's row of W; 0 drops it.

        The key and value projections are linear, so they are applied on the side of the few
        centers instead of the many members: q . (K x) = (q K) . x, and sum(w V x) = V sum(w x).
        """
        queries = self.query(centers).unflatten(2, (self.heads, -1))
        probes = torch.einsum("bqhd,hdc->bhqc", queries * queries.shape[3] ** -0.5, self.key)
        logits = (members @ probes.flatten(1, 2).mT).unflatten(2, (self.heads, -1))
        assignment = logits.softmax(3, dtype=logits.dtype)
        if presence is not None:
            assignment = assignment * presence[:, :, None, None]

        weights = assignment.flatten(2)
        pooled = weights.mT @ members  # (B, heads * Q, C)
        if self.mean:
            pooled = pooled / (weights.sum(1, dtype=weights.dtype)[..., None] + EMPTY_CLUSTER)
        update = torch.einsum("bhqc,hdc->bqhd", pooled.unflatten(1, (self.heads, -1)), self.value)
        return self.norm(centers + self.out(update.flatten(2))), assignment
