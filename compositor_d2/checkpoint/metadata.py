"""The metadata in a checkpoint: its label space and the config keys that define its model."""

import json
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, SEM_SEG_HEADS_REGISTRY

from ..config.defaults import add_compositor_config
from ..config.keys import get_config_values, set_config_values
from ..errors import UserError
from ..structures.label_space import LabelSpace

# Format 2 adds keys and tensors, such as the instance head's. Format 1 is a subset of it.
FORMAT_VERSION = 2

_REGISTRIES = {
    "MODEL.META_ARCHITECTURE": META_ARCH_REGISTRY,
    "MODEL.PARTS.HOST": META_ARCH_REGISTRY,
    "MODEL.BACKBONE.NAME": BACKBONE_REGISTRY,
    "MODEL.SEM_SEG_HEAD.NAME": SEM_SEG_HEADS_REGISTRY,
}
# Our components declare their keys in `config_keys`. A key added there must default to the
# behavior before it. Detectron2's components cannot, so they are listed here.
_RESNET_KEYS = ("MODEL.RESNETS", "MODEL.BACKBONE.FREEZE_AT")
_STOCK_COMPONENT_KEYS = {
    "SemanticSegmentor": (),
    "build_resnet_backbone": _RESNET_KEYS,
    "build_resnet_fpn_backbone": (*_RESNET_KEYS, "MODEL.FPN"),
    "SemSegFPNHead": tuple(
        f"MODEL.SEM_SEG_HEAD.{key}" for key in ("IN_FEATURES", "CONVS_DIM", "COMMON_STRIDE", "NORM")
    ),
}
# Paths and training options, which are never stored for an undeclared component.
_RUN_KEYS = (
    "MODEL.WEIGHTS",
    "MODEL.DEVICE",
    "MODEL.PARTS.LOSS.",
    "MODEL.PARTS.OBJECT_MODEL.",
    "MODEL.PARTS.OLAF.HED_FILE",
    *(f"MODEL.PARTS.TIMM.{key}" for key in ("FILE", "PRETRAINED", "FROZEN", "DROP_PATH")),
)
_INFERENCE_KEYS = (
    "INPUT.MIN_SIZE_TEST",
    "INPUT.MAX_SIZE_TEST",
    *(f"PARTS.TEST.{key}" for key in ("SCALES", "FLIP", "TILE", "ZOOM", "JOINT", "DROP_ISOLATED")),
)
# The JSON is padded, since Detectron2's checkpointer drops a tensor of another shape.
_BLOCK_BYTES = 4096


@dataclass(frozen=True)
class CheckpointMetadata:
    labels: LabelSpace
    model: dict[str, Any]  # dotted config key -> value
    inference: dict[str, Any]
    backbone_checksum: str = ""  # set if the file omits its pretrained tensors

    @classmethod
    def from_config(cls, cfg: CfgNode, labels: LabelSpace) -> Self:
        declared = _list_declared_keys(cfg)
        model = get_config_values(cfg, *_REGISTRIES, *chain(*filter(None, declared)))
        if None in declared:
            defaults = _get_default_values()
            model |= {
                key: value
                for key, value in get_config_values(cfg, "MODEL").items()
                if value != defaults.get(key) and not key.startswith(_RUN_KEYS)
            }
        return cls(labels, model, get_config_values(cfg, *_INFERENCE_KEYS))

    def apply_to_config(self, cfg: CfgNode) -> None:
        """Make `cfg` define this model. Keys newer than the checkpoint take their defaults."""
        for key, value in self.model.items():
            if ".PARTS." not in key:  # another project's node, which `cfg` may lack
                *nodes, leaf = key.split(".")
                node = cfg
                for name in nodes:
                    node = node.setdefault(name, CfgNode())
                node.setdefault(leaf, value)
        set_config_values(cfg, self.model)
        declared, defaults = chain(*filter(None, _list_declared_keys(cfg))), _get_default_values()
        newer = get_config_values(cfg, *declared).keys() - self.model.keys()
        set_config_values(cfg, {key: defaults[key] for key in newer & defaults.keys()})

    def to_tensor(self) -> torch.Tensor:
        """Encode as JSON in a uint8 tensor, which any checkpointer preserves."""
        fields = {"format": FORMAT_VERSION, **vars(self), "labels": self.labels.to_json()}
        text = json.dumps(fields).encode()
        return torch.frombuffer(
            bytearray(text + b" " * (-len(text) % _BLOCK_BYTES)), dtype=torch.uint8
        )

    @classmethod
    def from_tensor(cls, tensor: torch.Tensor) -> Self:
        fields = json.loads(tensor.cpu().numpy().tobytes())
        if (version := fields.pop("format")) > FORMAT_VERSION:
            raise UserError(f"the checkpoint has format {version}; upgrade compositor_d2 for it")
        return cls(**fields | {"labels": LabelSpace.from_json(fields["labels"])})


def _list_declared_keys(cfg: CfgNode) -> list[tuple[str, ...] | None]:
    """Return each component's `config_keys`, or None for one that declares none."""
    declared = []
    for key, name in get_config_values(cfg, *_REGISTRIES).items():
        if name and name not in _REGISTRIES[key]:
            raise UserError(f"{key} '{name}' is not registered; import the module that defines it")
        if name:
            component = _REGISTRIES[key].get(name)
            declared.append(getattr(component, "config_keys", _STOCK_COMPONENT_KEYS.get(name)))
            is_external = not component.__module__.startswith("compositor_d2.")
            if (
                is_external
                and declared[-1]
                and name not in _STOCK_COMPONENT_KEYS
                and "config_keys" not in vars(component)
            ):
                declared.append(None)  # a subclass of ours may read more keys than it inherits
    return declared


def _get_default_values() -> dict[str, Any]:
    defaults = get_cfg()
    add_compositor_config(defaults)
    return get_config_values(defaults, "MODEL")
