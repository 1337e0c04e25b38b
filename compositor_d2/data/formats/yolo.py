"""YOLO segmentation: for each image, a text file with one normalized polygon on each line."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import UserError
from ...utils.file_io import find_files, format_examples, list_directory
from ...utils.image_io import IMAGE_SUFFIXES
from ..dataset import PartDataset
from ..splits import UNNAMED_SPLIT, recognize_split
from .category_names import Category
from .class_file import ClassFile, find_class_file, read_optional_class_file
from .documents import YAML_NULLS, YAML_SUFFIXES, load_lines, load_yaml, report_malformed
from .image_files import ImageIndex, convert_to_path
from .outlines import Outline
from .shape_export import ShapeExport
from .shapes import LabeledImage, Shape

NAME_LIST = "classes.txt"  # Label Studio writes this instead of a YAML file
MAX_OVERSHOOT = 0.5  # of the image's size: a coordinate farther outside is not normalized


def read_yolo_export(path: Path, known_classes: ClassFile | None = None) -> PartDataset | None:
    """Read an Ultralytics YAML file, a directory with one, or images/, labels/ and classes.txt."""
    root = path if path.is_dir() else path.parent
    export = ShapeExport(root.resolve().name)
    if found := _find_config(path):
        file, config = found
        with report_malformed(file, "YOLO dataset YAML"):
            categories = _parse_names(config)
            splits = _list_splits(config, file, export)
    elif (path / NAME_LIST).is_file() and any([*path.glob("labels"), *path.glob("*/labels")]):
        names = "\n".join(load_lines(root / NAME_LIST)).rstrip().split("\n")
        with report_malformed(root / NAME_LIST, "as a class list"):
            categories = dict(enumerate(map(Category.parse, names)))
        splits = {}
    else:
        return None
    if not splits:
        directory = root / "images" if (root / "images").is_dir() else root
        for image in export.list_images(directory, ".txt"):
            if "images" not in image.relative_to(root).parts:
                continue  # reported as unlisted
            directories = image.relative_to(root).parent.parts
            splits.setdefault(next(filter(recognize_split, directories), UNNAMED_SPLIT), []).append(
                image
            )

    export.category_lists.append(list(categories.values()))
    label_files = {_get_label_path(image) for images in splits.values() for image in images}
    existing = {f for d in {file.parent for file in label_files} for f in list_directory(d)}
    orphans = [
        f for f in existing - label_files if f.suffix.lower() == ".txt" and f.name != NAME_LIST
    ]
    export.skipped["label files without a listed image"] += map(str, sorted(orphans))
    unlabeled = sorted(
        {i for split in splits.values() for i in split if not _get_label_path(i).is_file()}
    )
    if unlabeled:
        export.notes.append(
            f"images without a label file are all background: {len(unlabeled):,} "
            f"({format_examples(unlabeled)})"
        )
    for split, images in splits.items():
        for image in images:
            if size := export.read_size(split, image):
                file = _get_label_path(image)
                try:
                    shapes = (
                        _parse_label_file(file, categories, size, export) if file.is_file() else []
                    )
                except UserError as error:
                    export.errors[split] += error.args
                else:
                    export.add_image(split, LabeledImage(image, str(file), size, shapes))
    return export.build_dataset(read_optional_class_file(root, known_classes))


def _find_config(path: Path) -> tuple[Path, dict[str, Any]] | None:
    files = [f for f in list_directory(path) or [path] if f.suffix.lower() in YAML_SUFFIXES]
    files = [file for file in files if file != find_class_file(path)]
    configs = []
    for file in [file for file in files if file.stem == "data"] or files:
        if isinstance(document := load_yaml(file), dict):
            config = {k.strip().lower(): v for k, v in document.items() if v not in YAML_NULLS}
            if "names" in config or "nc" in config:
                configs.append((file, config))
    if len(configs) > 1:
        raise UserError(
            f"{configs[0][0]} and {configs[1][0]} both define a dataset; pass one of them"
        )
    return configs[0] if configs else None


def _parse_names(config: Mapping[str, Any]) -> dict[int, Category]:
    if "kpt_shape" in config:
        raise ValueError("'kpt_shape' marks keypoint labels; export segmentation labels")
    names = config["names"]
    if isinstance(names, str):
        raise ValueError("'names' must be a list, such as [head, torso]")
    items = names.items() if isinstance(names, dict) else enumerate(names)
    categories = {int(index): Category.parse(name) for index, name in items}
    if int(config.get("nc", len(names))) != len(categories):
        raise ValueError(f"'nc' is {config.get('nc')}, but 'names' has {len(categories)} classes")
    return dict(sorted(categories.items()))


def _list_splits(
    config: Mapping[str, Any], file: Path, export: ShapeExport
) -> dict[str, list[Path]]:
    """Return the images of each split, which `config` lists as directories or list files."""
    splits: dict[str, list[Path]] = {}
    base = file.parent / convert_to_path(config.get("path", "."))
    for split in filter(recognize_split, config):
        for entry in [config[split]] if isinstance(config[split], str) else config[split]:
            path = _resolve_path(convert_to_path(entry), file.parent, base)
            if path is None and recognize_split(split) == "train":
                raise UserError(f"{file}: '{split}: {entry}' does not exist; correct the path")
            if path is None:
                images = []
            elif path.is_dir():
                images = export.list_images(path, ".txt")
            else:
                images = _read_image_list(path, export.errors[split], export)
            if images:
                splits.setdefault(split, []).extend(images)
            else:
                export.skipped["splits that are missing or empty"].append(f"{split}: {entry}")
    # The YAML file may omit a split that the export contains.
    listed = {parent for images in splits.values() for image in images for parent in image.parents}
    for directory in list_directory(file.parent) + list_directory(file.parent / "images"):
        if (
            splits
            and directory.is_dir()
            and recognize_split(directory.name)
            and directory not in listed
        ):
            export.skipped[f"splits that {file.name} does not list"].append(str(directory))
    return splits


def _resolve_path(entry: Path, root: Path, base: Path) -> Path | None:
    """Roboflow prefixes '../' to paths inside the export, and others name the author's machine."""
    is_foreign = entry.is_absolute() or entry.parts[:1] == ("..",) or ":" in str(entry)[:2]
    endings = [entry.parts[i:] for i in range(1, len(entry.parts))] if is_foreign else []
    # Only an ending that still names the split is unambiguous.
    inside = [root.joinpath(*e) for e in endings if any(recognize_split(Path(c).stem) for c in e)]
    candidates = [entry, *inside] if entry.is_absolute() else [*inside, base / entry, root / entry]
    return next((Path(os.path.normpath(path)) for path in candidates if path.exists()), None)


