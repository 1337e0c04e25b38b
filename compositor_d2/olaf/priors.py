"""Which extra input channels an OLAF config has."""

import re
from dataclasses import dataclass
from typing import Self

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY

from ..errors import UserError
from ..structures.label_space import LEVELS

FOREGROUND, EDGES = "foreground", "edges"
_RESERVED_NAMES = (*LEVELS, "images", "instances")  # directories of images and of ground truth


@dataclass(frozen=True)
class PriorChannels:
    """Priors are passed as (P, H, W) uint8 in the order of `sources`, with 255 for 1."""

    used: tuple[str, ...] = ()  # those that the stem reads
    external: tuple[str, ...] = ()  # those that are read from files; networks compute the rest

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        """Return no channels unless the meta-architecture is `OLAFSegmentor` or a subclass."""
        if not hasattr(META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE), "compute_priors"):
            return cls()
        keys = cfg.MODEL.PARTS.OLAF
        external = [str(name) for name in keys.GIVEN]
        for name in external:
            if not re.fullmatch(r"[\w-]+", name) or name.lower() in _RESERVED_NAMES:
                raise UserError(
                    f"MODEL.PARTS.OLAF.GIVEN: '{name}' cannot be a prior; "
                    "name a directory of predictions, such as depth"
                )
        enabled = {FOREGROUND: keys.FOREGROUND, EDGES: keys.EDGES}
        enabled |= {name: True for name in external if name not in enabled}
        used = tuple(name for name, is_enabled in enabled.items() if is_enabled)
        return cls(used, tuple(name for name in cls(used).sources if name in external))

    @property
    def sources(self) -> tuple[str, ...]:
        """Edges are masked by the foreground, so they need it even if the stem does not."""
        return tuple(dict.fromkeys((FOREGROUND, *self.used))) if EDGES in self.used else self.used

    @property
    def computed(self) -> tuple[str, ...]:
        return tuple(name for name in self.sources if name not in self.external)
