"""Priors that are read from files, such as another model's masks or a depth map."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from detectron2.config import CfgNode
from PIL import Image

from ..data.catalog import find_split
from ..errors import UserError
from ..structures.extra_inputs import ExtraInputs
from ..utils.image_io import open_image
from .priors import EDGES, FOREGROUND, PriorChannels

PriorSource = str | Path | Image.Image | np.ndarray


@dataclass(frozen=True)
class ExternalPriors(ExtraInputs):
    """Reads `<directory>/<channel>/<stem>.png`. A dataset's stems start with their split."""

    names: tuple[str, ...] = ()
    directories: tuple[Path, ...] = (Path(),)  # one for each merged dataset
    has_holdout: bool = False  # whether the evaluated images are all from the train split

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        sources = cfg.PARTS.PRIORS.FOLDER or cfg.PARTS.DATA or ""
        directories = tuple(map(Path, [sources] if isinstance(sources, str) else sources))
        return cls(PriorChannels.from_config(cfg).external, directories, cfg.PARTS.HOLDOUT > 1)

    def find_files(self, stem: str) -> dict[str, Path]:
        return self._find_files(self.directories[0], [stem])

    def find_dataset_files(self, dataset_name: str) -> dict[str, dict[str, Path]]:
        dataset, split = find_split(dataset_name)
        train_ids = {record["image_id"] for record in dataset.splits.get("train", [])}
        files = {}
        for record in dataset.records(split):
            image_path, image_id = record["file_name"], record["image_id"]
            splits = ["train" if self.has_holdout else split]
            if image_id not in train_ids:  # a dataset without val holds images out of train
                splits.append("train")
            directory, image_ids = self._get_directory(image_path), [image_id]
            if len(self.directories) > 1:  # merging prefixes a duplicate id with its dataset's name
                image_ids.append(image_id.removeprefix(f"{directory.resolve().name}/"))
            stems = [f"{name}/{stem}" for name in splits for stem in image_ids]
            files[image_path] = self._find_files(directory, stems)
        return files

    def append(self, image: np.ndarray, sources: Mapping[str, PriorSource]) -> np.ndarray:
        planes = [read_prior(name, sources[name], image.shape[:2]) for name in self.names]
        return np.dstack([image, *planes]) if planes else image

    def _get_directory(self, image_path: str) -> Path:
        if len(self.directories) > 1:
            for directory in self.directories:
                if directory.resolve() in map(Path.resolve, Path(image_path).parents):
                    return directory
        return self.directories[0]

    def _find_files(self, directory: Path, stems: list[str]) -> dict[str, Path]:
        files = {}
        for name in self.names:
            paths = [directory / name / f"{stem}.png" for stem in stems]
            if (path := next(filter(Path.is_file, paths), None)) is None:
                raise UserError(
                    f"{paths[0]}: the model reads its '{name}' channel from this file; add it, or "
                    f"set PARTS.PRIORS.FOLDER to the directory that contains {name}/"
                )
            files[name] = path
        return files


def read_prior(name: str, source: PriorSource, size: tuple[int, ...]) -> np.ndarray:
    """Return (H, W) uint8. `source` may differ from the image in size, but not in aspect ratio."""
    if isinstance(source, str | Path):
        description = str(source)
        with open_image(source) as image:
            values = _convert_to_array(image)
    else:
        description = f"the '{name}' prior"
        values = (
            _convert_to_array(source) if isinstance(source, Image.Image) else np.asarray(source)
        )
    if values.ndim != 2 or not values.size or values.dtype not in (bool, np.uint8, np.uint16):
        raise UserError(
            f"{description}: expected (H, W) bool, uint8 or uint16, "
            f"not {values.shape} {values.dtype}"
        )
    scale = max(size) / max(values.shape)
    if np.abs(np.multiply(values.shape, scale) - size).max() > max(scale, 0.01 * max(size)):
        raise UserError(
            f"{description}: its size {values.shape} has another aspect ratio than the upright "
            f"image's {tuple(size)}"
        )

    if name == FOREGROUND or values.max() <= 1:
        values = (values > 0) * np.uint8(255)
    elif values.dtype == np.uint16:
        values = (values >> 8).astype(np.uint8)
    if name == EDGES:
        values = (values > 127) * np.uint8(255)
    return np.asarray(Image.fromarray(values).resize((size[1], size[0]), Image.Resampling.NEAREST))


def _convert_to_array(image: Image.Image) -> np.ndarray:
    return np.asarray(image.convert("L") if len(image.getbands()) > 1 else image)
