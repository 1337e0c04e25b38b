"""COCO's mask AP, from pycocotools' precision-recall accumulation.

`COCOeval.evaluate` needs every mask in memory. Our masks are disjoint, so each prediction has at
most one candidate at an IoU of 0.5, and one row per prediction is all that `accumulate` needs.
"""

import io
from contextlib import redirect_stdout

import numpy as np
from pycocotools.cocoeval import COCOeval

from .matching import MATCH_IOU, Matching

# "iou" is that with the matched instance, or 0. "crowd" is the fraction on ignored pixels.
DETECTION = np.dtype([("class", "i2"), ("score", "f4"), ("iou", "f8"), ("crowd", "f8")])


def list_detections(matching: Matching, scores: np.ndarray) -> np.ndarray:
    """(N,) `DETECTION` rows for predictions that are sorted by descending score."""
    # As in COCO, ignored pixels are a crowd, which stays in the union of other pairs.
    ious = matching.compute_ious(exclude_ignored=False)
    pairs = np.flatnonzero(ious >= MATCH_IOU)
    # Two halves both reach exactly 0.5; COCO gives the instance to the higher score.
    pairs = pairs[np.unique(matching.pair_targets[pairs], return_index=True)[1]]
    detections = np.zeros(len(scores), DETECTION)
    detections["class"], detections["score"] = matching.predicted_classes[1:], scores
    detections["iou"][matching.pair_predictions[pairs] - 1] = ious[pairs]
    detections["crowd"] = matching.ignored_areas[1:] / matching.predicted_areas[1:]
    return detections


def compute_average_precision(
    detections: np.ndarray, instance_counts: np.ndarray
) -> dict[str, np.ndarray]:
    """(K,) percentages, with NaN for a class that has no ground-truth instance."""
    coco = COCOeval(iouType="segm")
    params = coco._paramsEval = coco.params
    params.imgIds, params.catIds = [0], list(range(len(instance_counts)))
    params.areaRng, params.maxDets = params.areaRng[:1], [len(detections)]
    thresholds = params.iouThrs[:, None]
    coco.evalImgs = []
    for class_id, instance_count in enumerate(instance_counts):
        rows = detections[detections["class"] == class_id]
        is_match = rows["iou"] >= thresholds
        coco.evalImgs.append(
            {
                "dtScores": rows["score"],
                "dtMatches": is_match,
                "dtIgnore": ~is_match & (rows["crowd"] >= thresholds),
                "gtIgnore": np.zeros(instance_count),
            }
        )
    with redirect_stdout(io.StringIO()):
        coco.accumulate()
    precision = coco.eval["precision"][..., 0, 0]  # (thresholds, recalls, K)
    precision = 100 * np.where(instance_counts > 0, precision, np.nan)
    return {"AP": precision.mean((0, 1)), "AP50": precision[0].mean(0)}
