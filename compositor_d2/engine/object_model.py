"""The object model that OLAF, FLOAT and GMNet need. It is trained first unless one is named."""

import logging
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, build_model
from detectron2.utils import comm

from ..checkpoint.run_directory import (
    FINAL_CHECKPOINT_FILE,
    OBJECT_MODEL_DIRECTORY,
    find_resume_checkpoint,
)
from ..checkpoint.serialization import METADATA_KEY, read_checkpoint, read_checkpoint_file
from ..config.keys import copy_config, set_config_values
from ..config.loading import get_default_values, merge_overrides
from ..config.standard_keys import HEAD_KEYS
from ..errors import UserError
from ..modeling.meta_arch.object_model import OBJECT_MODEL_PREFIX
from ..utils.file_io import write_atomically
from .run import guard_run_outputs, run_trainer

logger = logging.getLogger(__name__)

# These describe the main model or its results, so the object model takes their defaults.
_MAIN_MODEL_KEYS = (
    *HEAD_KEYS,
    "MODEL.SEM_SEG_HEAD.NUM_CLASSES",
    "MODEL.META_ARCHITECTURE",
    "MODEL.PARTS.HOST",
    "PARTS.MAPPER",
    "PARTS.TEST.ZOOM",
    "PARTS.TRAIN.BEST_METRIC",
    "TEST.EXPECTED_RESULTS",
)


def prepare_priors(cfg: CfgNode) -> None:
    """For your own trainer: prepare the object model and the cache, and name them in `cfg`."""
    prepare_object_model(cfg)
    build_model(cfg).prepare_training(cfg)


def prepare_object_model(cfg: CfgNode, resume: bool = False) -> None:
    """Train or resume it inside `OUTPUT_DIR`, unless it is finished, and name it in `cfg`.

    With `resume`, the copy inside the run's last checkpoint replaces a missing file.
    """
    architecture = META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)
    architecture.check_training_config(cfg)
    keys, directory = cfg.MODEL.PARTS.OBJECT_MODEL, Path(cfg.OUTPUT_DIR)
    path = directory / OBJECT_MODEL_DIRECTORY / FINAL_CHECKPOINT_FILE
    if keys.WEIGHTS not in ("", str(path)) or not architecture.needs_object_model(cfg):
        return
    if not all(comm.all_gather(path.exists())):
        if checkpoint_path := resume and find_resume_checkpoint(directory):
            _extract_object_model(checkpoint_path, path)
        else:
            logger.info("Training the object model first, in %s", path.parent)
            object_cfg = build_object_model_config(cfg)
            guard_run_outputs(object_cfg)
            run_trainer(object_cfg, resume=True)
            logger.info("Training the main model.")
        comm.synchronize()
    keys.WEIGHTS = str(path)


def build_object_model_config(cfg: CfgNode) -> CfgNode:
    """Return the config of DeepLabv3+ for objects, with the main model's backbone and recipe."""
    object_cfg, defaults = copy_config(cfg), get_default_values()
    set_config_values(object_cfg, {key: defaults[key] for key in _MAIN_MODEL_KEYS})
    model = object_cfg.MODEL
    model.SEM_SEG_HEAD.NAME, model.PARTS.LEVEL = "PartDeepLabV3PlusHead", "objects"
    model.PARTS.TIMM.PYRAMID, object_cfg.PARTS.INSTANCES = True, False
    if model.WEIGHTS and METADATA_KEY in read_checkpoint_file(model.WEIGHTS)["model"]:
        model.WEIGHTS = ""  # a whole model to fine-tune, which has another head
    merge_overrides(object_cfg, model.PARTS.OBJECT_MODEL.OPTS)
    object_cfg.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR, OBJECT_MODEL_DIRECTORY))
    return object_cfg


def _extract_object_model(checkpoint_path: Path, path: Path) -> None:
    state = {
        key.removeprefix(OBJECT_MODEL_PREFIX): tensor
        for key, tensor in read_checkpoint(checkpoint_path)[0].items()
        if key.startswith(OBJECT_MODEL_PREFIX)
    }
    if not state:
        raise UserError(f"{checkpoint_path} has no object model; resume with the run's config.yaml")
    if comm.is_main_process():
        with write_atomically(path) as temporary_path:
            torch.save({"model": state}, temporary_path)
