import math
from collections import Counter, defaultdict
from statistics import mean

import numpy as np
import pytest
import torch

from compositor_d2.evaluation import metrics
from compositor_d2.evaluation.metrics import count_confusions
from compositor_d2.layers.mask_ops import count_label_pairs
from compositor_d2.structures.label_space import LabelSpace
from tests.evaluation.helpers import (
    BG,
    DOOR,
    HEAD,
    LABELS,
    TAIL,
    VOID,
    WHEEL,
    build_batch,
    compute_results,
    run_evaluator,
)


def compute_metrics(ground_truths, predictions, labels=LABELS):
    return run_evaluator(*build_batch(ground_truths, predictions), labels).evaluate()["parts"]


def generate_maps(seed, class_count, image_count=9):
    """Ground truths with ignored pixels and absent classes, and mostly correct predictions."""
    rng = np.random.default_rng(seed)
    ground_truths, predictions = [], []
    for shape in rng.integers(1, 40, (image_count, 2)):
        ground_truth = rng.choice([*rng.integers(class_count, size=3), class_count], shape)
        is_correct = (rng.random(shape) < 0.7) & (ground_truth < class_count)
        ground_truths.append(ground_truth.astype(np.uint8 if class_count < 256 else np.int16))
        errors = rng.choice(rng.integers(class_count, size=2), shape)
        predictions.append(np.where(is_correct, ground_truth, errors))
    return ground_truths, predictions


def test_each_metric_by_hand():
    ground_truths = [[[BG, BG, BG, HEAD, HEAD, TAIL, VOID]], [[BG, HEAD, HEAD, HEAD, WHEEL, WHEEL]]]
    predictions = [[[BG, BG, HEAD, HEAD, HEAD, WHEEL, DOOR]], [[BG, HEAD, BG, BG, WHEEL, WHEEL]]]
    # Over both images, IoU: background 3/6, head 3/6, tail 0/1, wheel 2/3. The door is predicted
    # only on an ignored pixel, so it is excluded.
    # Per image: background 2/3 and 1/3, head 2/3 and 1/3, tail 0, wheel 1 (in the second).
    assert compute_metrics(ground_truths, predictions) == pytest.approx(
        {
            "mIoU": 100 * (1 / 2 + 1 / 2 + 0 + 2 / 3) / 4,
            "mACC": 100 * (3 / 4 + 3 / 5 + 0 + 1) / 4,
            "sqIoU": 100 * (1 / 2 + 1 / 2 + 0 + 1) / 4,
            "mAvg": 100 * (1 / 2 + (1 / 2 + 0) / 2 + 2 / 3) / 3,
            "sqAvg": 100 * (1 / 2 + (1 / 2 + 0) / 2 + 1) / 3,
            "mIoU_small": 100 * (1 / 2 + 0 + 2 / 3) / 3,
        }
    )


def test_small_is_a_mean_area_below_625_in_the_images_that_contain_the_class():
    first, second = np.repeat([BG, HEAD, TAIL], [5, 625, 1000])[None], np.full((1, 248), TAIL)
    results = compute_results(*build_batch([first, second], [first, np.full((1, 248), BG)]))
    assert results["parts"]["mIoU_small"] == pytest.approx(100 * 1000 / 1248)
    assert results["small"]["parts"] == ["cat/tail"]


def test_a_group_is_one_category_and_background_may_be_last():
    labels = LabelSpace.from_names(
        ["cat", "dog", "car", "background"],
        ["pet/head", "pet/leg", "car/wheel", "background"],
        groups={"pet": ["cat", "dog"]},
    )
    result = compute_metrics([[[0, 1, 2, 3]]], [[[0, 3, 2, 3]]], labels)
    assert result["mAvg"] == pytest.approx(100 * ((1 + 0) / 2 + 1 + 1 / 2) / 3)
    assert result["mIoU_small"] == pytest.approx(100 * 2 / 3)


