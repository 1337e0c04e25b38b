"""Runs another project's meta-architecture, such as Detectron2's `SemanticSegmentor`, as a head."""

import inspect
import logging
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import META_ARCH_REGISTRY, SEM_SEG_HEADS_REGISTRY, Backbone
from torch import Tensor, nn

from ...config.validation import require_choice
from ...errors import UserError
from ...structures.label_space import LabelSpace
from ...structures.predictions import Prediction
from ..heads.base import ClassAxis, PartHead, get_normalizer
from .training_hooks import TrainingHooks

logger = logging.getLogger(__name__)


def resolve_base_model(cfg: CfgNode) -> None:
    """Set an empty MODEL.PARTS.HOST if the head is built Detectron2's way, without `labels`."""
    name = cfg.MODEL.SEM_SEG_HEAD.NAME
    if cfg.MODEL.PARTS.HOST:
        return
    head_class = SEM_SEG_HEADS_REGISTRY.get(name)
    try:
        inspect.signature(getattr(head_class, "from_config", head_class)).bind(cfg, {}, None)
    except TypeError:
        logger.info("%s runs in SemanticSegmentor; MODEL.PARTS.HOST selects another class.", name)
        cfg.MODEL.PARTS.HOST = "SemanticSegmentor"


def build_base_model(cfg: CfgNode, labels: LabelSpace) -> tuple[Backbone, "BaseModelHead"]:
    """Build `MODEL.PARTS.HOST` with its own constructor, and split it after its backbone."""
    name, level = cfg.MODEL.PARTS.HOST, cfg.MODEL.PARTS.LEVEL
    choices = [
        key for key, x in META_ARCH_REGISTRY if TrainingHooks not in getattr(x, "__mro__", ())
    ]
    require_choice("MODEL.PARTS.HOST", name, *choices)
    cfg = cfg.clone()
    cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD = [0.0] * 3, [1.0] * 3  # its input is normalized
    cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES = len(labels[level])
    cfg.MODEL.SEM_SEG_HEAD.IGNORE_VALUE = labels[level].void
    cfg.INPUT.CROP.ENABLED = False  # else DeepLab's ASPP accepts only multiples of the crop size
    model = META_ARCH_REGISTRY.get(name)(cfg)
    if not hasattr(getattr(model, "backbone", None), "output_shape"):
        raise UserError(f"MODEL.PARTS.HOST: {name}.backbone must be a Detectron2 Backbone")
    backbone, model.backbone = model.backbone, PrecomputedBackbone(model.backbone.output_shape())
    return backbone, BaseModelHead(model, level, len(labels[level]))


class BaseModelHead(PartHead):
    """Calls a meta-architecture that takes and returns `sem_seg`, with precomputed features."""

    def __init__(self, model: Any, level: str, class_count: int) -> None:
        super().__init__()
        self.model, self.level, self.levels, self.class_count = model, level, (level,), class_count
        self.in_features = getattr(getattr(model, "sem_seg_head", None), "in_features", None)

    def losses(
        self, features: dict[str, Tensor], images: Tensor, targets: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """The model's losses are taken to be means over the labeled pixels."""
        label_maps = targets[self.level].long()
        inputs = [{"image": x, "sem_seg": y} for x, y in zip(images, label_maps, strict=True)]
        weight = self.count_targets(targets)["pixels"].sum() / get_normalizer(targets, "pixels")
        losses = self._call_model(features, inputs)
        # A mean over no pixel is NaN.
        return {name: torch.where(weight > 0, weight * x, 0) for name, x in losses.items()}

    def forward(self, features: dict[str, Tensor], images: Tensor) -> Prediction:
        height, width = images.shape[2:]
        inputs = [{"image": image, "height": height, "width": width} for image in images]
        logits = torch.stack([x["sem_seg"] for x in self._call_model(features, inputs)])
        if logits.shape[1] != self.class_count:
            raise UserError(
                f"MODEL.PARTS.HOST returns {logits.shape[1]} classes, not {self.class_count}; "
                "it must read MODEL.SEM_SEG_HEAD.NUM_CLASSES"
            )
        return Prediction({self.level: logits.float().softmax(1)})

    def count_targets(self, targets: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"pixels": (targets[self.level] != self.class_count).sum((1, 2))}

    def get_class_axes(self) -> dict[str, ClassAxis]:
        """Of the layers with one output per class: the last, and any named as a classifier."""
        names = [
            name
            for name, layer in self.named_modules()
            if isinstance(layer, nn.Conv2d | nn.Linear) and len(layer.weight) == self.class_count
        ]
        classifiers = [name for name in names if name.endswith(("predictor", "classifier"))]
        return dict.fromkeys(classifiers + names[-1:], ClassAxis(self.level))

    def _call_model(self, features: dict[str, Tensor], inputs: list[dict[str, Any]]) -> Any:
        self.model.backbone.features.append(features)
        return self.model(inputs)


class PrecomputedBackbone(Backbone):
    def __init__(self, shapes: dict[str, ShapeSpec]) -> None:
        super().__init__()
        self.shapes = shapes
        self.features: list[dict[str, Tensor]] = []

    def output_shape(self) -> dict[str, ShapeSpec]:
        return self.shapes

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.features.pop()
        return {name: features[name] for name in self.shapes}
