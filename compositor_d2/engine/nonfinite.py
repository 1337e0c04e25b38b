"""Keep non-finite values out of the model, and stop if they persist, with no synchronization."""

import logging
import math

import torch
from torch import Tensor, nn

from ..errors import UserError

logger = logging.getLogger(__name__)

MAX_NONFINITE_ITERATIONS = 20  # in a row


class RunningStatisticsGuard:
    """Batch norms update their statistics in the forward pass, even if the step is skipped."""

    def __init__(self, model: nn.Module) -> None:
        self.buffers = [
            buffer
            for module in model.modules()
            for name, buffer in module.named_buffers(recurse=False)
            if module.training and name.startswith("running_")
        ]
        self.last_finite = torch.cat(self.buffers) if self.buffers else None

    def restore_if_nonfinite(self) -> None:
        if self.last_finite is not None:
            latest = torch.cat(self.buffers)
            self.last_finite = torch.where(latest.isfinite().all(), latest, self.last_finite)
            torch._foreach_copy_(self.buffers, self.last_finite.split(list(map(len, self.buffers))))


class MetricReader:
    """Reads a GPU's metrics one iteration late, when the next is queued, so that it never idles."""

    def __init__(self, uses_loss_scaling: bool) -> None:
        self._uses_loss_scaling = uses_loss_scaling
        self._pending: tuple[dict[str, Tensor], torch.cuda.Event] | None = None
        self._skipped_count = 0

    def exchange_metrics(self, metrics: dict[str, Tensor], iteration: int) -> dict[str, float]:
        """Queue this iteration's metrics, and return the latest ones that are ready and finite."""
        if metrics["grad_norm"].is_cuda:
            copies = {name: x.to("cpu", non_blocking=True) for name, x in metrics.items()}
            previous, self._pending = self._pending, (copies, torch.cuda.Event())
            self._pending[1].record()
            if previous is None:
                return {}
            metrics, copy_event = previous
            copy_event.synchronize()
            iteration -= 1
        values = {name: x.item() for name, x in metrics.items()}
        if math.isfinite(values["grad_norm"]):
            self._skipped_count = 0
            return values
        self._skipped_count += 1
        # Loss scaling raises its scale until the gradients overflow, so that case is routine.
        if not (self._uses_loss_scaling and math.isfinite(values["total_loss"])):
            logger.warning("Skipped iteration %d: its loss or gradient is not finite.", iteration)
        if self._skipped_count == MAX_NONFINITE_ITERATIONS:
            first = iteration + 1 - MAX_NONFINITE_ITERATIONS
            raise UserError(
                f"the loss has not been finite since iteration {first}, and the weights have not "
                "changed since; lower SOLVER.BASE_LR or set PARTS.PRECISION fp32"
            )
        return {}
