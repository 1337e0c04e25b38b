"""Compositor as a Detectron2 head."""

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY
from torch import Tensor

from ....config.validation import require_choice
from ....structures.label_space import LEVELS, LabelSpace
from ....structures.predictions import Prediction, Proposals
from .decoder import (
    FILTERS,
    CompositorDecoder,
    CompositorLayer,
    build_allowed_pairs,
    find_parent_classes,
)
from .query_head import Levels, QueryHead, build_query_embeddings


@SEM_SEG_HEADS_REGISTRY.register()
class PartCompositorHead(QueryHead):
    allowed: Tensor

    @configurable
    def __init__(self, *, labels: LabelSpace, part_filter: str, **shared: Any) -> None:
        super().__init__(**shared)
        self.part_filter = part_filter
        self.register_buffer("allowed", build_allowed_pairs(labels), persistent=False)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, shapes: dict[str, ShapeSpec], labels: LabelSpace
    ) -> dict[str, Any]:
        keys = cfg.MODEL.PARTS.COMPOSITOR
        require_choice("MODEL.PARTS.COMPOSITOR.FILTER", keys.FILTER, *FILTERS)
        shared = cls.build_shared_arguments(cfg, shapes, labels, LEVELS)
        layers = CompositorLayer.build_stack(keys)
        decoder = CompositorDecoder(build_query_embeddings(cfg, LEVELS), layers)
        return shared | {"decoder": decoder, "labels": labels, "part_filter": keys.FILTER}

    def forward(self, features: dict[str, Tensor], images: Tensor) -> Prediction:
        pixels, mask_features = self.pixel_decoder(features, images)
        embeddings, assignment = self.decoder(pixels, self._compute_part_weights)
        scores, classes, masks = self._read_predictions(embeddings, mask_features)
        parts, objects = (classes[level].argmax(2) for level in LEVELS)
        parent_classes = find_parent_classes(assignment, parts, objects, self.allowed)
        part_masks = masks["parts"].permute(0, 3, 1, 2) > 0.5
        return Prediction(scores, Proposals(classes["parts"], part_masks, parent_classes))

    def _embed(self, pixels: list[Tensor]) -> Levels:
        return self.decoder(pixels, self._compute_part_weights)[0]

    def _compute_part_weights(self, parts: Tensor) -> Tensor:
        return FILTERS[self.part_filter](self.readers["parts"].classify(parts))
