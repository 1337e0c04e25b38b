import csv

import numpy as np
import pytest

from compositor_d2.data.datasets.synthetic import write_synthetic_dataset
from compositor_d2.data.formats.writing import write_classes, write_sample
from compositor_d2.data.readers import open_dataset
from compositor_d2.structures.instances import INSTANCE_KEYS, UNKNOWN_INSTANCE
from compositor_d2.structures.label_space import LEVELS, LabelSpace
from compositor_d2.utils.image_io import read_image_rgb
from compositor_d2_cli import main

CATS = LabelSpace.from_names(["Cat", "background"], ["Cat/body", "background"])
TOYS = LabelSpace.from_names(["background", "ball", "cat"], ["background", "ball/all", "cat/all"])
MAGENTA = (255, 0, 255)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_synthetic_dataset(tmp_path_factory.mktemp("figures"), train=6, val=10, size=64)


def write_dataset(root, labels, scenes, colors):
    """Each scene is one map for both levels; its image shows each id in its color."""
    for n, ids in enumerate(scenes):
        image = np.array(colors, np.uint8)[ids]
        write_sample(root, f"val/{n}", image, dict.fromkeys(LEVELS, ids), labels)
    write_classes(root, labels)
    return root


def draw_disk(shape, radius):
    y, x = np.indices(shape)
    return (np.hypot(y - shape[0] // 2, x - shape[1] // 2) < radius).astype(int)


@pytest.fixture
def toys(tmp_path):
    scenes = [draw_disk((50, 50), 20), 2 * draw_disk((50, 50), 20)]
    return write_dataset(tmp_path / "toys", TOYS, scenes, [(0, 0, 0), MAGENTA, (0, 255, 0)])


def write_cats(root, *scenes):
    return write_dataset(root / "cats", CATS, [1 - cat for cat in scenes], 2 * [(0, 0, 0)])


def occlude(data, output, *more, level=1):
    main([str(arg) for arg in ("occlude", data, "--level", level, "--output", output, *more)])
    with (output / "coverage.csv").open() as file:
        return list(csv.DictReader(file))


def read_val_maps(directory):
    dataset = open_dataset(directory)
    return [
        record["masks"].read(dataset.labels, instances=True) for record in dataset.splits["val"]
    ]


@pytest.mark.parametrize("level", [1, 2, 3])
def test_coverage_is_in_range_as_recorded_and_from_other_categories(data, tmp_path, level):
    rows = occlude(data, tmp_path / "out", "--hidden", "ignore", level=level)
    labels, occluded = open_dataset(data).labels, open_dataset(tmp_path / "out")
    occluded.verify()
    assert occluded.instance_levels == LEVELS
    assert occluded.labels == labels and list(occluded.splits) == ["val"]
    for row, before, after in zip(
        rows, read_val_maps(data), read_val_maps(tmp_path / "out"), strict=True
    ):
        covered, objects = after["parts"] == labels.parts.void, before["objects"] > 0
        fractions = covered[objects].mean(), covered[~objects].mean()
        assert 0.2 * level < fractions[0] < 0.2 * (level + 1)
        assert 0.2 * (level - 1) < fractions[1] < 0.2 * level
        assert (float(row["objects"]), float(row["rest"])) == pytest.approx(fractions, abs=1e-4)
        assert row["in_range"] == "True"
        assert all(np.array_equal(after[v][~covered], before[v][~covered]) for v in LEVELS)
        for key in INSTANCE_KEYS.values():
            assert np.array_equal(after[key], np.where(covered, UNKNOWN_INSTANCE, before[key]))
        present = {labels.objects.names[i] for i in np.unique(before["objects"])}
        assert present.isdisjoint(row["occluders"].split("; "))


@pytest.mark.parametrize(("hidden", "label"), [("background", 1), ("ignore", 2), ("unchanged", 0)])
def test_labels_change_exactly_where_the_image_does(toys, tmp_path, hidden, label):
    cat, out = draw_disk((90, 700), 40), tmp_path / "out"
    rows = occlude(write_cats(tmp_path, *4 * [cat]), out, "--occluders", toys, "--hidden", hidden)
    for n, (row, maps) in enumerate(zip(rows, read_val_maps(out), strict=True)):
        assert set(row["occluders"].split("; ")) == {"ball"}  # never a cat, in any letter case
        red = read_image_rgb(out / "images" / "val" / f"{n}.jpg")[..., 0]
        for ids in map(maps.get, LEVELS):
            assert (ids[(red > 60) & (cat == 1)] == label).all()
            assert np.mean(ids[(red < 60) & (cat == 1)] == 0) > 0.995


def test_images_that_cannot_fit_are_kept_and_marked(toys, tmp_path):
    scenes = (
        draw_disk((40, 40), 0),
        draw_disk((40, 40), 99),
        draw_disk((40, 40), 1),
        draw_disk((1, 1), 1),
    )
    rows = occlude(write_cats(tmp_path, *scenes), tmp_path / "out", "--occluders", toys, level=2)
    assert [row["in_range"] for row in rows] == ["True", "True", "False", "False"]
    assert rows[0]["objects"] == rows[1]["rest"] == ""


def test_a_file_name_is_no_formula_in_the_coverage_file(toys, tmp_path):
    data = write_cats(tmp_path, draw_disk((40, 40), 12))
    for path in list(data.glob("*/val/0.*")):
        path.rename(path.with_stem("=1+1"))
    assert occlude(data, tmp_path / "out", "--occluders", toys)[0]["image_id"] == "'=1+1"


def test_the_seed_decides(data, tmp_path):
    def files(name, seed):
        occlude(data, tmp_path / name, "--seed", seed, "--split", "train", "val")
        return [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.*"))]

    first = files("a", 1)
    assert len(first) == 2 + 5 * 16
    assert first == files("b", 1) != files("c", 2)


def test_nothing_is_overwritten(data):
    before = sorted(data.rglob("*"))
    with pytest.raises(SystemExit, match="did not write it"):
        occlude(data, data)
    assert sorted(data.rglob("*")) == before


def test_one_category_needs_a_second_dataset_and_leaves_nothing_behind(tmp_path):
    with pytest.raises(SystemExit, match="--occluders"):
        occlude(write_cats(tmp_path, draw_disk((40, 40), 12)), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["cats"]


@pytest.mark.parametrize("more_parts", [0, 300])
def test_any_label_space_and_its_ignored_pixels_are_written_faithfully(tmp_path, more_parts):
    parts = ["pet/head", "pet/left ear", "pet/right ear", "1/a/b", "1/é, x"]
    labels = LabelSpace.from_names(
        ["no", "dog", "1", "Background"],
        [*parts, *(f"dog/{i}" for i in range(more_parts)), "background"],
        groups={"pet": ["no", "dog"]},
        connected=["pet"],
        animate=["dog"],
        flips=[["1/a/b", "1/é, x"]],
        colors={"dog": [1, 2, 3]},
    )
    maps = {v: np.array([[0, labels[v].background, labels[v].void]]) for v in LEVELS}
    write_sample(tmp_path, "val/sub/a.b", np.zeros((1, 3, 3), np.uint8), maps, labels)
    write_classes(tmp_path, labels)
    assert open_dataset(tmp_path).labels == labels
    np.testing.assert_equal(read_val_maps(tmp_path), [maps])
