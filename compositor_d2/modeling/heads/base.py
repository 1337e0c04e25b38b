"""The contract between `PartSegmentor` and a head."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from ...structures.label_space import LEVELS
from ...structures.predictions import Prediction

NORMALIZER_PREFIX = "normalizer/"


class ClassAxis(NamedTuple):
    """The axis of a tensor that is indexed by class id. Further rows, such as no-object, follow."""

    level: (
        str | None
    )  # None: the tensor depends on the classes in another way, and is reinitialized
    dim: int = 0


class PartHead(nn.Module):
    """Base class of heads. A head is registered in `SEM_SEG_HEADS_REGISTRY`, and is built from
    `(cfg, shapes, labels)`: the config, the backbone's output shapes and the label space.
    """

    # The levels in its `Prediction`.
    levels: tuple[str, ...] = LEVELS
    # The backbone features that it reads; None for all.
    in_features: Sequence[str] | None = None
    # The config keys and nodes that a checkpoint stores to rebuild it. With None, every key under
    # MODEL that differs from its default is stored.
    config_keys: ClassVar[tuple[str, ...] | None] = None
    # "always" or "at test time": its features include "object_scores" from an object model.
    reads_objects: ClassVar[str]

    def losses(
        self, features: dict[str, Tensor], images: Tensor, targets: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return scalar losses. `images` is (B, 3, H, W), normalized. `targets` has each level's
        (B, H, W) label map, with the class count at ignored pixels, and the normalizers.
        """
        raise NotImplementedError

    def forward(self, features: dict[str, Tensor], images: Tensor) -> Prediction:
        raise NotImplementedError

    def count_targets(self, targets: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return (B,) counts by name, such as labeled pixels, from the label maps alone.

        A loss that is a sum divided by `get_normalizer(targets, name)` is the same for any split of
        the batch into micro-batches and processes. So is a plain mean over the images.
        """
        return {}

    def get_class_axes(self) -> dict[str, ClassAxis]:
        """Return the submodules or tensors that depend on the classes, by name within the head.

        Fine-tuning copies their rows by class name. Of a submodule, `dim` 0 covers all parameters
        and another `dim` only its `weight`.
        """
        return {}


def get_normalizer(targets: Mapping[str, Tensor], name: str) -> Tensor:
    """Return this micro-batch's positive share of a count from `PartHead.count_targets`."""
    return targets[NORMALIZER_PREFIX + name].sum().clamp(min=1e-6)


def get_head_attribute(head: Any, name: str) -> Any:
    """Return an attribute of the contract. Any module can be a head, so all have defaults."""
    if hasattr(head, name):
        return getattr(head, name)
    default = getattr(PartHead, name)
    return default.__get__(head) if callable(default) else default
