"""Validation of config values."""

import numpy as np
import torch
from detectron2.config import CfgNode

from ..errors import UserError
from .keys import get_config_value
from .standard_keys import reject_changed_keys

_MINIMUM_VALUES = {
    "SOLVER.MAX_ITER": 1,
    "SOLVER.CHECKPOINT_PERIOD": 1,
    "SOLVER.BASE_LR": 0,
    "SOLVER.MOMENTUM": 0,
    "SOLVER.WEIGHT_DECAY": 0,
    "SOLVER.WEIGHT_DECAY_NORM": 0,
    "SOLVER.BIAS_LR_FACTOR": 0,
    "SOLVER.GAMMA": 0,
    "SOLVER.WARMUP_FACTOR": 0,
    "SOLVER.WARMUP_ITERS": -1,
    "DATALOADER.NUM_WORKERS": 0,
    "INPUT.CROP.SIZE": 32,
    "INPUT.MIN_SIZE_TEST": 0,
    "INPUT.MAX_SIZE_TEST": 0,
    "TEST.EVAL_PERIOD": 0,
    "TEST.AUG.MIN_SIZES": 1,
    "TEST.AUG.MAX_SIZE": 1,
    "VIS_PERIOD": 0,
    "PARTS.SCORE_EVERY": 1,
    "PARTS.TRAIN.ACCUMULATE": 1,
    "PARTS.TRAIN.EARLY_STOPPING": 0,
}


def require_choice(key: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise UserError(f"{key} is {value!r}; choose from {', '.join(map(str, choices))}")


def validate_config(cfg: CfgNode) -> None:
    devices = ["cpu", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    require_choice("MODEL.DEVICE", cfg.MODEL.DEVICE, *devices, *["cuda"] * (len(devices) > 1))
    for key, minimum in _MINIMUM_VALUES.items():
        value = get_config_value(cfg, key)
        if not all(isinstance(x, int | float) and x >= minimum for x in np.ravel(value).tolist()):
            raise UserError(f"{key} is {value}, and must be at least {minimum}")
    for key in ("INPUT.CROP.SIZE", "PARTS.AUGMENT.SCALE"):
        if len(get_config_value(cfg, key)) != 2:
            raise UserError(f"{key} takes two numbers, not {get_config_value(cfg, key)}")
    if not cfg.TEST.AUG.ENABLED:
        reject_changed_keys(cfg, {"TEST.AUG.": "it needs TEST.AUG.ENABLED True"})
    else:
        replacements = {
            "PARTS.TEST.SCALES": "TEST.AUG.ENABLED replaces it with TEST.AUG.MIN_SIZES",
            "PARTS.TEST.FLIP": "TEST.AUG.ENABLED replaces it with TEST.AUG.FLIP",
        }
        reject_changed_keys(cfg, replacements)
