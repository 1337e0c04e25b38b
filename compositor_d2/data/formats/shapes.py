"""Annotated shapes before their classes are resolved, and what they reveal about a dataset."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...structures.label_space import LabelSpace
from .annotations import Annotation, compute_coverage
from .categories import Target
from .category_names import Category
from .outlines import Outline

MIN_CONTAINMENT = 0.8  # of a part's area, and of a group's parts, inside the group's objects


class Shape(NamedTuple):
    category: Category
    outline: Outline
    is_crowd: bool = False
    group: str | None = None  # links a part to an object with this `group` or `annotation_id`
    annotation_id: str | None = None

    def to_annotation(self, target: Target) -> Annotation:
        group = (
            self.annotation_id if target.level == "objects" and self.annotation_id else self.group
        )
        return Annotation(*target, self.outline, self.is_crowd, group)


class LabeledImage(NamedTuple):
    path: Path
    source: str  # the annotation file, for messages
    size: tuple[int, int]  # height, width
    shapes: list[Shape]


def find_labeled_objects(
    images: Sequence[LabeledImage], labels: LabelSpace, targets: Mapping[Category, Target]
) -> frozenset[int]:
    """Return the object classes that have shapes, or groups of different parts."""
    labeled: set[int] = set()
    groups = defaultdict(set)
    for image in images:
        for shape in image.shapes:
            level, class_id = targets[shape.category]
            is_special = class_id in (labels.parts.background, labels.parts.void)
            if level == "objects":
                labeled.add(class_id)
            elif shape.group is not None and not is_special:
                groups[image.path, shape.group, labels.parents[class_id]].add(class_id)
    return frozenset(labeled.union(*(key[2] for key, parts in groups.items() if len(parts) > 1)))


def find_containers(
    images: Sequence[LabeledImage], parts: set[Category], objects: set[Category]
) -> set[Category] | None:
    """The `ContainerFinder` of an export with shapes."""
    containers: Counter[Category | None] = Counter()
    for image in images:
        inner = [
            s.outline.encode(*image.size, image.source) for s in image.shapes if s.category in parts
        ]
        shapes = [shape for shape in image.shapes if inner and shape.category in objects]
        outer = [shape.outline.encode(*image.size, image.source) for shape in shapes]
        for fractions in compute_coverage(inner, outer):
            is_contained = fractions.max(initial=0) >= MIN_CONTAINMENT
            containers[shapes[fractions.argmax()].category if is_contained else None] += 1
    if not containers:
        return None
    is_group = containers[None] <= (1 - MIN_CONTAINMENT) * containers.total()
    return {category for category in containers if category and is_group}


def check_coordinates(images: Sequence[LabeledImage]) -> list[str]:
    polygons = [p for image in images for shape in image.shapes for p in shape.outline.polygons]
    if polygons and all(polygon.max() <= 1.1 for polygon in polygons):
        return [
            f"{images[0].source}: every polygon of this split lies within one pixel of the origin; "
            "the coordinates look normalized to 0..1, so multiply them by the image's size"
        ]
    return []
