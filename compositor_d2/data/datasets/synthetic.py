"""A synthetic dataset: cartoon robots, butterflies, birds and fish in a landscape.

A point is a complex number x + iy with y downwards, so that a product scales and rotates a figure.
"""

import cmath
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import yaml
from numpy.random import Generator

from ...structures.instances import INSTANCE_KEYS
from ...structures.label_space import BACKGROUND, LEVELS, Color, LabelSpace
from ...utils.file_io import get_cache_directory
from ...utils.parallel import create_progress_bar
from ..formats.class_file import CLASS_FILE
from ..formats.writing import write_directory_atomically, write_sample

# Left and right parts have one color, so only their position distinguishes them.
PART_COLORS: dict[str, Color] = {
    "robot/head": (70, 200, 235),
    "robot/torso": (60, 80, 130),
    "robot/left arm": (250, 140, 30),
    "robot/right arm": (250, 140, 30),
    "robot/leg": (105, 105, 105),
    "butterfly/body": (100, 55, 35),
    "butterfly/left wing": (165, 85, 225),
    "butterfly/right wing": (165, 85, 225),
    "bird/head": (225, 45, 50),
    "bird/beak": (255, 220, 30),
    "bird/body": (40, 115, 240),
    "fish/body": (25, 170, 115),
    "fish/fin": (250, 100, 165),
    "fish/eye": (20, 20, 30),
}
WHITE, INK = (250, 250, 245), (35, 35, 55)
CIRCLE = np.exp(2j * np.pi * np.arange(20) / 20)
# For each figure count, a figure's radius and its distance from the center, in image sides.
LAYOUTS = {1: (0.42, 0.05), 2: (0.33, 0.27), 3: (0.28, 0.3)}
SAME_CLASS_PROBABILITY = 0.5
MIN_VISIBLE_FRACTION = 0.85


class Stroke(NamedTuple):
    """The hull of two disks, in a figure that spans about -1 to 1."""

    part: str
    start: complex
    start_radius: float
    end: complex
    end_radius: float
    color: Color | None = None  # for an ornament, which differs from the rest of its part
    instance: int = 0  # distinguishes two parts of one class in a figure


def _make_dot(part: str, center: complex, radius: float, color: Color | None = None) -> Stroke:
    return Stroke(part, center, radius, center, radius, color)


def _sample_limb(rng: Generator, length: float, low: float, high: float, side: int = 1) -> complex:
    """A limb at a random angle, in degrees below the horizontal, toward the image's `side`."""
    limb = cmath.rect(length, np.radians(rng.uniform(low, high)))
    return complex(side * limb.real, limb.imag)


def _sample_robot(rng: Generator) -> Iterator[Stroke]:
    for side, arm in ((1, "left arm"), (-1, "right arm")):
        hip, shoulder = 0.17 * side + 0.35j, 0.3 * side - 0.17j
        elbow = shoulder + _sample_limb(rng, 0.36, -15, 40, side)
        yield Stroke(
            "leg", hip, 0.16, hip + _sample_limb(rng, 0.52, 55, 90, side), 0.17, instance=side
        )
        yield Stroke(arm, shoulder, 0.15, elbow, 0.15)
        yield Stroke(arm, elbow, 0.15, elbow + _sample_limb(rng, 0.3, -80, 80, side), 0.17)
    yield Stroke("torso", -0.05j, 0.36, 0.2j, 0.33)
    yield Stroke("head", -0.1 - 0.65j, 0.28, 0.1 - 0.65j, 0.28)
    yield from (_make_dot("head", x - 0.67j, 0.06, INK) for x in (-0.14, 0.14))


def _sample_butterfly(rng: Generator) -> Iterator[Stroke]:
    for side, wing in ((1, "left wing"), (-1, "right wing")):
        upper, lower = _sample_limb(rng, 0.66, -48, -22, side), _sample_limb(rng, 0.6, 35, 55, side)
        yield Stroke(wing, 0.1 * side + 0.1j, 0.12, lower, 0.28)
        yield Stroke(wing, 0.1 * side, 0.12, upper, 0.37)
        yield _make_dot(wing, 1.1 * upper, 0.08, WHITE)
    yield Stroke("body", -0.3j, 0.17, 0.5j, 0.14)
    yield _make_dot("body", -0.52j, 0.19)


