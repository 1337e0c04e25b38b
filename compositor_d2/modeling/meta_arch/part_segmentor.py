"""The meta-architecture: normalization, backbone, head and instance head.

`losses` and `predict` are its core: tensors in and out, with no device synchronization. Eager runs,
CUDA graphs, `torch.compile` and ONNX all call them. `forward` adapts them to stock Detectron2.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, SEM_SEG_HEADS_REGISTRY, Backbone, build_backbone
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import default_collate

from ...checkpoint.metadata import CheckpointMetadata
from ...checkpoint.serialization import METADATA_KEY, compute_checksum
from ...config.validation import require_choice
from ...errors import UserError
from ...structures.extra_inputs import ExtraInputs
from ...structures.input_size import InputSize
from ...structures.label_space import LEVELS, LabelSpace
from ...structures.predictions import Prediction
from ..heads.base import NORMALIZER_PREFIX, ClassAxis, get_head_attribute
from ..heads.instance_head import InstanceHead
from ..postprocessing.post_processor import PostProcessor
from ..prediction.predictor import Predictor, get_predictor_options
from .base_model import build_base_model, resolve_base_model
from .model_spec import ModelSpec, resolve_model_spec, set_visualizer_metadata
from .object_model import OBJECT_SCORES, ObjectModel
from .training_hooks import TrainingHooks

# For a backbone that does not declare its own.
IMAGENET_NORMALIZATION = {
    "PIXEL_MEAN": [123.675, 116.28, 103.53],
    "PIXEL_STD": [58.395, 57.12, 57.375],
}


@META_ARCH_REGISTRY.register()
class PartSegmentor(TrainingHooks):
    config_keys: ClassVar[tuple[str, ...]] = (
        "MODEL.PIXEL_MEAN",
        "MODEL.PIXEL_STD",
        "MODEL.PARTS.QUERIES",
        "MODEL.PARTS.LEVEL",
        "MODEL.PARTS.INSTANCE_HEAD",
        "MODEL.PARTS.OBJECT_MODEL.SCALE",
    )
    extra_inputs = ExtraInputs()
    pixel_mean: Tensor
    pixel_std: Tensor

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        head: Any,
        postprocessor: PostProcessor,
        input_size: InputSize,
        metadata: CheckpointMetadata,
        pixel_mean: list[float],
        pixel_std: list[float],
        mixed_precision: bool = True,
        sem_seg_level: str = "parts",
        object_model: ObjectModel | None = None,
        instance_head: InstanceHead | None = None,
        predictor_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.backbone, self.head, self.postprocessor = backbone, head, postprocessor
        self.object_model, self.instance_head = object_model, instance_head
        self.input_size, self.labels = input_size, metadata.labels
        self.levels = get_head_attribute(head, "levels")  # those that `predict` scores
        # The levels that `predict` returns instance maps for.
        self.instance_levels = instance_head.levels if instance_head else ()
        self.mixed_precision, self.sem_seg_level = mixed_precision, sem_seg_level
        self.predictor_options = predictor_options or {}
        self.autocast_dtype = torch.bfloat16  # the trainer sets float16 along with loss scaling
        self.register_buffer(METADATA_KEY, metadata.to_tensor())
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean).view(3, 1, 1), False)
        self.register_buffer("pixel_std", torch.tensor(pixel_std).view(3, 1, 1), False)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def from_config(cls, cfg: CfgNode, saved: Mapping[str, Tensor] | None = None) -> dict[str, Any]:
        return cls.arguments(resolve_model_spec(cfg, saved))

    @classmethod
    def arguments(cls, spec: ModelSpec) -> dict[str, Any]:
        """Build the constructor's arguments. Resolves further keys in `spec.cfg`."""
        cfg, labels, _ = spec
        test, name = cfg.PARTS.TEST, cfg.MODEL.META_ARCHITECTURE
        if spec.saved and META_ARCH_REGISTRY.get(name) is not cls:
            raise UserError(f"{cfg.MODEL.WEIGHTS} needs MODEL.META_ARCHITECTURE {name}")
        require_choice("INPUT.FORMAT", cfg.INPUT.FORMAT, "RGB")
        require_choice("PARTS.PRECISION", cfg.PARTS.PRECISION, "auto", "fp32")
        require_choice("PARTS.TEST.SEM_SEG_LEVEL", test.SEM_SEG_LEVEL, *LEVELS)
        require_choice("MODEL.PARTS.LEVEL", cfg.MODEL.PARTS.LEVEL, *LEVELS)
        backbone, head = _build_backbone_and_head(cfg, labels)
        shapes, levels = backbone.output_shape(), get_head_attribute(head, "levels")
        divisor = max(shape.stride for shape in shapes.values())
        input_size = InputSize(cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST, divisor)
        postprocessor = PostProcessor(labels, test.JOINT, test.DROP_ISOLATED, levels)
        levels = postprocessor.levels
        sem_seg_level = test.SEM_SEG_LEVEL if test.SEM_SEG_LEVEL in levels else levels[0]
        set_visualizer_metadata(cfg, labels, sem_seg_level)
        object_model = None
        if cls.needs_object_model(cfg):
            object_model = ObjectModel.from_spec(spec, input_size.nominal)
        keys = cfg.MODEL.PARTS.INSTANCE_HEAD
        keys.LEVELS = [level for level in keys.LEVELS if {level, "objects"} <= set(levels)]
        # A fork, so that every other random draw is that of a classes-only run.
        with torch.random.fork_rng(devices=[]):
            instance_head = InstanceHead(cfg, shapes) if keys.LEVELS else None
        return {
            "backbone": backbone,
            "head": head,
            "postprocessor": postprocessor,
            "input_size": input_size,
            "metadata": CheckpointMetadata.from_config(cfg, labels),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "mixed_precision": cfg.PARTS.PRECISION == "auto",
            "sem_seg_level": sem_seg_level,
            "object_model": object_model,
            "instance_head": instance_head,
            "predictor_options": get_predictor_options(cfg),
        }

    @classmethod
    def needs_object_model(cls, cfg: CfgNode) -> bool:
        head = SEM_SEG_HEADS_REGISTRY.get(cfg.MODEL.SEM_SEG_HEAD.NAME)
        return hasattr(head, "reads_objects")

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """`batch` has "image", (B, 3, H, W) RGB in 0..255, and (B, H, W) label and instance maps.

        Without `add_loss_normalizers`, the losses are normalized over `batch` alone.
        """
        inputs = self._pad_batch(batch)
        if not any(key.startswith(NORMALIZER_PREFIX) for key in inputs):
            inputs |= self._count_targets(batch)
        if self.object_model and getattr(self.head, "reads_objects", "") == "always":
            inputs[OBJECT_SCORES] = self.object_model(inputs["image"])
        targets = {key: x for key, x in inputs.items() if key != "image"}
        with self._autocast():
            features, images = self._encode(inputs)
            losses = self.head.losses(features, images, targets)
            if self.instance_head:
                losses |= self.instance_head.losses(features, images, targets)
        return losses

    def predict(self, images: Tensor) -> Prediction:
        """`images` is (B, 3, H, W) RGB in 0..255, with sides from `input_size`."""
        inputs = self._test_inputs(images)
        with self._autocast():
            features, images = self._encode(inputs)
            prediction = self.head(features, images)
            if self.instance_head and self.instance_levels:
                return prediction._replace(instance_maps=self.instance_head(features, images))
        return prediction

    def forward(self, inputs: Any) -> dict[str, Tensor] | list[dict[str, Any]]:
        """Return the losses in training, and otherwise Detectron2's outputs for each input."""
        if not self.training:
            return Predictor(model=self, **self.predictor_options).predict_dataset_dicts(inputs)
        self.instance_levels = self.instance_head.levels if self.instance_head else ()
        batch = inputs if isinstance(inputs, dict) else default_collate(inputs)
        batch = {key: x.to(self.device, non_blocking=True) for key, x in batch.items()}
        return self.losses(self.add_loss_normalizers(batch))

    def add_loss_normalizers(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Add each target count's mean per image over all processes, as a (B,) tensor.

        The mean of `losses` over the micro-batches and processes is then the whole batch's loss.
        """
        if not (counts := self._count_targets(batch)):
            return batch
        means = torch.stack(list(counts.values())).mean(1, keepdim=True) / comm.get_world_size()
        if comm.get_world_size() > 1:
            torch.distributed.all_reduce(means)
        return batch | dict(zip(counts, means.repeat(1, len(batch["image"])), strict=True))

    def get_class_axes(self) -> dict[str, ClassAxis]:
        """Return the class-dependent tensors by their keys in `state_dict`."""
        axes = get_head_attribute(self.head, "get_class_axes")()
        return {
            f"head.{key}": axis
            for name, axis in axes.items()
            for key, tensor in self.head.state_dict().items()
            if f"{key}.".startswith(f"{name}.") and (tensor.ndim > axis.dim or not axis.level)
        }

    def get_optional_state_keys(self) -> list[str]:
        prefixes = ("instance_head.", "object_model.")
        return [key for key in self.state_dict() if key.startswith(prefixes)]

    def _count_targets(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        counts = get_head_attribute(self.head, "count_targets")(batch)
        if self.instance_head:
            counts |= self.instance_head.count_targets(batch)
        return {NORMALIZER_PREFIX + name: x.float() for name, x in counts.items()}

    def _pad_batch(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Pad to the backbone's divisor: images with the mean, label maps with void, else 0."""
        bottom, right = (-side % self.input_size.divisor for side in batch["image"].shape[2:])
        if not (bottom or right):
            return dict(batch)
        fills = {level: self.labels[level].void for level in LEVELS}
        batch = batch | {"image": batch["image"] - self.pixel_mean}
        batch = {
            k: F.pad(x, (0, right, 0, bottom), value=fills.get(k, 0)) if x.ndim > 2 else x
            for k, x in batch.items()
        }
        return batch | {"image": batch["image"] + self.pixel_mean}

    def _test_inputs(self, images: Tensor) -> dict[str, Tensor]:
        if self.object_model is None:
            return {"image": images}
        return {"image": images, OBJECT_SCORES: self.object_model(images)}

    def _encode(self, inputs: dict[str, Tensor]) -> tuple[dict[str, Tensor], Tensor]:
        """Return the features and the normalized images."""
        images = (inputs["image"] - self.pixel_mean) / self.pixel_std
        images = images.contiguous(memory_format=torch.channels_last)
        features = self._features(images, inputs)
        if OBJECT_SCORES in inputs:
            features[OBJECT_SCORES] = inputs[OBJECT_SCORES]
        return features, images

    def _features(self, images: Tensor, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Run the backbone on normalized `images`. A subclass can change its input and output."""
        return self.backbone(images)

    def _autocast(self) -> torch.autocast:
        device_type, dtype = self.device.type, self.autocast_dtype
        is_supported = dtype == torch.float16 or supports_bf16(device_type, self.training)
        # Cached casts would go stale inside a CUDA graph.
        return torch.autocast(
            device_type, dtype, self.mixed_precision and is_supported, cache_enabled=False
        )

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """Keep this model's metadata, and the pretrained tensors that a compact file omits."""
        key = prefix + METADATA_KEY
        if key in state and (
            expected := CheckpointMetadata.from_tensor(state[key]).backbone_checksum
        ):
            backbone_state = self.backbone.state_dict(prefix=f"{prefix}backbone.")
            omitted = {name: x for name, x in backbone_state.items() if name not in state}
            if compute_checksum(omitted) != expected:
                raise UserError(
                    "the backbone's weights differ from those that the checkpoint was trained on; "
                    "check MODEL.PARTS.TIMM.NAME, MODEL.PARTS.TIMM.FILE and the config"
                )
            state.update(omitted)
        if key in state and not any(name.startswith(f"{prefix}instance_head.") for name in state):
            # Detectron2's checkpointer only warns, and an untrained head would predict noise.
            self.instance_levels = ()
        state[key] = self.get_buffer(METADATA_KEY)
        super()._load_from_state_dict(state, prefix, *args)


def _build_backbone_and_head(cfg: CfgNode, labels: LabelSpace) -> tuple[Backbone, nn.Module]:
    """Also resolve an empty MODEL.PIXEL_MEAN and MODEL.PIXEL_STD from the backbone."""
    resolve_base_model(cfg)
    rgb_cfg = cfg.clone()  # Detectron2 takes the input's channel count from PIXEL_MEAN
    rgb_cfg.MODEL.update(IMAGENET_NORMALIZATION)
    if cfg.MODEL.PARTS.HOST:
        backbone, head = build_base_model(rgb_cfg, labels)
    else:
        backbone = build_backbone(rgb_cfg)
        head_class = SEM_SEG_HEADS_REGISTRY.get(cfg.MODEL.SEM_SEG_HEAD.NAME)
        head = head_class(cfg, backbone.output_shape(), labels)
    for key, default in IMAGENET_NORMALIZATION.items():
        cfg.MODEL[key] = cfg.MODEL[key] or list(getattr(backbone, key.lower(), default))
    return backbone, head


@torch.compiler.assume_constant_result
def supports_bf16(device_type: str, training: bool) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Inference on a CPU stays in float32, so that every machine returns the same label maps.
    return device_type == "cpu" and training and torch.cpu._is_avx512_bf16_supported()
