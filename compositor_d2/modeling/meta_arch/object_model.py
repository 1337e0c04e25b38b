"""A trained object model inside another model, for OLAF's foreground, FLOAT and GMNet."""

from fractions import Fraction
from typing import Any, Self

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, SEM_SEG_HEADS_REGISTRY
from torch import Tensor, nn

from ...checkpoint.config import get_checkpoint_config
from ...checkpoint.metadata import CheckpointMetadata
from ...checkpoint.serialization import METADATA_KEY, load_state_dict_strict, read_checkpoint
from ...errors import UserError
from ...layers.functional import resize
from .model_spec import ModelSpec

OBJECT_SCORES = "object_scores"  # among the features of a head that has `reads_objects`
OBJECT_MODEL_PREFIX = "object_model.model."  # of its tensors in the checkpoint


class ObjectModel(nn.Module):
    """A frozen model whose input is the parent model's, resized by `scale`."""

    def __init__(self, model: Any, scale: float) -> None:
        super().__init__()
        self.model = model.eval().requires_grad_(False)
        model.instance_levels = ()  # only its class scores are read
        # A ratio of integers keeps the sizes symbolic in ONNX export.
        self.ratio = Fraction(scale).limit_denominator(1000).as_integer_ratio()
        self.level = model.levels[-1]  # a parts-only model also determines the foreground

    @classmethod
    def from_spec(cls, spec: ModelSpec, parent_size: int) -> Self:
        """Load from the parent's checkpoint, or else from MODEL.PARTS.OBJECT_MODEL.WEIGHTS."""
        cfg, keys = spec.cfg, spec.cfg.MODEL.PARTS.OBJECT_MODEL
        if spec.saved:
            source = cfg.MODEL.WEIGHTS
            state = {
                key.removeprefix(OBJECT_MODEL_PREFIX): x
                for key, x in spec.saved.items()
                if key.startswith(OBJECT_MODEL_PREFIX)
            }
        elif source := keys.WEIGHTS:
            state, _ = read_checkpoint(source)
        else:
            raise UserError(
                "this model needs an object model; name one in MODEL.PARTS.OBJECT_MODEL.WEIGHTS, "
                "or call prepare_priors(cfg), which trains it"
            )
        model = _load_model(cfg, state, source)
        if model.extra_inputs.names:
            raise UserError(f"{source}: needs external priors, so it cannot be an object model")
        head_class = SEM_SEG_HEADS_REGISTRY.get(cfg.MODEL.SEM_SEG_HEAD.NAME)
        if hasattr(head_class, "reads_objects") and (
            model.levels[-1] != "objects" or model.labels.objects.names != spec.labels.objects.names
        ):
            raise UserError(
                f"{source}: this head needs a model of the dataset's object classes; "
                "leave MODEL.PARTS.OBJECT_MODEL.WEIGHTS empty to train one"
            )
        if keys.SCALE <= 0:  # the checkpoint stores it, so both models follow a later test size
            size = model.input_size.nominal
            keys.SCALE = size / parent_size if size and parent_size else 1.0
        return cls(model, keys.SCALE)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) RGB in 0..255 to (B, K, h, w) scores."""
        numerator, denominator = self.ratio
        size = tuple(
            self.model.input_size.round(x * numerator // denominator) for x in images.shape[2:]
        )
        return self.model.predict(resize(images.float(), size)).scores[self.level]

    def compute_foreground_margin(self, scores: Tensor) -> Tensor:
        """(B, 1, h, w), positive where another class scores higher than the background."""
        i = self.model.labels[self.level].background
        others = torch.cat([scores[:, :i], scores[:, i + 1 :]], 1)
        return others.amax(1, keepdim=True) - scores[:, i : i + 1]


def _load_model(parent_cfg: CfgNode, state: dict[str, Tensor], source: str) -> Any:
    cfg = get_checkpoint_config(state)
    cfg.DATASETS.TEST = ()  # leaves the parent's classes in the visualizer metadata
    cfg.PARTS.PRECISION = parent_cfg.PARTS.PRECISION
    if cfg.MODEL.PARTS.TIMM.NAME == parent_cfg.MODEL.PARTS.TIMM.NAME:
        cfg.MODEL.PARTS.TIMM.FILE = parent_cfg.MODEL.PARTS.TIMM.FILE
    model = META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)(cfg, state)
    load_state_dict_strict(model, state, source)
    if not CheckpointMetadata.from_tensor(state[METADATA_KEY]).backbone_checksum:
        # Keep the stored metadata, so that the state dict's checksum, which names the prior cache,
        # does not change with this package's version.
        model.register_buffer(METADATA_KEY, state[METADATA_KEY].clone())
    return model
