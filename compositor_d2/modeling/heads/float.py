"""FLOAT (Singh et al., CVPR 2022): heads for animate roots, inanimate roots and sides.

The object network is the segmentor's object model, and zoom is in `prediction/zoom.py`.
"""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY
from torch import Tensor, nn

from ...layers.conv_blocks import ConvBlockFactory
from ...layers.functional import resize
from ...structures.label_space import LEVELS, LabelSpace
from ...structures.predictions import Prediction
from ..losses.pixel_losses import compute_graph_loss, cross_entropy
from ..meta_arch.object_model import OBJECT_SCORES
from .base import ClassAxis, get_normalizer
from .dense import DENSE_CONFIG_KEYS, Maps, PixelHead, Shapes
from .float_factors import LabelFactorization

MASK_WEIGHT = 0.001
SIDE_WEIGHT = 0.5


@SEM_SEG_HEADS_REGISTRY.register()
class PartFLOATHead(PixelHead):
    reads_objects = "at test time"
    config_keys = DENSE_CONFIG_KEYS
    side_weights: Tensor

    @configurable
    def __init__(
        self, *, shapes: Shapes, labels: LabelSpace, blocks: ConvBlockFactory, graph_weight: float
    ) -> None:
        super().__init__(labels)
        self.in_features, self.graph_weight = list(shapes), graph_weight
        self.factors = LabelFactorization(labels)
        self.branches = nn.ModuleList(_Branch(shapes, blocks, len(x)) for x in self.factors.roots)
        self.sides = _Branch(shapes, blocks, 6) if self.factors.has_sides else None
        self.register_buffer("side_weights", torch.tensor([0.3, 1, 1]), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, shapes: Shapes, labels: LabelSpace) -> dict[str, Any]:
        blocks, weight = ConvBlockFactory.from_config(cfg), cfg.MODEL.PARTS.LOSS.GRAPH_WEIGHT
        return {"shapes": shapes, "labels": labels, "blocks": blocks, "graph_weight": weight}

    def losses(self, features: Maps, images: Tensor, targets: Maps) -> Maps:
        parts, objects = (targets[level].long() for level in LEVELS)
        part_pixels, object_pixels = (get_normalizer(targets, level) for level in LEVELS)
        terms: dict[str, list[Tensor]] = {"loss_parts": [], "loss_graph": [], "loss_objects": []}
        for group, branch in enumerate(self.branches):
            logits, roots = (
                branch(features),
                self.factors.compute_root_targets(parts, objects, group),
            )
            in_group = self.factors.object_to_group[objects] == group
            in_group = torch.where(objects == self.labels.objects.void, 2, in_group)
            pooled = torch.stack([logits[:, 0], logits[:, 1:].sum(1)], 1)
            terms["loss_parts"].append(cross_entropy(logits, roots, normalizer=part_pixels))
            terms["loss_graph"].append(self.graph_weight * compute_graph_loss(logits, roots, 0))
            mask_loss = cross_entropy(pooled, in_group, normalizer=object_pixels)
            terms["loss_objects"].append(MASK_WEIGHT * mask_loss)
        if self.sides is not None:
            # Normalized per image: counting the side targets would repeat their propagation.
            sides = self.factors.compute_side_targets(parts[:, 2::4, 2::4], objects[:, 2::4, 2::4])
            logits = resize(self.sides(features), sides.shape[2:])
            terms["loss_sides"] = [
                SIDE_WEIGHT * cross_entropy(x, label_maps, self.side_weights)
                for x, label_maps in zip(logits.chunk(2, 1), sides.unbind(), strict=True)
            ]
        return {name: torch.stack(values).sum() for name, values in terms.items()}

    def forward(self, features: Maps, images: Tensor) -> Prediction:
        """The merge is discrete, so it runs at stride 2 and returns one-hot scores."""
        grid = (images.shape[2] // 2, images.shape[3] // 2)
        objects = resize(features[OBJECT_SCORES], grid)
        roots = [resize(branch(features), grid).argmax(1) for branch in self.branches]
        sides = None if self.sides is None else resize(self.sides(features), grid)
        parts = self.factors.merge(objects.argmax(1), roots, sides)
        one_hot = parts[..., None] == torch.arange(len(self.labels.parts), device=parts.device)
        return Prediction({"parts": one_hot.float().permute(0, 3, 1, 2), "objects": objects})

    def get_class_axes(self) -> dict[str, ClassAxis]:
        """The branches' labels are derived from the class names, and are not class label_maps."""
        return {f"branches.{i}.classifier": ClassAxis(None) for i in range(len(self.branches))}


class _Branch(nn.Module):
    def __init__(self, shapes: Shapes, blocks: ConvBlockFactory, class_count: int) -> None:
        super().__init__()
        self.deeplab = blocks.build_deeplab(shapes)
        self.classifier = nn.Conv2d(blocks.width, class_count, 1)

    def forward(self, features: Maps) -> Tensor:
        return self.classifier(self.deeplab(features))
