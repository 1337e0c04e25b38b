"""Pascal-Part (Chen et al., CVPR 2014) under each label set: released masks, else the raw files."""

from pathlib import Path
from typing import NamedTuple

from ...errors import UserError
from ...structures.label_space import LabelSpace
from ..dataset import PartDataset
from ..formats.documents import load_lines
from ..formats.mask_directory import INSTANCE_DIRECTORIES
from ..formats.mask_files import MaskFileLoader
from ..records import DatasetDict
from .downloads import PLAIN_IDS, build_download_error, find_download, read_split_directories
from .pascal_conversion import convert_annotations
from .pascal_labels import LabelSet

VOC_ADVICE = (
    "VOCtrainval_03-May-2010.tar from http://host.robots.ox.ac.uk/pascal/VOC/voc2010/ there, "
    "to get VOCdevkit/VOC2010/JPEGImages/"
)
RAW_ADVICE = (
    "Unpack trainval.tar.gz from https://roozbehm.info/pascal-parts/pascal-parts.html there, "
    f"to get Annotations_Part/, and {VOC_ADVICE}. Released masks also work: see docs/benchmarks.md."
)
PERSON_ADVICE = (
    "Unpack http://liangchiehchen.com/data/pascal_person_part.zip there, to get "
    f"pascal_person_part/pascal_person_part_gt/, and {VOC_ADVICE}."
)


class Release(NamedTuple):
    """The layout of an archive of PNG masks."""

    parts: str
    objects: str | None  # used if present
    images: str | None  # if absent, those of VOC2010
    lists: str = "{split}.txt"
    has_instances: bool = False


def _get_float_release(classes: int) -> Release:
    return Release(f"GT_part_{classes}", "object", "JPEGImages")


RENDERED = Release("parts", "objects", None, has_instances=True)
PASCAL_SETS: dict[str, list[Release]] = {
    "pascal_part_58": [
        _get_float_release(58),
        Release("label58/gray/all", "label21", "RGB"),  # GMNet
        Release("GT_part", "Part_obj", "img"),  # BSANet
    ],
    "pascal_part_108": [_get_float_release(108)],
    "pascal_part_201": [_get_float_release(201)],
    "pascal_part_compositor": [],  # its release is laid out like PartImageNet
    "pascal_person_part": [
        Release(
            "pascal_person_part_gt", None, None, "pascal_person_part_trainval_list/{split}_id.txt"
        )
    ],
}


def read_pascal(name: str) -> PartDataset:
    """Released masks come first, since published scores were measured on them."""
    labels = LabelSet.load(name).labels
    if name == "pascal_part_compositor" and (
        root := find_download("annotations/*_whole", "JPEGImages")
    ):
        dataset = read_split_directories(name, labels, root / "JPEGImages", root / "annotations")
        for records in dataset.splits.values():  # images with none of its objects have no mask
            unlabeled = [r["file_name"] for r in records if "sem_seg_file_name" not in r]
            if len(unlabeled) < len(records):  # otherwise validation reports the missing masks
                dataset.skip("images without a mask", *unlabeled)
                records[:] = [record for record in records if "sem_seg_file_name" in record]
        return dataset
    for release in PASCAL_SETS[name]:
        if root := find_download(release.parts):
            has_images = release.images and (root / release.images).is_dir()
            images = (
                root / str(release.images) if has_images else _find_voc(name, labels) / "JPEGImages"
            )
            return _read_release(name, labels, root, release, images)
    return _read_raw(name, labels)


def _read_raw(name: str, labels: LabelSpace) -> PartDataset:
    root = find_download("Annotations_Part")
    if root is None:
        raise build_download_error(
            name, labels, PERSON_ADVICE if name == "pascal_person_part" else RAW_ADVICE
        )
    voc = _find_voc(name, labels)
    lists = _read_lists(voc, "ImageSets/Main/{split}.txt")
    directory = convert_annotations(name, root / "Annotations_Part", voc / "JPEGImages", lists)
    dataset = _read_release(name, labels, directory, RENDERED, voc / "JPEGImages")
    dataset.notes.append(
        f"{name}: masks rendered from {root / 'Annotations_Part'} into {directory}"
    )
    return dataset


def _find_voc(name: str, labels: LabelSpace) -> Path:
    root = find_download("VOC2010/JPEGImages")
    if root is None:
        raise build_download_error(
            f"VOC2010, which has the images of {name},", labels, f"Unpack {VOC_ADVICE}."
        )
    return root / "VOC2010"


def _read_lists(root: Path, pattern: str) -> dict[str, list[str]]:
    """Return the image ids of each split."""
    paths = {split: root / pattern.format(split=split) for split in ("train", "val")}
    lists = {
        split: " ".join(load_lines(path)).split() for split, path in paths.items() if path.is_file()
    }
    if not any(lists.values()):
        raise UserError(f"{paths['train']} is missing or empty; list one image id on each line")
    return {split: image_ids for split, image_ids in lists.items() if image_ids}


def _read_release(
    name: str, labels: LabelSpace, root: Path, release: Release, images: Path
) -> PartDataset:
    directories = {"parts": root / release.parts}
    if release.objects and (root / release.objects).is_dir():
        directories["objects"] = root / release.objects
    if release.has_instances:
        directories |= {key: root / name for key, name in INSTANCE_DIRECTORIES.items()}

    def build_record(image_id: str) -> DatasetDict:
        files = {key: f"{directory / image_id}.png" for key, directory in directories.items()}
        masks = MaskFileLoader(files, PLAIN_IDS)
        return DatasetDict(
            file_name=f"{images / image_id}.jpg",
            image_id=image_id,
            masks=masks,
            sem_seg_file_name=files["parts"],
        )

    lists = _read_lists(root, release.lists)
    splits = {split: list(map(build_record, ids)) for split, ids in lists.items()}
    return PartDataset(name, labels, splits)
