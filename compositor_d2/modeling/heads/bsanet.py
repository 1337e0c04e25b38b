"""BSANet (Zhao et al., ICCV 2019): boundaries gate the early stages, and objects gate the parts."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import UserError
from ...layers.conv_blocks import ConvBlockFactory
from ...layers.functional import resize
from ...structures.label_space import LabelSpace
from ..losses.pixel_losses import cross_entropy
from .base import ClassAxis, get_normalizer
from .dense import (
    DENSE_CONFIG_KEYS,
    DenseHead,
    Maps,
    Shapes,
    compute_level_loss,
    resize_to_stride_4,
)

EDGE_WEIGHTS = (0.1, 0.1, 0.03)  # of the first three stages
OBJECT_WEIGHT = 0.2


@SEM_SEG_HEADS_REGISTRY.register()
class PartBSANetHead(DenseHead):
    config_keys = DENSE_CONFIG_KEYS
    in_features: list[str]
    edge_class_weights: Tensor

    @configurable
    def __init__(self, *, shapes: Shapes, labels: LabelSpace, blocks: ConvBlockFactory) -> None:
        super().__init__(labels, "parts", blocks.width)
        if len(shapes) != 4:
            raise UserError(f"PartBSANetHead needs a backbone with 4 stages, not {list(shapes)}")
        self.in_features = list(shapes)
        width, half = blocks.width, blocks.width // 2
        low, middle, high, top = (shape.channels for shape in shapes.values())

        def build_bottleneck(
            in_channels: int, out_channels: int, last_kernel: int = 1
        ) -> nn.Sequential:
            last = blocks.build_conv_norm_relu(out_channels, out_channels, last_kernel, relu=False)
            return nn.Sequential(
                blocks.build_conv_norm_relu(in_channels, width),
                blocks.build_conv_norm_relu(width, out_channels, 3),
                last,
            )

        stages = ((low, half), (middle, half), (high, width))
        self.contents = nn.ModuleList(
            [
                blocks.build_conv_norm_relu(low, half),
                build_bottleneck(middle, half),
                blocks.build_conv_norm_relu(high, width),
            ]
        )
        self.boundaries = nn.ModuleList(build_bottleneck(*stage) for stage in stages)
        self.edge_heads = nn.ModuleList(nn.Conv2d(out_channels, 2, 1) for _, out_channels in stages)
        self.narrow = nn.Sequential(
            nn.Dropout(blocks.dropout), blocks.build_conv_norm_relu(width, half)
        )
        self.aspp, self.join = (
            blocks.build_aspp(top),
            blocks.build_conv_norm_relu(width + half, width),
        )
        self.decoder = blocks.build_conv_stack(width + 2 * half, width, width).append(
            nn.Dropout(blocks.dropout)
        )
        self.selection = build_bottleneck(width, width, 3)
        self.object_classifier = nn.Conv2d(width, len(labels.objects), 1)
        self.register_buffer("edge_class_weights", torch.tensor([0.1, 0.9]), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, shapes: Shapes, labels: LabelSpace) -> dict[str, Any]:
        return {"shapes": shapes, "labels": labels, "blocks": ConvBlockFactory.from_config(cfg)}

    def decode(self, features: Maps) -> Tensor:
        return self._decode(features)[0]

    def losses(self, features: Maps, images: Tensor, targets: Maps) -> Maps:
        x, selection, boundaries = self._decode(features)
        edges = compute_edge_targets(targets["parts"], self.labels.parts.void)
        edge_losses, normalizer = [], get_normalizer(targets, "edges")
        for weight, head, boundary in zip(EDGE_WEIGHTS, self.edge_heads, boundaries, strict=True):
            logits = resize_to_stride_4(head(boundary), images)
            edge_losses.append(
                weight * cross_entropy(logits, edges, self.edge_class_weights, normalizer)
            )
        object_logits = self.object_classifier(selection)
        return {
            "loss_parts": compute_level_loss(self.classifier(x), targets, "parts"),
            "loss_objects": OBJECT_WEIGHT * compute_level_loss(object_logits, targets, "objects"),
            "loss_edges": torch.stack(edge_losses).sum(),
        }

    def count_targets(self, targets: Maps) -> Maps:
        edges = compute_edge_targets(targets["parts"], self.labels.parts.void)
        weights = F.pad(self.edge_class_weights, (0, 1))[edges]  # 0 at ignored pixels
        return super().count_targets(targets) | {"edges": weights.sum((1, 2))}

    def get_class_axes(self) -> dict[str, ClassAxis]:
        return super().get_class_axes() | {"object_classifier": ClassAxis("objects")}

    def _decode(self, features: Maps) -> tuple[Tensor, Tensor, list[Tensor]]:
        *stages, top = (features[name] for name in self.in_features)
        low, middle, high = (layer(x) for layer, x in zip(self.contents, stages, strict=True))
        gates = [layer(x) for layer, x in zip(self.boundaries, stages, strict=True)]
        high = self.narrow(high * gates[2])
        high = self.join(torch.cat([resize(self.aspp(top), high.shape[2:]), high], 1))
        gated = (high, middle * gates[1].sigmoid(), low * gates[0])
        x = self.decoder(torch.cat([resize(level, low.shape[2:]) for level in gated], 1))
        selection = self.selection(x)
        return (x + x * selection.sigmoid()).relu(), selection, gates


def compute_edge_targets(parts: Tensor, void: int) -> Tensor:
    """(B, H, W): 1 where a 3 x 3 window contains two labeled classes, else 0; 2 where ignored."""
    ignored, ids = parts == void, parts.float()
    highest, lowest = (
        sign * F.max_pool2d((sign * ids).masked_fill(ignored, -torch.inf), 3, 1, 1)
        for sign in (1, -1)
    )
    return torch.where(ignored, 2, highest != lowest)
