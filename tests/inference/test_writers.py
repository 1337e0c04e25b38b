"""`annotations.json`, `regions.csv` and the instance maps, from constructed results."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as mask_utils
from pycocotools.coco import COCO

from compositor_d2.data.readers import open_dataset
from compositor_d2.inference.manifest import PredictionManifest
from compositor_d2.inference.output_directory import OutputDirectory
from compositor_d2.inference.polygons import trace_polygons
from compositor_d2.inference.segmentation import Segmentation
from compositor_d2.inference.sources import Source
from compositor_d2.inference.writers import ResultWriter
from compositor_d2.structures.instances import InstanceSet
from compositor_d2.structures.label_space import LEVELS, LabelSpace

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

LABELS = LabelSpace.from_names(
    ["car", "=1+1", "background"], ["car/door", "car/wheel", "background"]
)


@pytest.fixture
def result():
    """Two touching cars with a door each, a wheel on the left one, and an object without parts."""
    parts, objects = np.full((2, 60, 100), 2, np.uint8)
    objects[10:50, 10:70], objects[10:30, 80:95] = 0, 1
    parts[10:30, 10:70], parts[35:45, 15:25] = 0, 1
    confidence = np.tile(np.linspace(0, 0.99, 100, dtype=np.float32), (60, 1))
    image = np.zeros((60, 100, 3), np.uint8)
    return Segmentation(parts, objects, image, LABELS, None, dict.fromkeys(LEVELS, confidence))


def add_instances(result):
    object_ids, part_ids = np.zeros((2, 60, 100), np.int32)
    object_ids[10:50, 10:40], object_ids[10:50, 40:70], object_ids[10:30, 80:95] = 1, 2, 3
    part_ids[10:30, 10:40], part_ids[10:30, 40:70], part_ids[35:45, 15:25] = 1, 2, 3
    scores = np.array([0.9, 0.8, 0.7])
    sets = {
        "objects": InstanceSet.from_id_map(object_ids, np.array([0, 0, 1]), scores),
        "parts": InstanceSet.from_id_map(
            part_ids, np.array([0, 0, 1]), scores, np.array([0, 1, 0])
        ),
    }
    return replace(result, instance_sets=sets)


def write_results(directory, result, names=("a.png",), min_score=0):
    """Return the COCO file and the rows of the table."""
    sources = [Source(Path(name), name, Path(name).stem) for name in names]
    writer = ResultWriter(OutputDirectory(directory), True, min_score)
    with writer.open(sources, PredictionManifest("", {}, {}, False, False, {}, {}), result.labels):
        for source in sources:
            writer.append(writer.save(source, None, result))
    with (directory / "regions.csv").open(newline="") as file:
        return COCO(directory / "annotations.json"), list(csv.reader(file))[1:]


def test_instances_are_linked_to_their_parents(result, tmp_path):
    result = add_instances(result)
    coco, rows = write_results(tmp_path, result, ["a.png", "@b.png"])
    assert [",".join(row[:10]) for row in rows[6:]] == [
        "'@b.png,1,,car,0.9000,1200,10,10,40,50",
        "'@b.png,2,,car,0.8000,1200,40,10,70,50",
        "'@b.png,3,,'=1+1,0.7000,300,80,10,95,30",
        "'@b.png,4,1,car/door,0.9000,600,10,10,40,30",
        "'@b.png,5,2,car/door,0.8000,600,40,10,70,30",
        "'@b.png,6,1,car/wheel,0.7000,100,15,35,25,45",
    ]
    assert [
        (x["id"], x.get("parent_id"), coco.cats[x["category_id"]]["name"], x["score"], x["bbox"])
        for x in coco.imgToAnns[2]
    ] == [
        (7, None, "car", 0.9, [10, 10, 30, 40]),
        (8, None, "car", 0.8, [40, 10, 30, 40]),
        (9, None, "=1+1", 0.7, [80, 10, 15, 20]),
        (10, 7, "car/door", 0.9, [10, 10, 30, 20]),
        (11, 8, "car/door", 0.8, [40, 10, 30, 20]),
        (12, 7, "car/wheel", 0.7, [15, 35, 10, 10]),
    ]
    assert np.array_equal(coco.annToMask(coco.anns[8]), result.instances[1].mask)


def test_without_instances_each_class_has_its_mean_confidence(result, tmp_path):
    coco, rows = write_results(tmp_path, result, min_score=0.3)  # the wheel has 0.195
    assert [",".join(row[:10]) for row in rows] == [
        "a.png,,,car,0.3950,2400,10,10,70,50",
        "a.png,,,'=1+1,0.8700,300,80,10,95,30",
        "a.png,,,car/door,0.3950,1200,10,10,70,30",
    ]
    assert [x["score"] for x in coco.anns.values()] == [0.395, 0.87, 0.395]
    assert not (tmp_path / "instances").exists()


def test_an_object_that_its_parts_imply_has_no_polygon(result, tmp_path):
    result = replace(result, objects=np.where(result.parts == 2, 2, 0).astype(np.uint8))
    coco, _ = write_results(tmp_path, result)
    names = [coco.cats[x["category_id"]]["name"] for x in coco.anns.values()]
    assert names == ["car/door", "car/wheel"]


@pytest.mark.parametrize("count", [254, 300])
def test_instance_maps_keep_every_id(result, tmp_path, count):
    ids = (np.arange(6000, dtype=np.int32) // 10 % (count + 1)).reshape(60, 100)
    objects = InstanceSet.from_id_map(ids, np.zeros(count, int), np.ones(count))
    write_results(tmp_path, replace(result, instance_sets={"objects": objects}))
    assert np.array_equal(Image.open(tmp_path / "instances/a.png"), ids)


@pytest.mark.parametrize("has_instances", [False, True])
@pytest.mark.parametrize("is_exported", [False, True])
def test_the_coco_output_reads_back(result, tmp_path, has_instances, is_exported):
    result = add_instances(result) if has_instances else result
    write_results(tmp_path / "out", result)
    path = tmp_path / "out/annotations.json"
    if is_exported:  # labeling tools keep only the names and the polygons
        content = json.loads(path.read_text())
        for entry in (*content["categories"], *content["annotations"]):
            for key in ("supercategory", "parent_id", "score"):
                entry.pop(key, None)
        (path := tmp_path / "export/result.json").parent.mkdir()
        path.write_text(json.dumps(content))
    Image.fromarray(result.image).save(path.with_name("a.png"))
    dataset = open_dataset(path.parent)
    (record,) = (record for records in dataset.splits.values() for record in records)
    maps = record["masks"].read(dataset.labels, instances=True)
    for level, expected in result.maps.items():
        assert set(dataset.labels[level].names) == set(LABELS[level].names)
        names = np.array([*dataset.labels[level].names, "ignored"])[maps[level]]
        assert np.array_equal(names, np.array(LABELS[level].names)[expected])
    assert len(np.unique(maps["object_instances"])) == (4 if has_instances else 3)


def test_groups_and_implied_objects_read_back(result, tmp_path):
    labels = LabelSpace.from_names(
        ["car", "bus", "sign", "background"],
        ["vehicle/door", "sign/post", "background"],
        {"vehicle": ["car", "bus"]},
    )
    objects = np.choose(result.parts, [1, 2, 3]).astype(np.uint8)
    result = replace(result, objects=objects, labels=labels)
    coco, _ = write_results(tmp_path, result)
    assert [coco.cats[x["category_id"]]["supercategory"] for x in coco.anns.values()] == [
        "bus",
        "vehicle",
        "sign",
    ]
    Image.fromarray(result.image).save(tmp_path / "a.png")
    dataset = open_dataset(tmp_path)
    maps = dataset.splits["train"][0]["masks"].read(dataset.labels)
    assert dataset.labels == labels
    assert np.array_equal(maps["objects"], objects) and np.array_equal(maps["parts"], result.parts)


def rasterize_polygons(polygons, size):
    rles = mask_utils.frPyObjects([polygon.ravel().tolist() for polygon in polygons], *size)
    return mask_utils.decode(mask_utils.merge(rles)) > 0


def test_a_polygon_keeps_its_holes_and_drops_specks():
    expected = np.zeros((300, 400), bool)
    expected[30:230, 50:350] = True
    expected[100:120, 100:120] = expected[120:150, 300:340] = False
    mask = expected.copy()
    mask[5:11, 5:11], mask[50:53, 60:63] = True, False
    (polygon,) = trace_polygons(mask, (0, 0), mask.size)
    assert np.array_equal(rasterize_polygons([polygon], mask.shape), expected)


@pytest.mark.parametrize("scale", [1, 8])
@pytest.mark.parametrize("seed", range(4))
def test_polygons_are_accurate_with_few_vertices_at_any_resolution(seed, scale):
    noise = np.random.default_rng(seed).normal(size=(6, 8))
    mask = cv2.resize(noise, (320 * scale, 240 * scale), interpolation=cv2.INTER_CUBIC) > 0.6
    polygons = trace_polygons(mask, (0, 0), mask.size)
    drawn = rasterize_polygons(polygons, mask.shape)
    assert (drawn & mask).sum() / (drawn | mask).sum() > 0.95
    assert max(map(len, polygons)) < 100


def test_overlapping_runs_record_each_others_files(tmp_path):
    first, second = OutputDirectory(tmp_path), OutputDirectory(tmp_path)
    manifest = PredictionManifest("", {}, {}, False, False, {}, {})
    with first.record(manifest), second.record(manifest):
        for directory, name in [(first, "a.png"), (second, "b.png")]:
            with directory.write(name) as path:
                path.write_text(name)
    assert list(PredictionManifest.read(tmp_path).files) == ["a.png", "b.png"]
