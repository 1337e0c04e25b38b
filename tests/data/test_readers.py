"""Format detection, split names, and the reports of skipped input."""

import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from compositor_d2.data.readers import open_dataset
from compositor_d2.data.splits import assign_splits
from compositor_d2.errors import UserError
from compositor_d2.utils.file_io import find_files
from compositor_d2_cli import main
from tests.data.exports import (
    HEIGHT,
    WIDTH,
    assert_has_scene,
    build_coco,
    get_indices,
    write_coco,
    write_file,
    write_labelme,
    write_masks,
    write_voc,
    write_yolo,
)

TRAIN, VAL = [0, 1, 2], [3, 4]


def write_coco_2017(root):
    for name, indices in {"train2017": TRAIN, "val2017": VAL}.items():
        write_coco(root, indices, f"annotations/instances_{name}.json", name)
        write_file(root / f"annotations/person_keypoints_{name}.json", build_coco(indices))


def write_cvat_project(root):
    for name, indices in {"Train": TRAIN, "Validation": VAL}.items():
        write_coco(root, indices, f"annotations/instances_{name}.json", f"images/{name}")


def write_roboflow_coco(root):
    for name, indices in {"train": TRAIN, "valid": VAL}.items():
        write_coco(root / name, indices, "_annotations.coco.json")


def write_split_named_files(root):
    write_coco(root, TRAIN, "toys_train.json", "images")
    write_coco(root, VAL, "toys-val.json", "images")


def write_roboflow_yolo(root):
    write_yolo(write_yolo(root, TRAIN, "train/images"), VAL, "valid/images")
    paths = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    write_file(root / "data.yaml", paths + "nc: 2\nnames: ['body', 'foot']")


def write_ultralytics(root):
    write_yolo(write_yolo(root, TRAIN, "images/train"), VAL, "images/val")
    paths = "path: C:\\data\\toys\ntrain: images/train\nval: [/content/toys/images/val]\ntest:\n"
    write_file(root / "toys.yml", paths + "names:\n  1: foot\n  0: body")


def write_cvat_yolo(root):
    for name, indices in {"Train": TRAIN, "Validation": VAL}.items():
        write_yolo(root, indices, f"images/{name}")
        write_file(root / f"{name}.txt", "\n".join(f"data/images/{name}/{i}.png" for i in indices))
    paths = "Train: Train.txt\nValidation: Validation.txt\npath: .\n"
    write_file(root / "data.yaml", paths + "names: {0: body, 1: foot}")


def write_labelme_splits(root):
    write_labelme(root / "trainingset", TRAIN)
    write_labelme(root / "val", VAL)


def write_voc_devkit(root):
    write_voc(root / "VOCdevkit/VOC2012", train=TRAIN, val=VAL, trainval=TRAIN + VAL)


def write_mask_aliases(root):
    write_masks(root, TRAIN, "training", "classes.yml")
    write_masks(root, VAL, "validation", "classes.yml")


@pytest.mark.parametrize(
    "write",
    [
        write_coco_2017,
        write_cvat_project,
        write_roboflow_coco,
        write_split_named_files,
        write_roboflow_yolo,
        write_ultralytics,
        write_cvat_yolo,
        write_labelme_splits,
        write_voc_devkit,
        write_mask_aliases,
    ],
)
def test_layouts_with_splits(tmp_path, write):
    write(tmp_path)
    assert_has_scene(open_dataset(tmp_path), train=TRAIN, val=VAL)


UNSPLIT_LAYOUTS = {
    "cvat": lambda r: write_coco(r, TRAIN, "annotations/instances_default.json", "images/default"),
    "label studio": lambda r: write_coco(r, TRAIN, images="images", prefix="images\\"),
    "json file": lambda r: (
        write_coco(r, TRAIN, "annotations/a.json", "images") / "annotations/a.json"
    ),
    "label studio yolo": lambda r: (
        write_file(write_yolo(r, TRAIN) / "classes.txt", "body\nfoot\n").parent
    ),
    "labelme": lambda r: write_labelme(r, TRAIN),
    "cvat masks": lambda r: write_voc(r, default=TRAIN),
    "flat masks": lambda r: write_masks(r, TRAIN, ""),
    "unpacked into a directory": lambda r: write_coco(r / "export", TRAIN).parent,
}


