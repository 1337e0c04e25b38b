"""Build the config and the model of a checkpoint for inference."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY

from ..checkpoint.config import get_config
from ..checkpoint.serialization import load_state_dict_strict, read_checkpoint
from ..modeling import PartSegmentor

_SETTING_KEYS = {
    "device": ["MODEL.DEVICE"],
    "size": ["INPUT.MIN_SIZE_TEST", "INPUT.MAX_SIZE_TEST"],
    "scales": ["PARTS.TEST.SCALES"],
    "flip": ["PARTS.TEST.FLIP"],
    "tile": ["PARTS.TEST.TILE"],
    "zoom": ["PARTS.TEST.ZOOM"],
    "backbone": ["MODEL.PARTS.TIMM.FILE"],
}


def get_inference_config(weights: str | Path, opts: Sequence[Any] = (), **settings: Any) -> CfgNode:
    """Return a checkpoint's config, overridden by the `Segmenter` settings that are not None."""
    overrides: list[Any] = []
    for name, value in settings.items():
        if value is not None:
            overrides += [x for key in _SETTING_KEYS[name] for x in (key, value)]
    return get_config(weights, [*overrides, *opts])


def load_model(cfg: CfgNode) -> PartSegmentor:
    """Load `MODEL.WEIGHTS` strictly, in eval mode, and set the keys that define it in `cfg`."""
    state, metadata = read_checkpoint(cfg.MODEL.WEIGHTS)
    metadata.apply_to_config(cfg)
    with torch.random.fork_rng(devices=[]):  # weight initialization would advance the global RNG
        model = META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)(cfg, state)
    load_state_dict_strict(model.to(cfg.MODEL.DEVICE), state, cfg.MODEL.WEIGHTS)
    return model.eval().requires_grad_(False)
