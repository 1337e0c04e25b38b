"""The fused optimizers against Detectron2's and PyTorch's own."""

from copy import deepcopy

import pytest
import torch
from detectron2 import solver
from torch import nn

from compositor_d2 import build_optimizer, get_config

CLIP = "SOLVER.CLIP_GRADIENTS"


def build_models():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.Linear(4, 5))
    return model, deepcopy(model)


def set_random_gradients(model, reference, scale):
    for actual, expected in zip(model.parameters(), reference.parameters(), strict=True):
        actual.grad = scale * torch.randn_like(actual)
        expected.grad = actual.grad.clone()


@pytest.mark.parametrize(
    "options",
    [
        f"{CLIP}.ENABLED False SOLVER.WEIGHT_DECAY_BIAS None SOLVER.NESTEROV True",
        f"{CLIP}.CLIP_TYPE value {CLIP}.CLIP_VALUE 0.3 SOLVER.WEIGHT_DECAY_NORM 0.2",
        f"{CLIP}.CLIP_TYPE norm SOLVER.BIAS_LR_FACTOR 2 SOLVER.WEIGHT_DECAY_BIAS 0.3",
        f"{CLIP}.CLIP_TYPE norm {CLIP}.NORM_TYPE inf SOLVER.MOMENTUM 0",
    ],
)
def test_sgd_equals_detectron2s(options):
    opts = ["PARTS.TRAIN.OPTIMIZER", "sgd", "SOLVER.BASE_LR", 0.1, *options.split()]
    cfg, (model, reference) = get_config("tiny", opts), build_models()
    optimizers = build_optimizer(cfg, model), solver.build_optimizer(cfg, reference)
    for scale in (1e-2, 1.0, 30.0):
        set_random_gradients(model, reference, scale)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize("loss_scale", [None, 1024.0])
def test_adamw_equals_pytorchs_after_full_model_clipping(loss_scale):
    """With a loss scale, as `AMPTrainer` steps it."""
    cfg, (model, reference) = get_config("tiny", [f"{CLIP}.CLIP_VALUE", 0.5]), build_models()
    optimizer = build_optimizer(cfg, model)
    scaler = torch.amp.GradScaler("cpu", loss_scale or 1.0, enabled=bool(loss_scale))
    groups = [{"params": p, "weight_decay": 0.05 * (p.ndim > 1)} for p in reference.parameters()]
    reference_optimizer = torch.optim.AdamW(groups, lr=cfg.SOLVER.BASE_LR)
    for scale in (1e-4, 1.0, 30.0):
        set_random_gradients(model, reference, scale)
        for parameter in model.parameters():
            parameter.grad = scaler.scale(parameter.grad)
        scaler.step(optimizer)
        scaler.update()
        norm = nn.utils.clip_grad_norm_(reference.parameters(), 0.5)
        reference_optimizer.step()
        assert optimizer.grad_norm.item() == pytest.approx(norm.item())
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize("clip_type", ["full_model", "norm", "value"])
def test_an_infinite_gradient_skips_the_step(clip_type):
    model, reference = build_models()
    optimizer = build_optimizer(get_config("tiny", [f"{CLIP}.CLIP_TYPE", clip_type]), model)
    set_random_gradients(model, reference, 1.0)
    model[0].bias.grad[0] = torch.inf
    optimizer.step()
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=0, atol=0)
