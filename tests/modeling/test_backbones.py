"""timm backbones: normalization, folded norms, and the differences between families."""

from pathlib import Path

import pytest
import timm
import torch
from torch import nn

from compositor_d2 import Segmenter, UserError
from compositor_d2.modeling.backbone.folded_resnet import FoldedBlock, fold_norms
from compositor_d2.modeling.backbone.timm_backbone import TimmPartBackbone
from compositor_d2.modeling.backbone.timm_network import create_network

# The smallest model of each family, reduced further where its constructor allows.
FAMILIES = {
    "beit_base_patch16_224": {"img_size": 64, "depth": 4, "embed_dim": 24},
    "maxvit_pico_rw_256": {"img_size": 64, "depths": (1, 1, 1, 1)},
    "coatnet_pico_rw_224": {"img_size": 64, "depths": (1, 1, 1, 1)},
    "hiera_tiny_224": {"img_size": (64, 64), "stages": (1, 1, 1, 1), "embed_dim": 16},
    "caformer_s18": {},
    "efficientvit_b0": {},
    "efficientvit_m0": {"depth": (1, 1, 1)},
    "fasternet_t0": {"depths": (1, 1, 1, 1)},  # keeps unused layers when pruned
}


def build_small_backbone(name, **options):
    torch.manual_seed(0)
    arguments = FAMILIES[name]
    overlay = {"input_size": (3, 64, 64)} if "img_size" in arguments else None
    network = timm.create_model(name, pretrained_cfg_overlay=overlay, **arguments)
    return TimmPartBackbone(network=network, **options)


@pytest.mark.parametrize("name", FAMILIES)
def test_family_trains_and_accepts_a_non_square_input(name):
    backbone = build_small_backbone(name, freeze_at=1, pyramid=True)
    stem, *layers = backbone.get_layer_parameters()
    assert len(layers) >= 3 and not any(parameter.requires_grad for parameter in stem)
    sum(x.square().mean() for x in backbone(torch.randn(2, 3, 64, 64)).values()).backward()
    assert all(x.grad.isfinite().all() for x in backbone.parameters() if x.requires_grad)

    with torch.no_grad():
        features = backbone.eval()(torch.randn(1, 3, 128, 320))
    assert {name: x.shape[1:] for name, x in features.items()} == {
        name: (shape.channels, 128 // shape.stride, 320 // shape.stride)
        for name, shape in backbone.output_shape().items()
    }


@torch.no_grad()
def test_fixed_size_network_gets_each_window_at_its_position():
    backbone = build_small_backbone("beit_base_patch16_224").eval()
    images = torch.randn(2, 3, 128, 192)
    (expected,) = backbone.network.forward_intermediates(
        images[1:, :, 64:, 64:128], [3], intermediates_only=True
    )
    torch.testing.assert_close(backbone(images)["tap3"][1:, :, 4:, 4:8], expected)


def test_network_without_feature_maps_is_refused_by_name():
    with pytest.raises(UserError, match=r"TIMM\.NAME: 'test_nfnet' cannot be used as a backbone"):
        create_network("test_nfnet", False)


def test_network_that_fails_at_every_size_is_refused_by_name():
    network = create_network("test_byobnet", False)
    network.stem = nn.Conv2d(4, 8, 1)
    with pytest.raises(UserError, match="'test_byobnet' cannot be used as a backbone"):
        TimmPartBackbone(network=network)


@pytest.mark.parametrize(
    ("name", "mean", "std"),
    [
        ("resnet10t.c3_in1k", [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
        ("test_vit.r160_in1k", [127.5] * 3, [127.5] * 3),
        ("mobilevit_xxs.cvnets_in1k", [0] * 3, [255] * 3),
    ],
)
def test_normalization_comes_from_the_pretrained_config(name, mean, std):
    backbone = TimmPartBackbone(network=create_network(name, False))
    assert (backbone.pixel_mean, backbone.pixel_std) == (mean, std)


@pytest.mark.parametrize("name", ["resnet18", "resnet26d"])
@torch.no_grad()
def test_folding_preserves_the_output(name):
    torch.manual_seed(0)
    network = timm.create_model(name, zero_init_last=False)
    images = torch.randn(4, 3, 80, 150)
    network(images)  # updates the running statistics
    expected = network.eval()(images)
    fold_norms(network)
    assert isinstance(network.layer4[0], FoldedBlock)
    torch.testing.assert_close(network(images), expected, atol=1e-4, rtol=1e-3)

    network.load_state_dict({key: 1.1 * x for key, x in network.state_dict().items()})
    with torch.enable_grad():  # disables the Winograd path
        expected = network(images)
    torch.testing.assert_close(network(images), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("opts", "expected"), [([], 127.5), (["MODEL.PIXEL_MEAN", [10.0, 10.0, 10.0]], 10)]
)
def test_model_and_checkpoint_keep_the_resolved_normalization(make_model, tmp_path, opts, expected):
    model = make_model("MODEL.PARTS.TIMM.NAME", "test_vit", *opts)
    torch.save({"model": model.state_dict()}, tmp_path / "model.pth")
    for each in (model, Segmenter(tmp_path / "model.pth").model):
        assert each.pixel_mean.flatten().tolist() == [expected] * 3
        assert each.pixel_std.flatten().tolist() == [127.5] * 3


def test_norms_are_folded_only_with_pretrained_weights(make_model, tmp_path):
    def count_folded_blocks(model):
        return sum(isinstance(module, FoldedBlock) for module in model.modules())

    fold = ["MODEL.PARTS.TIMM.FOLD_NORMS", True]
    assert count_folded_blocks(make_model(*fold)) == 0

    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "resnet.pth")
    weights = [
        "MODEL.PARTS.TIMM.PRETRAINED",
        True,
        "MODEL.PARTS.TIMM.FILE",
        tmp_path / "resnet.pth",
    ]
    assert count_folded_blocks(make_model(*fold, *weights)) == 4

    trained_folded = Path(__file__).parents[1] / "fixtures/format_1/folded_resnet/model_0000059.pth"
    assert count_folded_blocks(Segmenter(trained_folded).model) == 4
