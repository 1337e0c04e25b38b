"""Every bundled config and backbone, at a reduced size."""

import json
import shutil

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model

from compositor_d2 import Segmenter, UserError, build_optimizer, build_train_loader, get_config
from compositor_d2.config.loading import CONFIG_DIRECTORY
from compositor_d2.modeling.heads.compositor.pixel_decoder import Patches
from compositor_d2.structures.instances import INSTANCE_KEYS
from tests.conftest import NARROW, train

SMALL = ["INPUT.CROP.SIZE", (70, 90), "SOLVER.IMS_PER_BATCH", 2, "PARTS.TRAIN.ACCUMULATE", 1]
SMALL += ["INPUT.MIN_SIZE_TEST", 64, "INPUT.MAX_SIZE_TEST", 64, "PARTS.SCORE_EVERY", 4]
CONFIG_FILES = [
    path for path in sorted(CONFIG_DIRECTORY.rglob("*.yaml")) if not path.name.startswith("base")
]


def get_small_backbone_name(config):
    """Return a small backbone of the same kind. Compositor's configs keep their own."""
    name = get_config(config).MODEL.PARTS.TIMM.NAME
    if config.parent.name == "compositor" or config.stem == "segformer":
        return name
    return "test_vit" if name.startswith("vit") else "test_resnet"


@pytest.mark.parametrize("config", CONFIG_FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_config_trains_saves_reloads_and_predicts(config, synthetic_data, hed_file, tmp_path):
    opts = [*NARROW, "SOLVER.MAX_ITER", 1, "MODEL.PARTS.OLAF.HED_FILE", hed_file]
    opts += ["MODEL.PARTS.TIMM.NAME", get_small_backbone_name(config)]
    weights = train(synthetic_data, tmp_path / "run", *opts, config=config)
    results = json.loads((tmp_path / "run/results.json").read_text())
    moved_path = weights.rename(tmp_path / "moved_path.pth")
    shutil.rmtree(tmp_path / "run")
    result = Segmenter(moved_path)(next(synthetic_data.glob("images/val/*")))
    moved_path.unlink()

    levels = {"objects"} if config.stem.endswith(("objects", "supervision")) else {"parts"}
    assert levels <= result.maps.keys() == results.keys() & {"parts", "objects"}
    assert all(ids.shape == (128, 128) for ids in result.maps.values())
    assert result.object_names == ["background", "robot", "butterfly", "bird", "fish"]
    assert np.isfinite([proposal.score for proposal in result.composition]).all()
    assert result.overlay(legend=False).size == (128, 128) and results["images"] == 2


@pytest.mark.parametrize(
    ("name", "opts"),
    [
        ("tiny", []),
        ("tiny", ["MODEL.PARTS.COMPOSITOR.UPDATE", "sum", "MODEL.PARTS.COMPOSITOR.FILTER", "soft"]),
        ("tiny", ["MODEL.BACKBONE.NAME", "build_resnet_backbone", "MODEL.RESNETS.NORM", "BN"]),
        ("tiny", ["MODEL.PARTS.TIMM.NAME", "test_convnext"]),
        ("r50", []),
        ("swin_t", []),
        ("dinov2_s", []),
        ("dinov2_s", ["MODEL.PARTS.TIMM.FROZEN", False, "MODEL.PARTS.TIMM.LOW_RANK", 0]),
    ],
)
def test_every_parameter_gets_a_gradient(configure, name, opts):
    cfg = configure(*SMALL, *opts, name=name)
    torch.manual_seed(0)
    model = build_model(cfg)
    trainable = {key: p for key, p in model.named_parameters() if p.requires_grad}
    with torch.no_grad():  # zero-initialized layers block the gradient of earlier ones
        for parameter in trainable.values():
            parameter += 0.01 * torch.randn_like(parameter)
    batch = next(iter(build_train_loader(cfg)))
    sum(model(batch).values()).backward()
    assert [key for key, p in trainable.items() if p.grad is None or not p.grad.any()] == []
    optimized = [p for group in build_optimizer(cfg, model).param_groups for p in group["params"]]
    assert len(optimized) == len(trainable)


@pytest.mark.parametrize("fill", ["background", "void"])
def test_gradients_are_finite_without_foreground(make_model, fill):
    model = make_model()
    batch = {"image": torch.randint(256, (1, 3, 64, 64))}
    for level in ("parts", "objects"):
        batch[level] = torch.full((1, 64, 64), getattr(model.labels[level], fill))
        batch[INSTANCE_KEYS[level]] = torch.zeros(1, 64, 64, dtype=torch.int16)
    sum(model(batch).values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_beta_scales_only_the_object_loss(make_model, configure):
    batch = next(iter(build_train_loader(configure())))
    half, double = (make_model("MODEL.PARTS.LOSS.BETA", beta)(batch) for beta in (0.5, 2))
    assert double["loss_parts"] == half["loss_parts"]
    assert double["loss_objects"].item() == pytest.approx(4 * half["loss_objects"].item())


def test_query_counts_fit_the_data_or_are_refused(make_model):
    queries = make_model("MODEL.PARTS.QUERIES.OBJECTS", 5).head.decoder.queries
    assert queries["objects"].num_embeddings == 5 and queries["parts"].num_embeddings == 16
    with pytest.raises(UserError, match=r"QUERIES\.PARTS is 3, but a training image has \d+"):
        make_model("MODEL.PARTS.QUERIES.PARTS", 3)


def test_patches_keep_the_channel_order_that_checkpoints_were_trained_with():
    images = torch.rand(2, 3, 8, 12)
    assert torch.equal(Patches()(images), torch.nn.functional.pixel_unshuffle(images, 4))


def test_frozen_stages_keep_their_weights_and_statistics(make_model):
    network = make_model("MODEL.BACKBONE.FREEZE_AT", 2).train().backbone.network
    assert not any(
        p.requires_grad for p in [*network.conv1.parameters(), *network.layer1.parameters()]
    )
    assert all(p.requires_grad for p in network.layer2.parameters())
    assert not network.bn1.training and network.layer2[0].bn1.training


@pytest.mark.parametrize("name", ["r50", "dinov2_s"])
def test_losses_compile_without_a_graph_break(make_model, configure, name):
    batch = next(iter(build_train_loader(configure(*SMALL))))
    model = make_model("MODEL.PARTS.COMPOSITOR.LAYERS", 1, name=name)
    compiled = torch.compile(model.losses, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(batch), model.losses(batch))
