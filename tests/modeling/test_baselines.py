"""The baselines: each overfits, and its specific components match computed examples."""

import math

import numpy as np
import pytest
import timm
import torch
from detectron2.modeling import build_model
from torch.nn import functional as F

from compositor_d2 import Segmenter, UserError, build_optimizer
from compositor_d2.data.catalog import find_split
from compositor_d2.data.datasets.pascal_labels import LabelSet
from compositor_d2.data.mapper import LargeScaleJitterMapper
from compositor_d2.data.transforms import LargeScaleJitter
from compositor_d2.modeling.backbone.timm_network import create_network
from compositor_d2.modeling.heads.bsanet import compute_edge_targets
from compositor_d2.modeling.heads.float_factors import LabelFactorization
from compositor_d2.modeling.losses.pixel_losses import compute_graph_loss, cross_entropy
from compositor_d2.modeling.losses.set_criterion import SetCriterion
from compositor_d2.modeling.prediction.zoom import find_zoom_boxes, refine_with_zoom
from compositor_d2.structures.input_size import InputSize
from compositor_d2.structures.label_space import LabelSpace
from compositor_d2.structures.predictions import Prediction
from tests.conftest import NARROW

ARCHITECTURES = "deeplabv3 deeplabv3plus deep_supervision segformer unet semantic_fpn float bsanet"
ARCHITECTURES += " gmnet maskformer maskformer_objects dual"

LABELS = LabelSpace.from_names(
    ["cat", "background", "car", "boat", "dog"],
    [
        *["cat/head", "cat/left ear", "cat/right ear", "background", "dog/head", "dog/tail"],
        *["car/leftSide", "car/right_side", "car/front side", "car/back side", "boat/whole"],
        *[f"dog/{a} {b} leg" for a in ("left", "right") for b in ("front", "back")],
        *["car/door", "car/left door"],
    ],
    animate=["cat", "dog"],
)


@pytest.mark.parametrize("name", ARCHITECTURES.split())
def test_each_architecture_overfits_a_few_images(configure, trained, name):
    opts = ["MODEL.PARTS.OBJECT_MODEL.WEIGHTS", trained, "MODEL.PARTS.DENSE.DROPOUT", 0]
    opts += ["PARTS.INSTANCES", False]
    opts += ["INPUT.MIN_SIZE_TEST", 96, "INPUT.MAX_SIZE_TEST", 96, "MODEL.PARTS.DENSE.WIDTH", 32]
    opts += ["SOLVER.BASE_LR", 0.003 if "mask" in name or name == "dual" else 0.01]
    opts += ["MODEL.PARTS.TIMM.OUTPUT_STRIDE", 8] * (name == "deeplabv3")
    cfg = configure(*NARROW, *opts, name=f"baselines/{name}")
    torch.manual_seed(0)
    model = build_model(cfg)
    dataset, split = find_split(cfg.DATASETS.TRAIN[0])
    mapper = LargeScaleJitterMapper(labels=model.labels, jitter=LargeScaleJitter((96, 96)))
    samples = [mapper(record) for record in dataset.records(split)[:2]]
    optimizer = build_optimizer(cfg, model)
    for _ in range(80):
        optimizer.zero_grad()
        sum(model(samples).values()).backward()
        optimizer.step()
    with torch.no_grad():
        outputs = model.eval()(samples)
    for level in model.levels:
        ground_truth, predicted = (
            torch.stack([x[level] for x in each]) for each in (samples, outputs)
        )
        assert (predicted == ground_truth)[
            (ground_truth > 0) | (predicted > 0)
        ].float().mean() > 0.7


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("r50", 50),
        ("baselines/dual", 50),
        ("baselines/maskformer", 45),
        ("baselines/deeplabv3plus", 42),
        ("baselines/segformer", 24),
    ],
)
def test_parameter_count_is_within_a_tenth_of_the_paper(make_model, name, millions):
    count = sum(
        parameter.numel()
        for parameter in make_model("PARTS.INSTANCES", False, name=name).parameters()
    )
    assert count / 1e6 == pytest.approx(millions, rel=0.1)


