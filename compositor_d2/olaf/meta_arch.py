"""The meta-architecture that adds OLAF before and after a model's backbone."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import DatasetCatalog
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from ..config.validation import require_choice
from ..data.mapper import PART_MAPPER_REGISTRY
from ..errors import UserError
from ..layers.functional import resize
from ..modeling.meta_arch.model_spec import ModelSpec
from ..modeling.meta_arch.object_model import OBJECT_SCORES
from ..modeling.meta_arch.part_segmentor import PartSegmentor
from .edges import HED, Canny, read_hed_weights
from .external_priors import ExternalPriors
from .ldf import LowLevelDenseFeatures, build_ldf
from .mapper import OLAFMapper
from .prior_cache import fill_prior_cache
from .priors import EDGES, FOREGROUND, PriorChannels
from .stem import ADAPT_N_FREEZE, ADAPTATION_SCHEMES, MixingStem, WideStem, build_stem

EDGE_DETECTORS = {"canny": Canny, "hed": HED}
MAX_WARMUP_FRACTION = 0.1  # of SOLVER.MAX_ITER


@META_ARCH_REGISTRY.register()
class OLAFSegmentor(PartSegmentor):
    """A training batch has "priors". `predict` computes them from the image, except for external
    priors, which follow RGB as further channels of its input."""

    config_keys = (
        *PartSegmentor.config_keys,
        *(f"MODEL.PARTS.OLAF.{key}" for key in ("FOREGROUND", "EDGES", "EDGE_DETECTOR", "GIVEN")),
        *(f"MODEL.PARTS.OLAF.{key}" for key in ("ADAPTATION", "LDF", "LDF_STRIDE", "LDF_WIDTH")),
    )

    @configurable
    def __init__(
        self,
        *,
        channels: PriorChannels,
        extra_inputs: ExternalPriors,
        stem: WideStem | MixingStem | None,
        edges: nn.Module | None,
        ldf: LowLevelDenseFeatures | None,
        **segmentor_arguments: Any,
    ) -> None:
        super().__init__(**segmentor_arguments)
        self.channels, self.extra_inputs = channels, extra_inputs
        self.stem, self.edges, self.ldf = stem, edges, ldf
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.register_load_state_dict_post_hook(_adapt_stem_after_load)

    @classmethod
    def arguments(cls, spec: ModelSpec) -> dict[str, Any]:
        cfg = spec.cfg
        _check_choices(cfg)
        keys, channels = cfg.MODEL.PARTS.OLAF, PriorChannels.from_config(cfg)
        resnet = cfg.MODEL.RESNETS
        if keys.LDF and len(resnet.OUT_FEATURES) == 1:  # as in Detectron2's DeepLabv3 configs
            resnet.OUT_FEATURES = sorted({"res2", "res3", *resnet.OUT_FEATURES})
        arguments = super().arguments(spec)
        backbone, stem, edges = arguments["backbone"], None, None
        if channels.used:
            stem = build_stem(backbone, len(channels.used), keys.ADAPTATION)
        if EDGES in channels.computed:
            edges = EDGE_DETECTORS[keys.EDGE_DETECTOR]()
            if isinstance(edges, HED) and not spec.saved:
                edges.load_state_dict(read_hed_weights(keys.HED_FILE))
        return arguments | {
            "channels": channels,
            "extra_inputs": ExternalPriors.from_config(cfg),
            "stem": stem,
            "edges": edges,
            "ldf": build_ldf(cfg, backbone.output_shape(), arguments["head"]) if keys.LDF else None,
        }

    @classmethod
    def needs_object_model(cls, cfg: CfgNode) -> bool:
        computed = PriorChannels.from_config(cfg).computed
        return FOREGROUND in computed or super().needs_object_model(cfg)

    @classmethod
    def check_training_config(cls, cfg: CfgNode) -> None:
        super().check_training_config(cfg)
        _check_choices(cfg)
        keys, channels = cfg.MODEL.PARTS.OLAF, PriorChannels.from_config(cfg)
        if channels.used and not issubclass(PART_MAPPER_REGISTRY.get(cfg.PARTS.MAPPER), OLAFMapper):
            raise UserError("OLAF's channels need PARTS.MAPPER OLAFMapper, or a subclass of it")
        for name in (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST):
            ExternalPriors.from_config(cfg).find_dataset_files(name)
        if EDGES in channels.computed and keys.EDGE_DETECTOR == "hed":
            read_hed_weights(keys.HED_FILE)

    @classmethod
    def get_min_warmup_iters(cls, cfg: CfgNode) -> float:
        if not PriorChannels.from_config(cfg).used:
            return 0
        image_count = sum(len(DatasetCatalog.get(name)) for name in cfg.DATASETS.TRAIN)
        iterations = cfg.MODEL.PARTS.OLAF.WARMUP_EPOCHS * image_count / cfg.SOLVER.IMS_PER_BATCH
        return min(iterations, MAX_WARMUP_FRACTION * cfg.SOLVER.MAX_ITER)

    @classmethod
    def freezes_backbone_during_warmup(cls, cfg: CfgNode) -> bool:
        has_stem = bool(PriorChannels.from_config(cfg).used)
        return has_stem and cfg.MODEL.PARTS.OLAF.ADAPTATION == ADAPT_N_FREEZE

    def prepare_training(self, cfg: CfgNode) -> None:
        if self.channels.computed:
            cfg.PARTS.PRIORS.CACHE = str(fill_prior_cache(cfg, self).directory)

    def get_lr_factors(self, cfg: CfgNode) -> dict[nn.Parameter, float]:
        if not isinstance(self.stem, WideStem):
            return {}
        if cfg.PARTS.TRAIN.OPTIMIZER != "adamw":
            return {self.stem.weight: cfg.PARTS.TRAIN.BACKBONE_RATE}
        max_lr = self.stem.max_adam_lr
        return {self.stem.weight: max_lr / max(cfg.SOLVER.BASE_LR, max_lr)}

    def get_optional_state_keys(self) -> list[str]:
        added = [key for key in self.state_dict() if key.startswith(("stem.", "ldf.", "edges."))]
        return super().get_optional_state_keys() + added

    def compute_priors(
        self, images: Tensor, object_scores: Tensor | None = None
    ) -> dict[str, Tensor]:
        """From (B, 3, H, W) RGB in 0..255, (B, H, W) bool for each of `channels.computed`."""
        priors = {}
        if FOREGROUND in self.channels.computed:
            assert self.object_model is not None
            object_scores = self.object_model(images) if object_scores is None else object_scores
            margin = self.object_model.compute_foreground_margin(object_scores)
            priors[FOREGROUND] = resize(margin, images.shape[2:])[:, 0] > 0
        if self.edges is not None:
            with self._autocast():
                priors[EDGES] = self.edges(images)
        return priors

    def _test_inputs(self, images: Tensor) -> dict[str, Tensor]:
        external = self.channels.external
        if images.shape[1] != 3 + len(external):
            raise UserError(
                f"the input has {images.shape[1]} channels, but this model reads RGB and the "
                f"external priors {list(external)}"
            )
        inputs = super()._test_inputs(images[:, :3])
        if self.stem is not None:
            computed = self.compute_priors(inputs["image"], inputs.get(OBJECT_SCORES))
            priors = {name: 255 * mask.float() for name, mask in computed.items()}
            priors |= {name: images[:, 3 + i].float() for i, name in enumerate(external)}
            inputs["priors"] = torch.stack([priors[name] for name in self.channels.sources], 1)
        return inputs

    def _features(self, images: Tensor, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        if self.stem is None:
            features = self.backbone(images)
        else:
            planes = (inputs["priors"] / 255).unbind(1)
            priors = dict(zip(self.channels.sources, planes, strict=True))
            if EDGES in priors:
                priors[EDGES] = priors[EDGES] * priors[FOREGROUND]
            planes = (*images.unbind(1), *(priors[name] for name in self.channels.used))
            features = self.stem(self.backbone, torch.stack(planes, 3).permute(0, 3, 1, 2))
        return features if self.ldf is None else self.ldf(features, images.shape[2:])


def _check_choices(cfg: CfgNode) -> None:
    keys = cfg.MODEL.PARTS.OLAF
    require_choice("MODEL.PARTS.OLAF.ADAPTATION", keys.ADAPTATION, *ADAPTATION_SCHEMES)
    require_choice("MODEL.PARTS.OLAF.EDGE_DETECTOR", keys.EDGE_DETECTOR, *EDGE_DETECTORS)
    require_choice("MODEL.PARTS.OLAF.LDF_STRIDE", keys.LDF_STRIDE, 4, 8)


def _adapt_stem_after_load(model: OLAFSegmentor, incompatible_keys: Any) -> None:
    """Initialize the stem from the loaded backbone, if the state dict had no stem."""
    if isinstance(model.stem, WideStem) and "stem.weight" in incompatible_keys.missing_keys:
        model.stem.reset_parameters_from(model.backbone)
