"""Finding the annotation files and images of a COCO export."""

import re
from collections.abc import Iterator
from pathlib import Path

from ...errors import UserError
from ...utils.file_io import find_files, list_directory
from ..dataset import PartDataset
from ..splits import UNNAMED_SPLIT, recognize_split
from .class_file import ClassFile, find_class_file, read_optional_class_file
from .coco import add_coco_split, is_coco_document
from .documents import load_json
from .image_files import ImageIndex
from .labelme import is_labelme_document
from .shape_export import ShapeExport

ANNOTATION_DIRECTORY = "annotations"
INSTANCES_PREFIX = "instances_"  # of COCO 2017 and CVAT, beside captions, keypoints and stuff
PREDICTION_MANIFEST = "predictions.json"
MASK_DIRECTORIES = ("overlay", "parts", "objects", "instances", "part_instances")


def read_coco_export(path: Path, known_classes: ClassFile | None = None) -> PartDataset | None:
    """Read a JSON file, or a directory with JSON files at its top, in annotations/ or in splits."""
    if path.is_dir():
        root, candidates = path, list(_find_json_files(path))
    else:
        root = path.parents[1] if path.parent.name.lower() == ANNOTATION_DIRECTORY else path.parent
        candidates = [path] if path.suffix.lower() == ".json" else []
    has_instances = any(file.name.startswith(INSTANCES_PREFIX) for file in candidates)
    export = ShapeExport(root.resolve().name)
    files: dict[str, Path] = {}
    indices: dict[Path, ImageIndex] = {}
    for file in candidates:
        is_other_task = has_instances and file.parent.name.lower() == ANNOTATION_DIRECTORY
        is_other_task &= not file.name.startswith(INSTANCES_PREFIX)
        document = None if is_other_task else load_json(file)
        if is_labelme_document(document) and not files:
            return None
        if document is None or not is_coco_document(document):
            export.skip_files([file] if file.name != PREDICTION_MANIFEST else [])
            continue
        split, directory = _locate_split(file, root)
        if files.setdefault(split, file) != file:
            raise UserError(
                f"{files[split]} and {file} label the same split; pass one of them as the dataset"
            )
        if directory not in indices:
            indices[directory] = ImageIndex(directory, _list_input_images(export, directory))
        add_coco_split(export, split, file, document, indices[directory])
    if not files:
        return None
    for directory in list_directory(path) + list_directory(path / "images"):
        is_read = any(directory.is_relative_to(other) for other in indices)
        if directory.is_dir() and recognize_split(directory.name) and not is_read:
            export.skipped["splits without an annotation file"].append(str(directory))
    if recognize_split(root.name) and not find_class_file(root):
        root = root.parent
    return export.build_dataset(read_optional_class_file(root, known_classes))


def _find_json_files(root: Path) -> Iterator[Path]:
    for entry in list_directory(root):
        if entry.name.lower() == ANNOTATION_DIRECTORY or recognize_split(entry.name):
            yield from find_files(entry, {".json"}).files
        elif entry.suffix.lower() == ".json":
            yield entry


def _locate_split(file: Path, root: Path) -> tuple[str, Path]:
    """Return the export's name for the split of an annotation file, and its image directory."""
    top = root / file.relative_to(root).parts[0]
    if recognize_split(top.name):
        return top.name, top
    name = file.stem.removeprefix(INSTANCES_PREFIX)
    if name == file.stem:
        name = next(filter(recognize_split, re.split(r"[\W_]+", name)), UNNAMED_SPLIT)
    for directory in list_directory(root) + list_directory(root / "images"):
        if directory.name == name and directory.is_dir():
            return name, directory
    return name, root


def _list_input_images(export: ShapeExport, directory: Path) -> list[Path]:
    """List the images, without masks or overlays that lie beside them."""
    paths = export.list_images(directory)
    if not ((directory / PREDICTION_MANIFEST).exists() or find_class_file(directory)):
        return paths
    outputs = {p for p in paths if p.relative_to(directory).parts[0] in MASK_DIRECTORIES}
    export.image_files -= outputs
    return [path for path in paths if path not in outputs]
