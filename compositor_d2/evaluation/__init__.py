"""Semantic and instance metrics, calibration, the error analysis and the report."""

from .evaluator import PartEvaluator
from .output_files import guard_evaluation_outputs
from .saved_predictions import evaluate_saved_predictions

__all__ = ["PartEvaluator", "evaluate_saved_predictions", "guard_evaluation_outputs"]
