"""The accelerated GPU paths against the eager ones."""

import logging
from itertools import islice

import numpy as np
import pytest
import timm
import torch
from detectron2.engine import AMPTrainer
from detectron2.modeling import build_model

from compositor_d2 import (
    Segmenter,
    build_lr_scheduler,
    build_optimizer,
    build_train_loader,
    train_model,
)
from compositor_d2.engine.acceleration import compile_for_training
from compositor_d2.engine.train_loop import PartTrainLoop
from compositor_d2.modeling.backbone.folded_resnet import fold_norms
from compositor_d2.utils.cuda_graphs import find_device_sync
from tests.conftest import QUICK, needs_gpu

pytestmark = needs_gpu

ON_GPU = ["MODEL.DEVICE", "cuda", "DATALOADER.NUM_WORKERS", 0]


def flatten_parameters(model):
    return torch.cat([p.detach().flatten() for p in model.parameters()])


def run_iterations(cfg, count, modify_model=lambda model: None):
    """Return the train loop, its losses and the change of the weights."""
    torch.manual_seed(0)
    model = build_model(cfg)
    modify_model(model)
    before = flatten_parameters(model)
    optimizer, loader = build_optimizer(cfg, model), build_train_loader(cfg)
    scheduler = build_lr_scheduler(cfg, optimizer)
    loop = PartTrainLoop(cfg, model, loader, optimizer)
    loop.start(0)
    losses = []
    for batch in islice(loader, count):
        losses.append(loop.train_on_batch(batch)["total_loss"].item())
        scheduler.step()
    return loop, losses, flatten_parameters(model) - before


@pytest.mark.parametrize("micro_batch_count", [1, 2])
def test_captured_iterations_equal_eager_ones(configure, micro_batch_count):
    opts = [*ON_GPU, "PARTS.PRECISION", "fp32", "PARTS.TRAIN.ACCUMULATE", micro_batch_count]
    opts += ["SOLVER.MAX_ITER", 5, "SOLVER.BASE_LR", 1e-4]
    loop, losses, update = run_iterations(configure(*opts), 5)
    eager_cfg = configure(*opts, "PARTS.TRAIN.CAPTURE", False)
    eager_loop, eager_losses, eager_update = run_iterations(eager_cfg, 5)
    assert loop.is_captured and not eager_loop.is_captured
    assert losses == pytest.approx(eager_losses, rel=5e-3)
    assert (update - eager_update).norm() < 0.1 * eager_update.norm()  # so the schedule applied too


@pytest.fixture
def without_bf16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: False)


@pytest.mark.parametrize(
    "opts",
    [
        [],
        ["SOLVER.AMP.ENABLED", True],
        ["SOLVER.CLIP_GRADIENTS.CLIP_TYPE", "norm", "PARTS.TRAIN.ACCUMULATE", 2],
        ["SOLVER.CLIP_GRADIENTS.CLIP_TYPE", "value", "PARTS.TRAIN.OPTIMIZER", "sgd"],
    ],
)
def test_an_iteration_never_synchronizes(configure, request, opts):
    if "SOLVER.AMP.ENABLED" in opts:
        request.getfixturevalue("without_bf16")
    cfg = configure(*ON_GPU, *opts)
    loop, batch = run_iterations(cfg, 2)[0], next(iter(build_train_loader(cfg)))
    assert loop.is_captured and find_device_sync(lambda: loop.train_on_batch(batch)) is None


def test_fp16_with_loss_scaling_follows_fp32(configure, without_bf16):
    opts = [*ON_GPU, "SOLVER.MAX_ITER", 60]
    loop, losses, _ = run_iterations(configure(*opts, "SOLVER.AMP.ENABLED", True), 60)
    expected = run_iterations(configure(*opts, "PARTS.PRECISION", "fp32"), 60)[1]
    assert loop.is_captured and loop.grad_scaler.is_enabled()
    assert loop.model.autocast_dtype == torch.float16
    assert losses[0] == pytest.approx(expected[0], rel=0.02)
    assert np.mean(losses[-10:]) == pytest.approx(np.mean(expected[-10:]), rel=0.15)


