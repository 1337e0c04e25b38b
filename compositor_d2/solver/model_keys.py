"""Reject the standard model and loss keys that a model does not read."""

from detectron2.config import CfgNode

from ..config.standard_keys import HEAD_KEYS, MODEL_KEYS, is_builtin, reject_changed_keys
from ..config.validation import validate_config
from ..modeling import PartSegmentor
from ..modeling.meta_arch.base_model import BaseModelHead


def reject_unused_model_keys(cfg: CfgNode, model: PartSegmentor) -> None:
    validate_config(cfg)
    exceptions = list(getattr(model.head, "config_keys", None) or ())
    if cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES in [len(model.labels[x]) for x in model.levels]:
        exceptions.append("MODEL.SEM_SEG_HEAD.NUM_CLASSES")
    reject_changed_keys(cfg, MODEL_KEYS, exceptions)
    if is_builtin(type(model.head)) and not isinstance(model.head, BaseModelHead):
        reject_changed_keys(cfg, HEAD_KEYS, exceptions)
