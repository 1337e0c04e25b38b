"""The train loop. `SimpleTrainer` and `AMPTrainer` synchronize on every loss, and lack bf16."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import TrainerBase, create_ddp_model
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from ..data.build import Batch, collate_samples, get_example_batch, get_resumable_sampler
from ..errors import UserError
from ..modeling import PartSegmentor
from ..solver.gradient_clipping import GradientClipper, get_gradients
from ..solver.optimizer import ClippedOptimizer
from ..structures.label_space import LEVELS
from .acceleration import capture_cuda_graphs, compile_for_training, configure_precision
from .nonfinite import MetricReader, RunningStatisticsGuard

logger = logging.getLogger(__name__)


class _LossModule(nn.Module):
    """The model's losses as a module, for CUDA graphs and DDP to wrap."""

    def __init__(self, model: PartSegmentor) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.model.losses(batch)


class PartTrainLoop(TrainerBase):
    """`SimpleTrainer`'s counterpart. With our optimizer, an iteration never waits for the device.

    On a GPU, the forward and the backward pass are each replayed as a CUDA graph. DDP and the
    optimizer stay outside, so the schedule applies as usual; their launches overlap the graphs.
    """

    def __init__(
        self,
        cfg: CfgNode,
        model: PartSegmentor,
        data_loader: Iterable[Any],
        optimizer: torch.optim.Optimizer,
    ) -> None:
        super().__init__()
        self.cfg, self.model, self.data_loader = cfg, model.train(), data_loader
        self.optimizer, self.micro_batch_count = optimizer, cfg.PARTS.TRAIN.ACCUMULATE
        batch_size = cfg.SOLVER.IMS_PER_BATCH // comm.get_world_size()
        if self.micro_batch_count < 1 or batch_size % self.micro_batch_count:
            raise UserError(
                f"PARTS.TRAIN.ACCUMULATE must divide the {batch_size} images "
                "of SOLVER.IMS_PER_BATCH in each process"
            )
        self.grad_scaler = configure_precision(cfg, model)
        self.is_captured = False
        self._clipper = GradientClipper.from_config(cfg)
        self._metric_reader = MetricReader(self.grad_scaler.is_enabled())
        self._batches: Iterator[Any] | None = None

    def start(self, start_iter: int) -> None:
        """Capture the graphs and start the loader. The weights must be loaded by now."""
        train, device = self.cfg.PARTS.TRAIN, self.model.device
        if sampler := get_resumable_sampler(self.data_loader):
            sampler.start_iter = start_iter
        losses = _LossModule(self.model.train())
        self._statistics_guard = RunningStatisticsGuard(self.model)
        if is_gpu := device.type == "cuda":
            torch.cuda.set_device(device)  # graphs and kernels go to the current device
            if 0 <= train.COMPILE_FROM <= self.cfg.SOLVER.MAX_ITER - start_iter:
                logger.info("Compiling the model, which takes a minute or two.")
                compile_for_training(self.model)
            if train.CAPTURE and sampler:  # another loader's shapes may vary
                example = self._split_batch(get_example_batch(self.data_loader))[0]  # type: ignore[arg-type]
                self.is_captured = capture_cuda_graphs(losses, example)
        device_ids = [device.index] if is_gpu else None
        self._losses = create_ddp_model(losses, device_ids=device_ids, broadcast_buffers=False)
        # Otherwise a gradient would alias the graph's, which the next micro-batch overwrites.
        if self.micro_batch_count > 1:
            for parameter in filter(lambda p: p.requires_grad, self.model.parameters()):
                parameter.grad = torch.zeros_like(parameter)
        self._batches = iter(self.data_loader)  # only now: pinning memory would break a capture

    def run_step(self) -> None:
        if self._batches is None:
            self.start(self.iter)
        storage, start = get_event_storage(), time.perf_counter()
        batch = next(self._batches)  # type: ignore[arg-type]
        storage.put_scalar("data_time", time.perf_counter() - start)
        if self.cfg.SEED >= 0:  # so that dropout on a CPU is the same after a resume
            seeds = np.random.SeedSequence([self.cfg.SEED, 2, self.iter, comm.get_rank()])
            torch.default_generator.manual_seed(int(seeds.generate_state(1)[0]))
        metrics = self.train_on_batch(batch if isinstance(batch, dict) else _collate_stock(batch))
        storage.put_scalars(**self._metric_reader.exchange_metrics(metrics, self.iter))

    def train_on_batch(self, batch: Batch) -> dict[str, Tensor]:
        """Update the weights, and return the losses and the gradient norm, on the device."""
        self.optimizer.zero_grad(set_to_none=self.micro_batch_count == 1)
        micro_batches = self._split_batch(batch)
        count, metrics = len(micro_batches), dict[str, Any]()
        for number, micro_batch in enumerate(micro_batches, 1):
            defers_sync = number < count and comm.get_world_size() > 1
            with self._losses.no_sync() if defers_sync else nullcontext():
                losses = {name: x / count for name, x in self._losses(micro_batch).items()}
                losses["total_loss"] = torch.stack(list(losses.values())).sum()
                self.grad_scaler.scale(losses["total_loss"]).backward()
            metrics = {name: metrics.get(name, 0) + x.detach() for name, x in losses.items()}
        metrics["grad_norm"] = self._step_optimizer()
        self._statistics_guard.restore_if_nonfinite()
        return metrics

    def _step_optimizer(self) -> Tensor:
        self.grad_scaler.unscale_(self.optimizer)
        if isinstance(self.optimizer, ClippedOptimizer):
            self.grad_scaler.step(self.optimizer)
            grad_norm = self.optimizer.grad_norm
        else:  # it can neither clip by our keys nor skip a step on the device
            gradients = get_gradients(self.optimizer)
            grad_norm, divisor = self._clipper.clip_gradients(gradients)
            if grad_norm.isfinite():
                if divisor is not None:
                    torch._foreach_div_(gradients, divisor)
                self.grad_scaler.step(self.optimizer)
        self.grad_scaler.update()
        return grad_norm

    def _split_batch(self, batch: Batch) -> list[Batch]:
        batch = {key: x.to(self.model.device, non_blocking=True) for key, x in batch.items()}
        batch = self.model.add_loss_normalizers(batch)
        chunks = [x.chunk(self.micro_batch_count) for x in batch.values()]
        return [dict(zip(batch, tensors, strict=True)) for tensors in zip(*chunks, strict=True)]


def _collate_stock(samples: list[dict[str, Any]]) -> Batch:
    """Detectron2's loaders yield lists of samples."""
    if missing := [key for key in ("image", *LEVELS) if key not in samples[0]]:
        raise UserError(
            f"the train loader's samples lack {missing}; build it with one of our mappers, "
            "such as mapper=LargeScaleJitterMapper(cfg) from compositor_d2.data.mapper"
        )
    return collate_samples(samples)
