"""From category names to objects and parts, within one export and across merged ones."""

import numpy as np
import pytest

from compositor_d2.data.readers import open_dataset
from compositor_d2.errors import UserError
from compositor_d2.structures.instances import UNKNOWN_INSTANCE
from tests.data.exports import (
    WIDTH,
    assert_has_scene,
    draw_parts,
    get_boxes,
    read_first_maps,
    write_coco,
    write_file,
    write_labelme,
    write_masks,
    write_voc,
    write_yolo,
)

TOY_PARTS = ("background", "toy/body", "toy/foot")
QUALIFIED = [("body", "toy"), ("foot", "toy")]


def add_object_shape(name="toy"):
    return lambda index: [*get_boxes(index), (name, (0, 0, 30, 32))]


@pytest.mark.parametrize(
    "categories",
    [
        [("toy/body", "toy"), ("toy/foot", "toy")],
        [("toy/body", ""), ("toy/foot", "")],
        [("toy/body", ""), ("toy/foot", ""), ("toy", "")],
        [("toy/body", "project"), ("toy/foot", "project"), ("toy", "project")],
        [("foot", ""), ("body", "")],
        [("toy", "none"), ("body", "toy"), ("foot", "toy")],
    ],
)
def test_each_name_is_one_class_across_splits(tmp_path, categories):
    write_coco(tmp_path / "train", [0], categories=QUALIFIED)
    write_coco(tmp_path / "val", [1], categories=categories)
    dataset = open_dataset(tmp_path)
    assert dataset.labels.parts.names == TOY_PARTS
    assert dataset.labels.objects.names == ("background", "toy")
    assert_has_scene(dataset, train=[0], val=[1])


def test_unicode_forms_are_one_class(tmp_path):
    for split, name in {"train": "pi\u00e9", "val": "pie\u0301"}.items():
        shapes = [(name, (0, 0, 9, 9))]
        write_coco(tmp_path / split, [0], categories=[(name, "toy")], shapes=lambda _: shapes)  # noqa: B023
    assert open_dataset(tmp_path).labels.parts.names == ("background", "toy/pi\u00e9")


@pytest.mark.parametrize("supercategory", ["toy", "", "none"])
def test_a_polygon_of_a_supercategory_is_the_object_mask(tmp_path, supercategory):
    write_coco(
        tmp_path, [0], categories=[*QUALIFIED, ("toy", supercategory)], shapes=add_object_shape()
    )
    dataset = open_dataset(tmp_path)
    maps = read_first_maps(dataset)
    assert dataset.labels.parts.names == TOY_PARTS
    assert (maps["parts"] == draw_parts(0)).all()
    assert (maps["objects"] == (np.arange(WIDTH) < 30)).all()


def test_a_slash_in_one_plain_name_is_no_separator(tmp_path):
    write_coco(tmp_path, [0], categories=[("body", ""), ("foot", ""), ("tv/monitor", "")])
    assert open_dataset(tmp_path).labels.parts.names[-1] == "object/tv/monitor"


def test_a_group_is_recognized_by_the_objects_that_contain_its_parts(tmp_path):
    categories = [(name, "") for name in ("pet/body", "pet/foot", "cat", "road")]
    dataset = open_dataset(
        write_coco(tmp_path, [0], categories=categories, shapes=add_object_shape("cat"))
    )
    assert dataset.labels.objects.names == ("background", "cat", "road")
    assert dataset.labels.parents[1:] == ((1,), (1,))

    def get_shapes(index):
        return [*get_boxes(index), ("road", (0, 21, 48, 32))]

    dataset = open_dataset(write_coco(tmp_path, [0], categories=categories, shapes=get_shapes))
    assert dataset.labels.objects.names == ("background", "cat", "road", "pet")


