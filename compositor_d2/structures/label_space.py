"""The label space: the classes of both levels, and the parent objects of each part."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from ..errors import UserError
from .colors import Color, get_distinct_color

LEVELS = ("parts", "objects")
BACKGROUND = "background"
MAX_CLASSES = 2000  # per level: evaluation holds a confusion matrix for each image of a batch
MAX_PAIRS = 20_000  # (part, parent object) pairs: post-processing scores each

_LEFT_TO_RIGHT = {"left": "right", "Left": "Right", "LEFT": "RIGHT", "l": "r", "L": "R"}
_OPPOSITE_SIDES = _LEFT_TO_RIGHT | {right: left for left, right in _LEFT_TO_RIGHT.items()}
_SIDE_PATTERN = re.compile(
    r"((?<![a-zA-Z])(left|right)|Left|Right|(?<![A-Z])(LEFT|RIGHT)(?![A-Z]))(?![a-z])"
    # One letter is a side only next to another word: the classes 'L' and 'R' may be letters.
    r"|(?<![^\W_])[lrLR](?=[-_. ]\w|[A-Z][a-z])|(?<=\w[-_. ])[lrLR](?![^\W_])|(?<=[a-z])[LR]$"
)


@dataclass(frozen=True)
class Level:
    """The classes of one level. A class's index is its id."""

    names: tuple[str, ...]
    colors: tuple[Color, ...]
    mirrored: tuple[int, ...]  # the id that each class takes in a horizontally flipped image

    def __len__(self) -> int:
        return len(self.names)

    @property
    def background(self) -> int:
        return [name.lower() for name in self.names].index(BACKGROUND)

    @property
    def flip_pairs(self) -> list[tuple[str, str]]:
        """The names that a horizontal flip swaps, each pair once."""
        return [(self.names[i], self.names[j]) for i, j in enumerate(self.mirrored) if i < j]

    @property
    def void(self) -> int:
        """The id of ignored pixels in memory, whatever value marks them on disk."""
        return len(self)

    @property
    def dtype(self) -> type[np.integer]:
        """The type of this level's label maps: the smallest that also holds `void`."""
        return np.uint8 if self.void <= 255 else np.int16


@dataclass(frozen=True)
class LabelSpace:
    """The classes shared by a dataset, a model and its checkpoints. Index it by level."""

    parts: Level
    objects: Level
    parents: tuple[tuple[int, ...], ...]  # for each part, the ids of its parent objects
    connected: tuple[int, ...] = ()  # objects whose parts must touch
    animate: tuple[int, ...] = ()

    def __getitem__(self, level: str) -> Level:
        return {"parts": self.parts, "objects": self.objects}[level]

    @property
    def hierarchy(self) -> np.ndarray:
        """(parts, objects) bool: whether the object is a parent of the part."""
        hierarchy = np.zeros((len(self.parts), len(self.objects)), bool)
        for part, parents in enumerate(self.parents):
            hierarchy[part, list(parents)] = True
        return hierarchy

    @property
    def part_to_object(self) -> list[int]:
        """For each part, its first parent object. Background maps to background."""
        first_parents = [parents[0] for parents in self.parents]
        first_parents[self.parts.background] = self.objects.background
        return first_parents

    @property
    def has_unique_parents(self) -> bool:
        """Whether a part map determines the object map, as no part has several parent objects."""
        return all(len(x) == 1 for i, x in enumerate(self.parents) if i != self.parts.background)

    @classmethod
    def from_names(
        cls,
        objects: Sequence[str],
        parts: Sequence[str],
        groups: Mapping[str, Sequence[str]] | None = None,
        connected: Sequence[str] = (),
        animate: Sequence[str] = (),
        flips: Sequence[Sequence[str]] | None = None,
        colors: Mapping[str, Sequence[int]] | None = None,
    ) -> Self:
        """Build from the keys of a `classes.yaml`. Parts are named `<object or group>/<part>`."""
        groups, colors = groups or {}, colors or {}
        for key, names in {"objects": objects, "parts": parts, "groups": groups}.items():
            _require_at_most(MAX_CLASSES, len(names), key)
        _require_known("flips", (name for pair in flips or () for name in pair), *parts, *objects)
        _require_valid_flips(flips or (), parts, objects)
        _require_known("colors", colors, *parts, *objects)
        _require_known("groups", (name for group in groups.values() for name in group), *objects)
        part_level = _build_level("parts", parts, flips, colors)
        object_level = _build_level("objects", objects, flips, colors)

        parent_names = {*objects, *groups}

        @cache  # a group's parts share their parents
        def get_object_ids(key: str, *names: str) -> tuple[int, ...]:
            _require_known(key, names, *objects, *groups)
            members = {member for name in names for member in groups.get(name, [name])}
            return tuple(i for i, name in enumerate(objects) if name in members)

        def find_parents(part: str) -> tuple[int, ...]:
            if part.lower() == BACKGROUND:
                return tuple(range(len(objects)))
            prefixes = parent_names & {part[:i] for i, char in enumerate(part) if char == "/"}
            if not prefixes:
                raise UserError(
                    f"parts: '{part}' must be written '<object or group>/<part>', "
                    "with a name from 'objects' or 'groups'"
                )
            return get_object_ids("parts", max(prefixes, key=len))

        hierarchy = tuple(map(find_parents, parts))
        _require_at_most(MAX_PAIRS, sum(map(len, hierarchy)), "(part, object) pairs")
        return cls(
            part_level,
            object_level,
            hierarchy,
            get_object_ids("connected", *connected),
            get_object_ids("animate", *animate),
        )

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self)
        fields["owners"] = fields.pop("parents")  # the field's name in the checkpoint format
        return fields

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        levels = {level: Level(**_convert_lists_to_tuples(fields[level])) for level in LEVELS}
        arguments = _convert_lists_to_tuples(fields) | levels
        return cls(parents=arguments.pop("owners"), **arguments)

    def list_differences(self, other: "LabelSpace") -> list[str]:
        """Return one line for each id that denotes another class in `other`."""
        lines = []
        for level in LEVELS:
            expected, actual = (
                dict(enumerate(self[level].names)),
                dict(enumerate(other[level].names)),
            )
            lines += [
                f"{level} {i}: {expected.get(i, '(none)')} / {actual.get(i, '(none)')}"
                for i in range(max(len(expected), len(actual)))
                if expected.get(i) != actual.get(i)
            ]
        return lines


