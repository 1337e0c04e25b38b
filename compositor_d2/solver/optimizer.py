"""Fused AdamW and SGD with gradient clipping. Detectron2 builds only SGD, and clips per tensor."""

from collections import defaultdict
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import get_default_optimizer_params
from torch import Tensor, nn

from ..config.standard_keys import reject_changed_keys
from ..config.validation import require_choice
from ..errors import UserError
from ..modeling import PartSegmentor
from .gradient_clipping import GradientClipper, get_gradients
from .model_keys import reject_unused_model_keys

ParameterGroup = dict[str, Any]

_EMBEDDING_NAMES = ("queries", "position", "pos_embed", "token")


class ClippedOptimizer(torch.optim.Optimizer):
    """Clips the gradients, and skips a step whose gradients are not finite.

    The fused kernels do both on the device, through the two attributes that `GradScaler` sets.
    """

    clipper: GradientClipper
    grad_norm: Tensor  # of the last step, before clipping
    grad_scale: Tensor | None

    def step(self, closure: Any = None) -> Any:
        gradients = get_gradients(self)
        if (loss_scale := getattr(self, "grad_scale", None)) is not None:  # from `AMPTrainer`
            torch._foreach_div_(gradients, loss_scale)
        self.grad_norm, self.grad_scale = self.clipper.clip_gradients(gradients)
        self.found_inf = (~self.grad_norm.isfinite()).float()
        result = super().step(closure)
        self.grad_scale = None
        return result


class ClippedAdamW(ClippedOptimizer, torch.optim.AdamW):
    def __init__(self, groups: list[ParameterGroup], clipper: GradientClipper) -> None:
        torch.optim.AdamW.__init__(self, groups, fused=True)
        self.clipper = clipper


class ClippedSGD(ClippedOptimizer, torch.optim.SGD):
    def __init__(
        self, groups: list[ParameterGroup], clipper: GradientClipper, **options: Any
    ) -> None:
        torch.optim.SGD.__init__(self, groups, fused=True, **options)
        self.clipper = clipper
        # If the first step were skipped, the kernel would leave these uninitialized.
        for parameter in (p for group in self.param_groups for p in group["params"]):
            self.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def build_optimizer(cfg: CfgNode, model: nn.Module) -> ClippedOptimizer:
    require_choice("PARTS.TRAIN.OPTIMIZER", cfg.PARTS.TRAIN.OPTIMIZER, "adamw", "sgd")
    if isinstance(model, PartSegmentor):  # here too, since the stock trainer calls only this
        reject_unused_model_keys(cfg, model)
    solver, clipper = cfg.SOLVER, GradientClipper.from_config(cfg)
    groups = build_parameter_groups(cfg, model)
    if cfg.PARTS.TRAIN.OPTIMIZER == "adamw":
        keys = ("SOLVER.MOMENTUM", "SOLVER.NESTEROV")
        reject_changed_keys(cfg, dict.fromkeys(keys, "it needs PARTS.TRAIN.OPTIMIZER sgd"))
        return ClippedAdamW(groups, clipper)
    if solver.NESTEROV and not solver.MOMENTUM:
        raise UserError("SOLVER.NESTEROV needs a positive SOLVER.MOMENTUM")
    return ClippedSGD(groups, clipper, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV)


def build_parameter_groups(cfg: CfgNode, model: nn.Module) -> list[ParameterGroup]:
    """Group the trainable parameters by learning rate and weight decay.

    Beyond Detectron2's rules for norms and biases, embeddings and 1-D scales have no weight decay.
    """
    solver, is_ours = cfg.SOLVER, isinstance(model, PartSegmentor)
    stock_groups = get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    )
    stock_options = {parameter: group for group in stock_groups for parameter in group["params"]}
    backbone_factors = _get_backbone_lr_factors(cfg, model)
    owner: Any = model
    factors = backbone_factors | (owner.get_lr_factors(cfg) if is_ours else {})
    frozen = backbone_factors if is_ours and owner.freezes_backbone_during_warmup(cfg) else {}

    groups = defaultdict(list)
    for name, parameter in model.named_parameters():
        if options := stock_options.get(parameter):
            is_scale = parameter.ndim < 2 and not name.endswith(".bias")
            is_exempt = is_scale or any(word in name for word in _EMBEDDING_NAMES)
            decay = options.get("weight_decay", 0.0 if is_exempt else solver.WEIGHT_DECAY)
            lr = options["lr"] * factors.get(parameter, 1.0)
            groups[lr, decay, parameter in frozen].append(parameter)
    return [
        {"params": parameters, "lr": lr, "weight_decay": decay, "frozen_during_warmup": is_frozen}
        for (lr, decay, is_frozen), parameters in groups.items()
    ]


def _get_backbone_lr_factors(cfg: CfgNode, model: Any) -> dict[nn.Parameter, float]:
    train, backbone = cfg.PARTS.TRAIN, getattr(model, "backbone", nn.Module())
    layers = getattr(backbone, "get_layer_parameters", lambda: [backbone.parameters()])()
    return {
        parameter: train.BACKBONE_RATE * train.LAYER_DECAY**depth
        for depth, layer in enumerate(reversed(layers))
        for parameter in layer
    }
