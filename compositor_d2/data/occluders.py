"""Objects cut out along their masks, and where to paste them to cover a fraction of an image."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from ..structures.label_space import LabelSpace
from ..utils.image_io import read_image_rgb
from ..utils.parallel import map_with_progress
from .dataset import PartDataset
from .records import DatasetDict

MAX_SOURCE_IMAGES = 1000  # at most this many are used, which bounds time and memory
MAX_SIDE = 512  # of a cutout in memory
MIN_AREA_FRACTION = 0.01  # of its image's area
MIN_BOX_FILL = 0.3  # of its bounding box's area
CANDIDATE_COUNT = 200  # an occluder is one of this many cutouts nearest to the area needed
GRID_CELLS = 64 * 64
POSITION_NOISE = 0.02  # positions whose error is within this of the lowest are sampled at random


@dataclass(frozen=True)
class Cutout:
    category: str  # in lower case, to compare across datasets
    image: Image.Image
    mask: Image.Image
    area: float


class Placement(NamedTuple):
    cutout: Cutout
    corner: tuple[int, int]  # x and y of its top left; may lie outside the image
    size: tuple[int, int]

    def resize_mask(self) -> Image.Image:
        """Return the binary mask at `size`, with a smooth boundary."""
        mask = self.cutout.mask.resize(self.size, Image.Resampling.BILINEAR)
        return mask.convert("1", dither=Image.Dither.NONE)


def cut_occluders(source: PartDataset, rng: Generator) -> list[Cutout]:
    """Cut out the connected objects in a sample of the images, except small and thin ones."""
    records = [record for split in source.splits.values() for record in split]
    sample = [records[i] for i in rng.permutation(len(records))[:MAX_SOURCE_IMAGES]]
    PartDataset(source.name, source.labels, {"occluders": sample}).verify()
    found = map_with_progress(
        lambda record: list(_cut_objects(record, source.labels)), sample, "cutting occluders"
    )
    return [cutout for cutouts in found for cutout in cutouts]


def find_categories(objects: np.ndarray, labels: LabelSpace) -> dict[int, str]:
    """Return the object classes in an (H, W) map, as id -> category."""
    present = np.flatnonzero(np.bincount(objects.ravel())[: labels.objects.void]).tolist()
    return {i: labels.objects.names[i].lower() for i in present if i != labels.objects.background}


def _cut_objects(record: DatasetDict, labels: LabelSpace) -> Iterator[Cutout]:
    source_image, objects = (
        read_image_rgb(record["file_name"]),
        record["masks"].read(labels)["objects"],
    )
    for i, category in find_categories(objects, labels).items():
        _, components, boxes, _ = cv2.connectedComponentsWithStats((objects == i).view(np.uint8))
        for component, (x, y, width, height, area) in enumerate(boxes.tolist()):
            if component and area >= max(
                MIN_AREA_FRACTION * objects.size, MIN_BOX_FILL * width * height
            ):
                box = np.s_[y : y + height, x : x + width]
                image = Image.fromarray(source_image[box])
                mask = Image.fromarray(components[box] == component).convert("L")
                for each in (image, mask):
                    each.thumbnail((MAX_SIDE, MAX_SIDE))
                yield Cutout(category, image, mask, area * (mask.width / width) ** 2)


def place_occluders(
    regions: np.ndarray, target: np.ndarray, pool: Sequence[Cutout], rng: Generator
) -> list[Placement]:
    """Place one to three occluders to cover the (R,) `target` fractions of (R, H, W) regions.

    Each is placed greedily, to cover an equal portion of the remaining fractions. A
    correlation on a coarse grid tries all positions at once.
    """
    _, height, width = regions.shape
    cell = math.ceil((height * width / GRID_CELLS) ** 0.5)
    # For each region and cell, the fraction of the region that is still visible there.
    visible = np.stack([_pool_mask(Image.fromarray(region), cell) for region in regions])
    visible /= np.maximum(visible.sum((1, 2), keepdims=True), 1e-9)
    areas = np.array([np.count_nonzero(region) for region in regions])
    placements, missing = [], target * (areas > 0)
    for remaining_count in range(int(rng.integers(1, 4)), 0, -1):
        # Larger than needed, since it may extend past the border or overlap another.
        cutout, size = _choose_cutout(
            pool, max(1, missing @ areas / remaining_count) * rng.uniform(1, 1.5), rng
        )
        kernel = _pool_mask(cutout.mask.resize(size, Image.Resampling.NEAREST), cell)
        gains = np.stack(
            [cv2.filter2D(region, -1, kernel, borderType=cv2.BORDER_CONSTANT) for region in visible]
        )
        errors = abs(gains - missing[:, None, None] / remaining_count).max(0)
        errors += POSITION_NOISE * rng.random(errors.shape)
        row, column = divmod(int(errors.argmin()), errors.shape[1])
        x, y = column - kernel.shape[1] // 2, row - kernel.shape[0] // 2
        placements.append(Placement(cutout, (x * cell, y * cell), size))
        missing = missing - gains[:, row, column]
        visible *= 1 - cv2.warpAffine(kernel, np.array([[1.0, 0, x], [0, 1, y]]), errors.T.shape)
    return placements


def _choose_cutout(
    pool: Sequence[Cutout], area: float, rng: Generator
) -> tuple[Cutout, tuple[int, int]]:
    """Return a cutout that needs little scaling to have `area`, and its scaled size."""
    scale_errors = abs(np.log(np.array([cutout.area for cutout in pool]) / area))
    cutout = pool[int(rng.choice(np.argsort(scale_errors, kind="stable")[:CANDIDATE_COUNT]))]
    scale = (area / cutout.area) ** 0.5
    return cutout, (math.ceil(scale * cutout.mask.width), math.ceil(scale * cutout.mask.height))


def _pool_mask(mask: Image.Image, cell: int) -> np.ndarray:
    """Return the fraction of each square cell that a mask fills."""
    return np.asarray(mask.convert("L").reduce(cell), np.float32) / 255
