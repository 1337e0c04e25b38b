"""The built-in benchmarks: on real `.mat` files, and on files generated in each layout."""

import json
import multiprocessing

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from compositor_d2.data.datasets import BUILTIN_DATASETS
from compositor_d2.data.datasets.pascal_labels import LabelSet
from compositor_d2.data.readers import open_dataset
from compositor_d2.errors import UserError

COUNTS = {
    "pascal_part_58": (58, 21),
    "pascal_part_108": (108, 21),
    "pascal_part_201": (201, 21),
    "pascal_part_compositor": (55, 17),
    "pascal_person_part": (7, 2),
}
VOC = "VOCdevkit/VOC2010"
WIDTH = 8


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path / "datasets"))
    return tmp_path / "datasets"


def write(path, content):
    """Text, or an image one row high."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        Image.fromarray(np.uint8([content])).save(path)


def read_all_maps(dataset):
    dataset.verify()
    records = [record for records in dataset.splits.values() for record in records]
    return {record["image_id"]: record["masks"].read(dataset.labels, True) for record in records}


def read_class_names(dataset, image_id, level="parts"):
    names = [*dataset.labels[level].names, "ignored"]
    return [names[i] for i in read_all_maps(dataset)[image_id][level][0]]


def write_raw(root, **images):
    """Each image is a list of (class, columns, {raw part: columns})."""

    def mask(columns):
        return np.isin([range(WIDTH)], columns).astype(np.uint8)

    def structs(rows, *fields):
        return np.array([rows], [(field, object) for field in fields]) if rows else np.zeros((0, 0))

    (root / "Annotations_Part").mkdir(parents=True)
    for image_id, objects in images.items():
        rows = [
            (name, mask(at), structs([(p, mask(c)) for p, c in parts.items()], "part_name", "mask"))
            for name, at, parts in objects
        ]
        anno = {"imname": image_id, "objects": structs(rows, "class", "mask", "parts")}
        savemat(root / "Annotations_Part" / f"{image_id}.mat", {"anno": anno})
        write(root / VOC / "JPEGImages" / f"{image_id}.jpg", [0] * WIDTH)
    write(root / VOC / "ImageSets/Main/train.txt", "\r\n".join(images))


@pytest.mark.parametrize("name", BUILTIN_DATASETS)
def test_missing_data_says_what_to_download_and_where(root, name):
    with pytest.raises(UserError, match=f"{name} was not found in {root}.*http"):
        open_dataset(name)


def test_the_converter_reproduces_pascal_person_part(real_data, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(real_data / "pascal_part_raw"))
    dataset = open_dataset("pascal_person_part")
    released = real_data / "pascal_person_part"
    assert dataset.labels.list_differences(open_dataset(released).labels) == []
    rendered = read_all_maps(dataset)
    assert len(rendered) == 8
    for split, records in dataset.splits.items():
        for image_id in (record["image_id"] for record in records):
            ground_truth = np.array(Image.open(released / "parts" / split / f"{image_id}.png"))
            assert (rendered[image_id]["parts"] == ground_truth).all()
            assert (rendered[image_id]["objects"] == (ground_truth > 0)).all()
            ids = np.array(Image.open(released / "instances" / split / f"{image_id}.png"))
            pairs = np.unique(
                [ids[ids < 255], rendered[image_id]["object_instances"][ids < 255]], axis=1
            )
            assert pairs.shape[1] == len(set(pairs[0])) == len(set(pairs[1]))


@pytest.mark.parametrize("name", list(COUNTS)[:4])
def test_all_real_annotations_render(real_data, monkeypatch, name):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(real_data))
    dataset = open_dataset(name)
    rendered = read_all_maps(dataset)
    # Two images show only a boat, or only furniture, which Compositor's set leaves out.
    assert len(rendered) == (16 if name == "pascal_part_compositor" else 18)
    assert all(len(np.unique(ids)) > 1 for maps in rendered.values() for ids in maps.values())
    statistics = dataset.get_statistics("val")
    assert statistics.inconsistent_pixel_count < statistics.pair_areas.sum() / 100


@pytest.mark.parametrize("name", COUNTS)
def test_raw_files_paint_at_the_size_of_their_image(real_data, name):
    label_set, raw = LabelSet.load(name), real_data / "pascal_part_raw"
    images = sorted((raw / VOC / "JPEGImages").iterdir())
    assert len(images) == 18
    for image in images:
        shape = Image.open(image).size[::-1]
        maps = label_set.paint(raw / "Annotations_Part" / f"{image.stem}.mat", shape)
        assert [ids.shape for ids in maps.values()] == 4 * [shape]


def test_class_tables():
    labels = {name: LabelSet.load(name).labels for name in COUNTS}
    assert {name: (len(v.parts), len(v.objects)) for name, v in labels.items()} == COUNTS
    assert labels["pascal_part_compositor"].parts.background == 54
    assert labels["pascal_part_58"].animate == (3, 8, 10, 12, 13, 15, 17)
    mirrored = labels["pascal_part_201"].parts.mirrored
    assert sum(i < j for i, j in enumerate(mirrored)) == 54
    assert (mirrored[3], mirrored[142], mirrored[195]) == (4, 154, 196)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pascal_part_58", "plate body body body wheel whole head background"),
        ("pascal_part_108", "side side ignored background wheel whole ignored background"),
        ("pascal_part_201", "plate side mirror body wheel whole eyebrow background"),
        ("pascal_part_compositor", "body body mirror background wheel background head background"),
        ("pascal_person_part", "background " * 6 + "head background"),
    ],
)
def test_painting_rules(root, name, expected):
    table = ("table", [5], {})
    scene = [
        ("car", [0, 1, 2], {"fliplate": [0], "frontside": [0, 1], "leftmirror": [2]}),
        ("bicycle", [3, 4], {"fwheel": [4]}),
        table,
        ("person", [6, 7], {"lebrow": [6]}),
    ]
    write_raw(root, scene=scene, furniture=[table])
    dataset = open_dataset(name)
    last_words = [part.replace("/", " ").split()[-1] for part in read_class_names(dataset, "scene")]
    assert last_words == expected.split()
    objects = read_class_names(dataset, "scene", "objects")
    assert objects[7] == ("background" if name == "pascal_person_part" else "person")
    assert ("furniture" in read_all_maps(dataset)) == (objects[5] == "diningtable")


def test_raw_files_give_object_and_part_instances(root):
    person = {"head": [0, 1], "leye": [1], "llleg": [2], "lfoot": [3], "rlleg": [4]}
    write_raw(
        root, a=[("person", range(5), person), ("car", [5, 6, 7], {"wheel_1": [5], "wheel_2": [6]})]
    )
    dataset = open_dataset("pascal_part_58")
    maps = dataset.splits["train"][0]["masks"].read(dataset.labels, instances=True)
    assert maps["object_instances"].tolist() == [[1, 1, 1, 1, 1, 2, 2, 2]]
    assert maps["part_instances"].tolist() == [[1, 1, 2, 2, 3, 4, 5, 0]]


def test_conversion_resumes_and_happens_once(root, tmp_path):
    write_raw(root, **{stem: [("cat", [0], {"head": [0]})] for stem in "abc"})
    damaged = root / "Annotations_Part/c.mat"
    whole = damaged.read_bytes()
    damaged.write_bytes(whole[:200])
    with pytest.raises(UserError, match=r"c\.mat: cannot be read"):
        open_dataset("pascal_part_58")
    damaged.write_bytes(whole)
    (root / "Annotations_Part/a.mat").unlink()  # already converted, so not read again
    assert list(read_all_maps(open_dataset("pascal_part_58"))) == ["a", "b", "c"]
    damaged.unlink()
    assert read_class_names(open_dataset("pascal_part_58"), "c")[0] == "cat/head"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_several_processes_convert_together(root):
    write_raw(root, **{f"i{i}": [("cat", [i % 8], {"head": [i % 8]})] for i in range(24)})
    with multiprocessing.get_context("fork").Pool(3) as pool:
        for dataset in pool.map(open_dataset, ["pascal_part_58"] * 3):
            found = {k: maps["parts"].argmax() for k, maps in read_all_maps(dataset).items()}
            assert found == {f"i{i}": i % 8 for i in range(24)}


@pytest.mark.parametrize(
    ("name", "images", "parts", "objects", "listing"),
    [
        ("pascal_part_201", "F/JPEGImages", "F/GT_part_201", "F/object", "F/val.txt"),
        ("pascal_part_108", f"{VOC}/JPEGImages", "GT_part_108", None, "val.txt"),
        ("pascal_part_58", "B/img", "B/GT_part", None, "B/val.txt"),
        ("pascal_part_58", "G/d/RGB", "G/d/label58/gray/all", "G/d/label21", "G/d/val.txt"),
        (
            "pascal_part_compositor",
            "C/JPEGImages/val",
            "C/annotations/val",
            "C/annotations/val_whole",
            "unused.txt",
        ),
        (
            "pascal_person_part",
            f"{VOC}/JPEGImages",
            "P/pascal_person_part_gt",
            None,
            "P/pascal_person_part_trainval_list/val_id.txt",
        ),
    ],
)
def test_released_masks_come_before_raw_ones(root, name, images, parts, objects, listing):
    write_raw(root, raw=[("person", [0], {"head": [0]})])
    write(root / images / "a.jpg", [0, 0])
    write(root / images / "unlabeled.jpg", [0, 0])
    write(root / parts / "a.png", [2, 255])
    write(root / listing, "a\n")
    if objects:
        write(root / objects / "a.png", [1, 1])
    maps = read_all_maps(open_dataset(name))
    assert list(maps) == ["a"]
    assert maps["a"]["parts"].tolist() == [[2, COUNTS[name][0]]]
    assert maps["a"]["objects"].tolist() == [[1, 1 if objects else COUNTS[name][1]]]


def test_partimagenet_takes_its_object_ids_from_the_masks(root):
    directory = root / "PartImageNet_Seg/PartImageNet"

    def add(split, stem, part, whole):
        write(directory / "images" / split / f"{stem}.JPEG", [0, 0])
        write(directory / "annotations" / split / f"{stem}.png", [part, 40])
        write(directory / "annotations" / split / f"{stem}.json", "{}")
        write(directory / "annotations" / f"{split}_whole" / f"{stem}.png", [whole, 158])

    add("train", "n02129604_1", 40, 158)
    add("train", "n02129604_2", 0, 0)
    add("test", "n01440764_1", 9, 157)
    dataset = open_dataset("partimagenet")
    labels = dataset.labels
    assert read_class_names(dataset, "n02129604_2") == ["quadruped/head", "background"]
    assert read_class_names(dataset, "n02129604_2", "objects") == ["tiger", "background"]
    assert read_class_names(dataset, "n01440764_1", "objects") == ["tench", "background"]
    assert labels.hierarchy.shape == (41, 159)
    assert labels.hierarchy[[0, 9]][:, [0, 157]].tolist() == [[True, False], [False, True]]
    assert 0 in labels.connected
    add("val", "n01443537_1", 9, 157)
    with pytest.raises(UserError, match="has the object id of n01440764"):
        open_dataset("partimagenet")


def test_partimagenet_ood(root):
    name = "n04252225_1.JPEG"
    write(root / "partimagenet/val/n04252225" / name, [0, 0, 0])
    polygons = {0: [[0, 0, 1, 0, 1, 1, 0, 1], [0, 0, 3, 1]], 25: [[1, 0, 2, 0, 2, 1, 1, 1]]}
    document = {
        "images": [{"id": 0, "file_name": name, "width": 3, "height": 1}],
        "categories": [{"id": i, "name": f"part {i}"} for i in range(40)],
        "annotations": [
            {"image_id": 0, "category_id": i, "segmentation": p} for i, p in polygons.items()
        ],
    }
    write(root / "partimagenet/val.json", json.dumps(document))
    dataset = open_dataset("partimagenet_ood")
    assert read_class_names(dataset, "n04252225_1") == ["quadruped/head", "car/tyre", "background"]
    assert read_class_names(dataset, "n04252225_1", "objects") == ["quadruped", "car", "background"]
