"""Weight adaptation, and its learning rates."""

import pytest
import torch
from detectron2.modeling import build_model
from torch.nn import functional as F

from compositor_d2 import (
    build_lr_scheduler,
    build_optimizer,
)
from tests.olaf.conftest import OLAF, build_random_batch


@pytest.mark.parametrize("scheme", ["mean", "random-2", "average-rgb-5", "random-5"])
@torch.no_grad()
def test_each_scheme_is_a_five_channel_convolution(configure_olaf, scheme):
    model = build_model(configure_olaf(f"{OLAF}.ADAPTATION", scheme)).eval()
    conv, outputs = model.backbone.network.conv1[0], []
    conv.register_forward_hook(lambda layer, _, y: outputs.append((layer.weight, y.clone())))
    model.stem(model.backbone, images := torch.randn(1, 5, 32, 32))
    weight, output = outputs[0]
    torch.testing.assert_close(output, F.conv2d(images, weight, stride=2, padding=1))
    mean = conv.weight.mean(1, keepdim=True)
    assert conv.weight.shape[1] == 3
    assert torch.equal(weight[:, :3], conv.weight) == (scheme in ("mean", "random-2"))
    assert torch.allclose(weight[:, 3:], mean) == (scheme in ("mean", "average-rgb-5"))
    assert torch.allclose(weight[:, :3], mean) == (scheme == "average-rgb-5")


@pytest.mark.parametrize(("max_iter", "warmup_iters"), [(2400, 120), (100, 10)])
def test_warmup_is_five_epochs_and_at_most_a_tenth_of_the_run(
    configure_olaf, max_iter, warmup_iters
):
    """An epoch has 24 iterations."""
    opts = ["SOLVER.LR_SCHEDULER_NAME", "WarmupMultiStepLR", "SOLVER.WARMUP_FACTOR", 0.0]
    cfg = configure_olaf("SOLVER.MAX_ITER", max_iter, "SOLVER.STEPS", (max_iter - 1,), *opts)
    scheduler = build_lr_scheduler(cfg, build_optimizer(cfg, build_model(cfg)))
    factors = []
    for _ in range(warmup_iters + 2):
        factors.append(scheduler.get_last_lr()[0] / scheduler.base_lrs[0])
        scheduler.step()
    assert factors == pytest.approx([i / warmup_iters for i in range(warmup_iters + 1)] + [1])


def test_adapt_n_freeze_freezes_the_backbone_during_warmup(configure_olaf):
    cfg = configure_olaf(f"{OLAF}.ADAPTATION", "adapt-n-freeze", "SOLVER.MAX_ITER", 20)
    model = build_model(cfg)
    scheduler = build_lr_scheduler(cfg, optimizer := build_optimizer(cfg, model))
    parameters, is_updated = [model.backbone.network.conv1[0].weight, model.stem.mix.weight], []
    for _ in range(3):
        initial = [p.clone() for p in parameters]
        sum(model(build_random_batch(model)).values()).backward()
        optimizer.step()
        scheduler.step()
        is_updated.append([not torch.equal(a, b) for a, b in zip(initial, parameters, strict=True)])
    assert is_updated == [[False, True], [False, True], [True, True]]


def test_loading_a_backbone_reinitializes_the_stem(configure_olaf):
    model = build_model(configure_olaf())
    key = "backbone.network.conv1.0.weight"
    model.load_state_dict({key: torch.full_like(model.get_parameter(key), 0.25)}, strict=False)
    assert (model.stem.weight == 0.25).all()


def test_one_update_stays_below_the_scale_of_a_patch_embedding(configure_olaf):
    cfg = configure_olaf(
        "SOLVER.BASE_LR", 0.001, architecture="compositor MODEL.PARTS.TIMM.NAME test_vit"
    )
    model = build_model(cfg)
    optimizer, initial = build_optimizer(cfg, model), model.stem.weight.detach().clone()
    model.stem.weight.grad = torch.ones_like(initial)  # as from a constant prior
    optimizer.step()
    response = (model.stem.weight - initial).sum((2, 3)).abs()
    typical_weight = model.backbone.network.patch_embed.proj.weight.std()
    assert response.min() > 0 and response.max() < typical_weight
