"""From a dataset dict to a training sample of a fixed size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.utils.registry import Registry

from ..config.validation import require_choice
from ..structures.instances import INSTANCE_KEYS, UNKNOWN_INSTANCE
from ..structures.label_space import LEVELS, LabelSpace
from ..utils.image_io import read_image_rgb
from .catalog import find_split
from .copy_paste import paste_objects
from .records import DatasetDict
from .transforms import AffineTransform, LargeScaleJitter

PART_MAPPER_REGISTRY = Registry("PART_MAPPER")


@PART_MAPPER_REGISTRY.register()
class LargeScaleJitterMapper:
    returns_instances = True  # a mapper without this attribute trains classes only

    @configurable
    def __init__(
        self,
        *,
        labels: LabelSpace,
        jitter: LargeScaleJitter,
        instance_levels: tuple[str, ...] = (),
        paste_probability: float = 0.0,
        paste_sources: Sequence[DatasetDict] = (),
    ) -> None:
        self.labels, self.jitter, self.instance_levels = labels, jitter, instance_levels
        self.paste_probability, self.paste_sources = paste_probability, paste_sources

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        require_choice("INPUT.RANDOM_FLIP", cfg.INPUT.RANDOM_FLIP, "horizontal", "none")
        require_choice("INPUT.CROP.TYPE", cfg.INPUT.CROP.TYPE, "absolute")
        augment = cfg.PARTS.AUGMENT
        jitter = LargeScaleJitter(
            crop=tuple(cfg.INPUT.CROP.SIZE),
            scale=augment.SCALE,
            stretch=augment.STRETCH,
            rotation=augment.ROTATION,
            color=augment.COLOR,
            flip=cfg.INPUT.RANDOM_FLIP == "horizontal",
        )
        splits = [find_split(name) for name in cfg.DATASETS.TRAIN]
        sources = splits if augment.COPY_PASTE else []
        return {
            "labels": splits[0][0].labels,
            "jitter": jitter,
            "instance_levels": get_instance_levels(cfg),
            "paste_probability": augment.COPY_PASTE,
            "paste_sources": [x for dataset, split in sources for x in dataset.records(split)],
        }

    def __call__(
        self, record: DatasetDict, rng: np.random.Generator | None = None
    ) -> dict[str, torch.Tensor]:
        """Return "image", (3, H, W) uint8 RGB, and each level's (H, W) label map, padded with void.

        Instance maps are int16, with 0 wherever no known instance is.
        """
        rng = rng or np.random.default_rng(np.random.randint(2**31))
        sample = self._load_sample(record, rng)
        if self.paste_probability and rng.random() < self.paste_probability:
            source = self.paste_sources[int(rng.integers(len(self.paste_sources)))]
            paste_objects(sample, self._load_sample(source, rng), self.labels.objects, rng)
        return {key: torch.from_numpy(array) for key, array in sample.items()}

    def _load_sample(self, record: DatasetDict, rng: np.random.Generator) -> dict[str, np.ndarray]:
        image = read_image_rgb(record["file_name"], min_decode_size=self.jitter.longest_side)
        options = {"instances": True} if self.instance_levels else {}
        maps = record["masks"].read(self.labels, **options)
        transform = self.jitter.sample_transform(maps["parts"].shape, rng)
        image = transform.apply_image(self.jitter.recolor(image, rng))
        sample = {"image": image.transpose(2, 0, 1)}
        for name in LEVELS:
            level, ids = self.labels[name], maps[name]
            if transform.mirrors and level.flip_pairs:
                ids = np.array([*level.mirrored, level.void], level.dtype).take(ids)
            sample[name] = transform.apply_segmentation(ids, level.void)
        for key in map(INSTANCE_KEYS.__getitem__, self.instance_levels):
            ids = transform.apply_segmentation(maps.get(key, np.zeros((1, 1), np.uint16)), 0)
            ids[ids == UNKNOWN_INSTANCE] = 0
            sample[key] = ids.view(np.int16)  # PyTorch has few uint16 kernels
        return sample | self.extras(record, maps, transform, rng)

    def extras(
        self,
        record: DatasetDict,
        maps: dict[str, np.ndarray],
        transform: AffineTransform,
        rng: np.random.Generator,
    ) -> dict[str, np.ndarray]:
        """Return the arrays that a subclass adds to a sample. `maps` are not yet transformed."""
        return {}


def get_instance_levels(cfg: CfgNode) -> tuple[str, ...]:
    """Return the levels whose instances are trained."""
    mapper = PART_MAPPER_REGISTRY.get(cfg.PARTS.MAPPER)
    if not (cfg.PARTS.INSTANCES and getattr(mapper, "returns_instances", False)):
        return ()
    datasets = [find_split(name)[0] for name in cfg.DATASETS.TRAIN]
    return tuple(v for v in LEVELS if any(v in x.instance_levels for x in datasets))
