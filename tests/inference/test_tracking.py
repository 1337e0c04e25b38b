import numpy as np
import pytest

from compositor_d2.inference.tracking import InstanceTracker
from compositor_d2.structures.instances import InstanceSet


def build_instances(lefts, classes=None, scores=None):
    """Squares of 20 pixels. Without `scores`, they keep their order."""
    ids = np.zeros((20, 400), np.int32)
    for number, left in enumerate(lefts, 1):
        ids[:, left : left + 20] = number
    scores = np.ones(len(lefts)) if scores is None else scores
    return InstanceSet.from_id_map(ids, np.array(classes or [1] * len(lefts), int), scores)


@pytest.mark.parametrize("seed", range(3))
def test_ids_follow_moving_instances_whatever_their_order(seed):
    rng, tracker = np.random.default_rng(seed), InstanceTracker()
    lefts, history = np.arange(0, 250, 50), set()
    for _ in range(20):
        lefts = lefts + rng.integers(3, 7, len(lefts))
        instances = build_instances(lefts, scores=rng.random(len(lefts)))
        history.add(tuple(tracker.update(instances)[instances.boxes[:, 0].argsort()]))
    assert len(history) == 1 and sorted(history.pop()) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(("gap", "expected"), [(3, 1), (4, 2)])
def test_a_track_survives_max_age_frames_without_a_match(gap, expected):
    tracker = InstanceTracker(max_age=3)
    tracker.update(build_instances([0]))
    for _ in range(gap):
        assert len(tracker.update(build_instances([]))) == 0
    assert tracker.update(build_instances([2])).tolist() == [expected]


def test_another_class_or_position_starts_a_track():
    tracker = InstanceTracker()
    tracker.update(build_instances([0, 100]))
    assert tracker.update(build_instances([0, 200, 100], [2, 1, 1])).tolist() == [3, 4, 2]


def test_an_instance_keeps_its_id_while_it_passes_a_lost_track():
    tracker = InstanceTracker()
    tracker.update(build_instances([0, 24]))
    assert {tracker.update(build_instances([left]))[0] for left in range(4, 48, 4)} == {1}
