"""Caches the priors of the training images, so that an iteration runs no prior network."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from detectron2.utils import comm
from PIL import Image

from ..checkpoint.serialization import compute_checksum
from ..data.catalog import find_split
from ..errors import UserError
from ..modeling.prediction.predictor import Predictor
from ..utils.file_io import get_cache_directory, write_atomically
from ..utils.image_io import open_image, read_image_rgb
from ..utils.parallel import create_progress_bar

logger = logging.getLogger(__name__)

CACHE_VERSION = 1  # increment with any change to how priors are computed


@dataclass(frozen=True)
class PriorCache:
    """The computed priors of one model. Each file is named by the hash of its image file."""

    directory: Path

    def get_path(self, image_path: str) -> Path:
        return self.directory / f"{_compute_digest(Path(image_path).read_bytes())}.png"

    def write(self, image_path: str, priors: np.ndarray) -> None:
        """Store (P, H, W) masks, each as one bit of a grayscale PNG."""
        with write_atomically(self.get_path(image_path)) as temporary_path:
            bits = np.packbits(priors > 0, axis=0, bitorder="little")[0]
            Image.fromarray(bits).save(temporary_path, compress_level=1)

    def read(self, image_path: str, prior_count: int) -> list[np.ndarray]:
        if not (path := self.get_path(image_path)).is_file():
            raise UserError(
                f"{image_path}: has no cached priors, because it changed or they were never "
                "computed; pass --resume, or in your own trainer call prepare_priors(cfg) first"
            )
        with open_image(path) as image:
            bits = np.asarray(image)
        return [(bits >> bit & 1) * np.uint8(255) for bit in range(prior_count)]


@torch.no_grad()
def fill_prior_cache(cfg: CfgNode, model: Any) -> PriorCache:
    """Compute the files that the cache of `model`, an `OLAFSegmentor`, lacks."""
    cache = PriorCache(get_cache_directory() / "priors" / _compute_cache_key(model))
    splits = map(find_split, cfg.DATASETS.TRAIN)
    paths = [record["file_name"] for dataset, split in splits for record in dataset.records(split)]
    shard = paths[comm.get_local_rank() :: comm.get_local_size()]  # each machine has its own cache
    if missing := [path for path in shard if not cache.get_path(path).exists()]:
        logger.info("Caching the priors of %d images in %s", len(missing), cache.directory)
    bucketer = Predictor(model=model, batch_size=cfg.PARTS.TEST.BATCH).bucketer
    with inference_context(model), create_progress_bar("priors", len(missing)) as progress_bar:
        for items, batch in bucketer.stream(missing, read_image_rgb):
            priors = model.compute_priors(batch.images[0].to(model.device).permute(0, 3, 1, 2))
            masks = torch.stack(list(priors.values()), 1).cpu().numpy()
            for (path, _), image_masks in zip(items, masks, strict=False):  # skips batch padding
                cache.write(path, image_masks)
            progress_bar.update(len(items))
    comm.synchronize()
    return cache


def _compute_cache_key(model: Any) -> str:
    """Hash everything but the image that determines the priors.

    Existing caches are found by this exact text, so it does not rely on a class's `repr`.
    """
    size, ratio = model.input_size, model.object_model and model.object_model.ratio
    checksum = compute_checksum(torch.nn.ModuleList([model.object_model, model.edges]).state_dict())
    sizes = f"InputSize(shortest={size.shortest}, longest={size.longest}, divisor={size.divisor})"
    key = f"({CACHE_VERSION}, {model.channels.computed}, ({sizes}, {ratio}), '{checksum}')"
    return _compute_digest(key.encode())


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
