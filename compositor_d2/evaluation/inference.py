"""Evaluation of a model on registered splits, through the inference path of `predict`."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator, inference_context
from detectron2.utils import comm
from torch.utils.data import DataLoader

from ..data.build import get_worker_options
from ..data.catalog import find_split
from ..data.dataset import DatasetDict
from ..errors import UserError
from ..modeling import PartSegmentor
from ..modeling.prediction.batching import ImageBatch, ShapeBucketer
from ..modeling.prediction.predictor import Predictor
from ..structures.extra_inputs import ExtraInputs
from ..structures.label_space import LabelSpace
from ..utils.image_io import read_image_rgb, read_image_size
from ..utils.parallel import create_progress_bar, prefetch
from .evaluator import PartEvaluator
from .stock_adapter import StockAdapter

logger = logging.getLogger(__name__)


def build_evaluator(cfg: CfgNode, dataset_name: str) -> PartEvaluator:
    """It writes into `OUTPUT_DIR`, or with several test sets, into a subdirectory for each."""
    directory = Path(cfg.OUTPUT_DIR, dataset_name if len(cfg.DATASETS.TEST) > 1 else "")
    return PartEvaluator(*find_split(dataset_name), directory)


def evaluate_model(
    cfg: CfgNode,
    model: PartSegmentor,
    evaluators: DatasetEvaluator | Sequence[DatasetEvaluator] | None = None,
) -> dict[str, Any]:
    """As `DefaultTrainer.test`: return the metrics of each test set, or of the only one.

    `evaluators` has one evaluator for each name in `DATASETS.TEST`.
    """
    names = cfg.DATASETS.TEST
    if evaluators is None:
        evaluators = [build_evaluator(cfg, name) for name in names]
    elif isinstance(evaluators, DatasetEvaluator):
        evaluators = [evaluators]
    if len(evaluators) != len(names):
        raise UserError(f"got {len(evaluators)} evaluators for {len(names)} in DATASETS.TEST")
    predictor, results = Predictor(cfg, model), {}
    for name, evaluator in zip(names, evaluators, strict=True):
        with inference_context(model):
            results[name] = evaluate_dataset(cfg, predictor, name, evaluator)
    return next(iter(results.values())) if len(results) == 1 else results


def evaluate_dataset(
    cfg: CfgNode,
    predictor: Predictor,
    dataset_name: str,
    evaluator: DatasetEvaluator,
    dataset_dicts: Sequence[DatasetDict] | None = None,
) -> dict[str, Any]:
    """Evaluate this process's shard of a registered split, or of its subset `dataset_dicts`."""
    model, (dataset, split) = cast(PartSegmentor, predictor.model), find_split(dataset_name)
    if differences := model.labels.list_differences(dataset.labels):
        heading = f"the model's classes differ from those of {dataset.name} (model / data):"
        raise UserError("\n  ".join([heading, *differences[:10]]))
    if not isinstance(evaluator, PartEvaluator):
        evaluator = StockAdapter(evaluator, dataset_name, model.labels, model.sem_seg_level)
    if dataset_dicts is None:
        dataset_dicts = dataset.records(split)
    shard = dataset_dicts[comm.get_rank() :: comm.get_world_size()]

    start = time.perf_counter()
    sizes = list(prefetch(read_image_size, (x["file_name"] for x in shard)))
    batches = predictor.bucketer.plan(sizes)
    reader = BatchReader(
        predictor.bucketer,
        dataset.labels,
        bool(model.instance_levels),
        model.extra_inputs,
        model.extra_inputs.find_dataset_files(dataset_name),
    )
    # Use worker processes: loader threads would contend with kernel launches for the GIL.
    loader: DataLoader[Any] = DataLoader(
        shard,  # type: ignore[arg-type]
        batch_sampler=batches,
        collate_fn=reader,
        **get_worker_options(cfg),
    )
    evaluator.reset()
    with create_progress_bar("evaluating", len(shard), disable=not comm.is_main_process()) as bar:
        for indices, (images, maps) in zip(batches, loader, strict=True):
            inputs = [
                {**shard[i], "height": sizes[i][0], "width": sizes[i][1], "ground_truth": x}
                for i, x in zip(indices, maps.unpack(), strict=True)
            ]
            evaluator.process(inputs, predictor(images))
            bar.update(len(indices))
    results = evaluator.evaluate() or {}  # stock evaluators return None on other processes
    logger.info("Evaluated %d images in %.1f s.", len(shard), time.perf_counter() - start)
    return results


class PackedMaps(NamedTuple):
    """A batch's ground truth in one tensor for each key, as each tensor leaves a worker slowly."""

    pixels: dict[str, torch.Tensor]
    shapes: list[dict[str, tuple[int, ...]]]  # for each image, the maps that it has

    @classmethod
    def pack(cls, ground_truths: Sequence[Mapping[str, np.ndarray]]) -> Self:
        maps = defaultdict(list)
        for ground_truth in ground_truths:
            for key, label_map in ground_truth.items():
                maps[key].append(label_map)
        return cls(
            {key: torch.from_numpy(np.concatenate(x, None)) for key, x in maps.items()},
            [{key: x.shape for key, x in ground_truth.items()} for ground_truth in ground_truths],
        )

    def unpack(self) -> list[dict[str, torch.Tensor]]:
        chunks = {
            key: iter(pixels.split([math.prod(x[key]) for x in self.shapes if key in x]))
            for key, pixels in self.pixels.items()
        }
        return [{key: next(chunks[key]).view(x[key]) for key in x} for x in self.shapes]


@dataclass(frozen=True)
class BatchReader:
    """Reads the images and the ground truth of a batch, in a loader worker."""

    bucketer: ShapeBucketer
    labels: LabelSpace
    instances: bool
    extra_inputs: ExtraInputs
    extra_files: dict[str, dict[str, Path]]

    def __call__(self, dataset_dicts: list[DatasetDict]) -> tuple[ImageBatch, PackedMaps]:
        images = [
            self.extra_inputs.append(read_image_rgb(name), self.extra_files.get(name, {}))
            for name in (x["file_name"] for x in dataset_dicts)
        ]
        maps = [x["masks"].read(self.labels, instances=self.instances) for x in dataset_dicts]
        return self.bucketer.stack(images), PackedMaps.pack(maps)
