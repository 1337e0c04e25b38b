"""What is particular to the YOLO, LabelMe and Pascal VOC formats."""

import base64
import json

import numpy as np
import pytest
from PIL import Image

from compositor_d2.data.readers import open_dataset
from compositor_d2.errors import UserError
from tests.data.exports import (
    assert_has_scene,
    read_first_maps,
    write_file,
    write_labelme,
    write_voc,
    write_yolo,
)

CONFIG = "train: images\nnames: [body, foot]\n"


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("labels/0.txt", "2 0 0 1 0 1 1", "line 1: .*no index 2"),
        ("labels/0.txt", "\n0 0 0 1 0 1 1 0.9", "line 2: .*not 7 values"),
        ("labels/0.txt", "0 0 0 20 0 20 20", "divided by the image's width"),
        ("labels/0.txt", "0 0,1 0,1 0,5 0,1 0,5 0,5", "could not convert"),
        ("labels/0.txt", "0 0.5 0.5 0.2 0.2", "not only boxes"),
        ("data.yaml", CONFIG + "nc: 3", "'nc' is 3"),
        ("data.yaml", CONFIG + "kpt_shape: [2, 3]", "keypoint"),
        ("data.yaml", "train: images\nnames: {0: body, 0: foot}", "'0' is given twice"),
        ("data.yaml", "train: missing\nnames: [body, foot]", "'train: missing' does not exist"),
    ],
)
def test_yolo_errors(tmp_path, file, text, message):
    write_file(write_yolo(tmp_path, [0]) / "data.yaml", CONFIG)
    write_file(tmp_path / file, text)
    with pytest.raises(UserError, match=message):
        open_dataset(tmp_path).verify()


def test_a_yolo_image_without_a_label_file_is_background(tmp_path):
    config = write_file(write_yolo(tmp_path, [0, 1]) / "data.yaml", CONFIG + "val: images")
    (tmp_path / "labels/0.txt").unlink()
    dataset = open_dataset(config)
    assert not read_first_maps(dataset)["parts"].any()
    assert "0.png" in str(dataset.notes) and "2 val images are also in train" in str(dataset.notes)


def encode_base64(path):
    return base64.b64encode(path.read_bytes()).decode()


def test_labelme_shape_types(tmp_path):
    patch = np.uint8([[255, 0, 255], [0, 255, 255]])
    mask = encode_base64(write_file(tmp_path / ".patch.png", patch))
    shapes = [
        {"label": "a", "shape_type": "circle", "points": [[30, 16], [36, 24]]},
        {"label": "b", "shape_type": "mask", "points": [[-1, 3], [1, 4]], "mask": mask},
        {"label": "c", "shape_type": "Rectangle ", "points": [[9, 9], [5, 6]]},
        {"label": "d", "shape_type": "linestrip", "points": [[0, 0], [5, 9], [9, 0]]},
    ]
    dataset = open_dataset(write_labelme(tmp_path, [0], shapes))
    parts = read_first_maps(dataset)["parts"]
    assert (parts == 1).sum() == pytest.approx(100 * np.pi, rel=0.03)
    assert np.argwhere(parts == 2).tolist() == [[3, 1], [4, 0], [4, 1]]
    assert (parts == 3).sum() == (parts[6:9, 5:9] == 3).sum() == 12
    assert len(dataset.labels.parts) == 4 and "linestrip" in str(dataset.skipped)
    with pytest.raises(UserError, match="unknown shape_type 'spline'"):
        open_dataset(write_labelme(tmp_path, [0], [shapes[3] | {"shape_type": "spline"}]))


def test_labelme_images_are_found_when_renamed_moved_or_embedded(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    root = write_labelme(tmp_path / "data", [0, 1, 2])
    changes = [{"imagePath": "1.png"}, {"imagePath": "..\\images\\1.png"}]
    changes.append({"imageData": encode_base64(root / "2.png")})
    for index, change in enumerate(changes):
        file = root / f"{index}.json"
        write_file(file, json.loads(file.read_text()) | change)
    (root / "1.png").rename(write_file(tmp_path / "images/1.png"))
    (root / "2.png").unlink()
    write_file(root / "unlabeled.png")
    dataset = open_dataset(root)
    assert_has_scene(dataset, train=[0, 1, 2])
    assert dataset.skipped == {
        "images that no annotation file lists": [str(root / "unlabeled.png")]
    }


def test_voc_palette_masks_with_class_names(tmp_path):
    (write_voc(tmp_path, train=[0]) / "labelmap.txt").unlink()
    with pytest.raises(UserError, match=r"add class_names\.txt"):
        open_dataset(tmp_path)
    write_file(tmp_path / "class_names.txt", "_background_\nbody\nfoot\n")
    mask = Image.fromarray(np.uint8([[0, 1, 2, 255]]))
    mask.putpalette(np.random.default_rng(0).bytes(768))
    mask.save(tmp_path / "SegmentationClass/0.png")
    assert read_first_maps(open_dataset(tmp_path))["parts"].tolist() == [[0, 1, 2, 3]]
