"""Load one of our checkpoints into a model with other classes, query counts or add-ons."""

import logging
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ..errors import UserError
from ..structures.label_space import Level
from .metadata import CheckpointMetadata
from .serialization import METADATA_KEY, load_state_dict_strict

logger = logging.getLogger(__name__)

OBJECT_MODEL_PREFIX = "object_model."
_INSTANCE_HEAD_PREFIX = "instance_head."
_ADAPTABLE_KEYS = (
    "MODEL.PARTS.QUERIES.",
    "MODEL.PARTS.INSTANCE_HEAD.",
    "MODEL.PARTS.OBJECT_MODEL.",
)


def load_for_fine_tuning(model: Any, saved_state: Mapping[str, Tensor], source: str) -> None:
    """Load what carries over from `saved_state` into a `PartSegmentor`, and log the rest."""
    saved = CheckpointMetadata.from_tensor(saved_state[METADATA_KEY])
    model_state, optional_keys = model.state_dict(), set(model.get_optional_state_keys())
    changed_keys = [k for k in list_changed_keys(model, saved) if not k.startswith(_ADAPTABLE_KEYS)]
    # The object model stays the one that this run's config names, or that the run has trained.
    state = {
        key: tensor
        for key, tensor in saved_state.items()
        if not key.startswith(OBJECT_MODEL_PREFIX)
        and (key in model_state or not key.startswith(_INSTANCE_HEAD_PREFIX))
    }
    axes, has_other_classes = model.get_class_axes(), saved.labels.list_differences(model.labels)
    if has_other_classes and not changed_keys:  # some layers exist only for some label spaces
        state = {k: x for k, x in state.items() if k in model_state or not k.startswith("head.")}
        optional_keys.update(k for k in model_state if k.startswith("head.") and k not in state)
    for key in (state.keys() & model_state.keys()) - {METADATA_KEY}:
        old, new, axis = state[key], model_state[key], axes.get(key)
        if has_other_classes and axis and axis.level:
            levels = saved.labels[axis.level], model.labels[axis.level]
            state[key] = old = _select_class_rows(old, *levels, axis.dim)
        is_resized = old.shape != new.shape
        if is_resized and ".queries." in key and old.shape[1:] == new.shape[1:]:
            state[key] = new.clone()
            state[key][: len(old)] = old[: len(new)]
        # Another project's head may not declare its class axes.
        elif (has_other_classes and axis and not axis.level) or (
            is_resized and (key in optional_keys or (has_other_classes and not changed_keys))
        ):
            del state[key]
            optional_keys.add(key)

    instance_levels = model.instance_levels
    try:
        load_state_dict_strict(model, state, source, optional_keys)
    except UserError as error:
        if changed_keys:
            raise UserError(describe_mismatch(source, saved, changed_keys)) from error
        raise
    model.instance_levels = instance_levels  # loading disables an untrained instance head
    logger.info("Loaded %s.", source)
    if has_other_classes:
        _log_class_changes(saved, model)
    new_keys = [k for k in optional_keys - state.keys() if not k.startswith(OBJECT_MODEL_PREFIX)]
    if new_keys:
        modules = {key if key.startswith("head.") else key.split(".")[0] for key in new_keys}
        logger.info("Newly initialized: %s", ", ".join(sorted(modules)))


def list_changed_keys(model: Any, saved: CheckpointMetadata) -> list[str]:
    """Return the config keys in which a checkpoint's model differs from `model`."""
    current = CheckpointMetadata.from_tensor(model.get_buffer(METADATA_KEY)).model
    return [key for key, value in saved.model.items() if current.get(key, value) != value]


def describe_mismatch(source: object, saved: CheckpointMetadata, keys: list[str]) -> str:
    values = "".join(f"\n  {key} {saved.model[key]}" for key in keys)
    return f"{source} does not fit this config; it was trained with:{values}"


def _select_class_rows(tensor: Tensor, old: Level, new: Level, dim: int) -> Tensor:
    """Reorder `dim` by class name, and keep any further rows, such as no-object.

    A new class gets the mean row. Its logit is then the mean logit, so no prediction changes.
    """
    rows = tensor.movedim(dim, 0)
    if len(rows) < len(old):  # the checkpoint predicts another level
        return tensor
    indices = {name: index for index, name in enumerate(old.names)}
    indices[new.names[new.background]] = old.background
    extra_indices = range(len(old), len(rows))
    result = rows[[*(indices.get(name, 0) for name in new.names), *extra_indices]]
    result[[i for i, name in enumerate(new.names) if name not in indices]] = rows.mean(0)
    return result.movedim(0, dim)


def _log_class_changes(saved: CheckpointMetadata, model: Any) -> None:
    for level in model.levels:
        names = model.labels[level].names
        added = [name for name in names if name not in saved.labels[level].names]
        message = "Kept %d of the %d classes of %s by name. New: %s"
        logger.info(message, len(names) - len(added), len(names), level, ", ".join(added) or "none")
