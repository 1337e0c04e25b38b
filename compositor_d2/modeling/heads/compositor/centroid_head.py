"""Compositor with queries that start from class centroids.

A per-pixel classifier proposes the classes of an image. The centroid of each class's pixels becomes
its query, which clustering and compositing refine. Each query then corrects its class's logits. So
a rare class learns from every one of its pixels, and no matching is needed.
"""

from itertools import cycle
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F

from ....layers.mask_ops import find_present_classes
from ....structures.label_space import LEVELS, LabelSpace
from ....structures.predictions import Prediction, Proposals
from ...losses.balanced_loss import compute_balanced_losses, compute_class_weights
from ..base import ClassAxis, PartHead, get_normalizer
from .class_branch import ClassBranch
from .decoder import CompositorLayer, build_allowed_pairs, find_parent_classes
from .pixel_decoder import PixelDecoder

Levels = dict[str, Tensor]


class _Decoded(NamedTuple):
    logits: Levels  # (B, h, w, K)
    initial_logits: Levels  # (B, h', w', K) of the per-pixel classifiers
    query_classes: Levels  # (B, Q)
    assignment: Tensor | None  # (B, part queries, heads, object queries)


@SEM_SEG_HEADS_REGISTRY.register()
class PartCentroidHead(PartHead):
    """With no layers, it is a balanced per-pixel head."""

    config_keys = ("MODEL.PARTS.COMPOSITOR",)
    allowed: Tensor
    parent_means: Tensor
    namesake_means: Tensor

    @configurable
    def __init__(
        self,
        *,
        labels: LabelSpace,
        pixel_decoder: PixelDecoder,
        layers: list[CompositorLayer],
        branches: dict[str, ClassBranch],
        loss_weights: tuple[float, float, float],
        beta: float,
    ) -> None:
        """`loss_weights` are those of the initial cross-entropy, the final one, and dice."""
        super().__init__()
        self.pixel_decoder, self.loss_weights = pixel_decoder, loss_weights
        self.layers: Any = nn.ModuleList(layers)
        self.branches: Any = nn.ModuleDict(branches)
        self.level_weights = {"parts": 1.0, "objects": beta}
        # A part's classifier row adds its object's row, and a row shared by parts of its name.
        self.shared_rows = nn.Parameter(torch.zeros_like(branches["parts"].classifier.weight))
        names = [name.rpartition("/")[2] for name in labels.parts.names]
        name_ids = torch.tensor([names.index(name) for name in names])
        self.register_buffer("allowed", build_allowed_pairs(labels), False)
        relations = {"parent": self.allowed[:-1, :-1], "namesake": name_ids == name_ids[:, None]}
        for name, relation in relations.items():
            self.register_buffer(f"{name}_means", relation / relation.sum(1, keepdim=True), False)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, shapes: dict[str, ShapeSpec], labels: LabelSpace
    ) -> dict[str, Any]:
        keys, loss = cfg.MODEL.PARTS.COMPOSITOR, cfg.MODEL.PARTS.LOSS
        branches = {}
        for level in LEVELS:
            class_count = len(labels[level])
            fractions = loss.CLASS_FRACTIONS[level.upper()]
            if len(fractions) != class_count:  # built from a checkpoint, for inference
                fractions = [1 / class_count] * class_count
            branches[level] = ClassBranch(
                keys.WIDTH,
                keys.MASK_WIDTH,
                min(cfg.MODEL.PARTS.QUERIES[level.upper()], class_count) if keys.LAYERS else 0,
                torch.tensor(fractions),
                compute_class_weights(fractions, loss.BALANCE_POWER),
            )
        return {
            "labels": labels,
            "pixel_decoder": PixelDecoder.from_keys(keys, shapes),
            "layers": CompositorLayer.build_stack(keys),
            "branches": branches,
            "loss_weights": (loss.CLASS_WEIGHT, loss.BCE_WEIGHT, loss.DICE_WEIGHT),
            "beta": loss.BETA,
        }

    def losses(self, features: Levels, images: Tensor, targets: Levels) -> Levels:
        decoded, losses = self._decode(features, images), {}
        initial_weight, final_weight, dice_weight = self.loss_weights
        for level, branch in self.branches.items():
            arguments = targets[level], branch.class_weights
            with torch.autocast(images.device.type, enabled=False):
                initial, _ = compute_balanced_losses(
                    decoded.initial_logits[level], *arguments, dice=False
                )
                final, dice = compute_balanced_losses(decoded.logits[level], *arguments)
            pixels, masks = (get_normalizer(targets, f"{level}_{x}") for x in ("pixels", "masks"))
            loss = (initial_weight * initial + final_weight * final) / pixels
            losses[f"loss_{level}"] = self.level_weights[level] * (
                loss + dice_weight * dice / masks
            )
        return losses

    def forward(self, features: Levels, images: Tensor) -> Prediction:
        decoded = self._decode(features, images)
        scores = {v: x.float().softmax(3).permute(0, 3, 1, 2) for v, x in decoded.logits.items()}
        if decoded.assignment is None:
            return Prediction(scores)
        # A query's mask is where its class wins, and its class probabilities are their mean there.
        masks = (
            scores["parts"].argmax(1, keepdim=True)
            == decoded.query_classes["parts"][..., None, None]
        )
        with torch.autocast(images.device.type, enabled=False):
            sums = masks.flatten(2).float() @ scores["parts"].flatten(2).mT
        classes = F.normalize(F.pad(sums, (0, 1), value=1e-6), 1, 2)  # empty: no-object
        parents = find_parent_classes(
            decoded.assignment, classes.argmax(2), decoded.query_classes["objects"], self.allowed
        )
        return Prediction(scores, Proposals(classes, masks, parents))

    def count_targets(self, targets: Levels) -> Levels:
        counts = {}
        for level, branch in self.branches.items():
            ids, void = targets[level], len(branch.class_weights)
            counts[f"{level}_pixels"] = (ids != void).flatten(1).sum(1)
            counts[f"{level}_masks"] = find_present_classes(ids, void).sum(1)
        return counts

    def get_class_axes(self) -> dict[str, ClassAxis]:
        names = ("classifier", "mask_rows", "class_tokens")
        axes = {f"branches.{v}.{name}": ClassAxis(v) for v in LEVELS for name in names}
        return axes | {"shared_rows": ClassAxis("parts")}

    def _decode(self, features: Levels, images: Tensor) -> _Decoded:
        pixels, mask_features = self.pixel_decoder(features, images)
        grid = features[self.pixel_decoder.levels[-1][0]].shape[2:]
        parts, objects = (self.branches[level].classifier for level in LEVELS)
        rows = self.namesake_means @ self.shared_rows + self.parent_means @ objects.weight
        initial = {
            "parts": F.linear(pixels[-1], parts.weight + rows, parts.bias),
            "objects": objects(pixels[-1]),
        }
        queries, classes, presence, assignment = {}, {}, {}, None
        for level in LEVELS if self.layers else ():
            proposed = self.branches[level].propose_queries(initial[level], pixels[-1])
            queries[level], classes[level], presence[level] = proposed
        for layer, members in zip(self.layers, cycle(pixels)):
            queries["parts"] = layer.cluster(queries["parts"], members)
            queries["objects"], assignment = layer.compose(
                queries["objects"], queries["parts"], presence["parts"]
            )
        initial = {level: x.unflatten(1, grid) for level, x in initial.items()}
        logits = {
            level: branch(initial[level], mask_features, queries.get(level), classes.get(level))
            for level, branch in self.branches.items()
        }
        return _Decoded(logits, initial, classes, assignment)
