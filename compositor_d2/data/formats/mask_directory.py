"""Mask directories: `classes.yaml`, with `images/<split>/` and one directory for each mask kind."""

from collections.abc import Mapping
from pathlib import Path

from ...errors import UserError
from ...structures.instances import INSTANCE_KEYS
from ...structures.label_space import BACKGROUND, LEVELS, LabelSpace, Level
from ...utils.file_io import find_files, list_directory
from ...utils.image_io import IMAGE_SUFFIXES
from ..dataset import PartDataset
from ..records import DatasetDict
from ..splits import UNNAMED_SPLIT, assign_splits, recognize_split, sort_splits
from .class_file import CLASS_FILE, ClassFile, find_class_file, read_class_file
from .documents import normalize_name
from .image_files import get_image_id
from .mask_files import BINARY_SAMPLE_COUNT, MaskEncoding, MaskFileLoader, are_binary

INSTANCE_DIRECTORIES = {
    INSTANCE_KEYS["objects"]: "instances",
    INSTANCE_KEYS["parts"]: "part_instances",
}
MASK_DIRECTORIES = {level: level for level in LEVELS} | INSTANCE_DIRECTORIES


def read_mask_directory(root: Path, known_classes: ClassFile | None = None) -> PartDataset | None:
    """`known_classes` is unused: the mask ids need the directory's own class file."""
    if not (root / "parts").is_dir():
        return None
    if (class_file := find_class_file(root)) is None:
        if (root / "images").is_dir():
            raise UserError(f"{root / CLASS_FILE} is missing; add it, to name the ids of the masks")
        return None
    classes = read_class_file(class_file)
    dataset = PartDataset(root.resolve().name, classes.labels, {})
    kinds = {key: root / name for key, name in MASK_DIRECTORIES.items() if (root / name).is_dir()}
    _check_mask_kinds(root, kinds, dataset.labels)

    encodings: dict[str, MaskEncoding] = {}  # shared by all records, and filled after the listing
    for name, split in _find_splits(root, kinds, dataset).items():
        directories = {key: directory / name for key, directory in kinds.items()}
        add_split(dataset, split, root / "images" / name, directories, encodings)
    dataset.splits = sort_splits(dataset.splits)
    if not dataset.splits:
        raise UserError(
            f"{root / 'images'} contains no image; put them there, or in train/ and val/"
        )

    loaders = [record["masks"] for records in dataset.splits.values() for record in records]
    for level in set(LEVELS) & set(kinds):
        paths = [loader.files[level] for loader in loaders if isinstance(loader, MaskFileLoader)]
        encodings[level] = _detect_encoding(classes, dataset.labels[level], paths)
    return dataset


def add_split(
    dataset: PartDataset,
    split: str,
    image_directory: Path,
    mask_directories: Mapping[str, Path],
    encodings: Mapping[str, MaskEncoding],
) -> None:
    """Pair each image with the mask of the same stem in each of `mask_directories`."""
    errors = dataset.errors.setdefault(split, [])
    unpaired = {key: index_by_stem(path, dataset, errors) for key, path in mask_directories.items()}
    records = []
    for stem, image in index_by_stem(image_directory, dataset, errors).items():
        files = {key: masks.pop(stem) for key, masks in unpaired.items() if stem in masks}
        record = DatasetDict(
            file_name=image,
            image_id=get_image_id(image, image_directory),
            masks=MaskFileLoader(files, encodings),
        )
        if "parts" in files:
            record["sem_seg_file_name"] = files["parts"]
        for key in sorted(mask_directories.keys() - files):
            if key in LEVELS:  # reading the expected path reports the missing mask
                files[key] = f"{mask_directories[key] / stem}.png"
            else:
                dataset.skip(f"{key.replace('_', ' ')} of images without such a mask", image)
        records.append(record)
    errors += [
        f"{mask}: has no image in {image_directory}; add the image, or remove the mask"
        for masks in unpaired.values()
        for mask in masks.values()
    ]
    if records:
        dataset.splits[split] = records
    elif image_directory.is_dir():
        dataset.skip("empty splits", image_directory)


def index_by_stem(directory: Path, dataset: PartDataset, errors: list[str]) -> dict[str, str]:
    """Map the suffixless path of each image below `directory` to its file name."""
    listing = find_files(directory, IMAGE_SUFFIXES)
    dataset.skip("files that are not images or labels", *listing.skipped)
    files: dict[str, str] = {}
    for path in listing.files:
        first = files.setdefault(normalize_name(get_image_id(path, directory)), str(path))
        if first != str(path):
            errors.append(f"{path}: has the same stem as {first}; rename or remove one")
    return files


def _check_mask_kinds(root: Path, kinds: Mapping[str, Path], labels: LabelSpace) -> None:
    for name, parents in zip(labels.parts.names, labels.parents, strict=True):
        if "objects" not in kinds and len(parents) > 1 and name.lower() != BACKGROUND:
            raise UserError(
                f"{root / 'objects'} is missing, and '{name}' may lie on several objects; "
                "add object masks, or give each object its own parts"
            )
    if INSTANCE_KEYS["parts"] in kinds and INSTANCE_KEYS["objects"] not in kinds:
        raise UserError(f"{root / 'instances'} is missing; part instances need object instances")


def _find_splits(root: Path, kinds: Mapping[str, Path], dataset: PartDataset) -> dict[str, str]:
    """Map each subdirectory of images/ to its split. "" is images/ itself, in a flat layout."""
    entries = list_directory(root / "images")
    names = [entry.name for entry in entries if entry.is_dir()]
    has_splits = any(map(recognize_split, names))
    if not has_splits and any(entry.suffix.lower() in IMAGE_SUFFIXES for entry in entries):
        return {"": "train"}
    for directory in (root / "images", *kinds.values()):
        outside = [entry for entry in list_directory(directory) if entry.name not in names]
        dataset.skip("files and directories that belong to no split", *outside)
    if has_splits or names == [UNNAMED_SPLIT]:
        return assign_splits(names)
    return {name: name for name in names}


def _detect_encoding(classes: ClassFile, level: Level, paths: list[str]) -> MaskEncoding:
    is_colored = any(name in classes.fields.get("colors", ()) for name in level.names)
    sample_count = len(paths) if classes.ignore == 255 else BINARY_SAMPLE_COUNT
    is_binary = len(level) == 2 and are_binary(paths, sample_count)
    return MaskEncoding(classes.ignore, is_colored, is_binary)
