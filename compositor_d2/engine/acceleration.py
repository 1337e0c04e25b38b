"""Mixed precision, CUDA graphs and `torch.compile` for training."""

import logging
import time
from collections.abc import Callable
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import nn

from ..data.build import Batch
from ..errors import UserError
from ..modeling import PartSegmentor
from ..modeling.meta_arch.part_segmentor import supports_bf16
from ..utils.cuda_graphs import find_device_sync

logger = logging.getLogger(__name__)

INITIAL_LOSS_SCALE = 2.0**12  # PyTorch's 2 ** 16 overflows in the first iterations


def configure_precision(cfg: CfgNode, model: PartSegmentor) -> torch.amp.GradScaler:
    """Apply SOLVER.AMP.ENABLED to `model`, and return a scaler that is enabled only for fp16."""
    device_type = model.device.type
    if cfg.SOLVER.AMP.ENABLED and cfg.PARTS.PRECISION == "fp32":
        raise UserError("SOLVER.AMP.ENABLED contradicts PARTS.PRECISION fp32; unset one of them")
    uses_fp16 = cfg.SOLVER.AMP.ENABLED and not supports_bf16(device_type, True)
    if uses_fp16:
        if device_type == "cpu":
            raise UserError(
                "SOLVER.AMP.ENABLED needs a GPU or a CPU with bf16; unset it, "
                "since PARTS.PRECISION auto already uses bf16 where there is support"
            )
        model.autocast_dtype = torch.float16
        logger.info("The GPU has no bf16, so training uses fp16 with loss scaling.")
    return torch.amp.GradScaler(device_type, INITIAL_LOSS_SCALE, enabled=uses_fp16)


def compile_for_training(model: PartSegmentor) -> None:
    """Compile the backbone and each child of the head, for training only.

    Not as one graph: then Inductor (PyTorch 2.11) computes a wrong pixel-embedding gradient.
    """

    def wrap_forward(module: nn.Module) -> Callable[..., Any]:
        eager, compiled = module.forward, torch.compile(module.forward, dynamic=False)
        return lambda *inputs: (compiled if module.training else eager)(*inputs)

    for module in (model.backbone, *model.head.children()):
        module.forward = wrap_forward(module)


def capture_cuda_graphs(losses: nn.Module, example: Batch) -> bool:
    """Replace the module's forward and backward passes with CUDA graphs, and return success."""
    start = time.perf_counter()
    saved_buffers = [(buffer, buffer.clone()) for buffer in losses.buffers()]

    def warm_up() -> None:
        torch.autograd.backward(list(losses(example).values()))
        losses.zero_grad()

    warm_up()  # compilation and autotuning may synchronize, but only the first time
    if comm.get_world_size() > 1 and any(isinstance(m, nn.SyncBatchNorm) for m in losses.modules()):
        reason: str | None = "SyncBN exchanges statistics between processes"
    else:
        reason = find_device_sync(warm_up)
    if reason:
        logger.info("Training runs without CUDA graphs: %s.", reason)
    else:
        # The graphs keep the AccumulateGrad nodes on their own stream, of which PyTorch warns.
        getattr(torch.autograd.graph, "set_warn_on_accumulate_grad_stream_mismatch", bool)(False)
        arguments: Any = (example,)
        torch.cuda.make_graphed_callables(losses, arguments, 1, allow_unused_input=True)
        logger.info("Captured the iteration as CUDA graphs in %.1f s.", time.perf_counter() - start)
    for buffer, saved in saved_buffers:  # the warm-up passes updated the batch norms
        buffer.copy_(saved)
    return not reason
