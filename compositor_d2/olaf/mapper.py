"""OLAF's mapper: adds the priors to a sample, with the same transform as the image."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from detectron2.config import CfgNode, configurable

from ..data.mapper import PART_MAPPER_REGISTRY, LargeScaleJitterMapper
from ..data.records import DatasetDict
from ..data.transforms import AffineTransform
from .external_priors import ExternalPriors, read_prior
from .prior_cache import PriorCache
from .priors import FOREGROUND, PriorChannels

NOISE_CELL_COUNT = 8  # along the long side of a perturbed mask


@PART_MAPPER_REGISTRY.register()
class OLAFMapper(LargeScaleJitterMapper):
    @configurable
    def __init__(
        self,
        *,
        channels: PriorChannels,
        cache: PriorCache,
        external_files: dict[str, dict[str, Path]],
        noise_probability: float,
        noise_min_iou: float,
        **mapper_arguments: Any,
    ) -> None:
        """A foreground whose IoU with the ground truth is at least `noise_min_iou` is perturbed
        with `noise_probability`. `external_files` maps image path -> channel -> prior path."""
        super().__init__(**mapper_arguments)
        self.channels, self.cache, self.external_files = channels, cache, external_files
        self.noise_probability, self.noise_min_iou = noise_probability, noise_min_iou

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        external_files: dict[str, dict[str, Path]] = {}
        for name in cfg.DATASETS.TRAIN:
            external_files |= ExternalPriors.from_config(cfg).find_dataset_files(name)
        return super().from_config(cfg) | {
            "channels": PriorChannels.from_config(cfg),
            "cache": PriorCache(Path(cfg.PARTS.PRIORS.CACHE)),
            "external_files": external_files,
            "noise_probability": cfg.PARTS.PRIORS.NOISE,
            "noise_min_iou": cfg.PARTS.PRIORS.NOISE_FROM,
        }

    def extras(
        self,
        record: DatasetDict,
        maps: dict[str, np.ndarray],
        transform: AffineTransform,
        rng: np.random.Generator,
    ) -> dict[str, np.ndarray]:
        """Return "priors", (P, H, W) uint8, padded with 0."""
        image_path, objects = record["file_name"], maps["objects"]
        priors: dict[str, np.ndarray] = {}
        if computed := self.channels.computed:
            priors |= zip(computed, self.cache.read(image_path, len(computed)), strict=True)
        for name in self.channels.external:
            priors[name] = read_prior(name, self.external_files[image_path][name], objects.shape)
        is_selected = FOREGROUND in priors and rng.random() < self.noise_probability
        if is_selected and self._compute_iou(priors[FOREGROUND], objects) >= self.noise_min_iou:
            priors[FOREGROUND] = perturb_mask(priors[FOREGROUND], rng)
        planes = [transform.apply_segmentation(priors[name], 0) for name in self.channels.sources]
        return {"priors": np.stack(planes)} if planes else {}

    def _compute_iou(self, foreground: np.ndarray, objects: np.ndarray) -> float:
        """Return the foreground's IoU over the labeled pixels; 1 if the union is empty."""
        level = self.labels.objects
        objects = cv2.resize(objects, foreground.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        labeled = objects != level.void
        target, predicted = labeled & (objects != level.background), labeled & (foreground > 0)
        union = np.count_nonzero(target | predicted)
        return float(np.count_nonzero(target & predicted) / union) if union else 1.0


def perturb_mask(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add an object model's typical test errors: rough outlines, holes and false positives."""
    cell_size = max(max(mask.shape) // NOISE_CELL_COUNT, 1)
    coarse = rng.standard_normal([side // cell_size + 2 for side in mask.shape], np.float32)
    noise = cv2.resize(coarse, mask.shape[::-1], interpolation=cv2.INTER_CUBIC)
    blurred = cv2.boxFilter(mask, cv2.CV_32F, (cell_size // 2 | 1,) * 2) / 255
    return (blurred + rng.uniform(0.1, 0.5) * noise > 0.5) * np.uint8(255)
