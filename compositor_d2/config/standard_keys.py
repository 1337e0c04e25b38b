"""Detectron2's keys that cannot apply. Each is rejected by the component that would read it."""

from collections.abc import Collection, Mapping

from detectron2.config import CfgNode

from ..errors import UserError
from .keys import get_config_value
from .loading import get_default_values

# Each maps a key, or a prefix of keys, to what the user can do instead.
_SCALE = "the crop's scale range is PARTS.AUGMENT.SCALE"
MAPPER_KEYS = {
    "INPUT.MIN_SIZE_TRAIN": _SCALE,
    "INPUT.MAX_SIZE_TRAIN": _SCALE,
    "INPUT.CROP.ENABLED": "samples have the fixed size INPUT.CROP.SIZE; "
    "with PARTS.AUGMENT.SCALE (1, 1) the whole image fits inside it",
    "INPUT.MASK_FORMAT": "polygons and bitmasks are both read; PARTS.INSTANCES selects instances",
}
LOADER_KEYS = {
    "DATALOADER.ASPECT_RATIO_GROUPING": "every sample has the size INPUT.CROP.SIZE",
    "DATALOADER.FILTER_EMPTY_ANNOTATIONS": "every image of DATASETS.TRAIN is used, "
    "and one without annotations trains the background",
    "DATASETS.PROPOSAL_FILES": "the model uses no proposals",
    "DATASETS.PRECOMPUTED_PROPOSAL": "the model uses no proposals",
}
# The stock trainer honors these itself.
TRAINER_KEYS = {
    "TEST.PRECISE_BN": "batch norms keep their running statistics; for small batches, "
    "use MODEL.PARTS.TIMM.FOLD_NORMS and MODEL.PARTS.DENSE.NORM SyncBN",
    "FLOAT32_PRECISION": "use PARTS.PRECISION",
}
MODEL_KEYS = {
    "TEST.DETECTIONS_PER_IMAGE": "the instance count has no limit; filter with predict --min-score",
    "TEST.KEYPOINT_OKS_SIGMAS": "the model predicts no keypoints",
    "MODEL.MASK_ON": "PARTS.INSTANCES selects instance masks",
    "MODEL.KEYPOINT_ON": "the model predicts no keypoints",
    "MODEL.LOAD_PROPOSALS": "the model uses no proposals",
    "MODEL.SEM_SEG_HEAD.NUM_CLASSES": "the class count follows from PARTS.DATA or DATASETS.TRAIN",
    "MODEL.SEM_SEG_HEAD.IGNORE_VALUE": "set `ignore` in classes.yaml, "
    "or `ignore_label` in the metadata of DATASETS.TRAIN",
}
# Another project's head may read these, but ours do not.
HEAD_KEYS = {
    "MODEL.SEM_SEG_HEAD.LOSS_WEIGHT": "use the weights under MODEL.PARTS.LOSS",
    "MODEL.SEM_SEG_HEAD.IN_FEATURES": "the head reads the backbone's outputs; "
    "see MODEL.RESNETS.OUT_FEATURES and MODEL.PARTS.TIMM.PYRAMID",
    "MODEL.SEM_SEG_HEAD.CONVS_DIM": "use MODEL.PARTS.COMPOSITOR.WIDTH or MODEL.PARTS.DENSE.WIDTH",
    "MODEL.SEM_SEG_HEAD.COMMON_STRIDE": "use MODEL.PARTS.TIMM.OUTPUT_STRIDE",
    "MODEL.SEM_SEG_HEAD.NORM": "use MODEL.PARTS.DENSE.NORM",
}


def reject_changed_keys(
    cfg: CfgNode, advice: Mapping[str, str], exceptions: Collection[str] = ()
) -> None:
    """Raise if a key that starts with one in `advice` differs from the base config's value.

    A key that the installed Detectron2 lacks is skipped.
    """
    for key, default in get_default_values().items():
        prefix = next((prefix for prefix in advice if key.startswith(prefix)), None)
        if prefix is None or key in exceptions:
            continue
        value = get_config_value(cfg, key)
        if _to_tuple(value) != _to_tuple(default):
            raise UserError(
                f"{key} is {value!r}, which cannot apply: {advice[prefix]} "
                f"(its default is {default!r})"
            )


def is_builtin(component: type) -> bool:
    """Whether a registered class is ours, so that the keys that it reads are known."""
    return component.__module__.startswith("compositor_d2.")


def _to_tuple(value: object) -> object:
    return tuple(value) if isinstance(value, list) else value
