"""What a resumed run takes from its checkpoint beside the tensors."""

import warnings
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from torch import nn

from ..checkpoint.checkpointer import list_parameter_names
from ..checkpoint.serialization import read_checkpoint
from ..config.keys import copy_config, get_config_value, set_config_values
from ..solver.optimizer import build_parameter_groups

# Where these are 0 or empty, a new run resolves them from its data, its backbone or its sizes.
_RESOLVED_KEYS = (
    "MODEL.PIXEL_MEAN",
    "MODEL.PIXEL_STD",
    "MODEL.PARTS.QUERIES.PARTS",
    "MODEL.PARTS.QUERIES.OBJECTS",
    "MODEL.PARTS.OBJECT_MODEL.SCALE",
)


def adopt_resolved_keys(cfg: CfgNode, checkpoint_path: Path) -> None:
    """Set the keys that `cfg` leaves unresolved to the checkpoint's values."""
    saved = read_checkpoint(checkpoint_path)[1].model
    set_config_values(cfg, {k: saved[k] for k in _RESOLVED_KEYS if not get_config_value(cfg, k)})
    cfg.PARTS.INSTANCES &= bool(saved.get("MODEL.PARTS.INSTANCE_HEAD.LEVELS"))


def list_format_1_parameter_names(cfg: CfgNode, model: nn.Module) -> list[str]:
    """Return the optimizer's parameter order in checkpoints of format 1, which store no names."""
    cfg = copy_config(cfg)
    cfg.SOLVER.update(WEIGHT_DECAY_NORM=0.0, WEIGHT_DECAY_BIAS=0.0, BIAS_LR_FACTOR=1.0)
    return list_parameter_names(model, build_parameter_groups(cfg, model))


def advance_scheduler(scheduler: Any, iteration: int) -> None:
    """Step a new scheduler to `iteration`. Unlike a saved state, this follows a changed config."""
    with warnings.catch_warnings(action="ignore"):  # that the optimizer has not stepped
        for _ in range(iteration - getattr(scheduler, "last_epoch", 0)):
            scheduler.step()
