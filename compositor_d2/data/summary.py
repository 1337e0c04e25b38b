"""Describing a dataset: class statistics as text, and a sheet of samples."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw
from tabulate import tabulate

from ..structures.instances import INSTANCE_KEYS, UNKNOWN_INSTANCE, InstanceSet
from ..structures.label_space import LEVELS, LabelSpace
from ..utils.image_io import read_image_rgb
from ..utils.legend import load_font
from ..utils.parallel import prefetch
from ..visualizer import fit_size, thumbnail
from .dataset import PartDataset
from .records import DatasetDict
from .validation import DatasetStatistics

SAMPLE_COUNT, COLUMN_COUNT = 12, 4
TILE_WIDTH, TILE_HEIGHT, CAPTION_HEIGHT, MARGIN = 480, 460, 24, 8
SHEET_COLOR = (24, 26, 32)


def describe_dataset(dataset: PartDataset) -> str:
    """Format the class statistics and the query counts that training needs."""
    labels, instance_levels = dataset.labels, dataset.instance_levels
    statistics = {split: dataset.get_statistics(split) for split in dataset.splits}
    sizes = ", ".join(f"{len(records)} {split}" for split, records in dataset.splits.items())
    sections = [f"{dataset.name}: {sizes} images"]
    sections += [format_class_table(labels, v, statistics, v in instance_levels) for v in LEVELS]

    split = next(iter(statistics))  # train, if there is one
    counts = statistics[split].max_classes_per_image
    query_counts = ", ".join(f"{count} for {level}" for level, count in counts.items())
    lines = [
        f"Queries needed: {query_counts} (the most classes in one {split} image)",
        f"Instances: {' and '.join(instance_levels) or 'none, so only classes are trained'}",
    ]
    for level in LEVELS:
        names = labels[level].names
        if pairs := [" <-> ".join(pair) for pair in labels[level].flip_pairs]:
            lines.append(f"Flips swap {level}: {'; '.join(pairs)}")
        if absent := [names[i] for i in np.flatnonzero(statistics[split].image_counts[level] == 0)]:
            lines.append(f"No {split} image contains these {level}: {'; '.join(absent)}")
    if pixel_count := sum(each.inconsistent_pixel_count for each in statistics.values()):
        lines.append(f"Pixels whose object is not a parent of their part: {pixel_count}")
    return "\n\n".join([*sections, "\n".join(lines)])


def format_class_table(
    labels: LabelSpace,
    level: str,
    statistics: Mapping[str, DatasetStatistics],
    has_instances: bool = False,
) -> str:
    columns = {"id": [*map(str, range(len(labels[level])))], level: [*labels[level].names]}
    if statistics:
        columns[level].append("(ignored)")
    for split, each in statistics.items():
        columns[f"{split} images"] = [*map(str, each.image_counts[level])]
        if has_instances:
            columns[f"{split} instances"] = [*map(str, each.instance_counts[level])]
        pixel_counts = each.get_pixel_counts(level)
        fractions = pixel_counts / max(1, pixel_counts.sum())
        columns[f"{split} pixels"] = [f"{fraction:.2%}" for fraction in fractions]
    align = ["left" if header == level else "right" for header in columns]
    return tabulate(columns, "keys", colalign=align, disable_numparse=True)  # `1e3` is a name


def render_sample_sheet(dataset: PartDataset) -> Image.Image | None:
    """Draw images of every split with their labels. Returns None if no image is valid."""
    count_per_split = max(1, SAMPLE_COUNT // len(dataset.splits))
    samples = [
        (split, record)
        for split in dataset.splits
        for record in dataset.get_statistics(split).select_samples(count_per_split)
    ]
    tiles = list(prefetch(lambda sample: _render_tile(*sample, dataset.labels), samples))
    if not tiles:
        return None
    columns, rows = min(COLUMN_COUNT, len(tiles)), -(-len(tiles) // COLUMN_COUNT)
    sheet = Image.new("RGB", (columns * TILE_WIDTH, rows * TILE_HEIGHT), SHEET_COLOR)
    for i, tile in enumerate(tiles):
        sheet.paste(tile, (i % COLUMN_COUNT * TILE_WIDTH, i // COLUMN_COUNT * TILE_HEIGHT))
    return sheet


def _render_tile(split: str, record: DatasetDict, labels: LabelSpace) -> Image.Image:
    image = read_image_rgb(record["file_name"], min_decode_size=TILE_WIDTH)
    maps = record["masks"].read(labels, instances=True)
    # The legend adds up to a quarter of the image's height.
    box = (TILE_HEIGHT - CAPTION_HEIGHT - MARGIN) * 4 // 5, TILE_WIDTH - MARGIN
    label_maps, instance_sets = {level: maps[level] for level in LEVELS}, {}
    if (ids := maps.get(INSTANCE_KEYS["objects"])) is not None:
        instance_sets["objects"] = _build_instance_set(ids, maps["objects"], labels)
    size = fit_size(image.shape, box)
    overlay = thumbnail(image, label_maps, labels, size, instance_sets, scores=False)
    tile = Image.new("RGB", (TILE_WIDTH, TILE_HEIGHT), SHEET_COLOR)
    tile.paste(overlay, ((TILE_WIDTH - overlay.width) // 2, CAPTION_HEIGHT))
    caption, position = f"{split}/{record['image_id']}", (TILE_WIDTH / 2, CAPTION_HEIGHT - 6)
    ImageDraw.Draw(tile).text(position, caption, "white", load_font(14), "ms")
    return tile


def _build_instance_set(ids: np.ndarray, objects: np.ndarray, labels: LabelSpace) -> InstanceSet:
    is_object = (objects != labels.objects.background) & (objects != labels.objects.void)
    ids = ids * (is_object & (ids != UNKNOWN_INSTANCE))
    classes = np.zeros(int(ids.max()) + 1, int)
    classes[ids] = objects
    return InstanceSet.from_id_map(ids, classes[1:], np.ones(len(classes) - 1))