def test_a_class_absent_from_the_ground_truth_scores_zero_only_if_predicted():
    assert compute_metrics([[[HEAD, HEAD]]], [[[HEAD, HEAD]]])["mIoU"] == 100
    result = compute_metrics([[[HEAD, HEAD]]], [[[HEAD, DOOR]]])
    assert (result["mIoU"], result["mACC"], result["sqIoU"]) == (25, 50, 50)


@pytest.mark.parametrize("ground_truth", [[VOID, VOID], [BG, BG], [BG, VOID]])
def test_ground_truth_without_foreground_has_no_means(ground_truth):
    assert all(map(math.isnan, compute_metrics([[ground_truth]], [[[BG, BG]]]).values()))


@pytest.mark.parametrize("class_count", [2, 7, 159, 255, 300])
def test_miou_and_macc_agree_with_scikit_learn(class_count):
    reference = pytest.importorskip("sklearn.metrics")
    maps = generate_maps(class_count, class_count)
    target, predicted = (np.concatenate(x, None) for x in maps)
    target, predicted = target[target < class_count], predicted[target < class_count]
    parts = ["background", *(f"x/{i}" for i in range(1, class_count))]
    result = compute_metrics(*maps, LabelSpace.from_names(["background", "x"], parts))
    jaccard = reference.jaccard_score(target, predicted, average="macro")
    recall = reference.recall_score(target, predicted, labels=np.unique(target), average="macro")
    assert (result["mIoU"], result["mACC"]) == pytest.approx((100 * jaccard, 100 * recall))


@pytest.mark.parametrize("seed", range(8))
def test_the_metrics_of_float_and_olaf_follow_their_definitions(seed):
    names = ["background", "cat/head", "cat/leg", "dog/leg", "pet/eye", "pet/ear", "pet/tail"]
    names = np.random.default_rng(seed).permutation(names).tolist()
    labels = LabelSpace.from_names(["background", "cat", "dog"], names, {"pet": ["cat", "dog"]})
    ground_truths, predictions = generate_maps(seed, len(names))
    pooled, by_image, small = defaultdict(list), defaultdict(list), []
    for i, name in enumerate(names):
        masks = [
            (ground_truth == i, (prediction == i) & (ground_truth != labels.parts.void))
            for ground_truth, prediction in zip(ground_truths, predictions, strict=True)
        ]
        category = name.split("/")[0]
        if union := sum((a | b).sum() for a, b in masks):
            pooled[category].append(iou := 100 * sum((a & b).sum() for a, b in masks) / union)
        if present := [(a, b) for a, b in masks if a.any()]:
            by_image[category].append(mean(100 * (a & b).sum() / (a | b).sum() for a, b in present))
            if name != "background" and np.mean([a.sum() for a, _ in present]) < 625:
                small.append(iou)
    expected = {
        "sqIoU": mean(x for values in by_image.values() for x in values),
        "mAvg": mean(map(mean, pooled.values())),
        "sqAvg": mean(map(mean, by_image.values())),
        "mIoU_small": mean(small),
    }
    result = compute_metrics(ground_truths, predictions, labels)
    assert {name: result[name] for name in expected} == pytest.approx(expected)


def test_eight_bit_masks_with_159_classes_give_an_exact_confusion_matrix():
    target, predicted = torch.meshgrid(2 * [torch.arange(159, dtype=torch.uint8)], indexing="ij")
    assert torch.equal(count_confusions([target], [predicted], 159), torch.ones(1, 159, 159).long())


@pytest.mark.parametrize("seed", range(4))
def test_pairs_counted_by_runs_equal_those_counted_by_pixels(seed, monkeypatch):
    ground_truths, predictions = generate_maps(seed, 200, image_count=3)
    areas = count_label_pairs(ground_truths[0], predictions[0], (201, 200))
    expected = Counter(zip(ground_truths[0].flat, predictions[0].flat, strict=True))
    assert {pair: areas[pair] for pair in zip(*areas.nonzero(), strict=True)} == expected
    maps = [list(map(torch.from_numpy, x)) for x in (ground_truths, predictions)]
    by_pixels = count_confusions(*maps, 200)
    monkeypatch.setattr(metrics, "LARGE_MAP", 0)
    assert torch.equal(count_confusions(*maps, 200), by_pixels)
