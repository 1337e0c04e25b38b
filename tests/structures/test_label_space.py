import json

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from compositor_d2.data.formats.class_file import read_class_file
from compositor_d2.data.formats.writing import write_classes
from compositor_d2.data.merging import merge_label_spaces
from compositor_d2.errors import UserError
from compositor_d2.structures.colors import get_distinct_color
from compositor_d2.structures.label_space import MAX_CLASSES, LabelSpace

OBJECTS = ["cat", "dog", "car", "background"]
PARTS = ["animal/head", "car/left door", "car/right door", "background"]
GROUPS = {"animal": ["cat", "dog"]}


def test_hierarchy_with_groups_and_background_last():
    labels = LabelSpace.from_names(OBJECTS, PARTS, GROUPS, connected=["animal"], animate=["dog"])
    assert labels.hierarchy.tolist() == [[1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0], [1, 1, 1, 1]]
    assert (labels.parts.background, labels.connected, labels.animate) == (3, (0, 1), (1,))
    assert LabelSpace.from_json(json.loads(json.dumps(labels.to_json()))) == labels


@pytest.mark.parametrize(
    ("left", "right", "swapped"),
    [
        ("left door", "right door", True),
        ("back_left_light", "back_right_light", True),
        ("frontLeft", "frontRight", True),
        ("LEFT EAR", "RIGHT EAR", True),
        ("l_arm", "r_arm", True),
        ("L-ear", "R-ear", True),
        ("lEye", "rEye", True),
        ("upper_arm.L", "upper_arm.R", True),
        ("front l wheel", "front r wheel", True),
        ("handL", "handR", True),
        ("L", "R", False),
        ("lip", "rip", False),
        ("upleft", "upright", False),
        ("left door", "right ear", False),
    ],
)
def test_sides_are_found_in_names(left, right, swapped):
    labels = LabelSpace.from_names(["background", "x"], ["background", f"x/{left}", f"x/{right}"])
    assert labels.parts.mirrored == ((0, 2, 1) if swapped else (0, 1, 2))


def test_explicit_flips_replace_the_default_and_undo_themselves():
    assert LabelSpace.from_names(OBJECTS, PARTS, GROUPS, flips=[]).parts.mirrored == (0, 1, 2, 3)
    rng = np.random.default_rng(0)
    parts = [f"x/{i}" for i in range(20)]
    for _ in range(20):
        flips = rng.permutation(parts)[: 2 * rng.integers(1, 10)].reshape(-1, 2).tolist()
        labels = LabelSpace.from_names(["x", "background"], [*parts, "background"], flips=flips)
        mirrored = np.array(labels.parts.mirrored)
        assert (mirrored[mirrored] == np.arange(21)).all()
        assert (mirrored != np.arange(21)).sum() == 2 * len(flips)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"objects": OBJECTS[:3]}, "background"),
        ({"parts": [*PARTS, PARTS[0]]}, "listed twice"),
        ({"parts": [*PARTS, "wheel"]}, "'wheel' must be written"),
        ({"groups": {"animal": ["cow"]}}, "groups: 'cow'"),
        ({"flips": [["cat", "animal/head"]]}, "both be parts"),
        ({"flips": [["cat", "dog"], ["cat", "car"]]}, "two pairs"),
        ({"connected": ["cow"]}, "connected: 'cow'"),
    ],
)
def test_contradictions_are_refused(change, message):
    with pytest.raises(UserError, match=message):
        LabelSpace.from_names(**{"objects": OBJECTS, "parts": PARTS, "groups": GROUPS} | change)


def sample_label_space(rng):
    """Return a random label space, and the expected parent names of each part."""
    objects = rng.permutation(["cat", "cat 2", "no", "1", "é", "a, b", "x: y"]).tolist()
    objects = objects[: rng.integers(2, 8)]
    groups = {f"group {i}": rng.choice(objects, 2, replace=False).tolist() for i in range(2)}
    members = {name: [name] for name in objects} | groups
    parents = {
        f"{prefix}/{part}": set(members[prefix])
        for prefix in members
        for part in rng.choice(["head", "left leg", "right leg"], rng.integers(1, 4), False)
    }
    parents["background"] = {*objects, "background"}
    objects, parts = (rng.permutation([*x]).tolist() for x in ([*objects, "background"], parents))
    colors = {name: rng.integers(256, size=3).tolist() for name in parts}
    connected = rng.choice(list(members), 2).tolist()
    return LabelSpace.from_names(objects, parts, groups, connected, colors=colors), parents


@pytest.mark.parametrize("seed", range(8))
def test_a_random_label_space_follows_its_names_and_survives_saving_and_merging(seed, tmp_path):
    labels, parents = sample_label_space(np.random.default_rng(seed))
    for part, name in enumerate(labels.parts.names):
        assert set(np.array(labels.objects.names)[labels.hierarchy[part]]) == parents[name]
        other = name.replace("left", "right") if "left" in name else name.replace("right", "left")
        expected = other if other in parents else name
        assert labels.parts.names[labels.parts.mirrored[part]] == expected
    assert LabelSpace.from_json(json.loads(json.dumps(labels.to_json()))) == labels
    write_classes(tmp_path, labels)
    assert read_class_file(tmp_path / "classes.yaml").labels == labels
    assert merge_label_spaces([labels, labels]) == labels


def test_twenty_default_colors_are_perceptually_distinct():
    """In OKLab (Ottosson, 2020), where about 0.02 is a just noticeable difference."""
    parts = ["background", *(f"x/{i}" for i in range(20))]
    rgb = np.array(LabelSpace.from_names(["background", "x"], parts).parts.colors) / 255
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    to_lms = [[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.63]]
    to_lab = [[0.2105, 0.7936, -0.0041], [1.978, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]]
    assert pdist(np.cbrt(linear @ np.transpose(to_lms)) @ np.transpose(to_lab)).min() > 0.08
    assert len({get_distinct_color(rank) for rank in range(MAX_CLASSES)}) == MAX_CLASSES
