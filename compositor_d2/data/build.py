"""The training loader. A batch depends only on the seed and the iteration."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from detectron2.config import CfgNode
from detectron2.data.samplers import RepeatFactorTrainingSampler
from detectron2.utils import comm
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

from ..config.loading import get_default_values
from ..config.standard_keys import LOADER_KEYS, MAPPER_KEYS, is_builtin, reject_changed_keys
from ..config.validation import require_choice
from ..errors import UserError
from ..utils.parallel import get_cpu_count
from .catalog import find_split
from .dataset import DatasetDict
from .mapper import PART_MAPPER_REGISTRY
from .samplers import ResumableBatchSampler, ShuffledEpochs

Batch = dict[str, Tensor]


def build_train_loader(cfg: CfgNode, start_iter: int = 0) -> DataLoader[Batch]:
    """Return endless batches: "image" is (B, 3, H, W) uint8, and each label map (B, H, W)."""
    batch_size, world_size = cfg.SOLVER.IMS_PER_BATCH, comm.get_world_size()
    if batch_size < 1 or batch_size % world_size:
        raise UserError(f"SOLVER.IMS_PER_BATCH must be a multiple of the {world_size} process(es)")
    mapper_class = PART_MAPPER_REGISTRY.get(cfg.PARTS.MAPPER)
    reject_changed_keys(cfg, LOADER_KEYS | (MAPPER_KEYS if is_builtin(mapper_class) else {}))
    dataset_dicts = _get_training_dicts(cfg.DATASETS.TRAIN)
    seed = cfg.SEED if cfg.SEED >= 0 else comm.shared_random_seed()
    dataset = MappedDataset(
        dataset_dicts,  # `DatasetFromList` would pickle their shared tables once per image
        mapper_class(cfg),
        ShuffledEpochs(_compute_repeat_factors(cfg, len(dataset_dicts)), seed),
    )
    return DataLoader(
        dataset,
        batch_sampler=ResumableBatchSampler(batch_size, comm.get_rank(), world_size, start_iter),
        collate_fn=collate_samples,
        **get_worker_options(cfg),
    )


def get_worker_options(cfg: CfgNode) -> dict[str, Any]:
    """Return a `DataLoader`'s worker options. The default count is capped by the spare cores."""
    worker_count, is_gpu = cfg.DATALOADER.NUM_WORKERS, cfg.MODEL.DEVICE != "cpu"
    if worker_count == get_default_values()["DATALOADER.NUM_WORKERS"]:
        spare_core_count = max(get_cpu_count() // comm.get_local_size() - 2, 1)
        worker_count = min(worker_count, spare_core_count) if is_gpu else 0
    return {"num_workers": worker_count, "worker_init_fn": _init_worker, "pin_memory": is_gpu}


def get_resumable_sampler(loader: Any) -> ResumableBatchSampler | None:
    """Return the sampler of a loader from `build_train_loader`, and None for any other."""
    sampler = getattr(loader, "batch_sampler", None)
    return sampler if isinstance(sampler, ResumableBatchSampler) else None


def get_example_batch(loader: DataLoader[Batch]) -> Batch:
    """Return the loader's first batch, without starting its workers."""
    assert loader.batch_sampler is not None
    positions = next(iter(loader.batch_sampler))
    return collate_samples([loader.dataset[position] for position in positions])


def collate_samples(samples: Sequence[dict[str, Any]]) -> Batch:
    """Stack the tensors. Images stay channels-last, as decoded and as the backbone expects."""
    keys = [key for key, value in samples[0].items() if isinstance(value, Tensor)]
    batch = default_collate(
        [{k: x[k].permute(1, 2, 0) if k == "image" else x[k] for k in keys} for x in samples]
    )
    return batch | {"image": batch["image"].permute(0, 3, 1, 2)}


class MappedDataset(Dataset[Batch]):
    """The endless stream of augmented samples, indexed by position."""

    def __init__(
        self,
        dataset_dicts: Sequence[DatasetDict],
        mapper: Callable[..., Batch],
        indices: ShuffledEpochs,
    ) -> None:
        self.dataset_dicts, self.mapper, self.indices = dataset_dicts, mapper, indices

    def __getitem__(self, position: int) -> Batch:
        rng = np.random.default_rng([self.indices.seed, 1, position])
        return self.mapper(self.dataset_dicts[self.indices[position]], rng)


def _get_training_dicts(names: Sequence[str]) -> list[DatasetDict]:
    if not names:
        raise UserError("DATASETS.TRAIN is empty; pass --data with a train split")
    splits = list(map(find_split, names))
    for name, (dataset, _) in zip(names, splits, strict=True):
        if differences := splits[0][0].labels.list_differences(dataset.labels):
            raise UserError(f"'{names[0]}' and '{name}' need the same classes: {differences[0]}")
    return [dataset_dict for dataset, split in splits for dataset_dict in dataset.records(split)]


def _compute_repeat_factors(cfg: CfgNode, image_count: int) -> list[float]:
    """Apply Detectron2's rule to the part and object classes in each image."""
    keys, repeat_sampler = cfg.DATALOADER, "RepeatFactorTrainingSampler"
    require_choice(
        "DATALOADER.SAMPLER_TRAIN", keys.SAMPLER_TRAIN, "TrainingSampler", repeat_sampler
    )
    if repeat_sampler != keys.SAMPLER_TRAIN:
        advice = f"it needs DATALOADER.SAMPLER_TRAIN {repeat_sampler}"
        reject_changed_keys(cfg, {"DATALOADER.REPEAT_": advice})
        return [1.0] * image_count
    images = []
    for dataset, split in map(find_split, cfg.DATASETS.TRAIN):
        dataset.verify(split)
        for classes in dataset.get_statistics(split).image_classes:
            categories = [f"{level} {i}" for level, ids in classes.items() for i in ids]
            images.append({"annotations": [{"category_id": x} for x in categories]})
    options = {"sqrt": keys.REPEAT_SQRT} if "REPEAT_SQRT" in keys else {}  # not in Detectron2 0.6
    return RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(
        images, keys.REPEAT_THRESHOLD, **options
    ).tolist()


def _init_worker(worker_id: int) -> None:
    cv2.setNumThreads(0)
    if hasattr(os, "setpgrp"):  # not on Windows
        os.setpgrp()  # a signal to the process group must not end the loader before the run saves
