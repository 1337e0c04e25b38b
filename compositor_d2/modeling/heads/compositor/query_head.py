"""The base of Compositor and MaskFormer: a pixel decoder, and a class and a mask per query."""

from typing import Any, ClassVar

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from ....errors import UserError
from ....layers.attention import build_mlp
from ....structures.label_space import LabelSpace
from ....structures.predictions import Prediction
from ...losses.set_criterion import SetCriterion
from ..base import ClassAxis, PartHead, get_normalizer
from .pixel_decoder import PixelDecoder

Levels = dict[str, Tensor]
_NORMALIZERS = ("masks", "queries")


class MaskClassPredictor(nn.Module):
    """Predicts a class and a mask from each embedding of one level."""

    def __init__(self, width: int, mask_width: int, classes: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(width, width), nn.ReLU())
        self.classifier = nn.Linear(width, classes + 1)
        self.mask_mlp = build_mlp(width, width, width, mask_width)

    def classify(self, embeddings: Tensor) -> Tensor:
        return self.classifier(self.hidden(embeddings))

    def forward(self, embeddings: Tensor, mask_features: Tensor) -> tuple[Tensor, Tensor]:
        """(B, L, Q, C) to logits of classes (B, L, Q, K + 1) and of masks (B, h, w, L, Q)."""
        pixels = mask_features.permute(0, 2, 3, 1)
        masks = pixels.flatten(1, 2) @ self.mask_mlp(embeddings).flatten(1, 2).mT
        masks = masks.unflatten(2, embeddings.shape[1:3]).unflatten(1, pixels.shape[1:3])
        return self.classify(embeddings), masks


class QueryHead(PartHead):
    """`decoder` turns pixel embeddings into each level's (B, L, Q, C) query embeddings."""

    config_keys: ClassVar[tuple[str, ...]] = ("MODEL.PARTS.COMPOSITOR", "MODEL.PARTS.MASKFORMER")

    @configurable
    def __init__(
        self,
        *,
        pixel_decoder: PixelDecoder,
        decoder: Any,
        readers: dict[str, MaskClassPredictor],
        loss: SetCriterion,
        beta: float,
    ) -> None:
        super().__init__()
        self.pixel_decoder, self.decoder = pixel_decoder, decoder
        self.readers: Any = nn.ModuleDict(readers)
        self.levels, self.loss = tuple(readers), loss
        self.level_weights = {"parts": 1.0, "objects": beta if len(readers) > 1 else 1.0}

    @staticmethod
    def build_shared_arguments(
        cfg: CfgNode, shapes: dict[str, ShapeSpec], labels: LabelSpace, levels: tuple[str, ...]
    ) -> dict[str, Any]:
        keys, loss = cfg.MODEL.PARTS.COMPOSITOR, cfg.MODEL.PARTS.LOSS
        if keys.LAYERS < 1:
            raise UserError("MODEL.PARTS.COMPOSITOR.LAYERS must be at least 1 for this head")
        widths = (keys.WIDTH, keys.MASK_WIDTH)
        weights = (loss.CLASS_WEIGHT, loss.BCE_WEIGHT, loss.DICE_WEIGHT, loss.NO_OBJECT_WEIGHT)
        return {
            "pixel_decoder": PixelDecoder.from_keys(keys, shapes),
            "readers": {level: MaskClassPredictor(*widths, len(labels[level])) for level in levels},
            "loss": SetCriterion(*weights, focal=loss.FOCAL),
            "beta": loss.BETA,
        }

    def losses(self, features: Levels, images: Tensor, targets: Levels) -> Levels:
        pixels, mask_features = self.pixel_decoder(features, images)
        embeddings = self._embed(pixels)
        return {
            f"loss_{level}": self.level_weights[level]
            * self.loss(
                *reader(embeddings[level], mask_features),
                targets[level],
                [get_normalizer(targets, f"{level}_{name}") for name in _NORMALIZERS],
            )
            for level, reader in self.readers.items()
        }

    def count_targets(self, targets: Levels) -> Levels:
        counts: Levels = {}
        for level, reader in self.readers.items():
            sizes = reader.classifier.out_features - 1, self.decoder.queries[level].num_embeddings
            names = (f"{level}_{name}" for name in _NORMALIZERS)
            counts |= zip(names, self.loss.count_targets(targets[level], *sizes), strict=True)
        return counts

    def get_class_axes(self) -> dict[str, ClassAxis]:
        return {f"readers.{level}.classifier": ClassAxis(level) for level in self.levels}

    def forward(self, features: Levels, images: Tensor) -> Prediction:
        pixels, mask_features = self.pixel_decoder(features, images)
        return Prediction(self._read_predictions(self._embed(pixels), mask_features)[0])

    def _embed(self, pixels: list[Tensor]) -> Levels:
        return self.decoder(pixels)

    def _read_predictions(
        self, embeddings: Levels, mask_features: Tensor
    ) -> tuple[Levels, Levels, Levels]:
        """The last layer's scores (B, K, h, w), classes (B, Q, K + 1), masks (B, h, w, Q)."""
        classes, masks, scores = {}, {}, {}
        for level, reader in self.readers.items():
            class_logits, mask_logits = reader(embeddings[level][:, -1:], mask_features)
            with torch.autocast(mask_features.device.type, enabled=False):
                classes[level] = class_logits[:, 0].float().softmax(2)
                masks[level] = mask_logits[:, :, :, 0].float().sigmoid()
                # MaskFormer's rule: sum over the queries of p(class) * p(mask).
                mixed = masks[level].flatten(1, 2) @ classes[level][..., :-1]
                scores[level] = mixed.mT.unflatten(2, mask_features.shape[2:])
        return scores, classes, masks


def build_query_embeddings(cfg: CfgNode, levels: tuple[str, ...]) -> nn.ModuleDict:
    counts, width = cfg.MODEL.PARTS.QUERIES, cfg.MODEL.PARTS.COMPOSITOR.WIDTH
    return nn.ModuleDict({level: nn.Embedding(counts[level.upper()], width) for level in levels})