def _sample_bird(rng: Generator) -> Iterator[Stroke]:
    head = 0.1 + _sample_limb(rng, 0.45, -75, -35)
    yield Stroke(
        "body", -0.3 + 0.25j, 0.14, -0.3 + 0.25j + _sample_limb(rng, 0.52, -35, 10, -1), 0.17
    )
    yield Stroke("body", 0.05 + 0.25j, 0.46, -0.3 + 0.25j, 0.3)
    yield Stroke("body", 0.2j, 0.2, 0.2j + _sample_limb(rng, 0.6, -75, 20, -1), 0.12, (30, 90, 215))
    yield Stroke("beak", head + 0.25, 0.2, head + _sample_limb(rng, 0.58, -15, 15), 0.1)
    yield _make_dot("head", head, 0.32)
    yield _make_dot("head", head + 0.08 - 0.06j, 0.06, WHITE)


def _sample_fish(rng: Generator) -> Iterator[Stroke]:
    tail = _sample_limb(rng, 0.42, -20, 20, -1)
    for fork in (1 + 0.6j, 1 - 0.6j):
        yield Stroke("fin", -0.4, 0.12, -0.4 + tail * fork, 0.18)
    yield Stroke(
        "fin",
        0.2 - 0.3j,
        0.24,
        0.2 - 0.3j + _sample_limb(rng, 0.42, -70, -40, -1),
        0.14,
        instance=1,
    )
    yield Stroke("body", 0.38, 0.48, -0.3, 0.22)
    yield _make_dot("eye", 0.52 - 0.08j, 0.18)
    yield _make_dot("eye", 0.56 - 0.13j, 0.04, WHITE)


FIGURES = {
    "robot": _sample_robot,
    "butterfly": _sample_butterfly,
    "bird": _sample_bird,
    "fish": _sample_fish,
}
CLASSES = {"objects": [BACKGROUND, *FIGURES], "parts": [BACKGROUND, *PART_COLORS]}


def get_synthetic_directory() -> Path:
    """Return the default dataset, written on first use. Its name has a hash of this file."""
    directory = get_cache_directory() / f"generated-{zlib.crc32(Path(__file__).read_bytes()):08x}"
    if not directory.is_dir():
        try:
            with write_directory_atomically(directory) as temporary_path:
                write_synthetic_dataset(temporary_path, train=1500, val=100)
        except OSError:
            if not directory.is_dir():  # else another process finished first
                raise
    return directory


def write_synthetic_dataset(
    directory: Path, train: int, val: int, size: int = 128, seed: int = 0
) -> Path:
    """Write a mask directory with `train` and `val` square images of side `size`."""
    labels = LabelSpace.from_names(CLASSES["objects"], CLASSES["parts"])
    directory.mkdir(parents=True, exist_ok=True)
    (directory / CLASS_FILE).write_text(yaml.safe_dump(CLASSES))
    for stream, (split, count) in enumerate({"train": train, "val": val}.items()):
        for index in create_progress_bar(f"Drawing {split}", count, range(count), unit="image"):
            image, maps = _draw_scene(np.random.default_rng([seed, stream, index]), size, labels)
            write_sample(directory, f"{split}/{index:05d}", image, maps, labels)
    return directory


