import numpy as np
import pytest
import torch

from compositor_d2.evaluation.calibration import PIXEL_STRIDE
from tests.evaluation.helpers import BG, HEAD, VOID, build_batch, compute_results


def compute_calibration(ground_truth, prediction, confidence):
    inputs, outputs = build_batch([ground_truth], [prediction])
    outputs[0]["confidence"] = {"parts": torch.as_tensor(confidence)}
    return compute_results(inputs, outputs).get("calibration", {}).get("part_pixels")


def test_pixel_calibration_by_hand():
    rows = [HEAD, HEAD, HEAD, BG, VOID], [HEAD, BG, HEAD, BG, BG], [1, 0.9375, 0.25, 0.25, 0.5]
    calibration = compute_calibration(*(np.repeat([row], PIXEL_STRIDE, 1) for row in rows))
    assert calibration["bins"] == [
        {"from": 20, "to": 30, "count": 2, "confidence": 25, "accuracy": 100},
        {"from": 90, "to": 100, "count": 2, "confidence": 96.875, "accuracy": 50},
    ]
    assert calibration["ECE"] == (75 + 46.875) / 2


@pytest.mark.parametrize("overconfidence", [0, 0.2])
def test_the_error_is_the_gap_between_confidence_and_accuracy(overconfidence):
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.3, 1, (600, 600))
    prediction = HEAD * (rng.random(confidence.shape) < confidence - overconfidence)
    calibration = compute_calibration(np.full_like(prediction, HEAD), prediction, confidence)
    assert calibration["ECE"] == pytest.approx(100 * overconfidence, abs=1.2)


def test_without_labeled_pixels_there_is_no_error():
    assert compute_calibration([[VOID]], [[HEAD]], [[0.5]]) is None


@pytest.mark.parametrize("batch_size", [1, 3])
def test_a_large_split_is_sampled_at_equal_intervals(monkeypatch, batch_size):
    monkeypatch.setattr("compositor_d2.evaluation.evaluator.MIN_IMAGE_COUNT", 3)
    inputs, outputs = build_batch(7 * [[[HEAD]]], 7 * [[[HEAD]]])
    for i, output in enumerate(outputs):
        output["confidence"] = {"parts": torch.tensor([[i / 8]])}
    calibration = compute_results(inputs, outputs, batch_size=batch_size)["calibration"]
    assert [x["confidence"] for x in calibration["part_pixels"]["bins"]] == [0, 25, 50, 75]
