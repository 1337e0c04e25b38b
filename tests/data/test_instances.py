"""Instance ground truth, from mask files and from shapes."""

import time

import numpy as np
import pytest
from matplotlib.path import Path as Polygon
from pycocotools import mask as mask_utils

from compositor_d2.data.formats.annotations import Annotation, AnnotationRasterizer
from compositor_d2.data.formats.outlines import Outline, decode_window, encode_patch
from compositor_d2.data.readers import open_dataset
from compositor_d2.errors import UserError
from compositor_d2.structures.instances import UNKNOWN_INSTANCE
from compositor_d2.structures.label_space import LEVELS, LabelSpace
from tests.data.exports import (
    HEIGHT,
    draw_parts,
    read_first_maps,
    to_points,
    write_coco,
    write_file,
    write_labelme,
    write_masks,
    write_voc,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

LABELS = LabelSpace.from_names(["background", "toy"], ["background", "toy/foot"])
CATEGORIES = [("foot", "toy"), ("toy", "toy")]


def read_row(root, *shapes):
    """Return row 0 of the maps of full-height shapes, each (name, left, right, extra keys...)."""
    boxes = [(name, (left, 0, right, HEIGHT), *extra) for name, left, right, *extra in shapes]
    write_coco(root, [0], categories=CATEGORIES, shapes=lambda _: boxes)
    return {key: ids[0].tolist() for key, ids in read_first_maps(open_dataset(root)).items()}


def test_a_part_belongs_to_the_object_that_covers_most_of_it(tmp_path):
    row = read_row(
        tmp_path, ("toy", 0, 6), ("toy", 6, 10), ("foot", 0, 2), ("foot", 4, 7), ("foot", 11, 12)
    )
    assert row["object_instances"][:12] == [1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 0, UNKNOWN_INSTANCE]
    assert row["part_instances"][:12] == [3, 3, 0, 0, 4, 4, 4, 0, 0, 0, 0, 5]
    assert row["objects"][:12] == [1] * 10 + [0, 1]


def test_parent_id_overrides_coverage_and_an_object_never_hides_its_part(tmp_path):
    row = read_row(tmp_path, ("toy", 0, 6), ("toy", 6, 8), ("foot", 2, 7, {"parent_id": 2}))
    assert row["object_instances"][:8] == [1, 1, 2, 2, 2, 2, 2, 2]
    assert row["parts"][:8] == [0, 0, 1, 1, 1, 1, 1, 0]


def test_a_crowd_has_its_class_and_unknown_instances(tmp_path):
    row = read_row(tmp_path, ("foot", 0, 2, {"iscrowd": 1}), ("foot", 2, 3))
    assert row["parts"][:4] == [1, 1, 1, 0]
    assert row["part_instances"][:4] == [UNKNOWN_INSTANCE, UNKNOWN_INSTANCE, 2, 0]
    read_row(tmp_path, ("foot", 0, 2, {"iscrowd": 1}))
    assert open_dataset(tmp_path).instance_levels == ()


def test_without_object_shapes_nearby_parts_form_one_object(tmp_path):
    ids = read_row(tmp_path, ("foot", 0, 5), ("foot", 7, 12), ("foot", 30, 48))["object_instances"]
    assert ids[0] == ids[7] != ids[30] and {ids[0], ids[30]}.isdisjoint({0, UNKNOWN_INSTANCE})


def test_labelme_groups_join_shapes_into_parts_and_parts_into_objects(tmp_path):
    entries = [
        ("body", 0, 1),
        ("body", 2, 1),
        ("foot", 3, 1),
        ("foot", 4, 2),
        ("__ignore__", 5, None),
    ]
    shapes = [
        {
            "label": name,
            "points": [[x, 0], [x + 1, 9]],
            "group_id": group,
            "shape_type": "rectangle",
        }
        for name, x, group in entries
    ]
    maps = read_first_maps(open_dataset(write_labelme(tmp_path, [0], shapes)))
    assert maps["parts"][0, :6].tolist() == [1, 0, 1, 2, 2, 3]
    assert maps["part_instances"][0, :6].tolist() == [1, 0, 1, 2, 3, UNKNOWN_INSTANCE]
    objects = maps["object_instances"][0]
    assert objects[0] == objects[2] == objects[3] != objects[4]


def test_voc_object_masks_give_part_instances(tmp_path):
    colors = np.uint8([(0, 0, 0), (9, 0, 0), (0, 9, 0)])
    write_file(write_voc(tmp_path, train=[0]) / "SegmentationObject/0.png", colors[draw_parts(0)])
    maps = read_first_maps(open_dataset(tmp_path))
    assert [len(np.unique(maps[key])) for key in ("part_instances", "object_instances")] == [3, 2]
    assert ((maps["object_instances"] > 0) == (draw_parts(0) > 0)).all()


@pytest.mark.parametrize(
    ("dtype", "unknown", "largest"), [(np.uint8, 255, 254), (np.uint16, 65535, 255)]
)
def test_instance_masks(tmp_path, dtype, unknown, largest):
    write_masks(tmp_path, [0, 1])
    write_file(tmp_path / "instances/train/0.png", dtype([0, largest, unknown])[draw_parts(0)])
    dataset = open_dataset(tmp_path)
    first, second = (record["masks"] for record in dataset.splits["train"])
    ids = first.read(dataset.labels, instances=True)["object_instances"]
    assert dataset.instance_levels == ("objects",) and ids.dtype == np.uint16
    assert (ids == np.array([0, largest, UNKNOWN_INSTANCE])[draw_parts(0)]).all()
    assert set(first.read(dataset.labels)) == set(second.read(dataset.labels, True)) == set(LEVELS)
    assert "1.png" in dataset.format_notes()[-1]


def test_an_instance_id_that_is_reused_for_another_class_is_refused(tmp_path):
    write_masks(tmp_path, [0], objects=["background", "a", "b"], parts=["background", "a/x", "b/x"])
    write_file(tmp_path / "instances/train/0.png", np.minimum(draw_parts(0), 1))
    with pytest.raises(UserError, match="instance id 1 covers 'a' and 'b'"):
        open_dataset(tmp_path).verify()


@pytest.mark.parametrize("seed", range(20))
def test_windows_and_patches_agree_with_pycocotools(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 300, 2).tolist()
    patch = rng.random(rng.integers(1, 40, 2)).repeat(9, 0).repeat(9, 1) < rng.choice([0.5, 1])
    patch[0, 0] = True
    left, top = int(rng.integers(width)), int(rng.integers(height)) * (seed % 2)
    expected = np.pad(patch, ((top, height), (left, width)))[:height, :width]
    rle = Outline(rles=(encode_patch(patch, left, top, height, width),)).encode(height, width, "")
    assert (mask_utils.decode(rle) == expected).all()
    window, mask = decode_window(mask_utils.encode(np.asfortranarray(expected)))
    assert (mask == expected[window]).all() and mask.sum() == expected.sum()


@pytest.mark.parametrize("seed", range(8))
def test_a_polygon_covers_the_pixels_inside_it(seed):
    """Also where it leaves the image. Only pixels on its edge may go either way."""
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 7, endpoint=False) + rng.uniform(0, 0.5, 7)
    corners = (30, 20) + rng.uniform(8, 35, (7, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    annotation = Annotation("parts", 1, Outline((corners,)))
    actual = AnnotationRasterizer("", 40, 60, (annotation,)).read(LABELS)["parts"].ravel()
    centers = np.indices((40, 60))[::-1].reshape(2, -1).T + 0.5
    offsets = 0.4 * (np.indices((3, 3)).reshape(2, -1).T - 1)
    inside = np.array([Polygon(corners).contains_points(centers + offset) for offset in offsets])
    assert actual[inside.all(0)].all() and not actual[~inside.any(0)].any()
    assert inside.all(0).sum() > 100


def test_300_polygons_on_12_megapixels_take_under_a_fifth_of_a_second():
    boxes = [(x, y, x + 150, y + 150) for x in range(0, 4000, 200) for y in range(0, 3000, 200)]
    outlines = [Outline((np.array(to_points(box), float),)) for box in boxes]
    loader = AnnotationRasterizer(
        "", 3000, 4000, tuple(Annotation("parts", 1, o) for o in outlines)
    )
    durations = []
    for _ in range(3):
        start = time.thread_time()
        maps = loader.read(LABELS, instances=True)
        durations.append(time.thread_time() - start)
    assert np.count_nonzero(maps["part_instances"]) == 300 * 150**2
    assert min(durations) < 0.2