@torch.no_grad()
def test_mit_loads_the_published_layout_and_agrees_with_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = transformers.SegformerConfig(
        depths=[3, 4, 6, 3], hidden_sizes=[64, 128, 320, 512], num_labels=1000
    )
    torch.manual_seed(0)
    reference = transformers.SegformerForImageClassification(sizes).eval()
    for parameter in reference.parameters():  # norms and biases are initialized to constants
        parameter += 0.02 * torch.randn_like(parameter)
    reference.save_pretrained(tmp_path)
    network = create_network("mit_b2", True, str(tmp_path / "model.safetensors")).eval()
    images = torch.randn(1, 3, 64, 96)
    expected = reference.segformer(images, output_hidden_states=True).hidden_states
    actual = network.forward_intermediates(images, intermediates_only=True)
    torch.testing.assert_close(actual, list(expected), atol=2e-3, rtol=0)
    assert timm.get_pretrained_cfg("mit_b2").hf_hub_id == "nvidia/mit-b2"


def test_cross_entropy_equals_pytorch_on_upsampled_logits():
    torch.manual_seed(0)
    logits, ids, weights = torch.randn(2, 5, 3, 4), torch.randint(6, (2, 12, 16)), torch.rand(5)
    upsampled = F.interpolate(logits, scale_factor=4)
    expected = F.cross_entropy(upsampled, ids, weights, ignore_index=5)
    normalizer = weights[ids[ids < 5]].sum()
    torch.testing.assert_close(cross_entropy(logits, ids, weights, normalizer), expected)

    per_image = [F.cross_entropy(upsampled[[i]], ids[[i]], weights, ignore_index=5) for i in (0, 1)]
    torch.testing.assert_close(cross_entropy(logits, ids, weights), sum(per_image) / 2)


def test_focal_loss_equals_fvcore():
    from fvcore.nn import sigmoid_focal_loss

    torch.manual_seed(0)
    logits, masks = torch.randn(1, 4, 4, 1), F.one_hot(torch.randint(2, (1, 4, 4))).float()
    table = SetCriterion(bce_weight=1, dice_weight=0, focal=True)._compute_mask_losses(
        logits, masks
    )
    expected = [sigmoid_focal_loss(logits[..., 0], masks[..., i], 0.25, 2, "mean") for i in (0, 1)]
    torch.testing.assert_close(table[0, 0], torch.stack(expected))


def test_graph_loss_value_and_gradient():
    def to_logits(ids):
        return 50 * F.one_hot(torch.tensor([[ids]]), 4).permute(0, 3, 1, 2).float()

    ground_truth = torch.tensor([[[1, 1, 2, 2, 3, 3, 0, 0]]])
    assert compute_graph_loss(
        to_logits(ground_truth[0, 0].tolist()), ground_truth, 0
    ) == pytest.approx(0, abs=1e-6)
    # Target rows: (0, 1, 0), (r, 0, r) with r = 1 / sqrt(2), (0, 1, 0). With class 3 moved away:
    # (0, 1, 0), (1, 0, 0), (0, 0, 0).
    separated, r = to_logits([1, 1, 2, 2, 0, 0, 0, 3]), math.sqrt(0.5)
    assert compute_graph_loss(separated, ground_truth, 0) == pytest.approx(
        ((1 - r) ** 2 + r**2 + 1) / 4, abs=1e-5
    )
    assert compute_graph_loss(
        separated, torch.tensor([[[1, 1, 2, 2, 4, 4, 4, 4]]]), 0
    ) == pytest.approx(0, abs=1e-6)

    soft = (separated / 15).requires_grad_()
    (before := compute_graph_loss(soft, ground_truth, 0)).backward()
    assert compute_graph_loss(soft - soft.grad, ground_truth, 0) < before


