"""LabelMe: one JSON file for each image."""

import base64
import hashlib
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...errors import UserError
from ...utils.file_io import find_files, get_cache_directory, write_atomically
from ...utils.image_io import IMAGE_SUFFIXES, check_image_size
from ..dataset import PartDataset
from ..splits import UNNAMED_SPLIT, recognize_split
from .category_names import Category
from .class_file import ClassFile, read_optional_class_file
from .documents import load_json, normalize_name, report_malformed
from .image_files import ImageIndex, convert_to_path
from .outlines import Outline, encode_patch
from .shape_export import ShapeExport
from .shapes import LabeledImage, Shape

POLYGON_TYPES = ("polygon", "oriented_rectangle", "rotation")
OPEN_TYPES = ("line", "linestrip", "point", "points", "cuboid")
_ANGLES = np.linspace(0, 2 * np.pi, 128, endpoint=False)
UNIT_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1)


def is_labelme_document(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def read_labelme_export(path: Path, known_classes: ClassFile | None = None) -> PartDataset | None:
    """Read the JSON files below a directory. Subdirectories with split names are splits."""
    root = path if path.is_dir() else path.parent
    files = find_files(path, {".json"}).files if path.is_dir() else [path]
    if not any(f.suffix.lower() == ".json" and is_labelme_document(load_json(f)) for f in files):
        return None
    export = ShapeExport(root.resolve().name)
    images = export.list_images(root)
    index, by_stem = ImageIndex(root, images), {image.with_suffix(""): image for image in images}
    categories: set[Category] = set()
    for file in files:
        if not is_labelme_document(document := load_json(file)):
            export.skip_files([file])
            continue
        split = next(filter(recognize_split, file.relative_to(root).parent.parts), UNNAMED_SPLIT)
        with report_malformed(file, "LabelMe JSON"):
            image = _find_image(file, document, by_stem, index)
            if image is None:
                export.errors[split].append(f"{file}: its image was not found; put it beside it")
                continue
            stated_size = document.get("imageHeight"), document.get("imageWidth")
            if size := export.read_size(split, image, stated_size):
                shapes = _parse_shapes(document["shapes"], size, export, str(file))
                categories.update(shape.category for shape in shapes)
                export.add_image(split, LabeledImage(image, str(file), size, shapes))
    export.category_lists.append(sorted(categories))
    return export.build_dataset(read_optional_class_file(root, known_classes))


def _find_image(
    file: Path, document: Mapping[str, Any], by_stem: Mapping[Path, Path], index: ImageIndex
) -> Path | None:
    """An image with the file's stem comes first: 'imagePath' is stale once both are renamed."""
    name = normalize_name(document.get("imagePath") or file.with_suffix(".png").name)
    stated = file.parent / convert_to_path(name)
    if stated.stem != file.stem and file.with_suffix("") in by_stem:
        return by_stem[file.with_suffix("")]
    if stated.suffix.lower() in IMAGE_SUFFIXES and stated.is_file():
        return stated
    if file.with_suffix("") in by_stem:
        return by_stem[file.with_suffix("")]
    if document.get("imageData") and not index.find_matches(name):
        content = base64.b64decode(document["imageData"])
        path = get_cache_directory() / "labelme" / hashlib.sha256(content).hexdigest()[:32]
        path /= f"{file.stem}.png"  # Pillow detects the format from the content
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
        return path
    matches = index.find_matches(name)
    return matches[0] if len(matches) == 1 else None


def _parse_shapes(
    entries: list[dict[str, Any]], size: tuple[int, int], export: ShapeExport, source: str
) -> list[Shape]:
    """As in LabelMe's converters, shapes with one label and one group_id are one instance."""
    shapes: dict[object, Shape] = {}
    for position, entry in enumerate(entries):
        shape_type = (entry.get("shape_type") or "polygon").strip().lower()
        outline = _parse_outline(entry, shape_type, size, source)
        if outline is None:
            export.skipped[f"shapes of type '{shape_type}', which have no area"].append(source)
            continue
        category = Category.parse(entry["label"])
        group = None if entry.get("group_id") in (None, "") else str(entry["group_id"])
        key = position if group is None else (category, group)
        if key in shapes:
            first = shapes[key].outline
            outline = Outline(first.polygons + outline.polygons, first.rles + outline.rles)
        shapes[key] = Shape(category, outline, group=group)
    return list(shapes.values())


def _parse_outline(
    entry: Mapping[str, Any], shape_type: str, size: tuple[int, int], source: str
) -> Outline | None:
    points = np.array(entry["points"], float).reshape(len(entry["points"]), 2)
    if shape_type == "rectangle" and len(points) == 2:
        (x0, y0), (x1, y1) = points
        return Outline((np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)]),))
    if shape_type in (*POLYGON_TYPES, "rectangle"):  # X-AnyLabeling stores four corners
        return Outline((points,))
    if shape_type == "circle":
        center, boundary_point = points
        return Outline((center + np.hypot(*(boundary_point - center)) * UNIT_CIRCLE,))
    if shape_type == "mask":
        try:
            with Image.open(BytesIO(base64.b64decode(entry["mask"]))) as image:
                check_image_size(source, *image.size)
                patch = np.asarray(image.convert("L")) > 0
        except (OSError, Image.DecompressionBombError) as error:
            raise UserError(f"{source}: a mask shape cannot be decoded ({error})") from error
        left, top = points.min(0).round().astype(int).tolist()
        return Outline(rles=(encode_patch(patch, left, top, *size),))
    if shape_type not in OPEN_TYPES:
        raise ValueError(f"unknown shape_type '{shape_type}'")
    return None
