"""The outputs of a head at test time. Every grid spans the whole image."""

from typing import NamedTuple

from torch import Tensor


class Proposals(NamedTuple):
    """The part proposals of one image; a batch adds a first axis."""

    classes: Tensor  # (Q, K + 1) probabilities; the last is "no object"
    masks: Tensor  # (Q, h, w) bool
    objects: Tensor  # (Q,) the object class that each was composed into; -1 for none


class Prediction(NamedTuple):
    scores: dict[str, Tensor]  # level -> (B, K, h, w), not negative
    proposals: Proposals | None = None
    # level -> (B, C, h, w) float32 on a grid of its own, for `postprocessing/instance_grouping.py`.
    # The values do not depend on a window's position, so overlapping windows can be averaged.
    instance_maps: dict[str, Tensor] | None = None
