"""Writing the outputs of `predict`: maps and overlays for each image, and the two tables."""

import csv
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TextIO

import numpy as np

from ..data.formats.class_file import CLASS_FILE
from ..data.formats.writing import write_classes, write_instance_mask
from ..structures.label_space import LabelSpace
from ..utils.file_io import list_directory
from ..utils.image_io import write_label_map
from .coco_writer import Annotation, CocoWriter
from .manifest import (
    COCO_FILE,
    INSTANCES_DIRECTORY,
    MAP_DIRECTORIES,
    OVERLAY_DIRECTORY,
    REGIONS_FILE,
    PredictionManifest,
    get_map_name,
)
from .output_directory import OutputDirectory
from .regions import REGION_COLUMNS, build_region_rows
from .segmentation import Segmentation
from .sources import FRAME_NAME, Source


class SavedResult(NamedTuple):
    """What remains to be added to the tables once a result's own files are written."""

    source: Source
    stem: str
    file_name: str
    size: tuple[int, ...]
    rows: list[Sequence[object]]
    annotations: list[Annotation]
    overlay: np.ndarray | None  # of a video frame


class ResultWriter:
    """Worker threads call `save`, and one thread passes its results to `append`."""

    def __init__(self, directory: OutputDirectory, coco: bool, min_score: float) -> None:
        self.directory, self._with_coco, self._min_score = directory, coco, min_score

    def list_outputs(self, source: Source) -> list[str]:
        """The files that belong to `source`, including the existing frames of a video."""
        if not source.is_video:
            maps = [get_map_name(kind, source.stem) for kind in MAP_DIRECTORIES]
            return [get_overlay_name(source), *maps]
        return [get_overlay_name(source)] + [
            get_map_name(kind, f"{source.stem}/{path.stem}")
            for kind in MAP_DIRECTORIES
            for path in list_directory(self.directory.path / kind / source.stem)
            if FRAME_NAME.fullmatch(path.stem)
        ]

    @contextmanager
    def open(
        self, sources: Sequence[Source], manifest: PredictionManifest, labels: LabelSpace
    ) -> Iterator[None]:
        """Guard every output path, then enclose the run."""
        tables = [REGIONS_FILE, *([COCO_FILE, CLASS_FILE] if self._with_coco else [])]
        self.directory.guard([*tables, *(x for s in sources for x in self.list_outputs(s))])
        self._manifest = manifest
        with self.directory.record(manifest), ExitStack() as stack:

            def open_table(name: str) -> TextIO:
                path = stack.enter_context(self.directory.write(name))
                options = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
                return stack.enter_context(path.open("w", **options))  # type: ignore[call-overload]

            self._regions = csv.writer(open_table(REGIONS_FILE))
            self._regions.writerow(REGION_COLUMNS)
            self._coco = None
            if self._with_coco:
                self._coco = CocoWriter(open_table(COCO_FILE), labels, self._min_score)
            yield
            if self._coco:
                self._coco.finish()
                self._write_class_file(labels)

    def save(self, source: Source, frame: int | None, result: Segmentation) -> SavedResult:
        """Write the files of an image, or of the video frame with that index."""
        stem = source.stem if frame is None else source.get_frame_stem(frame)
        for level, label_map in result.maps.items():
            with self.directory.write(get_map_name(level, stem)) as path:
                write_label_map(path, label_map, result.labels[level])
        if result.instance_ids is not None:
            with self.directory.write(get_map_name(INSTANCES_DIRECTORY, stem)) as path:
                write_instance_mask(path, result.instance_ids)
        if frame is None:
            file_name, overlay = source.name, None
            with self.directory.write(get_overlay_name(source)) as path:
                result.overlay().save(path, quality=90)
        else:
            file_name = f"{source.stem}/frame_{frame:06d}.png"  # as CVAT names a video's frames
            overlay = np.asarray(result.overlay(fixed_size=True))
        rows = list(build_region_rows(result, source.name, stem, frame, self._min_score))
        annotations = self._coco.build_annotations(result) if self._coco else []
        size = result.image.shape[:2]
        return SavedResult(source, stem, file_name, size, rows, annotations, overlay)

    def append(self, saved: SavedResult) -> None:
        self._manifest.images[saved.stem] = str(saved.source.path.resolve())
        self._regions.writerows(saved.rows)
        if self._coco:
            self._coco.add(saved.file_name, saved.size, saved.annotations)

    def _write_class_file(self, labels: LabelSpace) -> None:
        """It holds what COCO cannot: the groups, flips and colors."""
        with TemporaryDirectory() as root, self.directory.write(CLASS_FILE) as path:
            write_classes(Path(root), labels)
            shutil.copyfile(Path(root, CLASS_FILE), path)


def get_overlay_name(source: Source) -> str:
    return f"{OVERLAY_DIRECTORY}/{source.stem}.{'mp4' if source.is_video else 'jpg'}"
