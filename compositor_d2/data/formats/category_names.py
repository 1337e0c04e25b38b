"""Deciding from names alone which categories are objects, and which are their parts."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Self

from ...errors import UserError
from ...structures.label_space import BACKGROUND
from ...utils.file_io import format_examples
from .documents import normalize_name

DEFAULT_OBJECT = "object"  # the parent of parts that name none
IGNORE = "__ignore__"  # LabelMe's label for ignored pixels


class Category(NamedTuple):
    name: str
    supercategory: str = ""

    @classmethod
    def parse(cls, name: object, supercategory: object = None) -> Self:
        name, parent = normalize_name(name), normalize_name(supercategory or "")
        if not name or re.search(r"[\x00-\x1f]", name + parent):
            raise ValueError(f"the class name {name!r} is empty or has a control character")
        if name.strip("_").lower() == BACKGROUND:
            return cls(BACKGROUND)
        is_unset = parent.strip("_").lower() in ("none", BACKGROUND) or (
            parent == name and "/" in name
        )
        return cls(name, "" if is_unset else parent)


def name_classes(
    category_lists: Sequence[Sequence[Category]],
    known: dict[str, dict[str, None]],
    groups: Collection[str],
) -> tuple[dict[Category, tuple[str, str]], dict[Category, str]]:
    """Return each category's level and class name, and the object or group that each part names."""
    lists = [[c for c in each if c.name not in (BACKGROUND, IGNORE)] for each in category_lists]
    categories = list(dict.fromkeys(category for each in lists for category in each))
    parents = {c.supercategory for c in categories if c.supercategory != c.name} - {""}
    candidates = {*parents, *known["objects"], *groups, *(c.name for c in categories)}
    prefixes: dict[Category, str] = {}
    beside_qualified: set[Category] = set()
    for each in lists:
        if qualified := _find_prefixes(each, candidates):
            prefixes |= qualified
            beside_qualified.update(each)
    parents |= {*prefixes.values(), *known["objects"]}

    top_level_names = {c.name for c in categories if c.supercategory in ("", c.name)}
    known_by_suffix = _index_by_suffix(known["parts"])
    names: dict[Category, tuple[str, str]] = {}
    for category in categories:
        name, parent = category
        if category in prefixes:
            names[category] = "parts", name
        elif f"{parent}/{name}" in known["parts"]:
            names[category] = "parts", f"{parent}/{name}"
        elif name in parents and (parent in ("", name) or parent not in known["objects"]):
            # 'door' may be both an object and a part of 'car', in two categories.
            is_part = parent not in ("", name) and name in top_level_names
            names[category] = ("parts", f"{parent}/{name}") if is_part else ("objects", name)
        elif name in known_by_suffix and parent not in known["objects"]:
            names[category] = "parts", _choose_part(name, known_by_suffix[name])
        elif parent in ("", name) and category in beside_qualified:
            names[category] = "objects", name
        elif parent:
            names[category] = "parts", f"{parent}/{name}"

    # A bare name denotes the part that another annotation file qualifies.
    by_suffix = _index_by_suffix(name for level, name in names.values() if level == "parts")
    for category in categories:
        if category not in names:
            default = [f"{DEFAULT_OBJECT}/{category.name}"]
            names[category] = (
                "parts",
                _choose_part(category.name, by_suffix.get(category.name, default)),
            )
        level, class_name = names[category]
        if level == "parts" and category not in prefixes:
            prefixes[category] = class_name.removesuffix(f"/{category.name}")
    return {category: names[category] for category in categories}, prefixes


def _find_prefixes(categories: Sequence[Category], parents: Collection[str]) -> dict[Category, str]:
    """Return the parent of each category that is named `<parent>/<part>`.

    One slash alone, as in 'tv/monitor' among plain names, is not taken as a separator.
    """
    prefixes, unconfirmed = {}, {}
    for category in categories:
        name = category.name
        candidates = [name[:i] for i, character in enumerate(name) if character == "/" and i]
        if confirmed := [prefix for prefix in candidates if prefix in parents]:
            prefixes[category] = confirmed[-1]
        elif candidates and not category.supercategory:
            unconfirmed[category] = candidates[0]
    is_shared = max(Counter(unconfirmed.values()).values(), default=0) > 1
    is_convention = prefixes or is_shared or 2 * len(unconfirmed) >= len(categories)
    return prefixes | unconfirmed if is_convention else {}


def _index_by_suffix(parts: Iterable[str]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for part in dict.fromkeys(parts):
        if "/" in part:
            index[part.partition("/")[2]].append(part)
    return index


def _choose_part(name: str, parts: Sequence[str]) -> str:
    if len(parts) > 1:
        raise UserError(
            f"the class '{name}' may be any of {format_examples(parts)}; rename it to one of them"
        )
    return parts[0]


def find_similar_names(names: Iterable[str]) -> list[str]:
    """Return the names that differ from another only in case, width or a final period."""
    by_key = defaultdict(list)
    for name in names:
        if len(name.rpartition("/")[2]) > 1:  # single letters may be classes in both cases
            by_key[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(name)
    return [name for similar in by_key.values() if len(similar) > 1 for name in similar]