def _draw_scene(
    rng: Generator, size: int, labels: LabelSpace
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Draw one to three figures, and redraw the scene if one is mostly occluded."""
    landscape = _draw_landscape(rng, size)
    kinds = list(rng.permutation(list(FIGURES))[: rng.choice([1, 2, 3], p=[0.2, 0.45, 0.35])])
    if rng.random() < SAME_CLASS_PROBABILITY:
        kinds[-1] = kinds[0]
    radius, spread = LAYOUTS[len(kinds)]
    while True:
        image = landscape.copy()
        maps = {key: np.zeros((size, size), np.uint8) for key in LEVELS}
        maps |= {key: np.zeros((size, size), np.uint16) for key in INSTANCE_KEYS.values()}
        first_bearing, areas = (rng.integers(4) + 0.5) / 4, []
        for index, kind in enumerate(kinds):
            bearing = 2 * np.pi * (first_bearing + index / len(kinds)) + rng.uniform(-0.3, 0.3)
            center = 0.5 + 0.5j + cmath.rect(spread * rng.uniform(0.8, 1), bearing)
            pose = cmath.rect(radius * rng.uniform(1, 1.15), rng.uniform(-0.35, 0.35))
            _draw_figure(image, maps, labels, kind, size * center, size * pose, rng)
            areas.append(np.count_nonzero(maps["object_instances"] == index + 1))
        visible_areas = np.bincount(maps["object_instances"].ravel())[1:]
        if (visible_areas >= MIN_VISIBLE_FRACTION * np.array(areas)).all():
            return cv2.GaussianBlur(image, (3, 3), 0.55), maps


def _draw_figure(
    image: np.ndarray,
    maps: dict[str, np.ndarray],
    labels: LabelSpace,
    kind: str,
    center: complex,
    pose: complex,
    rng: Generator,
) -> None:
    """Draw one more object instance onto `image` and `maps`."""
    object_id, last_part_id = (int(maps[INSTANCE_KEYS[v]].max()) for v in ("objects", "parts"))
    mirror, tint = rng.random() < 0.5, rng.uniform(-18, 18, 3)
    part_ids: dict[tuple[str, int], int] = {}
    for stroke in FIGURES[kind](rng):
        name = f"{kind}/{stroke.part}"
        part = labels.parts.names.index(name)
        points = np.concatenate(
            [stroke.start + stroke.start_radius * CIRCLE, stroke.end + stroke.end_radius * CIRCLE]
        )
        if mirror:
            points, part = -points.conj(), labels.parts.mirrored[part]
        outline = center + pose * points
        _fill_hull(image, outline, (tint + (stroke.color or PART_COLORS[name])).tolist())
        part_id = part_ids.setdefault((name, stroke.instance), last_part_id + len(part_ids) + 1)
        values = {
            "parts": part,
            "objects": labels.objects.names.index(kind),
            "part_instances": part_id,
            "object_instances": object_id + 1,
        }
        for key, value in values.items():
            _fill_hull(maps[key], outline, [value])


def _draw_landscape(rng: Generator, size: int) -> np.ndarray:
    """A pale sky with clouds, over two rows of hills."""
    zenith = rng.uniform((160, 185, 215), (225, 230, 255))
    horizon = rng.uniform((225, 205, 180), (255, 245, 240))
    image = cv2.resize(np.array([[zenith], [horizon]], np.uint8), (size, size))
    for x, y, radius in rng.uniform((0, 0, 0.04), (1, 0.5, 0.09), (3, 3)):
        puffs = np.concatenate([CIRCLE - 1, CIRCLE + 1])
        _fill_hull(image, size * (complex(x, y) + radius * puffs), [246, 247, 250])
    ground = rng.uniform((160, 190, 140), (230, 225, 195))
    for depth, shade in ((rng.uniform(0.45, 0.7), 1.0), (rng.uniform(0.75, 0.9), 0.9)):
        ridge = depth + 0.07 * np.sin(np.linspace(0, rng.uniform(3, 8), size) + rng.uniform(0, 7))
        hill = np.array([(0, size), *enumerate(size * ridge), (size, size)], np.int32)
        cv2.fillPoly(image, [hill], (shade * ground).tolist())
    return image


def _fill_hull(canvas: np.ndarray, points: np.ndarray, value: list[float]) -> None:
    """Fill the hull of the points, to a sixteenth of a pixel."""
    corners = (16 * points).view(float).reshape(-1, 2).astype(np.int32)
    cv2.fillConvexPoly(canvas, cv2.convexHull(corners), value, shift=4)
