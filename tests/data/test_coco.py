"""COCO exports."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle_tools
from pycocotools.coco import COCO

from compositor_d2.data.readers import open_dataset
from compositor_d2.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

HEIGHT, WIDTH = 12, 16
CATEGORIES = [
    {"id": 3, "name": "door", "supercategory": "car"},
    {"id": 10, "name": " _background_ "},
    {"id": 40, "name": "head", "supercategory": "cat"},
]


def make_box(left, top, right, bottom):
    return [left, top, right, top, right, bottom, left, bottom]


def make_annotation(category, segmentation, **keys):
    return {"image_id": 1, "category_id": category, "segmentation": segmentation} | keys


def make_image_entry(image_id, file_name):
    return {"id": image_id, "file_name": file_name, "height": HEIGHT, "width": WIDTH}


def write_coco(directory, annotations, file_names=("a.jpg",), **keys):
    directory.mkdir()
    for name in file_names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (WIDTH, HEIGHT)).save(directory / name)
    images = [make_image_entry(i, name) for i, name in enumerate(file_names, 1)]
    document = {"images": images, "categories": CATEGORIES, "annotations": annotations} | keys
    (directory / "labels.json").write_text(json.dumps(document))


def read_maps(dataset, split="train", index=0):
    return dataset.splits[split][index]["masks"].read(dataset.labels)


def encode_compressed(mask):
    rle = rle_tools.encode(np.asfortranarray(mask, np.uint8))
    return rle | {"counts": rle["counts"].decode()}


def encode_uncompressed(mask):
    edges = np.flatnonzero(np.diff(mask.T.ravel().astype(int), prepend=0))
    return {"size": mask.shape, "counts": np.diff([0, *edges, mask.size]).tolist()}


def test_valid_shapes_are_kept_and_the_rest_counted(tmp_path):
    crowd = np.zeros((HEIGHT, WIDTH), bool)
    crowd[6:, 6:] = True
    degenerate = [[], [1, 1], [9, 0, 15, 5], [9, 0, 12, 3, 14, 5]]
    annotations = [
        make_annotation(40, [make_box(2, 2, 4, 4), *degenerate]),
        make_annotation(3, [make_box(0, 0, 8, 8)]),
        make_annotation(10, make_box(0, 0, 1, 1)),
        make_annotation(3, encode_uncompressed(crowd), iscrowd=1),
        make_annotation(3, [], bbox=[9, 0, 5, 5]),
    ]
    write_coco(tmp_path / "train", annotations, ["a.jpg", "empty.jpg"])
    dataset = open_dataset(tmp_path)
    dataset.verify()
    expected = 1 * crowd
    expected[:8, :8], expected[2:4, 2:4], expected[0, 0] = 1, 2, 0
    assert dataset.labels.parts.names == ("background", "car/door", "cat/head")
    assert all((ids == expected).all() for ids in read_maps(dataset).values())
    assert not read_maps(dataset, index=1)["parts"].any()
    assert {reason: len(names) for reason, names in dataset.skipped.items()} == {
        "degenerate polygons": 4,
        "annotations without a polygon or mask": 1,
    }


@pytest.mark.parametrize("seed", range(5))
def test_the_smallest_shape_wins_each_pixel(tmp_path, seed):
    rng = np.random.default_rng(seed)
    areas = rng.choice(np.arange(1, 120), 6, replace=False)
    masks = [rng.permutation(HEIGHT * WIDTH).reshape(HEIGHT, WIDTH) < area for area in areas]
    annotations = [
        make_annotation(i, (encode_uncompressed, encode_compressed)[i % 2](mask))
        for i, mask in enumerate(masks)
    ]
    write_coco(tmp_path / "train", annotations, categories=[{"id": i, "name": i} for i in range(6)])
    dataset = open_dataset(tmp_path)
    winner = np.where(masks, areas[:, None, None], 999).argmin(0) + 1
    assert (read_maps(dataset)["parts"] == winner * np.any(masks, 0)).all()
    assert dataset.labels.objects.names == ("background", "object")


def test_splits_are_matched_by_name_in_a_roboflow_export(tmp_path):
    def categories(*names):
        parts = [{"id": i, "name": n, "supercategory": "car"} for i, n in enumerate(names, 1)]
        return [{"id": 0, "name": "car", "supercategory": "none"}, *parts]

    shapes = [make_annotation(1, [make_box(0, 0, 4, 4)])]
    write_coco(tmp_path / "train", shapes, categories=categories("door", "wheel"))
    write_coco(tmp_path / "valid", shapes, categories=categories("wheel"))
    write_coco(tmp_path / "test", [], file_names=[], categories=[])
    dataset = open_dataset(tmp_path)
    assert dataset.labels.parts.names == ("background", "car/door", "car/wheel")
    assert [read_maps(dataset, split)["parts"].max() for split in ("train", "val")] == [1, 2]


def test_images_are_found_however_their_path_is_written(tmp_path):
    file_names = ["pics/x/a.jpg", "pics/y/a.jpg", "pics/b.jpg"]
    images = [
        make_image_entry("1", "C:\\work\\x\\a.jpg"),
        make_image_entry(2, "pics/y/a.jpg"),
        make_image_entry(3, "b.jpg"),
    ]
    write_coco(
        tmp_path / "val", [make_annotation(3, [make_box(0, 0, 4, 4)])], file_names, images=images
    )
    dataset = open_dataset(tmp_path)
    dataset.verify()
    assert [record["image_id"] for record in dataset.splits["val"]] == ["x/a", "y/a", "b"]
    assert read_maps(dataset, "val")["parts"].sum() == 16


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"images": [make_image_entry(1, "a.jpg"), make_image_entry(2, "gone.jpg")]},
            "gone.jpg: 0 images",
        ),
        ({"images": [make_image_entry(1, "a.jpg"), make_image_entry(2, "a.jpg")]}, "listed twice"),
        ({"images": [make_image_entry(1, "a.jpg") | {"width": 99}]}, "99 x 12, but"),
        ({"images": [{"id": 1}]}, "'file_name' is missing"),
        ({"annotations": [make_annotation(4, [make_box(0, 0, 4, 4)])]}, "category id 4"),
        ({"annotations": [make_annotation(3, [make_box(0, 0, 4, 4)], image_id=9)]}, "image id 9"),
        ({"annotations": [make_annotation(3, [], bbox=[0, 0, 4, 4])]}, "only boxes"),
        (
            {"annotations": [make_annotation(3, encode_compressed(np.ones((4, 4))))]},
            r"size \[4, 4\]",
        ),
        ({"annotations": [make_annotation(3, {"size": [12, 16], "counts": [3, 4]})]}, "add up"),
        (
            {
                "annotations": [
                    make_annotation(3, encode_compressed(np.ones((20, 20))) | {"size": [12, 16]})
                ]
            },
            "run-",
        ),
    ],
)
def test_errors_are_named(tmp_path, change, message):
    write_coco(
        tmp_path / "train", **{"annotations": [make_annotation(3, [make_box(0, 0, 4, 4)])]} | change
    )
    with pytest.raises(UserError, match=message):
        open_dataset(tmp_path).verify()


def test_a_real_export_agrees_with_pycocotools(real_data):
    root = real_data / "car_parts_coco"
    dataset = open_dataset(root)
    dataset.verify()
    assert {split: len(r) for split, r in dataset.splits.items()} == {"train": 16, "val": 8}
    level = dataset.labels.parts
    assert (len(level), sum(i != j for i, j in enumerate(level.mirrored))) == (19, 10)
    coco = COCO(root / "val/annotations.json")
    for index, image_id in enumerate(coco.imgs):
        annotations = coco.imgToAnns[image_id]
        masks = np.array([coco.annToMask(annotation) for annotation in annotations])
        parts = read_maps(dataset, "val", index)["parts"]
        assert ((parts > 0) == masks.any(0)).all()
        alone = masks.sum(0) == 1
        for annotation, mask in zip(annotations, masks, strict=True):
            assert (parts[alone & (mask > 0)] == annotation["category_id"] - 1).all()
