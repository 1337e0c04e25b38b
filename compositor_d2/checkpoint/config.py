"""Build a complete config from a config file, a pretrained model or a checkpoint."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode

from ..config.keys import set_config_values
from ..config.loading import (
    find_config_file,
    get_base_config,
    merge_config_file,
    merge_overrides,
)
from ..config.validation import validate_config
from .metadata import CheckpointMetadata
from .serialization import METADATA_KEY, PRETRAINED_MODELS, read_checkpoint, resolve_checkpoint_path

_PRETRAINED_CONFIGS = {"person-s": "dinov2_s", "person-b": "dinov2_b"}


def get_config(source: str | Path, opts: Sequence[Any] = ()) -> CfgNode:
    """Return a config that Detectron2's `DefaultTrainer` and `DefaultPredictor` accept.

    `source` is a config ("r50", "compositor/r50.yaml", a YAML file), a pretrained model or a
    checkpoint. `opts` are overrides as on the command line: key, value, key, value.
    """
    if config_file := find_config_file(source):
        cfg = get_base_config()  # so that a user's file needs no _BASE_
        merge_config_file(cfg, config_file)
    else:
        cfg = get_checkpoint_config(read_checkpoint(source)[0])
        cfg.MODEL.WEIGHTS = str(resolve_checkpoint_path(source))
    merge_overrides(cfg, opts)
    if cfg.MODEL.WEIGHTS in PRETRAINED_MODELS:
        cfg.MODEL.WEIGHTS = str(PRETRAINED_MODELS[cfg.MODEL.WEIGHTS])
    validate_config(cfg)
    return cfg


def get_pretrained_config_name(weights: str) -> str:
    """Return the config that a pretrained model was trained with, or "" for any other file."""
    names = (name for name, path in PRETRAINED_MODELS.items() if str(path) == weights)
    return _PRETRAINED_CONFIGS.get(next(names, ""), "")


def get_checkpoint_config(state: Mapping[str, torch.Tensor]) -> CfgNode:
    """Return the config of the model that `state` belongs to."""
    cfg, metadata = get_base_config(), CheckpointMetadata.from_tensor(state[METADATA_KEY])
    metadata.apply_to_config(cfg)
    set_config_values(cfg, metadata.inference)
    return cfg
