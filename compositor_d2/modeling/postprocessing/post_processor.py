"""Decode class scores on a coarse grid into label maps at the image's size."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...structures.label_space import LEVELS, LabelSpace
from .confidence import ConfidenceMaps
from .isolated_parts import drop_isolated_parts
from .upsampling import ClassCandidates, compute_resized_argmax


class PostProcessor(nn.Module):
    """`head_levels` have scores. `levels` adds the objects if the parts determine them."""

    part_to_object: Tensor
    pairs: Tensor  # (2, pairs): every (part, object) that the hierarchy allows
    hierarchy: Tensor | None  # see `ConfidenceMaps`

    def __init__(
        self,
        labels: LabelSpace,
        joint: bool,
        drop_isolated: bool,
        head_levels: tuple[str, ...] = LEVELS,
    ) -> None:
        super().__init__()
        self.labels, self.joint = labels, joint and head_levels == LEVELS
        self.drop_isolated = drop_isolated and bool(labels.connected) and head_levels == LEVELS
        has_objects = "parts" in head_levels and labels.has_unique_parents
        self.levels = LEVELS if has_objects else head_levels

        part_to_object = torch.tensor(labels.part_to_object)
        is_allowed, hierarchy = torch.from_numpy(labels.hierarchy), None
        if self.joint:
            hierarchy = is_allowed.float()
        elif self.levels != head_levels:
            hierarchy = F.one_hot(part_to_object, len(labels.objects)).float()
        self.register_buffer("part_to_object", part_to_object.short(), persistent=False)
        self.register_buffer("pairs", is_allowed.nonzero().T, persistent=False)
        self.register_buffer("hierarchy", hierarchy, persistent=False)

    def forward(self, scores: dict[str, Tensor], size: tuple[int, ...]) -> dict[str, Tensor]:
        """Decode each level's (B, K, h, w) scores into (B, H, W) int16 class ids."""
        label_maps = self.compute_label_maps(scores, size)
        if self.drop_isolated:
            parts, objects = (label_maps[level].cpu().numpy() for level in LEVELS)
            filtered = [
                drop_isolated_parts(*pair, self.labels) for pair in zip(parts, objects, strict=True)
            ]
            label_maps["parts"] = torch.from_numpy(np.stack(filtered)).to(self.pairs.device)
        return label_maps

    def compute_label_maps(
        self, scores: dict[str, Tensor], size: tuple[int, ...]
    ) -> dict[str, Tensor]:
        """The exportable part of `forward`: all but the removal of isolated parts."""
        if self.joint:
            candidates = ClassCandidates([scores[level] for level in LEVELS], self.pairs)
            pair_indices = compute_resized_argmax(candidates, size)
            return dict(zip(LEVELS, self.pairs.short()[:, pair_indices].unbind(), strict=True))
        ids = {
            level: compute_resized_argmax(ClassCandidates.from_scores(volume), size)
            for level, volume in scores.items()
        }
        return {
            level: ids[level].short() if level in ids else self.part_to_object[ids["parts"]]
            for level in self.levels
        }

    def build_confidence_maps(
        self, scores: dict[str, Tensor], label_maps: dict[str, Tensor]
    ) -> ConfidenceMaps:
        """For one image's (K, h, w) scores and the (H, W) label maps decoded from them."""
        return ConfidenceMaps(scores, label_maps, self.hierarchy)
