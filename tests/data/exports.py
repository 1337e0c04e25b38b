"""One scene, written in each labeling tool's format, and the label maps that it should yield."""

import json
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

HEIGHT, WIDTH = 32, 48
NAMES = ["body", "foot"]


def get_boxes(index):
    """Return (class name, (left, top, right, bottom)) for each part in image `index`."""
    x = index % 8
    return [("body", (x + 2, 4, x + 18, 20)), ("foot", (x + 2, 22, x + 8, 30))]


def to_points(box):
    left, top, right, bottom = box
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def draw_parts(index):
    ids = np.zeros((HEIGHT, WIDTH), np.uint8)
    for name, (left, top, right, bottom) in get_boxes(index):
        ids[top:bottom, left:right] = NAMES.index(name) + 1
    return ids


def write_file(path, content=None):
    """Write text, JSON, a mask array, or by default a blank image."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    elif isinstance(content, dict):
        path.write_text(json.dumps(content))
    else:
        Image.fromarray(np.zeros((HEIGHT, WIDTH), np.uint8) if content is None else content).save(
            path
        )
    return path


def build_coco(indices, categories=None, shapes=get_boxes, prefix=""):
    """`categories` are (name, supercategory), and `shapes` returns (name, box, extra keys...)."""
    categories = categories or [(name, "toy") for name in NAMES]
    ids = {name: i for i, (name, _) in enumerate(categories, 1)}
    ids = {name.rpartition("/")[2]: i for name, i in ids.items()} | ids
    annotations = [
        {"image_id": i, "category_id": ids[name], "segmentation": [sum(to_points(box), [])]}  # noqa: RUF017
        | dict(*extra)
        for i in indices
        for name, box, *extra in shapes(i)
    ]
    return {
        "images": [
            {"id": i, "file_name": f"{prefix}{i}.png", "height": HEIGHT, "width": WIDTH}
            for i in indices
        ],
        "categories": [
            {"id": i, "name": name, "supercategory": parent}
            for i, (name, parent) in enumerate(categories, 1)
        ],
        "annotations": [{"id": i} | entry for i, entry in enumerate(annotations, 1)],
    }


def write_coco(root, indices, file="result.json", images=".", **options):
    for index in indices:
        write_file(root / images / f"{index}.png")
    write_file(root / file, build_coco(indices, **options))
    return root


def write_yolo(root, indices, images="images"):
    for index in indices:
        write_file(root / images / f"{index}.png")
        lines = [
            [NAMES.index(name), *(np.array(to_points(box)) / (WIDTH, HEIGHT)).round(6).flat]
            for name, box in get_boxes(index)
        ]
        text = "".join(" ".join(map(str, line)) + "\n" for line in lines)
        write_file(root / images.replace("images", "labels") / f"{index}.txt", text)
    return root


def write_labelme(root, indices, shapes=None):
    for index in indices:
        write_file(root / f"{index}.png")
        default = [{"label": name, "points": to_points(box)} for name, box in get_boxes(index)]
        document = {"shapes": shapes or default, "imagePath": f"{index}.png", "imageData": None}
        write_file(root / f"{index}.json", document | {"imageHeight": HEIGHT, "imageWidth": WIDTH})
    return root


def write_voc(root, **splits):
    colors = np.uint8([(0, 0, 0), (128, 0, 0), (0, 128, 0)])
    write_file(root / "labelmap.txt", "# label\nbackground:0,0,0::\nbody:128,0,0::\nfoot:0,128,0::")
    for split, indices in splits.items():
        write_file(root / f"ImageSets/Segmentation/{split}.txt", "\n".join(map(str, indices)))
        for index in indices:
            write_file(root / f"JPEGImages/{index}.jpg")
            write_file(root / f"SegmentationClass/{index}.png", colors[draw_parts(index)])
    return root


def write_masks(root, indices, split="train", class_file="classes.yaml", **keys):
    classes = {"objects": ["background", "toy"], "parts": ["background", "toy/body", "toy/foot"]}
    write_file(root / class_file, yaml.safe_dump(classes | keys))
    for index in indices:
        write_file(root / "images" / split / f"{index}.png")
        write_file(root / "parts" / split / f"{index}.png", draw_parts(index))
    return root


def read_first_maps(dataset, split="train"):
    return dataset.splits[split][0]["masks"].read(dataset.labels, instances=True)


def get_indices(dataset):
    return {
        split: sorted(int(Path(record["file_name"]).stem) for record in records)
        for split, records in dataset.splits.items()
    }


def assert_has_scene(dataset, **indices):
    dataset.verify()
    assert get_indices(dataset) == indices
    names = np.array([name.rpartition("/")[2] for name in dataset.labels.parts.names])
    for record in (record for records in dataset.splits.values() for record in records):
        expected = draw_parts(int(Path(record["file_name"]).stem))
        maps = record["masks"].read(dataset.labels)
        assert (names[maps["parts"]] == np.array(["background", *NAMES])[expected]).all()
        assert (maps["objects"][expected > 0] != dataset.labels.objects.background).all()
