"""One pass over a split, which finds its errors and counts its classes and instances."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from ..structures.instances import INSTANCE_KEYS, UNKNOWN_INSTANCE
from ..structures.label_space import LEVELS, LabelSpace, Level
from ..utils.image_io import get_upright_size, open_image
from ..utils.parallel import map_with_progress
from .records import DatasetDict

FALLBACK_SAMPLE_COUNT = 16
MIN_INSTANCE_PURITY = 0.9  # the fraction of an instance's pixels that must have one class


class ImageCounts(NamedTuple):
    """The (part, object) pairs that occur in one image, ignored ids included."""

    parts: np.ndarray
    objects: np.ndarray
    areas: np.ndarray  # pixels of each pair
    instance_classes: dict[str, list[int]]  # for each level, the class of each instance


class DatasetStatistics:
    """A split's errors, and the statistics of its valid images."""

    def __init__(self, labels: LabelSpace) -> None:
        self.labels = labels
        self.errors: list[str] = []
        self.pair_areas = np.zeros((labels.parts.void + 1, labels.objects.void + 1), np.int64)
        self.image_counts = {level: np.zeros(len(labels[level]), np.int64) for level in LEVELS}
        self.instance_counts = {level: np.zeros(len(labels[level]), np.int64) for level in LEVELS}
        # For each valid image in order, each level's class ids, background included.
        self.image_classes: list[dict[str, tuple[int, ...]]] = []
        self._first_records: list[DatasetDict] = []
        self._largest_examples: dict[int, tuple[int, DatasetDict]] = {}  # part -> (area, image)

    def add_image(self, record: DatasetDict, counts: ImageCounts) -> None:
        self.pair_areas[counts.parts, counts.objects] += counts.areas
        self.image_classes.append({})
        for level, ids in zip(LEVELS, (counts.parts, counts.objects), strict=True):
            classes = sorted(set(ids.tolist()) - {self.labels[level].void})
            self.image_counts[level][classes] += 1
            self.image_classes[-1][level] = tuple(classes)
        for level, classes in counts.instance_classes.items():
            np.add.at(self.instance_counts[level], classes, 1)
        for part, area in zip(counts.parts.tolist(), counts.areas.tolist(), strict=True):
            if part not in self._largest_examples or area > self._largest_examples[part][0]:
                self._largest_examples[part] = area, record
        if len(self._first_records) < FALLBACK_SAMPLE_COUNT:
            self._first_records.append(record)

    def select_samples(self, count: int) -> list[DatasetDict]:
        """Choose valid images that cover the class list, with each part at its largest."""
        level = self.labels.parts
        parts = sorted(set(self._largest_examples) - {level.background, level.void})
        examples = [self._largest_examples[p][1] for p in parts[:: max(1, len(parts) // count)]]
        unique = {record["image_id"]: record for record in examples + self._first_records}
        return list(unique.values())[:count]

    def get_pixel_counts(self, level: str) -> np.ndarray:
        """Return the pixel count of each class, followed by that of ignored pixels."""
        return self.pair_areas.sum(axis=1 - LEVELS.index(level))

    def has_foreground(self, level: str) -> bool:
        return bool(np.delete(self.image_counts[level], self.labels[level].background).any())

    @property
    def max_classes_per_image(self) -> dict[str, int]:
        return {v: max((len(ids[v]) for ids in self.image_classes), default=0) for v in LEVELS}

    @property
    def inconsistent_pixel_count(self) -> int:
        """Pixels whose object is not a parent of their part. Benchmarks have some."""
        return int(self.pair_areas[:-1, :-1][~self.labels.hierarchy].sum())


def compute_split_statistics(
    records: Sequence[DatasetDict], labels: LabelSpace, split: str, listing_errors: Sequence[str]
) -> DatasetStatistics:
    statistics = DatasetStatistics(labels)
    statistics.errors += listing_errors
    inspect = partial(_inspect_image, labels=labels)
    results = map_with_progress(inspect, records, f"checking {split}")
    for record, result in zip(records, results, strict=True):
        if isinstance(result, ImageCounts):
            statistics.add_image(record, result)
        else:
            statistics.errors += result
    if not statistics.errors and (problem := _find_missing_labels(statistics, split)):
        statistics.errors.append(
            f"the split '{split}' {problem} (see {records[0]['masks'].source})"
        )
    return statistics


def _find_missing_labels(statistics: DatasetStatistics, split: str) -> str | None:
    """Describe labels on which a constant prediction would score 100."""
    levels = [level for level in LEVELS if len(statistics.labels[level]) > 1] or LEVELS
    for level in levels:
        if not statistics.has_foreground(level):
            has_ignored_pixels = statistics.get_pixel_counts(level)[-1] > 0
            cause = "its images are unlabeled, or their labels were not exported"
            if has_ignored_pixels:
                cause = "the masks store a class as the ignore value, such as 255, not as its id"
            return f"has no foreground pixel in its {level}; likely cause: {cause}"
    if split == "train" and np.count_nonzero(statistics.image_counts[levels[0]]) < 2:
        return f"has one class of {levels[0]} and no background; likely cause: filled masks"
    return None


def _inspect_image(record: DatasetDict, labels: LabelSpace) -> ImageCounts | list[str]:
    """Return an image's counts, or its errors. Stores the image's size in `record`."""
    file_name, loader = record["file_name"], record["masks"]
    errors: list[str] = []
    try:
        with open_image(file_name) as image:
            stored_size, size = image.size[::-1], get_upright_size(image)
            image.draft("L", (1, 1))  # a JPEG is still read to its end, at a fraction of the cost
            image.load()  # detects a truncated file
    except UserError as error:
        errors += error.args
    try:
        maps = loader.read(labels, instances=True)
        counts = _count_labels(maps, labels, loader.source)
    except UserError as error:
        errors += error.args
    if errors:
        return errors

    height, width = maps["parts"].shape
    if (height, width) != size:
        cause = " after its EXIF rotation" if stored_size != size else ""
        remedy = "label the image at that size"
        if (width, height) == size:
            remedy = "labels belong to the upright image, so rotate them or correct its EXIF tag"
        return [
            f"{loader.source}: the labels are {width} x {height}, "
            f"but {file_name} is {size[1]} x {size[0]}{cause}; {remedy}"
        ]
    record["height"], record["width"] = size
    return counts


def _count_labels(maps: Mapping[str, np.ndarray], labels: LabelSpace, source: str) -> ImageCounts:
    instance_classes = {
        level: _classify_instances(maps[key], maps[level], labels[level], source)
        for level, key in INSTANCE_KEYS.items()
        if key in maps
    }
    return ImageCounts(*_count_pairs(maps["parts"], maps["objects"]), instance_classes)


def _classify_instances(
    instance_ids: np.ndarray, class_ids: np.ndarray, level: Level, source: str
) -> list[int]:
    """Return the class of each instance. Raises if one id is used for several classes."""
    ids, classes, areas = _count_pairs(instance_ids, class_ids)
    is_known = (ids != 0) & (ids != UNKNOWN_INSTANCE)
    keep = is_known & (classes != level.background) & (classes != level.void)
    ids, classes, areas = ids[keep], classes[keep], areas[keep]
    is_dominant = areas >= MIN_INSTANCE_PURITY * np.bincount(ids, areas)[ids]
    if mixed := set(ids.tolist()) - set(ids[is_dominant].tolist()):
        names = " and ".join(f"'{level.names[i]}'" for i in classes[ids == min(mixed)][:3])
        raise UserError(
            f"{source}: instance id {min(mixed)} covers {names}; "
            "number the instances of an image across all classes"
        )
    return classes[is_dominant].tolist()


def _count_pairs(
    first: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pairs of 16-bit ids that occur in two maps, and their areas, by run lengths."""
    first, second = first.ravel(), second.ravel()
    starts = np.flatnonzero(np.r_[True, (first[1:] != first[:-1]) | (second[1:] != second[:-1])])
    pairs, runs = np.unique(first[starts].astype(int) << 16 | second[starts], return_inverse=True)
    areas = np.bincount(runs, np.diff(starts, append=first.size)).astype(np.int64)
    return pairs >> 16, pairs & 0xFFFF, areas
