"""Pascal VOC segmentation masks, as the benchmark, CVAT and LabelMe's converter write them."""

from pathlib import Path

from ...errors import UserError
from ...structures.colors import Color
from ...utils.file_io import list_directory
from ..dataset import PartDataset
from ..records import DatasetDict
from ..splits import UNNAMED_SPLIT, assign_splits, sort_splits
from .categories import resolve_categories
from .category_masks import CategoryMaskLoader, CategoryTable
from .category_names import IGNORE, Category
from .class_file import ClassFile, read_optional_class_file
from .documents import load_lines, normalize_name, report_malformed
from .mask_directory import index_by_stem
from .mask_files import MaskEncoding, are_binary

VOC_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse "
    "motorbike person pottedplant sheep sofa train tvmonitor"
)
IGNORE_COLOR = (224, 224, 192)  # entry 255 of the VOC palette


def read_voc_export(root: Path, known_classes: ClassFile | None = None) -> PartDataset | None:
    # Older versions of LabelMe keep NumPy files in SegmentationClass/.
    suffix = "PNG" if (root / "SegmentationClassPNG").is_dir() else ""
    if not (root / f"SegmentationClass{suffix}").is_dir():
        return None
    classes = read_optional_class_file(root, known_classes)
    categories, colors = _read_categories(root, classes)
    dataset, targets = resolve_categories(root.resolve().name, [categories], categories, classes)
    errors: list[str] = []
    images, masks, instances = (
        index_by_stem(root / name, dataset, errors)
        for name in ("JPEGImages", f"SegmentationClass{suffix}", f"SegmentationObject{suffix}")
    )
    is_binary = len(categories) == 2 and not colors and are_binary(list(masks.values()))
    ignore = (
        IGNORE_COLOR if classes.ignore is None and IGNORE_COLOR not in colors else classes.ignore
    )
    encoding = MaskEncoding(ignore, bool(colors), is_binary)
    colors = colors or [(0, 0, 0)] * len(categories)
    table = CategoryTable.build(categories, colors, encoding, targets, dataset.labels)

    lists = _read_split_lists(root, dataset) or {UNNAMED_SPLIT: list(masks)}
    for name, split in assign_splits(lists).items():
        split_errors = dataset.errors.setdefault(split, errors.copy())
        if not lists[name]:
            dataset.skip("empty splits", name)
        for stem in lists[name]:
            if stem not in masks:
                dataset.skip("listed images without a mask", stem)
            elif stem not in images:
                split_errors.append(f"{masks[stem]}: has no image in {root / 'JPEGImages'}; add it")
            else:
                loader = CategoryMaskLoader(masks[stem], table, instances.get(stem))
                record = DatasetDict(file_name=images[stem], image_id=stem, masks=loader)
                dataset.splits.setdefault(split, []).append(record)
    listed = {stem for stems in lists.values() for stem in stems}
    dataset.skip("images in no split", *(images[stem] for stem in images if stem not in listed))
    dataset.skip("masks in no split", *(masks[stem] for stem in masks if stem not in listed))
    dataset.splits = sort_splits(dataset.splits)
    if not dataset.splits:
        raise UserError(f"{root}: no mask has an image in JPEGImages/; export it with its images")
    if dataset.instance_levels and all(target.level == "parts" for target in targets.values()):
        dataset.mark_objects_as_implied()
    return dataset


def _read_categories(root: Path, classes: ClassFile) -> tuple[list[Category], list[Color]]:
    """Return the category of each mask id, and their colors if the export lists them."""
    if (path := root / "labelmap.txt").is_file():  # name:r,g,b:parts:actions
        rows = [line.rsplit(":", 3) for line in load_lines(path) if line and line[0] != "#"]
        with report_malformed(path, "as lines of 'name:red,green,blue::'"):
            if not rows:
                raise ValueError("it lists no class")
            channels = [[int(value) for value in row[1].split(",")] for row in rows]
            names = [IGNORE if row[0] == "ignored" else row[0] for row in rows]
            return [*map(Category.parse, names)], [(r, g, b) for r, g, b in channels]
    if (path := root / "class_names.txt").is_file():
        names = [line for line in load_lines(path) if line and line != IGNORE]
    elif classes.path and "parts" in classes.fields:
        names = classes.fields["parts"]
    elif root.resolve().name.upper().startswith("VOC20"):
        names = VOC_CLASSES.split()
    else:
        raise UserError(
            f"{root}: no file names the classes; add class_names.txt, with the name of each mask "
            "id on its own line"
        )
    return [*map(Category.parse, names)], []


def _read_split_lists(root: Path, dataset: PartDataset) -> dict[str, list[str]]:
    files = {
        p.stem: p for p in list_directory(root / "ImageSets/Segmentation") if p.suffix == ".txt"
    }
    if "trainval" in files and "train" in files:  # the union of two others
        dataset.skip("splits that repeat others", files.pop("trainval"))
    elif "trainval" in files:
        files["train"] = files.pop("trainval")
    return {
        name: list(dict.fromkeys(normalize_name(line) for line in load_lines(file) if line))
        for name, file in files.items()
    }
