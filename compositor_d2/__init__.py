"""Segment objects and their parts together. Importing this registers us with Detectron2."""

# First, so that `hook` runs to its end whichever of the two packages is imported first.
try:
    import detectron2  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "compositor_d2 needs Detectron2, which is not on PyPI. "
        "Get it with: conda install -c conda-forge detectron2"
    ) from error

from . import olaf  # noqa: F401
from .checkpoint.config import get_config
from .config.defaults import add_compositor_config
from .data.build import build_train_loader
from .data.catalog import register_part_dataset
from .engine.launch import train_model
from .engine.object_model import prepare_priors
from .engine.trainer import PartTrainer
from .errors import UserError
from .evaluation.inference import build_evaluator
from .inference.segmentation import Segmentation
from .inference.segmenter import Segmenter
from .solver.lr_scheduler import build_lr_scheduler
from .solver.optimizer import build_optimizer

__all__ = [
    "PartTrainer",
    "Segmentation",
    "Segmenter",
    "UserError",
    "add_compositor_config",
    "build_evaluator",
    "build_lr_scheduler",
    "build_optimizer",
    "build_train_loader",
    "get_config",
    "prepare_priors",
    "register_part_dataset",
    "train_model",
]
