import cv2
import numpy as np
import pytest

from compositor_d2.data.datasets import synthetic
from compositor_d2.data.datasets.synthetic import (
    PART_COLORS,
    get_synthetic_directory,
    write_synthetic_dataset,
)
from compositor_d2.data.readers import open_dataset
from compositor_d2.utils.image_io import read_image_rgb


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return open_dataset(
        write_synthetic_dataset(tmp_path_factory.mktemp("generated"), train=60, val=4)
    )


@pytest.fixture(scope="module")
def scenes(dataset):
    return [
        (read_image_rgb(record["file_name"]), record["masks"].read(dataset.labels, instances=True))
        for record in dataset.splits["train"]
    ]


def test_is_a_valid_dataset_that_shows_every_class(dataset, scenes):
    dataset.verify()
    assert {split: len(rows) for split, rows in dataset.splits.items()} == {"train": 60, "val": 4}
    assert set(np.unique([maps["parts"] for _, maps in scenes])) == set(range(15))
    assert {len(np.unique(maps["objects"])) - 1 for _, maps in scenes} == {1, 2, 3}


def test_parts_lie_on_their_objects(dataset, scenes):
    for _, maps in scenes:
        assert dataset.labels.hierarchy[maps["parts"], maps["objects"]].all()
        assert np.array_equal(maps["parts"] > 0, maps["objects"] > 0)


def test_masks_line_up_with_the_color(dataset, scenes):
    for name, color in PART_COLORS.items():
        part = dataset.labels.parts.names.index(name)
        pixels = np.concatenate([image[maps["parts"] == part] for image, maps in scenes])
        assert abs(np.median(pixels, axis=0) - color).max() < 25, name


@pytest.mark.parametrize("left_name", ["robot/left arm", "butterfly/left wing"])
def test_figures_face_the_viewer_so_a_flip_with_swapped_labels_is_true(dataset, scenes, left_name):
    left = dataset.labels.parts.names.index(left_name)
    right = dataset.labels.parts.mirrored[left]
    columns = [[np.nonzero(maps["parts"] == i)[1] for i in (left, right)] for _, maps in scenes]
    offsets = [a.mean() - b.mean() for a, b in columns if a.size and b.size]
    assert len(offsets) > 10 and min(offsets) > 0


def test_the_seed_decides_and_splits_differ(tmp_path):
    def generate_images(name, seed):
        directory = write_synthetic_dataset(tmp_path / name, train=1, val=1, size=48, seed=seed)
        return [path.read_bytes() for path in sorted(directory.rglob("*.jpg"))]

    first = generate_images("a", 0)
    assert first == generate_images("b", 0)
    assert len({*first, *generate_images("c", 1)}) == 4


def test_the_default_is_written_once_and_atomically(tmp_path, monkeypatch):
    calls = []

    def write_few(directory, train, val):
        calls.append(write_synthetic_dataset(directory, 1, 1))
        if len(calls) == 1:
            raise KeyboardInterrupt

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(synthetic, "write_synthetic_dataset", write_few)
    with pytest.raises(KeyboardInterrupt):
        get_synthetic_directory()
    assert not any((tmp_path / "compositor_d2").iterdir())
    assert get_synthetic_directory() == get_synthetic_directory()
    assert len(calls) == 2
    open_dataset(get_synthetic_directory()).verify()


def test_objects_of_one_class_touch_and_stay_large(scenes):
    touching_count = 0
    for _, maps in scenes:
        ids = maps["object_instances"]
        assert np.array_equal(ids > 0, maps["objects"] > 0)
        assert np.bincount(ids.ravel()).min() > 700
        for class_id in np.unique(maps["objects"])[1:]:
            mask = maps["objects"] == class_id
            component_count = cv2.connectedComponents(mask.view(np.uint8))[0] - 1
            touching_count += component_count < len(np.unique(ids[mask]))
    assert touching_count > 5


def test_a_robot_has_two_leg_instances(dataset):
    counts, labels = dataset.get_statistics("train").instance_counts, dataset.labels
    robot_count = counts["objects"][labels.objects.names.index("robot")]
    assert counts["parts"][labels.parts.names.index("robot/leg")] == 2 * robot_count > 0
