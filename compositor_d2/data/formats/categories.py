"""From the flat category lists of labeling tools to a label space of objects and parts."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from ...errors import UserError
from ...structures.label_space import BACKGROUND, LEVELS, MAX_CLASSES, LabelSpace
from ...utils.file_io import format_examples
from ..dataset import PartDataset
from .category_names import DEFAULT_OBJECT, IGNORE, Category, find_similar_names, name_classes
from .class_file import CLASS_FILE, ClassFile


class Target(NamedTuple):
    """The class that a category is painted as. Background and void are at the part level."""

    level: str
    class_id: int


# Given part and object categories, returns the objects that contain the parts' shapes: none if
# the shapes lie elsewhere, and None if there are no shapes.
ContainerFinder = Callable[[set[Category], set[Category]], set[Category] | None]


def resolve_categories(
    name: str,
    category_lists: Sequence[Sequence[Category]],
    used: Collection[Category],
    classes: ClassFile,
    find_containers: ContainerFinder = lambda parts, objects: set(),
) -> tuple[PartDataset, dict[Category, Target]]:
    """Return a dataset without images, and the target of each category that is a class.

    `category_lists` has one list for each annotation file; `used` are those with annotations.
    """
    if (count := max(map(len, category_lists), default=0)) > 2 * MAX_CLASSES:
        raise UserError(f"{name}: {count:,} categories exceed the limit of {2 * MAX_CLASSES:,}")
    fields: dict[str, Any] = {level: [BACKGROUND] for level in LEVELS} | classes.fields
    groups = dict(classes.fields.get("groups", {}))
    known = {level: dict.fromkeys(fields[level]) for level in LEVELS}
    names, prefixes = name_classes(category_lists, known, groups)
    notes = []

    new_parts = {c: prefix for c, prefix in prefixes.items() if names[c][1] not in known["parts"]}
    if classes.path and "parts" in classes.fields:
        # The file lists the classes. Only a new part of one of its objects is unambiguous.
        parents = {*known["objects"], *groups}
        new_parts = {
            category: prefix for category, prefix in new_parts.items() if prefix in parents
        }
        names = {c: (v, n) for c, (v, n) in names.items() if n in known[v] or c in new_parts}
        if unknown := sorted({c.name for c in used if c not in names} - {BACKGROUND, IGNORE}):
            raise UserError(
                f"{classes.path} does not list the class '{unknown[0]}'; add it to 'objects', or "
                "to 'parts' as '<object>/<part>'"
            )
        if added := sorted({names[category][1] for category in new_parts}):
            notes.append(f"parts added to those of {classes.path}: {format_examples(added)}")

    for level, class_name in names.values():
        known[level].setdefault(class_name)
    objects = {category for category in names if names[category][0] == "objects"}
    undefined = [
        p for p in dict.fromkeys(new_parts.values()) if p not in {*known["objects"], *groups}
    ]
    inferred = _infer_groups(undefined, new_parts, objects, find_containers)
    for prefix in undefined:
        if prefix in inferred:
            groups[prefix] = inferred[prefix]
            members = format_examples(inferred[prefix])
            notes.append(f"assumed that '{prefix}' is a group of {members}; see {CLASS_FILE}")
        else:
            known["objects"].setdefault(prefix)
    has_assumed_parents = bool(inferred) or DEFAULT_OBJECT in undefined

    for level in ("objects", "parts"):
        if not set(similar := find_similar_names(known[level])) <= set(fields[level]):
            raise UserError(
                f"{name}: the classes {format_examples(similar)} are spelled almost alike; use one "
                f"spelling, or list each in {CLASS_FILE} if they differ"
            )
    fields.update({level: list(known[level]) for level in LEVELS}, groups=groups)
    try:
        labels = LabelSpace.from_names(**fields)
    except UserError as error:
        raise UserError(f"{classes.path or name}: {error}") from error
    ids = {level: {n: i for i, n in enumerate(labels[level].names)} for level in LEVELS}
    targets = {c: Target(level, ids[level][class_name]) for c, (level, class_name) in names.items()}
    targets[Category(BACKGROUND)] = Target("parts", labels.parts.background)
    targets[Category(IGNORE)] = Target("parts", labels.parts.void)
    return PartDataset(
        name, labels, {}, notes=notes, has_assumed_parents=has_assumed_parents
    ), targets


def _infer_groups(
    prefixes: Sequence[str],
    parts: dict[Category, str],
    objects: set[Category],
    find_containers: ContainerFinder,
) -> dict[str, list[str]]:
    """Return the members of the `prefixes` whose parts lie inside objects of other names."""
    partless = sorted({category.name for category in objects} - set(parts.values()))
    if not partless:
        return {}
    containers = {
        prefix: find_containers({part for part in parts if parts[part] == prefix}, objects)
        for prefix in prefixes
        if prefix != DEFAULT_OBJECT
    }
    has_groups = any(containers.values())
    return {
        prefix: sorted({category.name for category in found}) if found else partless
        for prefix, found in containers.items()
        if found or (found is None and has_groups)
    }