def _read_image_list(file: Path, errors: list[str], export: ShapeExport) -> list[Path]:
    paths = find_files(file.parent, IMAGE_SUFFIXES).files
    export.image_files.update(paths)
    index, images = ImageIndex(file.parent, paths), []
    for line in filter(None, load_lines(file)):
        literal = file.parent / convert_to_path(line)
        matches = [literal] if literal.is_file() else index.find_matches(line)
        if len(matches) == 1:
            images += matches
        else:
            errors.append(f"{file}: {len(matches)} images match '{line}'; correct that line")
    return images


def _get_label_path(image: Path) -> Path:
    """As in Ultralytics: the last directory named 'images' becomes 'labels'."""
    path = "/labels/".join(image.as_posix().rsplit("/images/", 1))
    return Path(path).with_suffix(".txt")


def _parse_label_file(
    file: Path, categories: Mapping[int, Category], size: Sequence[int], export: ShapeExport
) -> list[Shape]:
    shapes = []
    for number, line in enumerate(load_lines(file), 1):
        if not line:
            continue
        with report_malformed(f"{file}, line {number}", "YOLO segmentation"):
            class_id, *coordinates = map(float, line.split())
            if class_id not in categories:
                raise ValueError(f"the class list has no index {class_id:g}")
            if len(coordinates) == 4:
                export.skipped["boxes without a polygon"].append(str(file))
                continue
            if len(coordinates) % 2:
                raise ValueError(
                    f"expected x y pairs after the class, not {len(coordinates)} values"
                )
            points = np.array(coordinates).reshape(-1, 2)
            if not (abs(points - 0.5) <= 0.5 + MAX_OVERSHOOT).all():
                raise ValueError("coordinates must be divided by the image's width and height")
            shapes.append(Shape(categories[int(class_id)], Outline((points * size[::-1],))))
    return shapes
