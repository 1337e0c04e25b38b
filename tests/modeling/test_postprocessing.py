import numpy as np
import pytest
import torch
from torch.nn import functional as F

from compositor_d2.modeling.postprocessing import confidence, upsampling
from compositor_d2.modeling.postprocessing.isolated_parts import drop_isolated_parts
from compositor_d2.modeling.postprocessing.post_processor import PostProcessor
from compositor_d2.modeling.postprocessing.upsampling import ClassCandidates, compute_resized_argmax
from compositor_d2.structures.label_space import LEVELS, LabelSpace

LABELS = LabelSpace.from_names(
    ["background", "cat", "dog", "car"],
    ["animal/head", "animal/leg", "car/wheel", "background"],
    groups={"animal": ["cat", "dog"]},
    connected=["animal"],
)


def make_random_scores(batch_size, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return {level: torch.rand(batch_size, 4, 6, 7, generator=generator) for level in LEVELS}


def decode_first_image(postprocessor, scores, size):
    label_maps = {level: x[0] for level, x in postprocessor(scores, size).items()}
    scores = {level: x[0] for level, x in scores.items()}
    return label_maps, postprocessor.build_confidence_maps(scores, label_maps)


@pytest.mark.parametrize(
    ("joint", "expected_ids", "expected_confidence"),
    [
        # Pairs: head with cat .04 and dog .20, wheel with car .15, background .01 .01 .05 .03.
        (True, [0, 2], [0.24 / 0.49, 0.25 / 0.49]),
        (False, [2, 2], [0.5, 0.5]),
    ],
)
def test_decoding_of_one_pixel_matches_a_manual_calculation(
    joint, expected_ids, expected_confidence
):
    scores = {"parts": [0.8, 0.0, 1.0, 0.2], "objects": [0.1, 0.1, 0.5, 0.3]}  # parts sum to 2
    scores = {level: torch.tensor(x).view(1, 4, 1, 1) for level, x in scores.items()}
    maps, confidence_maps = decode_first_image(PostProcessor(LABELS, joint, False), scores, (1, 1))
    assert [x.item() for x in maps.values()] == expected_ids
    assert [x.item() for x in confidence_maps.values()] == pytest.approx(expected_confidence)


@pytest.mark.parametrize(("seed", "size"), enumerate([(41, 33), (6, 7), (1, 1), (3, 90)]))
def test_confidence_is_the_resized_marginal_of_the_predicted_class(monkeypatch, seed, size):
    monkeypatch.setattr(confidence, "MAX_VOLUME_ELEMENTS", 2000)  # several row bands
    monkeypatch.setattr(confidence, "_SMALL_SCORE_COUNT", 0)  # `to_cpu` is eager at small sizes
    scores = make_random_scores(1, seed)
    maps, confidence_maps = decode_first_image(PostProcessor(LABELS, True, True), scores, size)
    pairs = scores["parts"][0, :, None] * scores["objects"][0]
    pairs[torch.from_numpy(~LABELS.hierarchy)] = 0
    pairs /= pairs.sum((0, 1))
    for level, marginal in {"parts": pairs.sum(1), "objects": pairs.sum(0)}.items():
        volume = F.interpolate(marginal[None], size, mode="bilinear")[0]
        expected = volume.gather(0, maps[level][None].long())[0]
        torch.testing.assert_close(confidence_maps[level], expected)
        torch.testing.assert_close(confidence_maps.compute_strided(level, 2), expected[::2, ::2])
        torch.testing.assert_close(confidence_maps.to_cpu(maps)[level], expected)


def test_the_interpolated_confidence_of_a_large_map_is_close_to_the_exact_one():
    """The probabilities change by at most 1/5 per cell, and samples are 1/4 cell apart."""
    scores = {
        level: F.interpolate((5 * x).softmax(1), (30, 35), mode="bilinear")
        for level, x in make_random_scores(1).items()
    }
    _, confidence_maps = decode_first_image(PostProcessor(LABELS, False, False), scores, (701, 901))
    for level, actual in confidence_maps.items():
        errors = (actual - confidence_maps.compute_strided(level, 1)).abs()
        assert 0 < errors.mean() < 0.001 and errors.max() < 1 / 5 / 4


def test_a_derived_object_has_the_summed_probability_of_its_parts():
    labels = LabelSpace.from_names(["background", "car"], ["background", "car/door", "car/wheel"])
    scores = {"parts": torch.tensor([0.3, 0.5, 0.2]).view(1, 3, 1, 1)}
    postprocessor = PostProcessor(labels, True, True, ("parts",))
    _, confidence_maps = decode_first_image(postprocessor, scores, (1, 1))
    actual = {level: x.item() for level, x in confidence_maps.items()}
    assert actual == pytest.approx({"parts": 0.5, "objects": 0.7})


def test_confidence_is_zero_where_all_scores_are_zero():
    scores = {level: torch.zeros(1, 4, 2, 2) for level in LEVELS}
    _, confidence_maps = decode_first_image(PostProcessor(LABELS, True, False), scores, (5, 5))
    assert all((x == 0).all() for x in confidence_maps.values())


def test_confidence_never_synchronizes_with_the_device():
    """Meta tensors have no values, so reading one on the CPU raises."""
    scores = dict.fromkeys(LEVELS, torch.empty(4, 6, 7, device="meta"))
    label_maps = dict.fromkeys(LEVELS, torch.empty(41, 33, dtype=torch.int16, device="meta"))
    postprocessor = PostProcessor(LABELS, True, False).to("meta")
    confidence_maps = postprocessor.build_confidence_maps(scores, label_maps)
    assert [(x.shape, x.dtype) for x in confidence_maps.values()] == [((41, 33), torch.float32)] * 2


def test_chunked_joint_decoding_equals_unchunked(monkeypatch):
    scores, postprocessor = make_random_scores(2), PostProcessor(LABELS, True, False)
    expected = postprocessor(scores, (41, 33))
    monkeypatch.setattr(upsampling, "MAX_VOLUME_ELEMENTS", 3000)
    torch.testing.assert_close(postprocessor(scores, (41, 33)), expected)


def test_joint_decoding_returns_only_pairs_of_the_hierarchy():
    maps = PostProcessor(LABELS, joint=True, drop_isolated=True)(make_random_scores(3), (41, 33))
    assert LABELS.hierarchy[maps["parts"].numpy(), maps["objects"].numpy()].all()


@pytest.mark.parametrize("max_elements", [1, 5000, 70_000, 10**6])
@pytest.mark.parametrize("size", [(50, 31), (4, 3)])
def test_chunked_argmax_equals_that_of_the_full_volume(monkeypatch, device, max_elements, size):
    torch.manual_seed(0)
    scores = (torch.rand(3, 20, 9, 6) * torch.rand(3, 20, 1, 1) ** 2).to(device)
    monkeypatch.setattr(upsampling, "MAX_VOLUME_ELEMENTS", max_elements)
    actual = compute_resized_argmax(ClassCandidates.from_scores(scores), size)
    assert torch.equal(actual.long(), F.interpolate(scores, size, mode="bilinear").argmax(1))


@pytest.mark.parametrize("seed", range(8))
def test_blockwise_argmax_equals_that_of_the_full_volume(monkeypatch, seed):
    monkeypatch.setattr(upsampling, "MIN_BLOCKWISE_PIXELS", 0)
    rng = np.random.default_rng(seed)
    coarse = torch.from_numpy(rng.random((2, rng.integers(1, 9), 2, 3), np.float32))
    scores = F.interpolate(coarse, rng.integers(1, 40, 2).tolist(), mode="bicubic")
    size = tuple(rng.integers(1, 700, 2).tolist())
    volume = F.interpolate(scores, size, mode="bilinear")
    indices = compute_resized_argmax(ClassCandidates.from_scores(scores), size)
    selected = volume.gather(1, indices[:, None].long())[:, 0]
    torch.testing.assert_close(selected, volume.amax(1), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("parts", "objects", "expected"),
    [
        ("0011..1.", "11111111", "0011...."),  # a leg that is detached from the other parts
        (".000....", ".1111...", ".000...."),  # a portrait
        ("0011..00", "1111.111", "0011..00"),  # a portrait beside a complete animal
        ("2....2..", "33333333", "2....2.."),  # a car is not `connected`
        ("01....1.", "11......", "01......"),  # a leg on the background
    ],
)
def test_isolated_parts(parts, objects, expected):
    def parse_row(text, background):
        return np.int16([[background if letter == "." else int(letter) for letter in text]])

    result = drop_isolated_parts(parse_row(parts, 3), parse_row(objects, 0), LABELS)
    assert result.tolist() == parse_row(expected, 3).tolist()
