"""A directory that contains both a user's labels and the outputs of `predict`."""

import numpy as np
import pytest

from compositor_d2.data.readers import open_dataset

from .exports import (
    HEIGHT,
    NAMES,
    WIDTH,
    assert_has_scene,
    build_coco,
    write_coco,
    write_file,
    write_labelme,
    write_yolo,
)


def write_yolo_export(root, indices):
    write_file(write_yolo(root, indices) / "classes.txt", "\n".join(NAMES))


def write_predicted_masks(root):
    write_file(root / "predictions.json", {})
    write_file(root / "parts/0.png", np.zeros((HEIGHT, WIDTH), np.uint8))


@pytest.mark.parametrize("has_class_file", [False, True])
def test_coco_labels_take_precedence_over_predicted_masks(tmp_path, has_class_file):
    write_coco(tmp_path, [0], images="images")
    write_predicted_masks(tmp_path)
    if has_class_file:  # `predict --coco` wrote it, and corrections replaced its annotations
        text = "objects: [background, toy]\nparts: [background, toy/body, toy/foot]"
        write_file(tmp_path / "classes.yaml", text)
    assert_has_scene(open_dataset(tmp_path), train=[0])


@pytest.mark.parametrize("write_export", [write_yolo_export, write_labelme])
def test_other_labels_take_precedence_over_predicted_polygons(tmp_path, write_export):
    write_export(tmp_path, [7])
    write_predicted_masks(tmp_path)
    write_file(tmp_path / "annotations.json", build_coco([7], shapes=lambda _: []))
    assert_has_scene(open_dataset(tmp_path), train=[7])