def _convert_lists_to_tuples(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _convert_lists_to_tuples(item) for key, item in value.items()}
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value


def _require_at_most(limit: int, count: int, description: str) -> None:
    if count > limit:
        raise UserError(
            f"{count:,} {description} exceed the limit of {limit:,}; merge or drop some"
        )


def _require_known(key: str, names: Iterable[str], *known: str) -> None:
    allowed = set(known)
    if unknown := [name for name in names if name not in allowed]:
        raise UserError(f"{key}: '{unknown[0]}' is not in the class lists; add it, or correct it")


def _require_valid_flips(flips: Sequence[Sequence[str]], *levels: Sequence[str]) -> None:
    """Flipping twice must restore every class."""
    partners: dict[str, str] = {}
    for a, b in flips:
        if not any(a in names and b in names for names in levels):
            raise UserError(f"flips: '{a}' and '{b}' must both be parts, or both objects")
        if partners.setdefault(a, b) != b or partners.setdefault(b, a) != a:
            raise UserError(f"flips: '{a}' or '{b}' is in two pairs; keep one")


def _build_level(
    key: str,
    names: Sequence[str],
    flips: Sequence[Sequence[str]] | None,
    colors: Mapping[str, Sequence[int]],
) -> Level:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{key}: '{repeated[0]}' is listed twice; give each class its own name")
    if [name.lower() for name in names].count(BACKGROUND) != 1:
        raise UserError(f"{key}: exactly one class must be named '{BACKGROUND}', at its id")

    if flips is None:
        partners = {name: _swap_sides(name) for name in names}
    else:
        partners = {a: b for pair in flips for a, b in (pair, pair[::-1])}
    ids = {name: i for i, name in enumerate(names)}
    mirrored = tuple(ids.get(partners.get(name, name), i) for i, name in enumerate(names))

    foreground = [name for name in names if name.lower() != BACKGROUND]
    palette = {name: get_distinct_color(rank) for rank, name in enumerate(foreground)} | dict(
        colors
    )
    class_colors = (palette.get(name, (0, 0, 0)) for name in names)
    return Level(tuple(names), tuple((r, g, b) for r, g, b in class_colors), mirrored)


def _swap_sides(name: str) -> str:
    """'left_door' <-> 'right_door', 'frontLeft' <-> 'frontRight' and 'l_arm' <-> 'r_arm'."""
    return _SIDE_PATTERN.sub(lambda match: _OPPOSITE_SIDES[match[0]], name)
