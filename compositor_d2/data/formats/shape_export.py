"""What the COCO, YOLO and LabelMe readers share: from images with shapes to a dataset."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ...errors import UserError
from ...utils.file_io import find_files
from ...utils.image_io import IMAGE_SUFFIXES, check_image_size, read_image_size
from ..dataset import PartDataset
from ..records import DatasetDict
from ..splits import assign_splits, sort_splits
from .annotations import AnnotationRasterizer
from .categories import Target, resolve_categories
from .category_names import Category
from .class_file import CLASS_FILE, ClassFile
from .image_files import assign_image_ids
from .outlines import Outline, check_polygon_limits, has_area
from .shapes import LabeledImage, Shape, check_coordinates, find_containers, find_labeled_objects

MAX_SHAPES = 10_000  # per image


@dataclass
class ShapeExport:
    """Collects images and errors under the export's own split names, and what was skipped."""

    name: str
    category_lists: list[list[Category]] = field(default_factory=list)
    images: dict[str, list[LabeledImage]] = field(default_factory=lambda: defaultdict(list))
    errors: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    skipped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)
    image_files: set[Path] = field(default_factory=set)  # to report those without labels

    def list_images(self, directory: Path, annotation_suffix: str = ".json") -> list[Path]:
        """List the images below `directory`, and report its other files as skipped."""
        listing = find_files(directory, IMAGE_SUFFIXES)
        self.image_files.update(listing.files)
        others = [p for p in listing.skipped if p.suffix.lower() != annotation_suffix]
        self.skip_files(path for path in others if path.stem != Path(CLASS_FILE).stem)
        return listing.files

    def skip_files(self, paths: Iterable[Path]) -> None:
        self.skipped["files that are not images or labels"] += map(str, paths)

    def read_size(
        self, split: str, path: Path, stated: Sequence = (0, 0)
    ) -> tuple[int, int] | None:
        """Return the `stated` (height, width), else the image's. Records an error if unreadable."""
        if all(stated):
            return int(float(stated[0])), int(float(stated[1]))
        try:
            return read_image_size(path)
        except UserError as error:
            self.errors[split] += error.args
            return None

    def add_image(self, split: str, image: LabeledImage) -> None:
        """Add an image with those of its shapes that can be drawn."""
        path, source, (height, width), shapes = image
        check_image_size(source, width, height)
        if len(shapes) > MAX_SHAPES:
            raise UserError(
                f"{source}: {len(shapes):,} shapes exceed the limit of {MAX_SHAPES:,}; "
                "merge them, or use a mask directory"
            )
        if min(height, width) < 1:
            self.errors[split].append(f"{source}: {width} x {height} is not a valid size")
            return
        valid_shapes = []
        for shape in shapes:
            polygons = [polygon for polygon in shape.outline.polygons if has_area(polygon)]
            check_polygon_limits(polygons, source)
            inside = [
                p for p in polygons if (p.max(0) > 0).all() and (p.min(0) < (width, height)).all()
            ]
            self.skipped["degenerate polygons"] += [source] * (
                len(shape.outline.polygons) - len(polygons)
            )
            self.skipped["polygons outside the image"] += [source] * (len(polygons) - len(inside))
            if inside or shape.outline.rles:
                valid_shapes.append(
                    shape._replace(outline=Outline(tuple(inside), shape.outline.rles))
                )
        path = Path(os.path.normpath(path)) if ".." in path.parts else path
        self.images[split].append(LabeledImage(path, source, image.size, valid_shapes))

    def build_dataset(
        self, classes: ClassFile, splits: Mapping[str, str] | None = None
    ) -> PartDataset:
        used = {shape.category for shape in self._iterate_shapes()}
        dataset, targets = resolve_categories(
            self.name,
            self.category_lists,
            used,
            classes,
            partial(find_containers, self._get_all_images()),
        )
        return self.fill_dataset(dataset, targets, splits)

    def fill_dataset(
        self,
        dataset: PartDataset,
        targets: Mapping[Category, Target],
        splits: Mapping[str, str] | None = None,
    ) -> PartDataset:
        """Add the images to `dataset`. `splits` maps the export's split names to the dataset's."""
        splits = splits or assign_splits({*self.images, *self.errors})
        labeled_objects = find_labeled_objects(self._get_all_images(), dataset.labels, targets)
        for name in sorted(splits):
            errors = dataset.errors.setdefault(splits[name], [])
            errors += self.errors[name] + check_coordinates(self.images[name])
            for path, source, (height, width), shapes in self.images[name]:
                annotations = tuple(s.to_annotation(targets[s.category]) for s in shapes)
                loader = AnnotationRasterizer(source, height, width, annotations, labeled_objects)
                record = DatasetDict(
                    file_name=str(path), image_id="", masks=loader, height=height, width=width
                )
                dataset.splits.setdefault(splits[name], []).append(record)
                self.image_files.discard(path)
        dataset.splits = sort_splits(
            {s: assign_image_ids(r, dataset.errors[s]) for s, r in dataset.splits.items()}
        )
        dataset.notes += self.notes
        self.skipped["images that no annotation file lists"] += map(str, sorted(self.image_files))
        for reason, names in self.skipped.items():
            dataset.skip(reason, *names)
        self._check_not_empty(dataset)

        if crowd_count := sum(shape.is_crowd for shape in self._iterate_shapes()):
            dataset.notes.append(f"{crowd_count:,} crowd annotations label classes, not instances")
        if not labeled_objects and dataset.instance_levels:
            dataset.mark_objects_as_implied()
        return dataset

    def _check_not_empty(self, dataset: PartDataset) -> None:
        for split, errors in dataset.errors.items():
            if errors and split not in dataset.splits:
                if split in ("train", "val") or not dataset.splits:
                    raise UserError(f"{self.name} has no usable {split} image: {errors[0]}")
                dataset.skip("splits without a usable image", f"{split} ({errors[0]})")
        if not dataset.splits:
            raise UserError(f"{self.name} contains no image; export it with its images")
        if not any(self._iterate_shapes()) and not any(dataset.errors.values()):
            skipped = "".join(f"; skipped {k}: {len(v):,}" for k, v in dataset.skipped.items())
            raise UserError(
                f"{self.name}: no image has an outline{skipped}; "
                "export polygons or masks, not only boxes"
            )

    def _get_all_images(self) -> list[LabeledImage]:
        return [image for images in self.images.values() for image in images]

    def _iterate_shapes(self) -> Iterator[Shape]:
        return (shape for image in self._get_all_images() for shape in image.shapes)
