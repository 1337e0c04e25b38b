"""One COCO annotation file, read as one split."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .category_names import Category
from .documents import normalize_name, report_malformed
from .image_files import ImageIndex, convert_to_path
from .outlines import Outline
from .shape_export import ShapeExport
from .shapes import LabeledImage, Shape


def is_coco_document(document: Any) -> bool:
    return (
        isinstance(document, dict)
        and len({"images", "annotations", "categories"} & {*document}) > 1
    )


def parse_categories(entries: Iterable[Mapping[str, Any]]) -> dict[str, Category]:
    """Return the categories by ascending id. Ids are strings, as tools write both 7 and "7"."""
    categories: dict[str, Category] = {}
    for entry in sorted(entries, key=lambda entry: int(entry["id"])):
        category = Category.parse(entry["name"], entry.get("supercategory"))
        if categories.setdefault(_parse_id(entry["id"]), category) != category:
            raise ValueError(f"two categories have the id {entry['id']}")
    return categories


def parse_annotation(
    annotation: Mapping[str, Any], category: Category, export: ShapeExport, source: str
) -> list[Shape]:
    """Return the annotation's shape, or none if it has no segmentation."""
    segmentation = annotation.get("segmentation")
    if not segmentation:
        export.skipped["annotations without a polygon or mask"].append(source)
        return []
    if isinstance(segmentation, dict):
        counts = segmentation["counts"]
        counts = counts.decode() if isinstance(counts, bytes) else counts
        counts = counts if isinstance(counts, str) else np.array(counts, np.int32).reshape(-1)
        outline = Outline(rles=({"size": [*map(int, segmentation["size"])], "counts": counts},))
    else:
        is_flat = np.ndim(segmentation[0]) == 0
        is_points = not is_flat and len(segmentation) > 2 and all(len(p) == 2 for p in segmentation)
        arrays = [
            np.array(p, float) for p in ([segmentation] if is_flat or is_points else segmentation)
        ]
        # An odd number of coordinates has no meaning: it is counted as a degenerate polygon.
        outline = Outline(
            tuple(a.reshape(-1, 2) if a.size % 2 == 0 else np.empty((0, 2)) for a in arrays)
        )
    ids = (annotation.get(key) for key in ("parent_id", "id"))
    is_crowd = bool(int(annotation.get("iscrowd") or 0))
    return [Shape(category, outline, is_crowd, *(None if i is None else _parse_id(i) for i in ids))]


def add_coco_split(
    export: ShapeExport,
    split: str,
    path: Path,
    document: Mapping[str, Any],
    index: ImageIndex,
) -> dict[str, Category]:
    """Add the images of `document`, which was parsed from `path`, and return its categories."""
    with report_malformed(path, "COCO JSON"):
        categories = parse_categories(document["categories"])
        export.category_lists.append(list(categories.values()))
        if not document["images"]:
            export.skipped["empty splits"].append(str(path))
            return categories
        errors = export.errors[split]
        annotations = defaultdict(list)
        for annotation in document["annotations"]:
            annotations[_parse_id(annotation["image_id"])].append(annotation)
        unknown_ids = {_parse_id(a["category_id"]) for a in document["annotations"]} - {*categories}
        errors += [
            f"{path}: category id {i} is not in 'categories'; add it" for i in sorted(unknown_ids)
        ]

        id_counts = Counter(_parse_id(image["id"]) for image in document["images"])
        for image in document["images"]:
            source = f"{path}, image {image['file_name']}"
            shapes = [
                shape
                for annotation in annotations[_parse_id(image["id"])]
                if (category := categories.get(_parse_id(annotation["category_id"])))
                for shape in parse_annotation(annotation, category, export, source)
            ]
            file_name = normalize_name(image["file_name"])
            matches = index.find_matches(file_name)
            if not matches and (literal := path.parent / convert_to_path(file_name)).is_file():
                matches = [literal]
            if len(matches) != 1:
                remedy = "give its directory in 'file_name'" if matches else "add the image"
                errors.append(f"{source}: {len(matches)} images have that name; {remedy}")
            elif id_counts[_parse_id(image["id"])] > 1:
                errors.append(f"{source}: its id is listed twice; export it again")
            elif size := export.read_size(
                split, matches[0], (image.get("height"), image.get("width"))
            ):
                export.add_image(split, LabeledImage(matches[0], source, size, shapes))
        errors += [
            f"{path}: image id {i} has annotations but is not in 'images'; export it again"
            for i in annotations
            if i not in id_counts
        ]
    return categories


def _parse_id(value: object) -> str:
    return str(value).strip().removesuffix(".0")
