"""GMNet (Michieli et al., ECCV 2020): DeepLabv3+ that reads an object model, with a graph loss."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F

from ...layers.conv_blocks import ConvBlockFactory
from ...layers.functional import resize
from ...structures.label_space import LabelSpace
from ..losses.pixel_losses import compute_graph_loss
from ..meta_arch.object_model import OBJECT_SCORES
from .base import ClassAxis
from .dense import DENSE_CONFIG_KEYS, DenseHead, Maps, Shapes, compute_level_loss


@SEM_SEG_HEADS_REGISTRY.register()
class PartGMNetHead(DenseHead):
    reads_objects = "always"
    config_keys = DENSE_CONFIG_KEYS
    in_features: list[str]
    part_to_object_kernel: Tensor

    @configurable
    def __init__(
        self,
        *,
        shapes: Shapes,
        labels: LabelSpace,
        blocks: ConvBlockFactory,
        graph_weight: float,
        reconstruction_weight: float,
    ) -> None:
        super().__init__(labels, "parts", blocks.width)
        self.graph_weight, self.reconstruction_weight = graph_weight, reconstruction_weight
        self.background = labels.parts.background
        width = blocks.width
        self.per_class = blocks.build_conv_norm_relu(len(labels.objects), width // 2, 7, 2)
        self.embeddings = nn.ModuleList(
            [
                blocks.build_conv_norm_relu(width // 2, width, 7),
                nn.Sequential(
                    nn.MaxPool2d(3, 2, 1), blocks.build_conv_norm_relu(width, 2 * width, 5, 2)
                ),
                nn.Sequential(
                    blocks.build_conv_norm_relu(2 * width, 4 * width, 3),
                    blocks.build_conv_norm_relu(4 * width, 4 * width, 3, 2),
                ),
            ]
        )
        self.deeplab = blocks.build_deeplab(shapes)
        self.in_features = self.deeplab.in_features
        top = self.deeplab.decoder[self.in_features[-1]]
        top["project_conv"] = _ConditionedASPP(top["project_conv"], width // 2 + 7 * width, blocks)

        part_to_object_kernel = torch.from_numpy(labels.hierarchy).float()  # (parts, objects)
        part_to_object_kernel[self.background] = (
            torch.arange(len(labels.objects)) == labels.objects.background
        )
        self.register_buffer(
            "part_to_object_kernel",
            part_to_object_kernel.T[:, :, None, None].clone(),
            persistent=False,
        )

    @classmethod
    def from_config(cls, cfg: CfgNode, shapes: Shapes, labels: LabelSpace) -> dict[str, Any]:
        return {
            "shapes": shapes,
            "labels": labels,
            "blocks": ConvBlockFactory.from_config(cfg),
            "graph_weight": cfg.MODEL.PARTS.LOSS.GRAPH_WEIGHT,
            "reconstruction_weight": cfg.MODEL.PARTS.LOSS.RECONSTRUCTION_WEIGHT,
        }

    def decode(self, features: Maps) -> Tensor:
        first, last = self.in_features[0], self.in_features[-1]
        size = tuple(4 * side for side in features[first].shape[2:])
        embedded = [self.per_class(resize(features[OBJECT_SCORES], size))]
        for layer in self.embeddings:
            embedded.append(layer(embedded[-1]))
        resized = [resize(x, features[last].shape[2:]) for x in (features[last], *embedded)]
        return self.deeplab(features | {last: torch.cat(resized, 1)})

    def losses(self, features: Maps, images: Tensor, targets: Maps) -> Maps:
        logits = self.classifier(self.decode(features))
        reconstruction = compute_level_loss(
            F.conv2d(logits, self.part_to_object_kernel), targets, "objects"
        )
        return {
            "loss_parts": compute_level_loss(logits, targets, "parts"),
            "loss_objects": self.reconstruction_weight * reconstruction,
            "loss_graph": self.graph_weight
            * compute_graph_loss(logits, targets["parts"], self.background),
        }

    def get_class_axes(self) -> dict[str, ClassAxis]:
        return super().get_class_axes() | {"per_class.weight": ClassAxis("objects", dim=1)}


class _ConditionedASPP(nn.Module):
    """An ASPP whose last `bypass_width` input channels go directly to the projection."""

    def __init__(self, aspp: Any, bypass_width: int, blocks: ConvBlockFactory) -> None:
        super().__init__()
        self.branches, self.bypass_width = aspp.convs, bypass_width
        project = blocks.build_conv_norm_relu(
            len(aspp.convs) * blocks.width + bypass_width, blocks.width
        )
        self.project = nn.Sequential(nn.Dropout(blocks.dropout), project)

    def forward(self, x: Tensor) -> Tensor:
        backbone_features, embedded = x[:, : -self.bypass_width], x[:, -self.bypass_width :]
        outputs = [
            branch(backbone_features).expand(-1, -1, *x.shape[2:]) for branch in self.branches
        ]
        return self.project(torch.cat([*outputs, embedded], 1))
