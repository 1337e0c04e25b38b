"""An occluded copy of a dataset, after the protocol of Occluded-PASCAL3D+ that Compositor uses."""

import csv
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image

from ..errors import UserError
from ..structures.instances import UNKNOWN_INSTANCE
from ..structures.label_space import LEVELS, LabelSpace
from ..utils.csv_io import escape_cell
from ..utils.image_io import read_image_rgb
from ..utils.output_guard import guard_outputs
from ..utils.parallel import map_with_progress
from .dataset import PartDataset
from .formats.writing import write_classes, write_directory_atomically, write_sample
from .occluders import Cutout, Placement, cut_occluders, find_categories, place_occluders
from .records import DatasetDict

# For each severity, the centers of the covered fractions: of the objects, and of all other pixels.
COVERED_FRACTIONS = {1: (0.3, 0.1), 2: (0.5, 0.3), 3: (0.7, 0.5)}
TOLERANCE = 0.1
MAX_ATTEMPTS = 40
COVERAGE_FILE = "coverage.csv"


class Coverage(NamedTuple):
    """A row of the coverage file. A fraction is None if the image has no such pixels."""

    split: str
    image_id: str
    objects: float | None
    rest: float | None
    in_range: bool
    occluders: str


def write_occluded(
    dataset: PartDataset,
    output: Path,
    severity: int,
    source: PartDataset,
    splits: Sequence[str] = ("val",),
    hidden: str = "background",
    seed: int = 0,
) -> list[Coverage]:
    """Write `splits` at `severity`, with occluders cut from `source`, as a new mask directory.

    `hidden` is the label under an occluder: "background", "ignore" or "unchanged".
    """
    if (output / COVERAGE_FILE).exists():
        raise UserError(
            f"{output} already contains an occluded dataset; remove it, or change --output"
        )
    guard_outputs(sorted(output.iterdir()) if output.is_dir() else [output], lambda path: False)
    dataset.verify(*splits)
    seed %= 2**64
    pool = cut_occluders(source, np.random.default_rng(seed))
    with write_directory_atomically(output.resolve()) as temporary_path:
        writer = OcclusionWriter(temporary_path, dataset.labels, pool, severity, hidden, seed)
        rows = [
            row
            for split in dict.fromkeys(splits)
            for row in map_with_progress(
                partial(writer.write_image, split), dataset.records(split), f"occluding {split}"
            )
        ]
        write_classes(temporary_path, dataset.labels)
        with (temporary_path / COVERAGE_FILE).open("w", encoding="utf-8", newline="") as file:
            cells = [[escape_cell(x) if isinstance(x, str) else x for x in row] for row in rows]
            csv.writer(file).writerows([Coverage._fields, *cells])
    return rows


@dataclass(frozen=True)
class OcclusionWriter:
    """Occludes one image at a time. Its result depends on no other image of the split."""

    root: Path
    labels: LabelSpace
    pool: Sequence[Cutout]
    severity: int
    hidden: str
    seed: int

    def write_image(self, split: str, record: DatasetDict) -> Coverage:
        name, labels = f"{split}/{record['image_id']}", self.labels
        maps = record["masks"].read(labels, instances=True)
        present = find_categories(maps["objects"], labels)
        pool = [cutout for cutout in self.pool if cutout.category not in present.values()]
        if not pool:
            raise UserError(
                f"{record['file_name']}: no occluder is of another category than its own objects; "
                "name a dataset of other objects with --occluders"
            )
        objects = np.isin(maps["objects"], list(present))
        regions = np.stack([objects, ~objects])
        rng = np.random.default_rng([self.seed, self.severity, zlib.crc32(os.fsencode(name))])
        candidates = _sample_candidates(
            regions, np.array(COVERED_FRACTIONS[self.severity]), pool, rng
        )
        best = min(candidates, key=lambda candidate: candidate.error)

        image = Image.fromarray(read_image_rgb(record["file_name"]))
        for placement in best.placements:
            occluder = placement.cutout.image.resize(placement.size)
            image.paste(occluder, placement.corner, placement.resize_mask())
        if self.hidden != "unchanged":
            is_ignored = self.hidden == "ignore"
            for key, ids in maps.items():
                if key in LEVELS:
                    fill = labels[key].void if is_ignored else labels[key].background
                else:
                    fill = UNKNOWN_INSTANCE if is_ignored else 0
                maps[key] = np.where(best.covered, fill, ids)
        write_sample(self.root, name, np.asarray(image), maps, labels)
        of_objects, of_rest = (
            None if np.isnan(x) else round(x, 4) for x in best.fractions.tolist()
        )
        used = "; ".join(placement.cutout.category for placement in best.placements)
        return Coverage(
            split, record["image_id"], of_objects, of_rest, best.error < TOLERANCE, used
        )


class Candidate(NamedTuple):
    placements: list[Placement]
    covered: np.ndarray  # (H, W) bool
    fractions: np.ndarray  # (R,) of each region; NaN for an empty one
    error: float  # the largest distance of a fraction from the center of its range


def _sample_candidates(
    regions: np.ndarray, centers: np.ndarray, pool: Sequence[Cutout], rng: Generator
) -> Iterator[Candidate]:
    """Yield up to `MAX_ATTEMPTS` candidates, measured at full size, until one is in range."""
    areas = np.array([np.count_nonzero(region) or np.nan for region in regions])
    for _ in range(MAX_ATTEMPTS):
        target = centers + TOLERANCE * rng.uniform(-0.9, 0.9, len(centers))
        placements = place_occluders(regions, target, pool, rng)
        canvas = Image.new("1", regions[0].shape[::-1])
        for placement in placements:
            canvas.paste(255, placement.corner, placement.resize_mask())
        covered = np.asarray(canvas)
        fractions = np.array([np.count_nonzero(covered & region) for region in regions]) / areas
        error = float(np.nanmax(abs(fractions - centers)))
        yield Candidate(placements, covered, fractions, error)
        if error < TOLERANCE:
            return
