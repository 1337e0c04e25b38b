"""DeepLabv3+ for objects, with parts as deep supervision (He et al., PartImageNet, 2022)."""

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY
from torch import Tensor, nn

from ...config.validation import require_choice
from ...layers.conv_blocks import ConvBlockFactory
from ...structures.label_space import LabelSpace
from .base import ClassAxis
from .deeplab import PartDeepLabV3PlusHead
from .dense import DENSE_CONFIG_KEYS, Maps, Shapes, compute_level_loss, resize_to_stride_4


@SEM_SEG_HEADS_REGISTRY.register()
class PartDeepSupervisionHead(PartDeepLabV3PlusHead):
    """The auxiliary part classifier only trains the backbone, and is unused in inference."""

    config_keys = (*DENSE_CONFIG_KEYS, "MODEL.PARTS.DEEP_SUPERVISION.STAGE")

    @configurable
    def __init__(
        self,
        *,
        shapes: Shapes,
        labels: LabelSpace,
        blocks: ConvBlockFactory,
        stage: int,
        weight: float,
    ) -> None:
        super().__init__(shapes=shapes, labels=labels, level="objects", blocks=blocks)
        self.source, self.weight = list(shapes)[stage - 1], weight
        hidden = blocks.build_conv_norm_relu(shapes[self.source].channels, blocks.width, 3)
        self.auxiliary = nn.Sequential(hidden, nn.Dropout(blocks.dropout))
        self.part_classifier = nn.Conv2d(blocks.width, len(labels.parts), 1)

    @classmethod
    def from_config(cls, cfg: CfgNode, shapes: Shapes, labels: LabelSpace) -> dict[str, Any]:
        keys = cfg.MODEL.PARTS.DEEP_SUPERVISION
        require_choice("MODEL.PARTS.DEEP_SUPERVISION.STAGE", keys.STAGE, *range(1, len(shapes) + 1))
        return {
            "shapes": shapes,
            "labels": labels,
            "blocks": ConvBlockFactory.from_config(cfg),
            "stage": keys.STAGE,
            "weight": keys.WEIGHT,
        }

    def losses(self, features: Maps, images: Tensor, targets: Maps) -> Maps:
        logits = resize_to_stride_4(
            self.part_classifier(self.auxiliary(features[self.source])), images
        )
        auxiliary = self.weight * compute_level_loss(logits, targets, "parts")
        return super().losses(features, images, targets) | {"loss_parts": auxiliary}

    def get_class_axes(self) -> dict[str, ClassAxis]:
        return super().get_class_axes() | {"part_classifier": ClassAxis("parts")}
