"""The limits of docs/data.md: exceeding one raises a message, in bounded memory and CPU time."""

import json
import resource
import struct
import sys
import zlib
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from compositor_d2.data.datasets.pascal_labels import LabelSet
from compositor_d2.data.formats.writing import write_classes, write_sample
from compositor_d2.data.readers import open_dataset
from compositor_d2.errors import UserError
from compositor_d2.evaluation import evaluate_saved_predictions
from compositor_d2.structures.label_space import MAX_CLASSES, LabelSpace
from compositor_d2.utils.image_io import read_image_rgb
from tests.conftest import wait_for_exit
from tests.data.test_coco import make_annotation, make_box, make_image_entry, write_coco

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")


def run_with_limits(megabytes, seconds, function, *arguments):
    """Exit with an error if `function` needs more memory or CPU time than this."""
    torch.set_num_threads(1)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, 2 * [used + megabytes * 10**6])
    resource.setrlimit(resource.RLIMIT_CPU, 2 * [seconds])
    function(*arguments)


def assert_refused(read, path, message):
    with pytest.raises(UserError, match=message) as refusal:
        read(path)
    assert path.name in str(refusal.value)


@pytest.fixture
def check_refusal(start):
    def check(read, path, message):
        assert (
            wait_for_exit(start(run_with_limits, 200, 5, assert_refused, read, path, message)) == 0
        )

    return check


@pytest.mark.parametrize("size", [(10_001, 10_000), (60_000, 60_000), (65_501, 1)])
def test_pixels(check_refusal, tmp_path, size):
    Image.new("RGB", (1, 1)).save(path := tmp_path / "a.bmp")
    content = bytearray(path.read_bytes())
    struct.pack_into("<ii", content, 18, *size)
    path.write_bytes(content)
    check_refusal(read_image_rgb, path, "the limit of 100 megapixels and 65,500 pixels a side")


def make_names(prefix, count):
    return ["background", *(f"{prefix}{i}" for i in range(1, count))]


CLASS_FILES = {
    "2,001 parts": {"objects": make_names("x", 2), "parts": make_names("x1/", 2001)},
    "2,001 objects": {"objects": make_names("x", 2001), "parts": make_names("x1/", 2)},
    "pairs exceed the limit of 20,000": {
        "objects": make_names("x", 200),
        "parts": make_names("all/", 200),
        "groups": {"all": make_names("x", 200)[1:]},
    },
    "100,000 values": {"objects": reduce(lambda inner, _: 10 * [inner], range(12), "x")},  # aliases
}


@pytest.mark.parametrize("message", CLASS_FILES)
def test_classes(check_refusal, tmp_path, message):
    (tmp_path / "parts").mkdir()
    (tmp_path / "classes.yaml").write_text(yaml.safe_dump(CLASS_FILES[message]))
    check_refusal(open_dataset, tmp_path, message)


@pytest.mark.parametrize(("name", "megabytes"), [("classes.yaml", 1), ("train/labels.json", 500)])
def test_files_that_are_parsed_whole(check_refusal, tmp_path, name, megabytes):
    (tmp_path / "train").mkdir()
    (tmp_path / "parts").mkdir()
    with (tmp_path / name).open("wb") as file:
        file.truncate(megabytes * 10**6 + 1)  # a sparse file
    check_refusal(open_dataset, tmp_path, f"exceeds the limit of {megabytes} MB")
    (tmp_path / name).write_text(100_000 * "[")
    check_refusal(open_dataset, tmp_path, "not valid YAML|not valid JSON")


EXPORTS = {
    "100 megapixels": {
        "images": [make_image_entry(1, "a.jpg") | {"height": 50_000, "width": 50_000}]
    },
    "100,000 from the origin": {"annotations": [make_annotation(3, [make_box(0, 0, 100_001, 4)])]},
    "1,000,000 pixels in length": {
        "annotations": [make_annotation(3, [5000 * make_box(0, 0, 99_999, 99_999)])]
    },
    "10,001 shapes": {"annotations": 10_001 * [make_annotation(3, [make_box(0, 0, 4, 4)])]},
    "2,001 parts": {"categories": [{"id": i, "name": i} for i in range(2000)]},
}


@pytest.mark.parametrize("message", EXPORTS)
def test_coco_exports(check_refusal, tmp_path, message):
    write_coco(
        tmp_path / "train",
        **{"annotations": [make_annotation(3, [make_box(0, 0, 4, 4)])]} | EXPORTS[message],
    )
    check_refusal(open_dataset, tmp_path, message)


def test_the_total_box_area_of_an_image(tmp_path):
    annotations = 21 * [make_annotation(3, [make_box(0, 0, 10_000, 10_000)])]
    images = [make_image_entry(1, "a.jpg") | {"height": 10_000, "width": 10_000}]
    write_coco(tmp_path / "train", annotations, images=images)
    with pytest.raises(UserError, match="exceed the limit of 2,000,000,000 pixels"):
        open_dataset(tmp_path).verify()


def test_the_size_of_a_text_file(check_refusal, tmp_path):
    (tmp_path / "labels").mkdir()
    with (tmp_path / "classes.txt").open("wb") as file:
        file.truncate(50 * 10**6 + 1)
    check_refusal(open_dataset, tmp_path, "exceeds the limit of 50 MB")


def paint_mat_file(path):
    LabelSet.load("pascal_part_58").paint(path, (1, 1))


def test_a_mat_file_that_unpacks_to_gigabytes(check_refusal, tmp_path):
    packed = zlib.compress(struct.pack("<II", 14, 4 * 10**9) + bytes(1000))
    header = b"MATLAB 5.0".ljust(124) + b"\x00\x01IM"
    (tmp_path / "a.mat").write_bytes(header + struct.pack("<II", 15, len(packed)) + packed)
    check_refusal(paint_mat_file, tmp_path / "a.mat", "exceeds the limit of 250 MB")


def check_and_score(directory):
    dataset = open_dataset(directory)
    dataset.verify()
    evaluate_saved_predictions(dataset, "val", directory)


def test_the_most_classes_can_be_checked_and_scored(start, tmp_path):
    parts = ["background", *(f"x{i}/part" for i in range(1, MAX_CLASSES))]
    labels = LabelSpace.from_names(make_names("x", MAX_CLASSES), parts)
    ids = np.arange(MAX_CLASSES, dtype=np.int16).reshape(40, -1)
    image = np.zeros((*ids.shape, 3), np.uint8)
    write_sample(tmp_path, "val/a", image, {"parts": ids, "objects": ids}, labels)
    write_classes(tmp_path, labels)
    assert wait_for_exit(start(run_with_limits, 2000, 30, check_and_score, tmp_path)) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["parts"]["mIoU"] == 100 and len(results["classes"]["objects"]) == MAX_CLASSES
