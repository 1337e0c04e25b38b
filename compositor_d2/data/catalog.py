"""Part datasets in Detectron2's catalogs."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog

from ..errors import UserError
from ..utils.image_io import read_image_size
from .dataset import PartDataset
from .formats.stock import read_stock_dataset
from .readers import open_dataset
from .records import DatasetDict
from .splits import recognize_split

NAME_PREFIX = "compositor_d2/"  # of the datasets that `select_data` registers


def register_part_dataset(name: str, folder: str | Path) -> None:
    """Register each split of a dataset as `<name>_<split>`, replacing earlier registrations."""
    _register_splits(name, open_dataset(folder))


def find_split(name: str) -> tuple[PartDataset, str]:
    """Return the dataset and split registered as `name`, by us or with Detectron2's functions."""
    if name not in DatasetCatalog:
        raise UserError(
            f"'{name}' in DATASETS is not registered; pass --data, or call register_part_dataset "
            "or register_coco_instances first"
        )
    metadata = MetadataCatalog.get(name)
    if metadata.get("part_dataset") is None:
        dataset = read_stock_dataset(name, DatasetCatalog.get(name), metadata)
        metadata.set(part_dataset=dataset, part_split=name)
    return metadata.part_dataset, metadata.part_split


def select_data(cfg: CfgNode, test_split: str = "val") -> None:
    """Register `PARTS.DATA`, and set `DATASETS.TRAIN` and `DATASETS.TEST` to its splits.

    `test_split` is a split, or the name that an earlier call registered for one.
    """
    data, interval = cfg.PARTS.DATA, cfg.PARTS.HOLDOUT
    sources = [data] if isinstance(data, str | Path) else data
    dataset = open_dataset(*sources, hold_out_val=interval <= 1)
    if interval > 1 and (records := dataset.splits.get("train")):
        dataset.splits["train"] = [record for i, record in enumerate(records) if i % interval]
        dataset.splits["val"] = records[::interval]
    name = NAME_PREFIX + dataset.name
    if test_split.startswith(NAME_PREFIX):  # a split's name may contain "_", as a dataset's may
        suffix = test_split.removeprefix(f"{name}_")
        test_split = suffix if suffix in dataset.splits else test_split.rpartition("_")[2]
    if test_split not in dataset.splits:
        test_split = recognize_split(test_split) or test_split
    test = dataset.splits.get("val", []) if test_split == "val" else dataset.records(test_split)
    splits = {"train": dataset.splits.get("train", []), test_split: test[:: cfg.PARTS.SCORE_EVERY]}
    splits = {split: records for split, records in splits.items() if records}

    _register_splits(name, replace(dataset, splits=splits))
    cfg.DATASETS.TRAIN = (f"{name}_train",) if "train" in splits else ()
    cfg.DATASETS.TEST = (f"{name}_{test_split}",) if test else ()


def _register_splits(name: str, dataset: PartDataset) -> None:
    parts, objects = dataset.labels.parts, dataset.labels.objects
    for split, records in dataset.splits.items():
        key = f"{name}_{split}"
        for catalog in (DatasetCatalog, MetadataCatalog):
            catalog.data.pop(key, None)
        DatasetCatalog.register(key, partial(_load_dataset_dicts, records))
        MetadataCatalog.get(key).set(
            part_dataset=dataset,
            part_split=split,
            stuff_classes=list(parts.names),
            stuff_colors=list(parts.colors),
            thing_classes=list(objects.names),
            thing_colors=list(objects.colors),
            ignore_label=255 if len(parts) <= 255 else 65535,
        )


def _load_dataset_dicts(records: list[DatasetDict]) -> list[DatasetDict]:
    for record in records:
        if "height" not in record:
            record["height"], record["width"] = read_image_size(record["file_name"])
    return list(records)
