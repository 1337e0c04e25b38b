"""Expected calibration error (Guo et al., 2017), from (3, BIN_COUNT) integer reliability bins.

The rows are the sample count, and the sums of the confidences and of the outcomes in `UNIT`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..modeling.postprocessing.confidence import ConfidenceMaps

BIN_COUNT = 10
UNIT = 2**20  # integer sums do not depend on the order of the images
PIXEL_STRIDE = 4  # neighboring pixels are redundant, so every fourth row and column is sampled
MIN_IMAGE_COUNT = 400  # a larger split is sampled too, as confidence costs a GPU many launches
_SAMPLED_PIXELS = np.s_[::PIXEL_STRIDE, ::PIXEL_STRIDE]
_LANE_COUNT = 32  # most pixels fall in the last bin, where a GPU's atomic additions would queue


def bin_confidences(confidences: Tensor, outcomes: Tensor, weights: Tensor) -> Tensor:
    """Bin (N,) confidences and outcomes in 0..1, on their device. A bool weight selects each."""
    values = torch.stack([confidences.float(), outcomes.float()]).nan_to_num_().clamp_(0, 1)
    values = values.mul_(UNIT).round_().long()
    lanes = torch.arange(len(weights), device=weights.device) % _LANE_COUNT
    indices = (values[0] * BIN_COUNT // UNIT).clamp_(max=BIN_COUNT - 1).add_(lanes, alpha=BIN_COUNT)
    samples = torch.cat([weights[None], values * weights])
    bins = samples.new_zeros(3, _LANE_COUNT * BIN_COUNT)
    bins.scatter_add_(1, indices.expand_as(samples), samples)
    return bins.view(3, _LANE_COUNT, BIN_COUNT).sum(1)


def sample_confidence(confidence: Mapping[str, Tensor], level: str) -> Tensor:
    """The confidence of the sampled pixels. A lazy mapping does not compute the others."""
    if isinstance(confidence, ConfidenceMaps):
        return confidence.compute_strided(level, PIXEL_STRIDE)
    return confidence[level][_SAMPLED_PIXELS]


def bin_pixel_confidences(samples: Sequence[tuple[Tensor, Tensor, Tensor]], void: int) -> Tensor:
    """Bin each image's (H, W) ground truth and prediction, and its `sample_confidence`."""
    columns = zip(
        *((a[_SAMPLED_PIXELS], b[_SAMPLED_PIXELS], c) for a, b, c in samples), strict=True
    )
    ground_truth, prediction, confidence = (torch.cat([x.flatten() for x in y]) for y in columns)
    return bin_confidences(confidence, prediction == ground_truth, ground_truth != void)


def bin_instance_scores(samples: Sequence[np.ndarray]) -> Tensor:
    """Bin (3, N) arrays of scores, outcomes and weights."""
    scores, outcomes, weights = torch.from_numpy(np.concatenate(samples, axis=1))
    return bin_confidences(scores, outcomes, weights > 0)


def summarize_calibration(bins: Tensor) -> dict[str, Any]:
    """The ECE, and the mean confidence and accuracy of each non-empty bin, in percent."""
    counts, confidence_sums, outcome_sums = bins.numpy()
    error = int(np.abs(confidence_sums - outcome_sums).sum())
    return {
        "ECE": 100 * error / UNIT / int(counts.sum()),
        "bins": [
            {
                "from": 100 * i // BIN_COUNT,
                "to": 100 * (i + 1) // BIN_COUNT,
                "count": count,
                "confidence": 100 * int(confidence_sums[i]) / UNIT / count,
                "accuracy": 100 * int(outcome_sums[i]) / UNIT / count,
            }
            for i, count in enumerate(counts.tolist())
            if count
        ],
    }
