"""What every reader returns: a label space, and the dataset dicts of each split."""

import logging
from dataclasses import dataclass, field

from ..errors import UserError
from ..structures.label_space import LEVELS, LabelSpace
from ..utils.file_io import MAX_EXAMPLES, format_examples
from .records import DatasetDict
from .validation import DatasetStatistics, compute_split_statistics

logger = logging.getLogger(__name__)

MAX_ERRORS_SHOWN = 10


@dataclass
class PartDataset:
    """Opening a dataset only lists its images and masks; `verify` reads them all."""

    name: str
    labels: LabelSpace
    splits: dict[str, list[DatasetDict]]
    errors: dict[str, list[str]] = field(default_factory=dict)  # found while listing each split
    notes: list[str] = field(default_factory=list)  # what the reader assumed
    skipped: dict[str, list[str]] = field(default_factory=dict)  # for each reason, where it applied
    has_assumed_parents: bool = False  # the files do not say which objects some parts belong to
    has_implied_objects: bool = False  # object instances are not labeled, but follow from parts
    _statistics: dict[str, DatasetStatistics] = field(default_factory=dict, init=False, repr=False)
    _has_logged_notes: bool = field(default=False, init=False, repr=False)

    def records(self, split: str) -> list[DatasetDict]:
        if split not in self.splits:
            raise UserError(
                f"{self.name} has no split '{split}'; add it, or use one of: "
                + ", ".join(self.splits)
            )
        return self.splits[split]

    @property
    def instance_levels(self) -> tuple[str, ...]:
        """The levels at which any image has instance labels."""
        per_image = {r["masks"].instance_levels for split in self.splits.values() for r in split}
        return tuple(level for level in LEVELS if any(level in levels for levels in per_image))

    @property
    def max_classes_per_image(self) -> dict[str, int]:
        """For each level, the most classes in one training image. Raises on invalid data."""
        split = "train" if "train" in self.splits else next(iter(self.splits))
        self.verify(split)
        return self.get_statistics(split).max_classes_per_image

    def skip(self, reason: str, *locations: object) -> None:
        """Record one skipped file, shape or split for each of `locations`."""
        if locations:
            self.skipped.setdefault(reason, []).extend(map(str, locations))

    def mark_objects_as_implied(self) -> None:
        self.has_implied_objects = True
        self.notes.append(
            "no object is outlined, so nearby parts form one object instance; "
            "to separate objects that touch, outline each as well"
        )

    def format_notes(self, max_examples: int = MAX_EXAMPLES) -> list[str]:
        """Return `notes`, and for each reason in `skipped` its count and first locations."""
        return self.notes + [
            f"skipped {reason}: {len(locations):,} "
            f"({format_examples(list(dict.fromkeys(locations)), max_examples)})"
            for reason, locations in self.skipped.items()
        ]

    def get_statistics(self, split: str) -> DatasetStatistics:
        """Return the errors and class statistics of a split. The first call reads its files."""
        if split not in self._statistics:
            self._statistics[split] = compute_split_statistics(
                self.records(split), self.labels, split, self.errors.get(split, [])
            )
        return self._statistics[split]

    def verify(self, *splits: str) -> None:
        """Log the notes, and raise `UserError` if any of `splits` (default: all) has errors."""
        if not self._has_logged_notes:
            self._has_logged_notes = True
            for note in self.format_notes():
                logger.info("%s: %s", self.name, note)
        errors = [e for split in splits or self.splits for e in self.get_statistics(split).errors]
        if not errors:
            return
        lines = errors[:MAX_ERRORS_SHOWN]
        if len(errors) > len(lines):
            lines.append(f"and {len(errors) - len(lines)} more: `compositor-d2 check` lists all")
        raise UserError("\n  ".join([f"{self.name} has errors:", *lines]))
