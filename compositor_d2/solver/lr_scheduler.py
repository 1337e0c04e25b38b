"""Detectron2's learning-rate schedules, and DeepLab's polynomial one."""

from dataclasses import dataclass

import torch
from detectron2 import solver as d2_solver
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.solver import LRMultiplier, WarmupParamScheduler
from fvcore.common.param_scheduler import (
    ConstantParamScheduler,
    ParamScheduler,
    PolynomialDecayParamScheduler,
)

from ..config.keys import copy_config
from ..config.standard_keys import reject_changed_keys
from ..config.validation import require_choice
from ..errors import UserError

AUTO_WARMUP_FRACTION = 0.03  # of SOLVER.MAX_ITER, for SOLVER.WARMUP_ITERS -1

# The keys under SOLVER that only some schedules read. Detectron2 0.6 has only STEPS and GAMMA.
_SCHEDULE_KEYS = {
    "WarmupPolyLR": (),
    "WarmupMultiStepLR": ("STEPS", "GAMMA", "RESCALE_INTERVAL"),
    "WarmupCosineLR": ("BASE_LR_END", "RESCALE_INTERVAL"),
    "WarmupStepWithFixedGammaLR": ("NUM_DECAYS", "GAMMA", "RESCALE_INTERVAL"),
}


@dataclass
class _WarmupPolySchedule(ParamScheduler):
    """DeepLab's `WarmupPolyLR` from fvcore's schedules, so that `LRMultiplier` takes it too."""

    warmup: ParamScheduler
    decay: ParamScheduler
    constant_ending: float

    def __call__(self, where: float) -> float:
        return self.warmup(where) * max(self.decay(where), self.constant_ending)


class _FreezingLRMultiplier(LRMultiplier):
    """Freezes groups by a learning rate of 0, so that unfreezing needs no new CUDA graph."""

    def __init__(self, *arguments: object, frozen_iters: float) -> None:
        self.frozen_iters = frozen_iters
        super().__init__(*arguments)

    def get_lr(self) -> list[float]:
        if self.last_epoch >= self._max_iter:  # some of fvcore's schedules fail past their end
            return [group["lr"] for group in self.optimizer.param_groups]
        is_warmup = self.last_epoch < self.frozen_iters
        pairs = zip(super().get_lr(), self.optimizer.param_groups, strict=True)
        return [0.0 if is_warmup and g.get("frozen_during_warmup") else lr for lr, g in pairs]


def build_lr_scheduler(cfg: CfgNode, optimizer: torch.optim.Optimizer) -> LRMultiplier:
    _check_schedule_keys(cfg)
    cfg, architecture = copy_config(cfg), META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)
    solver = cfg.SOLVER
    min_warmup_iters = getattr(architecture, "get_min_warmup_iters", lambda cfg: 0)(cfg)
    solver.WARMUP_ITERS = max(_get_warmup_iters(cfg), min_warmup_iters)
    if solver.LR_SCHEDULER_NAME == "WarmupPolyLR":
        length = min(solver.WARMUP_ITERS, solver.MAX_ITER - 1) / solver.MAX_ITER
        schedule = _WarmupPolySchedule(
            WarmupParamScheduler(
                ConstantParamScheduler(1.0), solver.WARMUP_FACTOR, length, solver.WARMUP_METHOD
            ),
            # `add_deeplab_config` adds these two keys.
            PolynomialDecayParamScheduler(1.0, solver.get("POLY_LR_POWER", 0.9)),
            solver.get("POLY_LR_CONSTANT_ENDING", 0.0),
        )
    else:
        try:
            schedule = d2_solver.build_lr_scheduler(cfg, optimizer)._multiplier
        except (ValueError, AssertionError, ZeroDivisionError) as error:
            name = solver.LR_SCHEDULER_NAME
            values = {
                key: solver[key] for key in ("MAX_ITER", *_SCHEDULE_KEYS[name]) if key in solver
            }
            settings = ", ".join(f"SOLVER.{key} {value}" for key, value in values.items())
            raise UserError(f"invalid {name} with {settings}: {error}") from error
    return _FreezingLRMultiplier(
        optimizer, schedule, solver.MAX_ITER, frozen_iters=min_warmup_iters
    )


def _get_warmup_iters(cfg: CfgNode) -> int:
    solver = cfg.SOLVER
    is_automatic = solver.WARMUP_ITERS < 0
    return round(AUTO_WARMUP_FRACTION * solver.MAX_ITER) if is_automatic else solver.WARMUP_ITERS


def _check_schedule_keys(cfg: CfgNode) -> None:
    name = cfg.SOLVER.LR_SCHEDULER_NAME
    names = list(_SCHEDULE_KEYS)[: None if "NUM_DECAYS" in cfg.SOLVER else -1]
    require_choice("SOLVER.LR_SCHEDULER_NAME", name, *names)
    require_choice("SOLVER.WARMUP_METHOD", cfg.SOLVER.WARMUP_METHOD, "linear", "constant")
    advice = {
        f"SOLVER.{key}": f"it needs SOLVER.LR_SCHEDULER_NAME {other}, not {name}"
        for other in reversed(names)
        for key in _SCHEDULE_KEYS[other]
        if key not in _SCHEDULE_KEYS[name]
    }
    reject_changed_keys(cfg, advice)
