"""The instance loss and the grouping, on instance maps that are constructed from the answer."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from compositor_d2.layers import affinity
from compositor_d2.modeling.losses.instance_loss import compute_instance_loss
from compositor_d2.modeling.postprocessing.instance_grouping import group_instances
from compositor_d2.structures.instances import InstanceSet
from compositor_d2.structures.label_space import LabelSpace

LABELS = LabelSpace.from_names(
    ["background", "car", "bus"], ["background", "car/wheel", "car/door"]
)


def build_ideal_maps(ids, stride=1):
    """Every cell points at the center of the nearest instance."""
    cells = ids[stride // 2 :: stride, stride // 2 :: stride]
    positions = np.indices(cells.shape)
    centers = np.array(ndimage.center_of_mass(cells > 0, cells, range(1, cells.max() + 1)))
    nearest = cells[tuple(ndimage.distance_transform_edt(cells == 0, return_indices=True)[1])]
    maps = torch.zeros(affinity.CHANNEL_COUNT, *cells.shape)
    maps[affinity.OFFSET] = torch.from_numpy(centers[nearest - 1].transpose(2, 0, 1) - positions)
    maps[affinity.QUALITY] = 6
    return maps


def group(objects, object_maps, parts=None, part_maps=None):
    label_maps = {"objects": objects} | ({} if parts is None else {"parts": parts})
    maps = {"objects": object_maps} | ({} if part_maps is None else {"parts": part_maps})
    label_maps = {level: torch.from_numpy(ids).short() for level, ids in label_maps.items()}
    confidence = {level: torch.full(object_maps.shape[1:], 0.9) for level in label_maps}
    return group_instances(maps, label_maps, confidence, LABELS)


def assert_same_partition(actual, expected, tolerance=0.0):
    pairs, counts = np.unique(actual.astype(np.int64) * 10**6 + expected, return_counts=True)
    assert actual.max() == expected.max()
    assert np.sort(counts)[::-1][: expected.max() + 1].sum() >= (1 - tolerance) * expected.size
    assert len(pairs) == len(np.unique(expected)) or tolerance


@pytest.mark.parametrize("seed", range(3))
def test_affinities_equal_their_definition(seed):
    seeds, cells = torch.randn(2, 7, 21, generator=torch.Generator().manual_seed(seed))
    difference = cells[None] - seeds[:, None]
    spatial = (difference[..., :2] / seeds[:, None, 2:4].exp()).square().sum(2)
    expected = affinity.MAX_AFFINITY - spatial - difference[..., 5:].square().sum(2)
    torch.testing.assert_close(
        affinity.compute_affinities(seeds, cells), expected, atol=1e-3, rtol=1e-4
    )


def test_hundreds_of_touching_objects_are_all_separated():
    ids = np.arange(1, 301).reshape(15, 20).repeat(20, 0).repeat(20, 1)
    actual = group(np.ones_like(ids), build_ideal_maps(ids, 4))["objects"]
    assert_same_partition(actual.ids, ids, tolerance=0.001)
    assert (actual.classes == 1).all() and (actual.scores > 0.8).all()


def test_an_embedding_separates_objects_whose_centers_coincide():
    ids = np.ones((30, 30), int)
    ids[9:21, 9:21] = 2
    maps = build_ideal_maps(ids)
    assert len(group(np.ones_like(ids), maps)["objects"]) == 1
    maps[-1] = torch.from_numpy(4.0 * ids)
    assert_same_partition(group(np.ones_like(ids), maps)["objects"].ids, ids)


def test_two_wheels_are_two_parts_and_a_divided_door_is_one():
    cars, parts, part_ids = np.zeros((3, 24, 64), int)
    for car, left in enumerate((0, 32)):
        cars[2:22, left : left + 32] = car + 1
        parts[16:22, left : left + 16], parts[2:10, left + 2 : left + 22] = 1, 2
        part_ids[16:22, left : left + 16] = 3 * car + np.repeat([1, 2], 8)
        part_ids[2:10, left + 2 : left + 22] = 3 * car + 3
        parts[2:10, left + 10 : left + 13] = part_ids[2:10, left + 10 : left + 13] = 0
    arguments = (cars > 0).astype(int), build_ideal_maps(cars), parts
    actual = group(*arguments, build_ideal_maps(part_ids))
    assert_same_partition(actual["parts"].ids, part_ids)
    for row, parent in enumerate(actual["parts"].parents):
        assert (actual["objects"].ids[actual["parts"].ids == row + 1] == parent + 1).all()
    assert actual["parts"].scores == pytest.approx(0.85, abs=0.01)  # 1 / (1 + e^0.9 / 9^1.2)
    # Without labels of part instances, a class is one part of each object.
    assert sorted(group(*arguments)["parts"].areas) == [96, 96, 136, 136]


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (97, 61)])
def test_random_maps_give_consistent_instances_at_any_size(size):
    rng = np.random.default_rng(size)
    objects, parts = rng.integers(0, 3, (2, *size))
    maps = torch.from_numpy(rng.normal(0, 0.3, (21, 8, 10))).float()
    maps[affinity.QUALITY] += 3
    for level, actual in group(objects, maps, parts, maps).items():
        label_map, is_instance = {"objects": objects, "parts": parts}[level], actual.ids > 0
        assert (actual.classes[actual.ids[is_instance] - 1] == label_map[is_instance]).all()
        assert (np.diff(actual.scores) <= 0).all() and actual.areas.sum() == is_instance.sum()


def test_an_instance_set_is_sorted_by_score_with_exclusive_boxes():
    ids = np.array([[1, 1, 0], [0, 3, 3], [0, 3, 0]])
    actual = InstanceSet.from_id_map(ids, np.array([5, 6, 7]), np.array([0.2, 0.9, 0.5]))
    assert actual.classes.tolist() == [7, 5] and actual.areas.tolist() == [3, 2]
    assert actual.boxes.tolist() == [[1, 1, 3, 3], [0, 0, 2, 1]]
    assert actual.ids.tolist() == [[2, 2, 0], [0, 1, 1], [0, 1, 0]]


def test_the_loss_prefers_the_answer_and_ignores_unknown_cells(device):
    ids = np.zeros((16, 24), int)
    ids[:12, :12], ids[:12, 12:] = 1, 2
    ideal, merged = build_ideal_maps(ids), build_ideal_maps((ids > 0).astype(int))

    def compute_loss(maps, ids=ids):
        ids = torch.from_numpy(ids)[None].short().to(device)
        return compute_instance_loss(maps[None].to(device), ids, torch.ones_like(ids)).item()

    assert compute_loss(ideal) < 0.1 and compute_loss(merged) > 1
    changed = ideal.clone()
    changed[:, 12:] = 3
    assert compute_loss(changed) == pytest.approx(compute_loss(ideal))
    assert compute_loss(ideal, 0 * ids) == 0
