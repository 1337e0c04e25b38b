"""OLAF on every kind of model: outputs, gradients and inputs."""

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from torch._subclasses import FakeTensorMode

from compositor_d2 import (
    Segmenter,
    build_train_loader,
    prepare_priors,
)
from compositor_d2.utils.image_io import read_image_rgb
from tests.olaf.conftest import OLAF, build_random_batch, for_each_model


@for_each_model
@torch.no_grad()
def test_zero_priors_preserve_the_backbone_output(configure_olaf, architecture):
    model = build_model(configure_olaf(architecture=architecture)).eval()
    images = torch.randn(1, 3, 64, 96)
    initial = model.backbone(images)
    torch.testing.assert_close(
        model._features(images, {"priors": torch.zeros(1, 2, 64, 96)}), initial
    )
    with_priors = model._features(images, {"priors": torch.full((1, 2, 64, 96), 255)})
    assert not any(torch.equal(with_priors[name], initial[name]) for name in list(initial)[:2])


@for_each_model
def test_every_parameter_gets_a_gradient_that_is_finite_on_an_ignored_batch(
    configure_olaf, architecture
):
    model = build_model(configure_olaf(f"{OLAF}.LDF_WIDTH", 16, architecture=architecture))
    trainable = {key: p for key, p in model.named_parameters() if p.requires_grad}
    assert "stem.weight" in trainable and not any("object_model" in key for key in trainable)
    with torch.no_grad():  # zero-initialized layers block the gradient of earlier ones
        for parameter in trainable.values():
            parameter += 0.01 * torch.randn_like(parameter)
    for _ in range(2):  # stochastic depth may skip a block in one pass
        sum(model(batch := build_random_batch(model)).values()).backward()
    assert [key for key, p in trainable.items() if p.grad is None or not p.grad.any()] == []

    model.zero_grad()
    batch |= {v: torch.full_like(batch[v], model.labels[v].void) for v in ("parts", "objects")}
    (loss := sum(model(batch).values())).backward()
    assert loss.isfinite() and all(p.grad.isfinite().all() for p in trainable.values())


@for_each_model
@torch.no_grad()
def test_inference_priors_do_not_depend_on_ground_truth(
    configure_olaf, architecture, synthetic_data
):
    model = build_model(configure_olaf(architecture=architecture)).eval()
    recorded = []
    model.stem.register_forward_pre_hook(lambda _, inputs: recorded.append(inputs[1]))
    image = torch.from_numpy(read_image_rgb(next(synthetic_data.glob("images/val/*")))).permute(
        2, 0, 1
    )
    ground_truth = {key: torch.ones(128, 128) for key in ("parts", "objects", "sem_seg", "priors")}
    model([{"image": image}, {"image": image} | ground_truth])
    assert torch.equal(*recorded)
    foreground, edges = recorded[0][0, 3:]
    assert 0 < edges.sum() < foreground.sum() < foreground.numel()
    assert recorded[0][0, 3:].unique().tolist() == [0, 1] and (edges <= foreground).all()


@pytest.mark.parametrize("switch", ["FOREGROUND", "EDGES", "LDF"])
def test_each_component_works_alone(configure_olaf, switch):
    cfg = configure_olaf(
        *(x for key in ("FOREGROUND", "EDGES", "LDF") for x in (f"{OLAF}.{key}", key == switch))
    )
    prepare_priors(cfg)
    model = build_model(cfg)
    assert (model.ldf is None) == (model.stem is not None) == (model.object_model is not None)
    assert (model.edges is not None) == (switch == "EDGES")
    assert model.stem is None or model.stem.weight.shape[1] == 1
    assert sum(model(next(iter(build_train_loader(cfg)))).values()).isfinite()


def test_ldf_has_the_parameter_count_of_the_authors_code(configure_olaf):
    opts = ["MODEL.PARTS.TIMM.NAME", "resnet50", f"{OLAF}.LDF_STRIDE", 8, f"{OLAF}.LDF_WIDTH", 256]
    ldf = build_model(configure_olaf(*opts)).ldf
    shared = sum(p.numel() for part in (ldf.stages, ldf.layers[0]) for p in part.parameters())
    assert shared / 1e6 == pytest.approx(2.03, abs=0.01)
    assert (sum(p.numel() for p in ldf.parameters()) - shared) / 1e6 == pytest.approx(
        4.25, rel=0.03
    )


@for_each_model
def test_core_runs_in_mixed_precision_without_device_sync(
    configure_olaf, architecture, monkeypatch
):
    monkeypatch.setattr(
        "compositor_d2.modeling.meta_arch.part_segmentor.supports_bf16", lambda *_: True
    )
    model = build_model(configure_olaf(architecture=architecture))
    batch = build_random_batch(model)
    (loss := sum(model.losses(batch).values())).backward()
    assert loss.isfinite() and loss.dtype == torch.float32
    with torch.no_grad():
        scores = model.eval().predict(batch["image"]).scores
        assert all(x.dtype == torch.float32 and x.isfinite().all() for x in scores.values())
        if architecture.startswith("semantic_fpn"):  # ImageList reads sizes from CPU tensors
            return
        with FakeTensorMode(allow_non_fake_inputs=True) as mode:  # where no value can be read
            model.predict(mode.from_tensor(batch["image"]))
            if (
                "maskformer" not in architecture and "compositor" not in architecture
            ):  # a CPU matches with SciPy
                model.losses({key: mode.from_tensor(x) for key, x in batch.items()})


def test_object_model_keeps_its_scale_at_any_test_size(configure_olaf, tmp_path):
    torch.save(
        {"model": build_model(configure_olaf()).state_dict()}, tmp_path / "x.pth"
    )  # scale 128 / 64
    recorded = []
    for size in (None, 96):
        segmenter = Segmenter(tmp_path / "x.pth", size=size, device="cpu")
        backbone = segmenter.model.object_model.model.backbone
        backbone.register_forward_pre_hook(lambda _, inputs: recorded.append(inputs[0].shape[2]))
        segmenter(np.zeros((50, 50, 3), np.uint8))
    assert recorded == [128, 192]
