"""Resolve the label space and the data-dependent config keys from a dataset or a checkpoint."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from torch import Tensor

from ...checkpoint.metadata import CheckpointMetadata
from ...checkpoint.serialization import METADATA_KEY, read_checkpoint
from ...data.catalog import find_split
from ...data.mapper import get_instance_levels
from ...errors import UserError
from ...structures.label_space import LEVELS, LabelSpace


class ModelSpec(NamedTuple):
    cfg: CfgNode
    labels: LabelSpace
    saved: Mapping[str, Tensor] | None  # the checkpoint's tensors, if the model is built for one


def resolve_model_spec(cfg: CfgNode, saved: Mapping[str, Tensor] | None = None) -> ModelSpec:
    """Resolve a copy of `cfg` from `saved`, else from its training data, else `MODEL.WEIGHTS`."""
    cfg = cfg.clone()
    cfg.defrost()
    names = cfg.DATASETS.TRAIN
    if not saved and names and all(name in DatasetCatalog for name in names):
        splits = [find_split(name) for name in names]
        for dataset, split in splits:
            dataset.verify(split)
        statistics = [dataset.get_statistics(split) for dataset, split in splits]
        initial = _read_initial_keys(cfg)
        for level in LEVELS:
            class_count = max(x.max_classes_per_image[level] for x in statistics)
            _resolve_query_count(cfg, level, class_count, initial)
            areas = np.sum([x.get_pixel_counts(level)[:-1] for x in statistics], 0)
            cfg.MODEL.PARTS.LOSS.CLASS_FRACTIONS[level.upper()] = (areas / areas.sum()).tolist()
        cfg.MODEL.PARTS.INSTANCE_HEAD.LEVELS = list(get_instance_levels(cfg))
        _resolve_backbone_keys(cfg, initial)
        return ModelSpec(cfg, splits[0][0].labels, None)
    saved = saved or read_checkpoint(cfg.MODEL.WEIGHTS)[0]
    metadata = CheckpointMetadata.from_tensor(saved[METADATA_KEY])
    metadata.apply_to_config(cfg)
    cfg.MODEL.PARTS.TIMM.PRETRAINED = bool(metadata.backbone_checksum)
    return ModelSpec(cfg, metadata.labels, saved)


def set_visualizer_metadata(cfg: CfgNode, labels: LabelSpace, sem_seg_level: str) -> None:
    """Stock visualizers look up the classes under the first test dataset."""
    for name in cfg.DATASETS.TEST[:1]:
        metadata = MetadataCatalog.get(name)
        if name in DatasetCatalog and metadata.get("part_split", name) == name:
            continue  # registered by the user, whose metadata describes their files
        for kind, level in (("stuff", labels[sem_seg_level]), ("thing", labels.objects)):
            values = {f"{kind}_classes": list(level.names), f"{kind}_colors": list(level.colors)}
            vars(metadata).update(values)


def _read_initial_keys(cfg: CfgNode) -> dict[str, Any]:
    """Return the model keys of the checkpoint that is fine-tuned, if any."""
    try:
        return read_checkpoint(cfg.MODEL.WEIGHTS)[1].model
    except UserError:  # no weights, or a backbone's; the checkpointer reports an invalid file
        return {}


def _resolve_query_count(
    cfg: CfgNode, level: str, class_count: int, initial: Mapping[str, Any]
) -> None:
    queries, key = cfg.MODEL.PARTS.QUERIES, level.upper()
    if not queries[key]:
        trained = initial.get(f"MODEL.PARTS.QUERIES.{key}", 0)
        fitted = 8 * math.ceil(1.25 * max(class_count, 1) / 8)
        queries[key] = trained if trained >= max(class_count, 1) else fitted
    elif queries[key] < class_count:
        raise UserError(
            f"MODEL.PARTS.QUERIES.{key} is {queries[key]}, but a training image has {class_count} "
            f"classes of {level}; raise it, or set 0 to fit the data"
        )


def _resolve_backbone_keys(cfg: CfgNode, initial: Mapping[str, Any]) -> None:
    """Normalization and folding follow the weights that the backbone starts from."""
    timm = cfg.MODEL.PARTS.TIMM
    # Untrained batch norms have no statistics to fold.
    timm.FOLD_NORMS = initial.get(
        "MODEL.PARTS.TIMM.FOLD_NORMS", timm.FOLD_NORMS and timm.PRETRAINED
    )
    for key in ("PIXEL_MEAN", "PIXEL_STD"):
        cfg.MODEL[key] = cfg.MODEL[key] or initial.get(f"MODEL.{key}", [])
