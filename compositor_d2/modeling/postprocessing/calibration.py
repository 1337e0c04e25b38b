"""Logistic calibration of instance scores, fitted on training images of Pascal-Person-Part."""

import numpy as np
from scipy.special import expit, logit


def calibrate_object_scores(qualities: np.ndarray, cell_counts: np.ndarray) -> np.ndarray:
    """From expected IoUs and areas in cells to the probabilities of a match.

    A region of few cells is often a fragment, however high its quality.
    """
    return expit(2 * logit(qualities.clip(0, 0.999)) - 8.85 / np.sqrt(cell_counts.clip(1)) + 1)


def calibrate_part_scores(confidences: np.ndarray) -> np.ndarray:
    """From mean pixel confidences to the expected fractions of correct pixels."""
    return expit(1.2 * logit(confidences.clip(0, 1)) - 0.9)
