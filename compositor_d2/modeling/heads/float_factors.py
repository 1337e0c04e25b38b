"""FLOAT's label space, derived from class names: a part is an object, a root name and its sides."""

import re
from collections import defaultdict
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...structures.label_space import LabelSpace

AXES = (("left", "right"), ("front", "back"))  # along each, a side is 1 or 2, and 0 is none
# The side heads' possible outputs: each axis's argmax, and the axis with the higher maximum.
CASES = list(product((1, 2), (1, 2), (0, 1)))
WHOLE = "whole"  # the one class of an object that has no parts: label 0 of its head
_WORD = re.compile(r"[A-Z]?[^\W_A-Z]+|[A-Z]+(?![a-z])")

Sides = dict[int, tuple[int, ...]]  # part -> its side along each axis


class LabelFactorization(nn.Module):
    """Splits part maps into the heads' targets, and merges the heads' predictions."""

    object_to_group: (
        Tensor  # (objects + 1,) index into `roots`; -1 for one without parts, and for void
    )
    part_to_root: Tensor  # (groups, parts + 1) the label in each group's head; void stays void
    part_to_sides: Tensor  # (parts + 1, axes)
    table: Tensor  # (objects, roots, cases) the part

    def __init__(self, labels: LabelSpace) -> None:
        super().__init__()
        parts, objects = labels.parts, labels.objects
        self.void = parts.void
        parts_by_object: dict[int, dict[int, str]] = defaultdict(dict)  # object -> part -> its name
        for part, parents in enumerate(labels.parents):
            for parent in parents if part != parts.background else ():
                parts_by_object[parent][part] = parts.names[part]
        groups = sorted({parent not in labels.animate for parent in parts_by_object})
        self.roots = [[WHOLE] for _ in groups]  # the labels of the animate head, then the other's

        object_to_group = np.full(objects.void + 1, -1)
        part_to_root = np.zeros((len(groups), parts.void + 1), int)
        part_to_sides = np.zeros((parts.void + 1, len(AXES)), int)
        # A pair that is not in the table becomes background.
        table = np.full((len(objects), len(parts), len(CASES)), parts.background)
        for parent, names in sorted(parts_by_object.items()):
            group = object_to_group[parent] = groups.index(parent not in labels.animate)
            for root, candidates in _group_by_root(names).items():
                if root not in self.roots[group]:
                    self.roots[group].append(root)
                label = part_to_root[group, list(candidates)] = self.roots[group].index(root)
                part_to_sides[list(candidates)] = list(candidates.values())
                table[parent, label] = _select_parts(candidates)
        part_to_root[:, -1] = [len(roots) for roots in self.roots]
        self.has_sides = bool(part_to_sides.any())
        tables = {
            "object_to_group": object_to_group,
            "part_to_root": part_to_root,
            "part_to_sides": part_to_sides,
        }
        for name, array in (tables | {"table": table[:, : part_to_root.max()]}).items():
            self.register_buffer(name, torch.tensor(array), persistent=False)

    def compute_root_targets(self, parts: Tensor, objects: Tensor, group: int) -> Tensor:
        """Return the (B, H, W) labels of one group's head: 0 on every other object."""
        return self.part_to_root[group][parts] * (
            (self.object_to_group[objects] == group) | (parts == self.void)
        )

    def compute_side_targets(self, parts: Tensor, objects: Tensor) -> Tensor:
        """(axes, B, h, w), with 3 where ignored. Sides are dilated within each object class."""
        sides = self.part_to_sides[parts].permute(3, 0, 1, 2).to(torch.uint8)
        is_same_object = (_stack_neighbors(objects + 1) == objects + 1)[:, None]
        for _ in range(max(parts.shape[1:])):
            sides = torch.where(
                sides > 0, sides, (_stack_neighbors(sides) * is_same_object).amax(0)
            )
        return sides.masked_fill(parts == self.void, 3)

    def merge(self, objects: Tensor, roots: list[Tensor], sides: Tensor | None) -> Tensor:
        """(B, h, w) parts, from object ids, each group's root ids, and (B, 6, h, w) side logits."""
        root = torch.stack(roots).gather(0, self.object_to_group[objects].clamp(min=0)[None])[0]
        index = (objects * self.table.shape[1] + root) * len(CASES)
        if sides is not None:
            _, left, right, _, front, back = sides.unbind(1)
            is_second_axis_stronger = torch.maximum(front, back) > torch.maximum(left, right)
            index = (
                index
                + 4 * (right > left).long()
                + 2 * (back > front).long()
                + is_second_axis_stronger.long()
            )
        return self.table.flatten()[index]


def _group_by_root(names: dict[int, str]) -> dict[str, Sides]:
    """Group one object's parts by their names without the object and the sides."""
    grouped: dict[str, Sides] = defaultdict(dict)
    for part, name in names.items():
        words = [word.lower() for word in _WORD.findall(name.rpartition("/")[2])]
        root = " ".join(word for word in words if not any(word in axis for axis in AXES))
        grouped[root][part] = tuple(
            (a in words) + 2 * (b in words and a not in words) for a, b in AXES
        )
    # Parts that sides alone cannot distinguish, such as "door" and "left door", stay unfactored.
    for root, candidates in list(grouped.items()):
        is_mixed = len({any(sides) for sides in candidates.values()}) > 1
        if not root or is_mixed or set(_select_parts(candidates)) != set(candidates):
            grouped |= {names[part]: {part: (0, 0)} for part in grouped.pop(root)}
    return grouped


def _select_parts(candidates: Sides) -> list[int]:
    """Return, for each case, the part whose sides agree with it best."""

    def compute_agreement(sides: tuple[int, ...], case: tuple[int, ...]) -> int:
        return sum(
            1 + (i == case[2]) if side == case[i] else -3 for i, side in enumerate(sides) if side
        )

    return [
        max((compute_agreement(sides, case), part) for part, sides in candidates.items())[1]
        for case in CASES
    ]


def _stack_neighbors(maps: Tensor) -> Tensor:
    """(..., h, w) to (4, ..., h, w), with 0 beyond the border."""
    x = F.pad(maps, (1, 1, 1, 1))
    return torch.stack([x[..., :-2, 1:-1], x[..., 2:, 1:-1], x[..., 1:-1, :-2], x[..., 1:-1, 2:]])
