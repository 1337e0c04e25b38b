"""Resolve a run's datasets and meta-architecture, and check its config."""

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, SEM_SEG_HEADS_REGISTRY

from ..config.keys import copy_config, get_config_value
from ..config.standard_keys import TRAINER_KEYS, reject_changed_keys
from ..config.validation import require_choice, validate_config
from ..data.catalog import NAME_PREFIX, select_data
from ..data.mapper import PART_MAPPER_REGISTRY
from ..errors import UserError
from ..modeling import PartSegmentor

_PLACEHOLDER = f"{NAME_PREFIX}model"  # the base config's DATASETS.TEST

_REGISTRIES = {
    "MODEL.META_ARCHITECTURE": META_ARCH_REGISTRY,
    "MODEL.BACKBONE.NAME": BACKBONE_REGISTRY,
    "MODEL.SEM_SEG_HEAD.NAME": SEM_SEG_HEADS_REGISTRY,
    "PARTS.MAPPER": PART_MAPPER_REGISTRY,
}


def prepare_training_config(cfg: CfgNode) -> CfgNode:
    """Return a checked, mutable copy of `cfg` whose datasets are registered."""
    cfg = copy_config(cfg)
    check_run_config(cfg)
    if not issubclass(META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE), PartSegmentor):
        cfg.MODEL.PARTS.HOST = cfg.MODEL.META_ARCHITECTURE
        cfg.MODEL.META_ARCHITECTURE = PartSegmentor.__name__
    if not cfg.DATASETS.TRAIN or not all(name in DatasetCatalog for name in cfg.DATASETS.TRAIN):
        register_run_data(cfg)
    cfg.DATASETS.TEST = tuple(name for name in cfg.DATASETS.TEST if name != _PLACEHOLDER)
    if not cfg.DATASETS.TRAIN:
        raise UserError(
            f"{cfg.PARTS.DATA} has no train split; add one"
            if cfg.PARTS.DATA
            else "there is no training data; set PARTS.DATA or DATASETS.TRAIN"
        )
    if cfg.PARTS.DATA and cfg.DATASETS.TRAIN[0] in cfg.DATASETS.TEST:
        advice = "the train split is evaluated, so training would use the same subset"
        reject_changed_keys(cfg, {"PARTS.SCORE_EVERY": advice})
    for key in ("EARLY_STOPPING", "BEST_METRIC"):
        if cfg.PARTS.TRAIN[key] and not (cfg.TEST.EVAL_PERIOD and cfg.DATASETS.TEST):
            raise UserError(f"PARTS.TRAIN.{key} needs TEST.EVAL_PERIOD and a val split")
    if not cfg.DATASETS.TEST:
        keys = ("TEST.EXPECTED_RESULTS", "VIS_PERIOD")
        reject_changed_keys(cfg, dict.fromkeys(keys, "DATASETS.TEST is empty"))
    return cfg


def check_run_config(cfg: CfgNode) -> None:
    """Make the checks that need no data."""
    validate_config(cfg)
    reject_changed_keys(cfg, TRAINER_KEYS)
    for key, registry in _REGISTRIES.items():
        require_choice(key, get_config_value(cfg, key), *dict(registry))


def has_datasets(cfg: CfgNode, eval_only: bool) -> bool:
    """Whether `cfg` names the data that the run needs."""
    test_names = [name for name in cfg.DATASETS.TEST if name != _PLACEHOLDER]
    has_test_data = any(name in DatasetCatalog for name in test_names)
    return bool(cfg.PARTS.DATA or cfg.DATASETS.TRAIN or (eval_only and has_test_data))


def register_run_data(cfg: CfgNode) -> None:
    """Register `PARTS.DATA`, if it is set, and name its splits in `DATASETS`.

    An entry of `DATASETS.TEST` is a dataset that the user registered, or a split of `PARTS.DATA`.
    """
    test_names: list[str] = []
    for name in cfg.DATASETS.TEST:
        is_users = name in DatasetCatalog and not name.startswith(NAME_PREFIX)
        if is_users or not cfg.PARTS.DATA:
            test_names += [name] * (name != _PLACEHOLDER)
        else:
            select_data(cfg, "val" if name == _PLACEHOLDER else name)
            test_names += cfg.DATASETS.TEST
    if cfg.PARTS.DATA and not any(name.startswith(NAME_PREFIX) for name in test_names):
        select_data(cfg)
    cfg.DATASETS.TEST = tuple(test_names)