def test_bsanet_edges_lie_between_labeled_classes():
    parts = torch.tensor(
        [[[0, 0, 0, 1, 1, 1, 9, 2, 2], [0, 0, 0, 1, 1, 1, 9, 2, 2]]], dtype=torch.uint8
    )
    assert compute_edge_targets(parts, 9).tolist() == [[[0, 0, 1, 1, 0, 0, 2, 0, 0]] * 2]
    single_pixel = F.pad(torch.ones(1, 1, 1), (2, 2, 2, 2))
    assert torch.equal(
        compute_edge_targets(single_pixel, 9), F.pad(torch.ones(1, 3, 3), (1, 1, 1, 1)).long()
    )


@pytest.mark.parametrize(
    ("name", "root", "sides", "expected"),  # sides: the logits of left, right, front, back
    [
        ("cat", "head", (0, 0, 0, 0), "cat/head"),
        ("dog", "head", (0, 0, 0, 0), "dog/head"),
        ("cat", "tail", (0, 0, 0, 0), "background"),
        ("cat", "whole", (0, 0, 0, 0), "background"),
        ("background", "head", (0, 0, 0, 0), "background"),
        ("cat", "ear", (1, 2, 8, 0), "cat/right ear"),
        ("dog", "leg", (2, 1, -3, -2), "dog/left back leg"),
        ("car", "side", (1, 2, 3, 0), "car/front side"),
        ("car", "side", (4, 2, 3, 0), "car/leftSide"),
        ("car", "car/door", (4, 0, 0, 0), "car/door"),
        ("boat", "whole", (0, 0, 0, 0), "boat/whole"),
        ("boat", "side", (0, 0, 0, 0), "background"),
    ],
)
def test_float_merge_selects_the_part(name, root, sides, expected):
    factors = LabelFactorization(LABELS)
    assert factors.roots == [
        ["whole", "head", "ear", "tail", "leg"],
        ["whole", "side", "car/door", "car/left door"],
    ]
    roots = [torch.tensor([[[x.index(root) if root in x else 1]]]) for x in factors.roots]
    logits = torch.tensor([9, *sides[:2], 9, *sides[2:]]).view(1, 6, 1, 1)  # "none" is not read
    part = factors.merge(torch.tensor([[[LABELS.objects.names.index(name)]]]), roots, logits)
    assert LABELS.parts.names[part] == expected


@pytest.mark.parametrize("name", ["pascal_part_58", "pascal_part_108", "pascal_part_201"])
def test_float_targets_round_trip_for_every_pascal_class(name):
    labels = LabelSet.load(name).labels
    factors = LabelFactorization(labels)
    parts, objects = (
        torch.arange(len(labels.parts)).view(-1, 1, 1),
        torch.tensor(labels.part_to_object).view(-1, 1, 1),
    )
    roots = [factors.compute_root_targets(parts, objects, group) for group in (0, 1)]
    sides = F.one_hot(factors.compute_side_targets(parts, objects).long(), 3)
    assert torch.equal(
        factors.merge(objects, roots, sides.permute(1, 0, 4, 2, 3).flatten(1, 2)), parts
    )
    assert factors.has_sides == name.endswith("201")
    if not name.endswith("58"):  # there the paper pools a person's upper leg with "leg"
        assert len(factors.roots[0]) == {"108": 20, "201": 24}[name[-3:]]


def test_float_sides_propagate_within_their_object():
    parts = torch.tensor([[[1, 0, 0, 0, 0, 2, 3, 4, 17, 0]]])
    objects = torch.tensor([[[0, 0, 0, 0, 0, 0, 1, 4, 5, 0]]])
    left_right, front_back = (
        LabelFactorization(LABELS).compute_side_targets(parts, objects).flatten(1).tolist()
    )
    assert left_right == [1, 1, 1, 2, 2, 2, 0, 0, 3, 0] and front_back == [0] * 8 + [3, 0]


def test_zoom_boxes_at_the_input_size_of_the_paper():
    objects = np.zeros((770, 770), int)
    objects[300:400, 300:340] = 2  # grown to 200 x 140, then squared
    objects[0:20, 730:770] = 1  # 70 x 90 after clipping
    objects[500:504, 500:506] = 1  # too small
    objects[450:751, 0:10] = 3  # 370 high after clipping
    objects[100:401, 600:610] = 3  # 401 high: too large
    assert list(find_zoom_boxes(objects, 0)) == [
        (1, np.s_[0:90, 680:770]),
        (2, np.s_[250:450, 220:420]),
        (3, np.s_[400:770, 0:370]),
    ]


