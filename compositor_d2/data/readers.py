"""Opening DATA: format detection, built-in names, merging, and the validation split."""

from dataclasses import replace
from pathlib import Path

from ..errors import UserError
from ..structures.label_space import LEVELS
from ..utils.file_io import format_examples, list_directory
from .dataset import PartDataset
from .datasets import BUILTIN_DATASETS
from .datasets.downloads import get_datasets_root
from .datasets.synthetic import get_synthetic_directory
from .formats.category_names import find_similar_names
from .formats.class_file import CLASS_FILE, ClassFile, convert_to_fields, find_class_file
from .formats.coco_layouts import PREDICTION_MANIFEST, read_coco_export
from .formats.labelme import read_labelme_export
from .formats.mask_directory import read_mask_directory
from .formats.voc import read_voc_export
from .formats.yolo import read_yolo_export
from .merging import merge_datasets, merge_label_spaces
from .splits import SPLITS, hold_out_val_split, recognize_split

SYNTHETIC_DATASET = "generated"
MAX_WRAPPER_DEPTH = 2  # archives unpack into directories of their own, such as VOCdevkit/VOC2012
# In order of precedence. A reader returns None for a path that is not in its format.
READERS = {
    "a mask directory": read_mask_directory,
    "Pascal VOC masks": read_voc_export,
    "COCO": read_coco_export,
    "YOLO": read_yolo_export,
    "LabelMe": read_labelme_export,
}
# The formats that `predict` writes. In its output directory, any other labels take precedence.
PREDICTION_FORMATS = ("COCO", "a mask directory")


def open_dataset(*sources: str | Path, hold_out_val: bool = True) -> PartDataset:
    """Open exports, built-in benchmarks or "generated", and merge them by class name.

    With `hold_out_val`, a dataset without a val split gets a tenth of train as one.
    """
    if not sources:
        raise UserError("no dataset was given; pass --data")
    datasets = [_open_source(source) for source in sources]
    if len(datasets) > 1:
        # An export without a hierarchy takes it from the others: its 'head' is 'person/head'.
        if spaces := [dataset.labels for dataset in datasets if not dataset.has_assumed_parents]:
            known = ClassFile(None, convert_to_fields(merge_label_spaces(spaces)))
            del known.fields["flips"]
            datasets = [
                _open_source(source, known) if dataset.has_assumed_parents else dataset
                for source, dataset in zip(sources, datasets, strict=True)
            ]
        datasets = [merge_datasets(datasets)]
    _add_notes(datasets[0])
    return hold_out_val_split(datasets[0]) if hold_out_val else datasets[0]


def _open_source(source: str | Path, known_classes: ClassFile | None = None) -> PartDataset:
    """A path that contains a dataset takes precedence over a built-in name."""
    name, path = str(source), Path(source).expanduser().absolute()
    is_builtin = name == SYNTHETIC_DATASET or name in BUILTIN_DATASETS
    if name and (
        dataset := _read_path(path, known_classes, 0 if is_builtin else MAX_WRAPPER_DEPTH)
    ):
        return dataset
    if name == SYNTHETIC_DATASET:
        return replace(_open_source(get_synthetic_directory()), name=name)
    if name in BUILTIN_DATASETS:
        if find_class_file(get_datasets_root() / name):  # a copy as a mask directory
            return _open_source(get_datasets_root() / name)
        return BUILTIN_DATASETS[name](name)
    raise UserError(
        f"'{source}' {_describe_path(path)}. Expected {CLASS_FILE} with images/ and parts/; an "
        "unpacked COCO, YOLO, LabelMe or Pascal VOC export (see docs/data.md); or one of: "
        + ", ".join([SYNTHETIC_DATASET, *BUILTIN_DATASETS])
    )


def _read_path(path: Path, known_classes: ClassFile | None, depth: int) -> PartDataset | None:
    if path.is_file() and path.stem.lower() == Path(CLASS_FILE).stem:
        path = path.parent
    if not path.exists():
        return None
    entries = list_directory(path)
    directories = [entry for entry in entries if entry.is_dir()]
    if depth and len(entries) == len(directories) == 1 and not recognize_split(directories[0].name):
        return _read_path(directories[0], known_classes, depth - 1)
    deferred = PREDICTION_FORMATS if (path / PREDICTION_MANIFEST).exists() else ()
    for format_name in [*(name for name in READERS if name not in deferred), *deferred]:
        read = READERS[format_name]
        if dataset := read(path, known_classes):
            if read is not read_mask_directory:
                dataset.notes.insert(0, f"read {path} as {format_name}")
            return dataset
    if depth and len(directories) == 1:
        return _read_path(directories[0], known_classes, depth - 1)
    return None


def _describe_path(path: Path) -> str:
    if not path.is_dir():
        return "is not an annotation file" if path.exists() else "does not exist"
    names = [entry.name + "/" * entry.is_dir() for entry in list_directory(path)]
    names.sort(key=lambda name: not name.endswith("/"))
    return (
        f"contains no dataset in a known layout (found: {format_examples(names, 12) or 'nothing'})"
    )


def _add_notes(dataset: PartDataset) -> None:
    """Report what is valid, but probably not intended."""
    dataset.notes += [
        f"the split '{split}' ({len(records):,} images) is only used with --split {split}"
        for split, records in dataset.splits.items()
        if split not in SPLITS
    ]
    train, val = ({r["file_name"] for r in dataset.splits.get(s, ())} for s in ("train", "val"))
    if shared_count := len(train & val):
        dataset.notes.append(f"{shared_count:,} val images are also in train: scores are too high")
    for level in LEVELS:
        if similar := find_similar_names(dataset.labels[level].names):
            dataset.notes.append(f"{level} spelled almost alike: {format_examples(similar)}")
