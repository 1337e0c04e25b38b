"""Find and merge config files and overrides."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import IO, Any

import torch
import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.projects.deeplab import add_deeplab_config

from ..errors import UserError
from .defaults import RENAMED_KEYS, add_compositor_config
from .keys import flatten_config, get_config_value
from .migrations import migrate_run_config

# Inside the package in a wheel, beside it in a checkout.
CONFIG_DIRECTORY = next(
    p / "configs" for p in Path(__file__).parents[1:3] if (p / "configs").is_dir()
)
_DEEPLAB_COMPONENTS = {
    "MODEL.SEM_SEG_HEAD.NAME": ("DeepLabV3Head", "DeepLabV3PlusHead"),
    "MODEL.BACKBONE.NAME": ("build_resnet_deeplab_backbone",),
}


class _ConfigReader(CfgNode):
    """Opens local files without `PathManager`, whose telemetry logs a traceback on first use."""

    @classmethod
    def _open_cfg(cls, filename: str) -> IO[Any]:
        return super()._open_cfg(filename) if "://" in filename else open(filename, "rb")


def get_base_config() -> CfgNode:
    cfg = get_cfg()
    add_compositor_config(cfg)
    cfg.MODEL.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    merge_config_file(cfg, CONFIG_DIRECTORY / "base.yaml")
    return cfg


@cache
def get_default_values() -> dict[str, Any]:
    """Return the base config's values by dotted key."""
    return flatten_config(get_base_config())


def find_config_file(source: str | Path) -> Path | None:
    """Return the YAML file of a path or a built-in name, or None for a possible checkpoint."""
    path = Path(source)
    if path.suffix.lower() == ".py":
        raise UserError(
            f"{source}: LazyConfig (.py) files are not supported; use a YAML config, "
            "or pass a CfgNode to compositor_d2.train_model"
        )
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    name = path if is_yaml else Path(f"{path}.yaml")
    directories = [CONFIG_DIRECTORY, CONFIG_DIRECTORY / "compositor", CONFIG_DIRECTORY.parent]
    for directory in [Path(), *directories] if is_yaml else directories[:2]:
        if (directory / name).is_file() and (is_yaml or not path.is_absolute()):
            return directory / name
    if is_yaml:
        names = ", ".join(sorted(file.stem for file in directories[1].glob("*.yaml")))
        names += ", baselines/deeplabv3plus and olaf/deeplabv3plus"
        raise UserError(f"{source}: no such config; built-in ones include {names}")
    return None


def merge_config_file(cfg: CfgNode, path: Path) -> None:
    try:
        values = flatten_config(_ConfigReader.load_yaml_with_base(str(path), allow_unsafe=False))
        _merge_values(cfg, migrate_run_config(values))
    except (UserError, OSError, AssertionError, yaml.YAMLError) as error:
        raise UserError(f"{path}: {error}") from error
    except (TypeError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{path}: expected a YAML mapping of config keys, with no cycle in _BASE_"
        ) from error


def merge_overrides(cfg: CfgNode, opts: Sequence[Any]) -> None:
    if len(opts) % 2:
        raise UserError(f"overrides are KEY VALUE pairs, after all options; got {list(opts)}")
    _merge_values(cfg, dict(zip(opts[::2], opts[1::2], strict=True)))


def _merge_values(cfg: CfgNode, values: dict[str, Any]) -> None:
    uses_deeplab = any(values.get(key) in names for key, names in _DEEPLAB_COMPONENTS.items())
    if uses_deeplab and "POLY_LR_POWER" not in cfg.SOLVER:
        add_deeplab_config(cfg)
    for key, value in values.items():
        _merge_value(cfg, key, value)


def _merge_value(cfg: CfgNode, key: str, value: Any) -> None:
    if key in RENAMED_KEYS:
        raise UserError("{} was replaced by {}; {}".format(key, *RENAMED_KEYS[key]))
    try:
        current = get_config_value(cfg, key)
    except AttributeError:
        raise UserError(f"{key}: no such config key; compositor_d2/config/ lists ours") from None
    if key == "PARTS.DATA":  # a string or a list, which YACS cannot merge
        cfg.PARTS.DATA = _parse_data_sources(value)
        return
    try:
        if key == "SOLVER.WEIGHT_DECAY_BIAS":  # the one key for which None is a value
            cfg.SOLVER.WEIGHT_DECAY_BIAS = None if str(value) == "None" else float(value)
            return
        # YACS would reject 1 for a float, and a directory named 2024 for a string.
        if isinstance(current, float | str) and value is not None:
            value = float(value) if isinstance(current, float) else repr(str(value))
        cfg.merge_from_list([key, value])
        if get_config_value(cfg, key) is None and current is not None:
            raise ValueError
    except (ValueError, TypeError, AssertionError):
        raise UserError(f"{key}: expected a value like {current!r}, not {value!r}") from None


def _parse_data_sources(value: Any) -> str | list[str]:
    if isinstance(value, str) and value.startswith(("[", "(")):
        value = CfgNode._decode_cfg_value(value)
    if not isinstance(value, list | tuple):
        return str(value or "")
    return str(value[0]) if len(value) == 1 else list(map(str, value))