def test_zoom_overwrites_only_pixels_of_the_same_object():
    labels = LabelSpace.from_names(["background", "a", "b"], ["background", "a/x", "a/y", "b/z"])

    def to_scores(ids):
        return {"parts": F.one_hot(ids.long(), 4).permute(0, 3, 1, 2).float()}

    ground_truth, initial = torch.zeros(2, 1, 154, 154)
    ground_truth[0, 60:80, 60:70], ground_truth[0, 60:80, 70:80], ground_truth[0, 0:20, 0:20] = (
        2,
        3,
        2,
    )
    initial[0, 60:70, 60:80] = 1
    images, crop_sizes = F.one_hot(ground_truth.long(), 4).permute(0, 3, 1, 2).byte(), []

    def predict_ground_truth(crop):
        crop_sizes.append(crop.shape[2:])
        return Prediction({"parts": crop.float()})

    refined = refine_with_zoom(
        predict_ground_truth, images, to_scores(initial[:, ::2, ::2]), labels, InputSize(0, 0, 4)
    )
    expected = initial[0, ::2, ::2].clone()
    expected[30:40, 30:35] = 2
    assert crop_sizes == [(104, 104)] and torch.equal(
        refined["parts"].argmax(1)[0], expected.long()
    )


def test_zoom_is_an_option_of_any_model(trained, synthetic_data):
    image = np.pad(
        Segmenter(trained)(next(synthetic_data.glob("images/val/*"))).image,
        [(0, 192), (0, 192), (0, 0)],
        "edge",
    )
    plain, zoomed = (Segmenter(trained, zoom=zoom)(image) for zoom in (False, True))
    assert 0.9 < (plain.parts == zoomed.parts).mean() < 1


def test_one_level_model_derives_objects_only_from_parts(make_model):
    image = [{"image": torch.randint(256, (3, 64, 64))}]
    model = make_model(
        *NARROW, "PARTS.INSTANCES", False, name="baselines/deeplabv3plus_objects"
    ).eval()
    assert model(image)[0].keys() == {"objects", "sem_seg"} and len(model(image)[0]["sem_seg"]) == 5
    postprocessor = type(model.postprocessor)(LABELS, True, True, ("parts",))
    maps = postprocessor({"parts": torch.eye(17).view(1, 17, 1, 17)}, (1, 17))
    assert maps["objects"].flatten().tolist() == [0, 0, 0, 1, 4, 4, 2, 2, 2, 2, 3, 4, 4, 4, 4, 2, 2]


def test_float_refuses_a_missing_or_incompatible_object_model(make_model, tmp_path):
    torch.save(
        {"model": make_model(*NARROW, name="baselines/unet").state_dict()}, tmp_path / "x.pth"
    )
    with pytest.raises(UserError, match="a model of the dataset's object classes"):
        make_model(
            *NARROW, "MODEL.PARTS.OBJECT_MODEL.WEIGHTS", tmp_path / "x.pth", name="baselines/float"
        )
    with pytest.raises(UserError, match="needs an object model"):
        make_model(*NARROW, name="baselines/float")


def test_sgd_clips_gradients_after_a_skipped_first_iteration(configure):
    opts = ["PARTS.TRAIN.OPTIMIZER", "sgd", "SOLVER.BASE_LR", 0.1, "SOLVER.WEIGHT_DECAY", 0]
    model = torch.nn.ModuleDict(
        {"backbone": torch.nn.Identity(), "head": torch.nn.Linear(1, 1, False)}
    )
    optimizer, weight = build_optimizer(configure(*opts), model), model["head"].weight
    start = weight.item()
    for gradient in (math.nan, 4.0, 0.5):
        weight.grad = torch.full((1, 1), gradient)
        optimizer.step()
    assert weight.item() == pytest.approx(start - 0.1 * 1 - 0.1 * (0.9 * 1 + 0.5), abs=1e-6)
