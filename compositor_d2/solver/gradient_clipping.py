"""SOLVER.CLIP_GRADIENTS, with multi-tensor kernels and no device synchronization."""

from dataclasses import dataclass
from typing import Self

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..config.standard_keys import reject_changed_keys
from ..config.validation import require_choice
from ..errors import UserError


@dataclass(frozen=True)
class GradientClipper:
    """Detectron2's types are "value" and "norm" (per tensor). "full_model" is Mask2Former's."""

    clip_type: str | None = None
    clip_value: float = 1.0
    norm_type: float = 2.0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        keys, prefix = cfg.SOLVER.CLIP_GRADIENTS, "SOLVER.CLIP_GRADIENTS."
        if not keys.ENABLED:
            return cls()
        require_choice(f"{prefix}CLIP_TYPE", keys.CLIP_TYPE, "full_model", "norm", "value")
        if keys.CLIP_TYPE == "value":
            reject_changed_keys(cfg, {f"{prefix}NORM_TYPE": f"{prefix}CLIP_TYPE is 'value'"})
        if not (keys.CLIP_VALUE > 0 and keys.NORM_TYPE > 0):
            raise UserError(
                f"{prefix}CLIP_VALUE and NORM_TYPE must be positive; "
                f"for no clipping, set {prefix}ENABLED False"
            )
        return cls(keys.CLIP_TYPE, keys.CLIP_VALUE, keys.NORM_TYPE)

    def clip_gradients(self, gradients: list[Tensor]) -> tuple[Tensor, Tensor | None]:
        """Return the total norm before clipping, and a divisor that the caller must still apply.

        A fused optimizer divides by it within its own kernel.
        """
        total_norm = nn.utils.get_total_norm(gradients, self.norm_type)
        if self.clip_type == "full_model":
            return total_norm, (total_norm / self.clip_value).clamp(min=1)
        if self.clip_type == "norm":
            norms = torch.stack(torch._foreach_norm(gradients, self.norm_type))
            torch._foreach_div_(gradients, (norms / self.clip_value).clamp(min=1).unbind())
        elif self.clip_type == "value":
            torch._foreach_clamp_min_(gradients, -self.clip_value)
            torch._foreach_clamp_max_(gradients, self.clip_value)
        return total_norm, None


def get_gradients(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [p.grad for g in optimizer.param_groups for p in g["params"] if p.grad is not None]