@pytest.mark.parametrize("layout", UNSPLIT_LAYOUTS)
def test_layouts_without_splits(tmp_path, layout):
    assert_has_scene(open_dataset(UNSPLIT_LAYOUTS[layout](tmp_path)), train=TRAIN)


def test_the_failing_inputs_read_as_their_reference(real_data):
    def read_parts(dataset):
        dataset.verify()
        records = [record for records in dataset.splits.values() for record in records]
        return {r["image_id"]: r["masks"].read(dataset.labels)["parts"] for r in records}

    root = real_data.parent / "failing_inputs"
    expected = read_parts(open_dataset(root / "reference"))
    for directory in sorted(root.glob("*_*")):
        if directory.name == "coco_unit_coordinates":
            with pytest.raises(UserError, match="normalized"):
                open_dataset(directory).verify()
            continue
        dataset = open_dataset(directory)
        assert len(dataset.labels.parts) == (2 if directory.name == "mask_alpha" else 3)
        for stem, ids in read_parts(dataset).items():
            is_alpha = directory.name == "mask_alpha"
            assert (ids == (expected[stem] == 1 if is_alpha else expected[stem])).all(), directory


def test_an_unknown_layout_lists_what_was_found(tmp_path):
    write_file(tmp_path / "frames/a.png")
    write_file(tmp_path / "annotations.xml", "<annotations/>")
    with pytest.raises(UserError, match=r"found: frames/, annotations\.xml"):
        open_dataset(tmp_path)


def test_two_annotation_files_for_one_split_are_refused(tmp_path):
    write_coco(write_coco(tmp_path, TRAIN, "a.json"), TRAIN, "b.json")
    with pytest.raises(UserError, match=r"a\.json and .*b\.json label the same split"):
        open_dataset(tmp_path)


def test_the_outputs_of_predict_are_never_taken_for_images(tmp_path):
    write_coco(tmp_path, TRAIN, "annotations.json", "overlay")
    write_masks(tmp_path, [])
    write_file(tmp_path / "parts/0.png")
    write_file(tmp_path / "predictions.json", {})
    with pytest.raises(UserError, match="0 images have that name"):
        open_dataset(tmp_path)
    write_coco(tmp_path, TRAIN, "annotations.json", "images")
    assert_has_scene(open_dataset(tmp_path), train=TRAIN)


def test_only_one_alias_becomes_a_split():
    names = ["valid", "val", "default", "val_hard", "testset"]
    expected = ["valid", "val", "train", "val_hard", "test"]
    assert assign_splits(names) == dict(zip(names, expected, strict=True))
    assert assign_splits(["default", "training"]) == {"default": "default", "training": "train"}


def test_the_held_out_images_are_stable_as_data_is_added(tmp_path):
    previous = set()
    for count in (60, 300):
        dataset = open_dataset(write_masks(tmp_path, range(count)))
        indices = get_indices(dataset)
        assert sorted(indices["train"] + indices["val"]) == list(range(count))
        assert not previous or {i for i in indices["val"] if i < 60} == previous
        previous = set(indices["val"])
    assert 15 < len(previous) < 45
    assert f"held out {len(previous)} of 300" in dataset.notes[-1]


def test_symbolic_links_are_followed_once(tmp_path):
    for name in ("root/b/1.png", "root/notes.txt", "root/.hidden.png", "other/2.png", "3.png"):
        write_file(tmp_path / name, "")
    root = tmp_path / "root"
    for name, target in {
        "a": "b",
        "c": "../other",
        "d": "../other",
        "up": "..",
        "b/self": ".",
    }.items():
        (root / name).symlink_to(target)
    files, skipped = (
        [str(p.relative_to(root)) for p in paths] for paths in find_files(root, {".png"})
    )
    assert files == ["b/1.png", "c/2.png"]
    assert skipped == ["a", "b/self", "d", "notes.txt", "up"]