def test_an_fp16_run_evaluates_and_resumes_with_its_loss_scale(small_data, tmp_path, without_bf16):
    opts = [*QUICK, "MODEL.DEVICE", "cuda", "SOLVER.AMP.ENABLED", True, "TEST.EVAL_PERIOD", 2]
    content = torch.load(path := train_model("tiny", small_data, tmp_path, opts))
    content["trainer"]["grad_scaler"]["scale"] = 8.0
    torch.save(content, path)
    train_model("tiny", small_data, tmp_path, [*opts, "SOLVER.MAX_ITER", 9], resume=True)
    assert torch.load(path)["trainer"]["grad_scaler"]["scale"] == 8.0


def test_the_stock_amp_trainer_trains_with_our_optimizer(configure):
    cfg = configure(*ON_GPU)
    model = build_model(cfg)
    trainer = AMPTrainer(model, build_train_loader(cfg), build_optimizer(cfg, model))
    trainer.train(0, 40)
    losses = [value for value, _ in trainer.storage.history("total_loss").values()]
    assert np.mean(losses[-5:]) < 0.8 * losses[0]


def test_a_model_that_synchronizes_runs_eagerly_and_logs_why(configure, caplog, monkeypatch):
    def add_synchronization(model):
        model.head.decoder.layers[0].clustering.register_forward_pre_hook(
            lambda module, inputs: print(inputs[0].sum().item())
        )

    monkeypatch.setattr(logging.getLogger("compositor_d2"), "propagate", True)
    with caplog.at_level(logging.INFO, "compositor_d2"):
        loop, losses, _ = run_iterations(configure(*ON_GPU), 2, add_synchronization)
    assert not loop.is_captured and np.isfinite(losses).all()
    assert "test_gpu.py" in caplog.text and "synchronizes with the GPU" in caplog.text


def test_compiled_gradients_equal_eager_ones(configure):
    cfg = configure("MODEL.DEVICE", "cuda", "PARTS.PRECISION", "fp32", "DATALOADER.NUM_WORKERS", 0)
    model, batch = build_model(cfg), next(iter(build_train_loader(cfg)))

    def compute_gradient():
        parts = torch.autograd.grad(sum(model(batch).values()), list(model.parameters()))
        return torch.cat([part.flatten() for part in parts])

    eager = compute_gradient()
    compile_for_training(model)
    assert (compute_gradient() - eager).norm() < 0.05 * eager.norm()


def test_fused_convolutions_have_the_plain_gradients():
    torch.manual_seed(0)
    stage = timm.create_model("resnet50", zero_init_last=False).layer2[:2]
    fold_norms(stage)
    stage.to("cuda", memory_format=torch.channels_last)
    x = torch.randn(2, 256, 24, 20, device="cuda").contiguous(memory_format=torch.channels_last)
    inputs = [x.requires_grad_(), *(p for p in stage.parameters() if p.requires_grad)]
    results = []
    for dtype in (torch.float32, torch.bfloat16):
        with torch.autocast("cuda", torch.bfloat16, enabled=dtype == torch.bfloat16):
            y = stage(x.to(dtype)).float()
        results.append([y, *torch.autograd.grad(y.square().sum(), inputs)])
    for plain, fused in zip(*results, strict=True):
        assert (plain - fused).norm() < 0.1 * plain.norm()


def test_batched_and_replayed_inference_equals_the_cpus(trained, synthetic_data):
    images = sorted(synthetic_data.glob("images/train/*"))
    expected = Segmenter(trained, device="cpu", flip=True)(images)
    segment = Segmenter(trained, device="cuda", flip=True, opts=["PARTS.TEST.BATCH", 5])
    for results in (segment(images), [segment(image) for image in images]):
        for result, reference in zip(results, expected, strict=True):
            assert (result.parts == reference.parts).mean() > 0.98