EXPORTS = {
    "coco": lambda root: write_coco(
        root, [0], categories=[("foot", "x"), ("body", "x"), ("x", "")]
    ),
    "yolo": lambda root: write_file(write_yolo(root, [0]) / "classes.txt", "body\nfoot"),
    "labelme": lambda root: write_labelme(root, [0]),
    "voc": lambda root: write_voc(root, train=[0]),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_a_class_file_adds_the_hierarchy_flips_and_colors(tmp_path, export):
    EXPORTS[export](tmp_path)
    keys = (
        "flips: [[toy/body, toy/foot]]\ncolors: {toy/foot: [1, 2, 3]}\nobjects: [toy, background]"
    )
    write_file(tmp_path / "classes.yml", keys + "\nparts: [toy/foot, toy/body, background]")
    dataset = open_dataset(tmp_path)
    parts = dataset.labels.parts
    assert (parts.background, parts.mirrored, parts.colors[0]) == (2, (1, 0, 2), (1, 2, 3))
    assert_has_scene(dataset, train=[0])
    write_file(
        tmp_path / "classes.yml", "objects: [background, toy]\nparts: [background, toy/body]"
    )
    with pytest.raises(UserError, match="does not list the class 'foot'"):
        open_dataset(tmp_path)


def test_a_class_file_may_omit_the_class_lists(tmp_path):
    write_file(write_coco(tmp_path, [0]) / "classes.yaml", "connected: [toy]")
    assert open_dataset(tmp_path).labels.connected == (1,)


def test_an_ambiguous_name_is_refused(tmp_path):
    text = "objects: [background, a, b]\nparts: [background, a/body, b/body, a/foot]"
    write_file(write_labelme(tmp_path, [0]) / "classes.yaml", text)
    with pytest.raises(UserError, match="'body' may be any of a/body, b/body"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("order", [1, -1])
def test_datasets_merge_by_class_name(tmp_path, order):
    base = write_masks(write_masks(tmp_path / "base", [0, 1]), [2], "val")
    reordered = [("toy/hat", ""), ("toy/foot", ""), ("toy/body", "")]
    batch = write_coco(tmp_path / "batch", [1], categories=reordered)
    flat = write_labelme(tmp_path / "flat", [3])
    dataset = open_dataset(*[base, batch, flat][::order])
    assert_has_scene(dataset, train=[0, 1, 1, 3], val=[2])
    parts = dataset.labels.parts
    assert sorted(parts.names) == [*TOY_PARTS, "toy/hat"] and len(set(parts.colors)) == 4
    assert len({record["image_id"] for record in dataset.splits["train"]}) == 4
    if order == 1:
        assert parts.names[:3] == TOY_PARTS


def test_merging_keeps_ignored_pixels_and_explicit_flips(tmp_path):
    parts = ["toy/left arm", "toy/right arm", "background"]
    base = write_masks(tmp_path / "base", [0], parts=parts, flips=[])
    write_file(base / "parts/train/0.png", np.uint8([[0, 1, 2, 255]]))
    names = [*parts[:2], "toy/body", "toy/foot", "toy/left ear", "toy/right ear"]
    dataset = open_dataset(
        base, write_coco(tmp_path / "b", [1], categories=[(n, "") for n in names])
    )
    assert read_first_maps(dataset)["parts"].tolist() == [[0, 1, 2, 7]]
    assert dataset.labels.parts.flip_pairs == [("toy/left ear", "toy/right ear")]


def test_a_later_dataset_replaces_the_labels_of_the_same_file(tmp_path):
    write_masks(tmp_path, [0, 1])
    write_coco(tmp_path, [1], "corrected.json", "images/train", shapes=lambda i: get_boxes(i)[:1])
    dataset = open_dataset(tmp_path, tmp_path / "corrected.json")
    assert [r["masks"].read(dataset.labels)["parts"].max() for r in dataset.splits["train"]] == [
        2,
        1,
    ]


def test_implied_objects_do_not_contradict_labeled_ones(tmp_path):
    labeled = write_coco(
        tmp_path / "a", [0], categories=[*QUALIFIED, ("toy", "")], shapes=add_object_shape()
    )
    dataset = open_dataset(write_coco(tmp_path / "b", [1]), labeled)
    assert set(read_first_maps(dataset)["object_instances"].flat) == {0, UNKNOWN_INSTANCE}


@pytest.mark.parametrize("spelling", ["TOY", "toy.", "\uff54oy"])
def test_two_spellings_of_a_name_are_refused(tmp_path, spelling):
    write_coco(tmp_path, [0], categories=[("body", "toy"), ("foot", spelling)])
    with pytest.raises(UserError, match=f"toy, {spelling} are spelled almost alike"):
        open_dataset(tmp_path)
