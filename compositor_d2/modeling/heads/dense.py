"""Base classes of the heads that classify every pixel."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from ...layers.conv_blocks import ConvBlockFactory
from ...layers.functional import resize
from ...structures.label_space import LEVELS, LabelSpace
from ...structures.predictions import Prediction
from ..losses.pixel_losses import cross_entropy
from .base import ClassAxis, PartHead, get_normalizer

Maps = dict[str, Tensor]
Shapes = dict[str, ShapeSpec]

DENSE_CONFIG_KEYS = tuple(f"MODEL.PARTS.DENSE.{key}" for key in ("WIDTH", "RATES", "NORM"))


class PixelHead(PartHead):
    """A head whose losses are normalized by each level's labeled pixels."""

    def __init__(self, labels: LabelSpace) -> None:
        super().__init__()
        self.labels = labels

    def count_targets(self, targets: Maps) -> Maps:
        return {v: (targets[v] != self.labels[v].void).sum((1, 2)) for v in LEVELS}


class DenseHead(PixelHead):
    """Predicts one level. A subclass implements `decode`, and this class adds the classifier."""

    def __init__(self, labels: LabelSpace, level: str, width: int) -> None:
        super().__init__(labels)
        self.level, self.levels = level, (level,)
        self.classifier = nn.Conv2d(width, len(labels[level]), 1)

    @classmethod
    def from_config(cls, cfg: CfgNode, shapes: Shapes, labels: LabelSpace) -> dict[str, Any]:
        level, blocks = cfg.MODEL.PARTS.LEVEL, ConvBlockFactory.from_config(cfg)
        return {"shapes": shapes, "labels": labels, "level": level, "blocks": blocks}

    def decode(self, features: Maps) -> Tensor:
        """Return the (B, width, h, w) map that is classified."""
        raise NotImplementedError

    def losses(self, features: Maps, images: Tensor, targets: Maps) -> Maps:
        logits = resize_to_stride_4(self.classifier(self.decode(features)), images)
        return {f"loss_{self.level}": compute_level_loss(logits, targets, self.level)}

    def forward(self, features: Maps, images: Tensor) -> Prediction:
        logits = resize_to_stride_4(self.classifier(self.decode(features)), images)
        return Prediction({self.level: logits.float().softmax(1)})

    def get_class_axes(self) -> dict[str, ClassAxis]:
        return {"classifier": ClassAxis(self.level)}


def compute_level_loss(logits: Tensor, targets: Maps, level: str) -> Tensor:
    """Return the cross-entropy against a level's label map, with `PixelHead`'s normalizer."""
    return cross_entropy(logits, targets[level], normalizer=get_normalizer(targets, level))


def resize_to_stride_4(logits: Tensor, images: Tensor) -> Tensor:
    """Losses are computed at stride 4, whatever the stride of a head's output."""
    return resize(logits, (images.shape[2] // 4, images.shape[3] // 4))
