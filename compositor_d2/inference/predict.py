"""Segmenting image and video files into an output directory."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..errors import UserError
from ..utils.file_io import list_directory
from ..utils.image_io import read_image_rgb
from ..utils.parallel import prefetch
from .manifest import PredictionManifest
from .output_directory import OutputDirectory
from .segmentation import Segmentation
from .segmenter import Segmenter
from .sources import Source
from .tracking import InstanceTracker
from .video import Video, write_video
from .writers import ResultWriter, SavedResult, get_overlay_name


def predict_files(
    segmenter: Segmenter,
    sources: Sequence[Source],
    output_directory: Path,
    coco: bool = False,
    min_score: float = 0,
) -> None:
    """An unreadable input does not stop the others; one `UserError` names all at the end."""
    directory = OutputDirectory(output_directory)
    _check_not_dataset(directory)
    writer = ResultWriter(directory, coco, min_score)
    errors: list[str] = []
    with writer.open(sources, _build_manifest(segmenter), segmenter.labels):
        if images := [source for source in sources if not source.is_video]:
            results = _predict_images(segmenter, images, writer, min_score, errors)
            for saved in tqdm(results, "segmenting", len(images), unit="image"):
                writer.append(saved)
                directory.remove_stale(writer.list_outputs(saved.source))
        for source in (source for source in sources if source.is_video):
            try:
                _predict_video(segmenter, source, writer, min_score)
            except UserError as error:
                errors.append(str(error))
    if errors:
        summary = f"{len(errors)} of {len(sources)} inputs failed; the rest are in {directory.path}"
        raise UserError("\n  ".join([summary, *sorted(errors)]))


def _check_not_dataset(directory: OutputDirectory) -> None:
    """In a dataset, even a new map would do harm: it would be read as ground truth."""
    for path in list_directory(directory.path):
        is_class_file = path.name.lower() in ("classes.yaml", "classes.yml")
        if is_class_file and path.name not in directory.digests:
            raise UserError(f"{directory.path}: is a dataset, with {path.name}; change --output")


def _build_manifest(segmenter: Segmenter) -> PredictionManifest:
    levels = {level: segmenter.labels[level] for level in segmenter.model.postprocessor.levels}
    return PredictionManifest(
        model=str(segmenter.cfg.MODEL.WEIGHTS),
        class_names={name: list(level.names) for name, level in levels.items()},
        class_colors={name: list(map(list, level.colors)) for name, level in levels.items()},
        has_instances=bool(segmenter.model.instance_levels),
        is_complete=False,
        images={},
        files={},
    )


def _predict_images(
    segmenter: Segmenter,
    sources: Sequence[Source],
    writer: ResultWriter,
    min_score: float,
    errors: list[str],
) -> Iterator[SavedResult]:
    def read_image(source: Source) -> np.ndarray | None:
        try:
            source.check_supported()
            return _append_extra_inputs(segmenter, read_image_rgb(source.path), source.stem)
        except UserError as error:
            errors.append(str(error))
            return None

    def save_result(pair: tuple[Source, Segmentation]) -> SavedResult:
        return writer.save(pair[0], None, pair[1].filter_instances(min_score))

    return prefetch(save_result, segmenter.stream(sources, read_image))


def _predict_video(
    segmenter: Segmenter, source: Source, writer: ResultWriter, min_score: float
) -> None:
    video, tracker = Video(source.path), InstanceTracker()

    def read_frame(item: tuple[int, np.ndarray]) -> np.ndarray:
        return _append_extra_inputs(segmenter, item[1], source.get_frame_stem(item[0]))

    def track_frames() -> Iterator[tuple[Source, int, Segmentation]]:
        for (index, _), result in segmenter.stream(enumerate(video), read_frame):
            yield source, index, result.filter_instances(min_score).track_objects(tracker)

    def draw_frames() -> Iterator[np.ndarray]:
        for saved in prefetch(lambda arguments: writer.save(*arguments), track_frames()):
            writer.append(saved)
            assert saved.overlay is not None
            yield saved.overlay

    with writer.directory.write(get_overlay_name(source)) as path:
        frames = tqdm(draw_frames(), source.path.name, video.frame_count, unit="frame")
        write_video(path, frames, video.fps)
    writer.directory.remove_stale(writer.list_outputs(source))
    video.check_complete()


def _append_extra_inputs(segmenter: Segmenter, image: np.ndarray, stem: str) -> np.ndarray:
    extra_inputs = segmenter.model.extra_inputs
    return extra_inputs.append(image, extra_inputs.find_files(stem))
