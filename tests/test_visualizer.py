import tracemalloc

import numpy as np
import pytest

from compositor_d2 import UserError, visualizer
from compositor_d2.structures.instances import InstanceSet
from compositor_d2.structures.label_space import LEVELS, LabelSpace
from compositor_d2.visualizer import overlay, thumbnail

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
LABELS = LabelSpace.from_names(
    ["chat", "background"],
    ["chat/tête", "chat/queue", "background"],
    colors={"chat/tête": RED, "chat/queue": GREEN, "chat": BLUE},
)
MANY_LABELS = LabelSpace.from_names(
    ["background", "object"], ["background", *(f"object/part number {i}" for i in range(299))]
)


@pytest.fixture
def scene():
    """A yellow image with one object that has one part. Background is the last id."""
    maps = {"parts": np.full((200, 300), 2), "objects": np.full((200, 300), 1)}
    for label_map in maps.values():
        label_map[40:120, 100:200] = 0
    return np.full((200, 300, 3), (200, 200, 0), np.uint8), maps


def split_instances(scores):
    """The scene's object as two touching instances, left and right."""
    ids = np.zeros((200, 300), np.int32)
    ids[40:120, 100:150], ids[40:120, 150:200] = 1, 2
    return {"objects": InstanceSet.from_id_map(ids, np.zeros(2, int), np.array(scores))}


def contains_color(image, color):
    return (np.asarray(image) == color).all(2).any()


def test_parts_are_tinted_objects_outlined_and_the_rest_unchanged(scene):
    image, maps = scene
    original = image.copy()
    drawn = np.asarray(overlay(image, maps, LABELS, legend=False))
    red, green, blue = drawn[80, 150]
    assert red > 200 and 0 < green == blue < 120  # translucent, and in the class's hue
    assert tuple(drawn[40, 150]) == BLUE
    changed = np.argwhere((drawn != image).any(2))
    assert (changed.min(0).tolist(), changed.max(0).tolist()) == ([39, 99], [120, 200])
    assert np.array_equal(image, original)


@pytest.mark.parametrize(
    ("level", "color", "other"), [("parts", RED, BLUE), ("objects", BLUE, RED)]
)
def test_level_and_opacity_select_the_tint(scene, level, color, other):
    opaque = overlay(*scene, LABELS, level=level, opacity=1)
    assert opaque.getpixel((150, 80)) == color and not contains_color(opaque, other)
    assert overlay(*scene, LABELS, level=level, opacity=0).getpixel((150, 80)) == (200, 200, 0)


@pytest.mark.parametrize("options", [{"level": "part"}, {"opacity": 50}])
def test_invalid_options_are_named(scene, options):
    with pytest.raises(UserError, match=f"{next(iter(options))} must be"):
        overlay(*scene, LABELS, **options)


def test_ignored_pixels_are_unchanged(scene):
    image, _ = scene
    maps = {level: np.full(image.shape[:2], LABELS[level].void) for level in LEVELS}
    assert np.array_equal(overlay(image, maps, LABELS), image)


def test_the_legend_shows_only_the_classes_present(scene):
    band = np.asarray(overlay(*scene, LABELS))[200:]
    assert [contains_color(band, color) for color in (RED, BLUE, GREEN)] == [True, True, False]


def test_accents_are_drawn(scene):
    def render_with_name(name):
        labels = LabelSpace.from_names(LABELS.objects.names, [name, "chat/queue", "background"])
        return overlay(*scene, labels).tobytes()

    assert len({render_with_name(f"chat/t{letter}te") for letter in "eêéěё"}) == 5


@pytest.mark.parametrize("size", [(1, 1), (17, 1001), (1001, 17), (128, 128), (375, 500)])
def test_the_legend_never_covers_the_image(size):
    rng, fixed_sizes = np.random.default_rng(0), set()
    image = rng.integers(256, size=(*size, 3), dtype=np.uint8)
    for class_count in (1, 3, 300):
        maps = {"parts": rng.integers(class_count, size=size)}
        drawn = np.asarray(overlay(image, maps, MANY_LABELS))
        assert np.array_equal(drawn[: size[0]], overlay(image, maps, MANY_LABELS, legend=False))
        assert len(drawn) <= max(1.5 * size[0], size[0] + 60)
        fixed_sizes.add(overlay(image, maps, MANY_LABELS, fixed_size=True).size)
    assert len(fixed_sizes) == 1


def test_touching_instances_have_their_own_outlines_and_scores(scene):
    drawn = overlay(*scene, LABELS, instance_sets=split_instances([0.9, 0.5]))
    left, right = drawn.getpixel((100, 80)), drawn.getpixel((199, 80))
    assert left != right and [drawn.getpixel((x, 80)) for x in (149, 150)] == [left, right]
    rescored = overlay(*scene, LABELS, instance_sets=split_instances([0.9, 0.6]))
    changed = np.argwhere((np.asarray(drawn) != rescored).any(2))
    assert len(changed) and changed[:, 0].max() < 40 and changed[:, 1].min() > 150


def test_a_track_keeps_its_color_when_the_score_order_changes(scene):
    first, second = (
        overlay(*scene, LABELS, instance_sets=split_instances(scores), track_ids=ids, scores=False)
        for scores, ids in [([0.9, 0.5], [7, 3]), ([0.5, 0.9], [3, 7])]
    )
    assert first == second


def test_a_thumbnail_is_drawn_at_its_size(scene):
    drawn = thumbnail(*scene, LABELS, (100, 150), split_instances([0.9, 0.5]))
    assert drawn.width == 150 and 100 < drawn.height <= 125
    assert len({drawn.getpixel((x, 40)) for x in (60, 74, 75)}) == 3


def test_tiles_leave_no_seam(scene, monkeypatch):
    monkeypatch.setattr(visualizer, "TILE_SIZE", 300)
    expected = overlay(*scene, LABELS)
    for tile_size in (7, 20):  # the second aligns tile edges with the object's
        monkeypatch.setattr(visualizer, "TILE_SIZE", tile_size)
        assert overlay(*scene, LABELS) == expected


def test_twelve_megapixels_take_a_few_bytes_per_pixel():
    parts = np.arange(40, dtype=np.int16).repeat(100)[None].repeat(3000, 0)
    image, maps = np.zeros((3000, 4000, 3), np.uint8), {"parts": parts, "objects": parts % 2}
    tracemalloc.start()
    drawn = overlay(image, maps, MANY_LABELS)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * parts.size
    band = drawn.crop((0, 3000, *drawn.size))
    assert {color for _, color in band.getcolors(1 << 24)} >= set(MANY_LABELS.parts.colors[1:40])
