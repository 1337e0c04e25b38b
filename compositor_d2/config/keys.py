"""Access to config values by dotted key."""

from collections.abc import Mapping
from functools import reduce
from itertools import chain
from typing import Any

from detectron2.config import CfgNode

from ..errors import UserError


def set_config_values(cfg: CfgNode, values: Mapping[str, Any]) -> None:
    """Set the values that a checkpoint stores."""
    try:
        cfg.merge_from_list(list(chain(*values.items())))
    except AssertionError as error:  # how YACS rejects an unknown key
        raise UserError(f"the checkpoint needs a newer compositor_d2 ({error})") from error


def get_config_value(cfg: CfgNode, key: str) -> Any:
    return reduce(getattr, key.split("."), cfg)


def get_config_values(cfg: CfgNode, *keys: str) -> dict[str, Any]:
    """Return the leaves under `keys`, by dotted key."""
    return flatten_config({key: get_config_value(cfg, key) for key in keys})


def flatten_config(node: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in node.items():
        if isinstance(value, Mapping):
            values |= flatten_config(value, f"{prefix}{key}.")
        else:
            values[f"{prefix}{key}"] = value
    return values


def copy_config(cfg: CfgNode) -> CfgNode:
    """Return a mutable copy, also of a frozen config."""
    cfg = cfg.clone()
    cfg.defrost()
    return cfg