def test_linked_image_directories_are_read(tmp_path):
    write_masks(write_masks(tmp_path / "a", TRAIN), VAL, "val")
    write_masks(tmp_path / "b", [5])
    for kind in ("images", "parts"):
        (tmp_path / f"a/{kind}/train/more").symlink_to(tmp_path / f"b/{kind}/train")
    assert_has_scene(open_dataset(tmp_path / "a"), train=[*TRAIN, 5], val=VAL)


def test_everything_skipped_is_named_by_check_and_in_the_log(tmp_path, capsys, caplog):
    root = tmp_path / "data"
    write_roboflow_yolo(root)
    write_file(root / "train/images/scan.dcm", "")
    write_file(root / "train/labels/orphan.txt", "")
    with (root / "train/labels/1.txt").open("a") as file:
        file.write("0 0.5 0.5 0.1 0.1\n1 1.1 0 1.2 0 1.2 0.2\n1 0 0 0.5 0.5 1 1\n")
    logger = logging.getLogger("compositor_d2.data.dataset")
    logger.addHandler(caplog.handler)  # a training run in this process disables propagation
    with caplog.at_level(logging.INFO, logger.name):
        open_dataset(root).verify("train")
    logger.removeHandler(caplog.handler)
    main(["check", str(root), "--output", str(tmp_path)])
    expected = {
        "not images or labels: 1": "scan.dcm",
        "without a listed image: 1": "orphan.txt",
        "boxes without a polygon: 1": "1.txt",
        "outside the image: 1": "1.txt",
        "degenerate polygons: 1": "1.txt",
        "missing or empty: 1": "../test/images",
    }
    for text in (caplog.text, capsys.readouterr().out):
        for reason, name in expected.items():
            assert any(reason in line and name in line for line in text.splitlines()), reason


@pytest.mark.parametrize(
    ("mask", "message"),
    [(0, "no foreground.*unlabeled"), (255, "no foreground.*ignore value"), (1, "no background")],
)
def test_labels_that_cannot_be_learned_are_refused(tmp_path, capsys, mask, message):
    write_masks(tmp_path, [0])
    write_file(tmp_path / "parts/train/0.png", np.full((HEIGHT, WIDTH), mask, np.uint8))
    with pytest.raises(UserError, match=message):
        _ = open_dataset(tmp_path).max_classes_per_image
    with pytest.raises(SystemExit):
        main(["check", str(tmp_path), "--output", str(tmp_path / "out")])
    assert "No errors" not in capsys.readouterr().out


def test_check_merges_counts_instances_and_replaces_only_its_own_sheet(tmp_path, capsys):
    sources = write_masks(tmp_path / "a", [0]), write_coco(tmp_path / "b", [1, 2])
    arguments = ["check", *map(str, sources), "--output", str(tmp_path)]
    main(arguments)
    main(arguments)
    lines = {" ".join(line.split()[:4]) for line in capsys.readouterr().out.splitlines()}
    assert {"a+b: 3 train images", "2 toy/foot 3 2", "1 toy 3 2"} <= lines
    Image.new("RGB", (1, 1)).save(sheet := Path(tmp_path / "a+b.jpg"))
    content = sheet.read_bytes()
    with pytest.raises(SystemExit, match="did not write it"):
        main(arguments)
    assert sheet.read_bytes() == content


@pytest.mark.parametrize(
    ("name", "row"),
    [("pascal_part_58", "57 tvmonitor/frame"), ("partimagenet", "0 quadruped/head")],
)
def test_check_lists_the_classes_of_a_missing_benchmark(tmp_path, monkeypatch, capsys, name, row):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    with pytest.raises(SystemExit, match="was not found"):
        main(["check", name])
    assert row in {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
