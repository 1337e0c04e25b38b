"""Hungarian matching of a batch of small assignment problems."""

import logging
from functools import cache

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

_MAX_COST = 1e6
_MIN_COMPUTE_CAPABILITY = (7, 0)  # PyTorch's own requirement for Triton


@torch.library.custom_op("compositor_d2::match", mutates_args=())
def match(costs: Tensor, counts: Tensor) -> Tensor:
    """Assign a distinct query to each target, minimizing the total cost.

    `costs` is (problems, T, Q), of which problem i uses the first `counts[i] <= Q` rows. The
    result is (problems, Q): each query's target, or -1. The Triton kernel needs no device
    synchronization. The SciPy fallback does, so the trainer then runs without CUDA graphs.
    """
    # The solver must terminate on a diverged iteration, which the optimizer then skips.
    costs = costs.nan_to_num().clamp(-_MAX_COST, _MAX_COST)
    if costs.is_cuda and can_run_triton(costs.device):
        from .matching_kernel import match_on_device

        return match_on_device(costs, counts)

    from scipy.optimize import linear_sum_assignment  # slow to import, and only for training

    targets = torch.full((len(costs), costs.shape[2]), -1)
    for result, cost, count in zip(
        targets.numpy(), costs.cpu().numpy(), counts.tolist(), strict=True
    ):
        rows, columns = linear_sum_assignment(cost[:count])
        result[columns] = rows
    return targets.to(costs.device)


@match.register_fake
def _match_fake(costs: Tensor, counts: Tensor) -> Tensor:
    return counts.new_empty(costs.shape[0], costs.shape[2])


@cache
def can_run_triton(device: torch.device) -> bool:
    """Launch the kernel once: Triton must be installed, and needs a C compiler at run time."""
    try:
        # Checked first, because compiling for an unsupported GPU can abort the process.
        if (capability := torch.cuda.get_device_capability(device)) < _MIN_COMPUTE_CAPABILITY:
            raise RuntimeError(f"compute capability {capability} < {_MIN_COMPUTE_CAPABILITY}")
        from .matching_kernel import match_on_device

        costs = torch.zeros(1, 2, 2, device=device)
        match_on_device(costs, costs.new_ones(1, dtype=torch.long))
    except Exception as error:  # the import, the C compiler and ptxas share no exception type
        cause = " ".join(str(error).split())[:200]
        logger.warning("Triton is unusable (%s); matching uses SciPy, which is slower.", cause)
        return False
    return True
