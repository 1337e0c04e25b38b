"""Datasets that were registered with Detectron2's own functions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from detectron2.data import Metadata

from ...errors import UserError
from ..dataset import PartDataset
from ..records import DatasetDict
from .categories import resolve_categories
from .category_masks import CategoryMaskLoader, CategoryTable
from .category_names import Category
from .class_file import ClassFile
from .coco import parse_annotation, parse_categories
from .documents import load_json, report_malformed
from .image_files import assign_image_ids
from .mask_files import MaskEncoding
from .shape_export import ShapeExport
from .shapes import LabeledImage

StockDicts = Sequence[Mapping[str, Any]]


def read_stock_dataset(name: str, dicts: StockDicts, metadata: Metadata) -> PartDataset:
    """Convert standard dataset dicts to a dataset whose only split is called `name`."""
    with report_malformed(f"the dataset '{name}'", "in Detectron2's format"):
        if any(entry.get("annotations") for entry in dicts) and metadata.get("thing_classes"):
            return _read_instances(name, dicts, metadata)
        if dicts and "sem_seg_file_name" in dicts[0] and metadata.get("stuff_classes"):
            return _read_semantic_masks(name, dicts, metadata)
    raise UserError(
        f"the dataset '{name}' has no labels to use: its dicts need 'annotations' and its "
        "metadata 'thing_classes', or 'sem_seg_file_name' and 'stuff_classes'"
    )


def _read_instances(name: str, dicts: StockDicts, metadata: Metadata) -> PartDataset:
    categories = [Category.parse(class_name) for class_name in metadata.thing_classes]
    if metadata.get("json_file"):  # Detectron2 drops the supercategories
        listed = parse_categories(load_json(Path(metadata.json_file))["categories"]).values()
        if [category.name for category in listed] == [category.name for category in categories]:
            categories = list(listed)
    export = ShapeExport(name, [categories])
    for entry in dicts:
        path = Path(entry["file_name"]).absolute()
        source = f"the dataset '{name}', image {path}"
        shapes = [
            shape
            for annotation in entry.get("annotations", ())
            for shape in parse_annotation(
                annotation, categories[annotation["category_id"]], export, source
            )
        ]
        if size := export.read_size(name, path, (entry.get("height"), entry.get("width"))):
            export.add_image(name, LabeledImage(path, source, size, shapes))
    return export.build_dataset(ClassFile(), {name: name})


def _read_semantic_masks(name: str, dicts: StockDicts, metadata: Metadata) -> PartDataset:
    categories = [Category.parse(class_name) for class_name in metadata.stuff_classes]
    dataset, targets = resolve_categories(name, [categories], categories, ClassFile())
    encoding = MaskEncoding(metadata.get("ignore_label"))
    colors = [(0, 0, 0)] * len(categories)
    table = CategoryTable.build(categories, colors, encoding, targets, dataset.labels)
    records = [
        DatasetDict(
            file_name=str(Path(entry["file_name"]).absolute()),
            image_id="",
            masks=CategoryMaskLoader(str(entry["sem_seg_file_name"]), table),
        )
        for entry in dicts
    ]
    dataset.splits[name] = assign_image_ids(records, dataset.errors.setdefault(name, []))
    return dataset
