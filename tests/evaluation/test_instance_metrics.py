import tracemalloc
from collections import defaultdict

import numpy as np
import pytest
import torch
from pycocotools import mask as mask_util
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from compositor_d2.structures.instances import UNKNOWN_INSTANCE as UNKNOWN
from compositor_d2.structures.label_space import LabelSpace
from tests.evaluation.helpers import (
    BG,
    CAR,
    CAT,
    HEAD,
    LABELS,
    TAIL,
    VOID,
    VOID_OBJECT,
    WHEEL,
    build_input,
    build_instances,
    compute_results,
    generate_scenes,
)


def evaluate_row(target_ids, predicted_ids, parts=None, predicted_parts=None, **options):
    """The results of one image of one row, in which every instance is a cat."""
    target_ids, predicted_ids = np.uint16([target_ids]), np.array([predicted_ids])
    ground_truth = {
        "objects": CAT * (target_ids > 0),
        "parts": [parts] if parts else HEAD * (target_ids > 0),
        "object_instances": target_ids,
    }
    output = {
        "objects": torch.as_tensor(CAT * (predicted_ids > 0)),
        "parts": torch.tensor([predicted_parts] if parts else HEAD * (predicted_ids > 0)),
        "instance_sets": {"objects": build_instances(predicted_ids, [CAT] * predicted_ids.max())},
    }
    return compute_results([build_input(0, ground_truth)], [output], **options)


def test_panoptic_quality_by_hand():
    results = evaluate_row(
        [1, 1, 1, 1, 7, 7, 9, 9, 0, 0],
        [1, 1, 1, 0, 2, 2, 3, 0, 0, 4],  # IoUs of 3/4 and 1, an IoU of only 1/2, and no overlap
    )
    expected = {"PQ": 100 * 1.75 / 3.5, "SQ": 100 * 1.75 / 2, "RQ": 100 * 2 / 3.5}
    assert {name: results["instances"][name] for name in expected} == pytest.approx(expected)
    classes = results["classes"]["objects"]
    assert (classes["cat"]["PQ"], classes["cat"]["instances"]) == (50, 3)
    assert classes["car"]["PQ"] is classes["background"]["PQ"] is None


def test_unknown_pixels_are_removed_and_excuse_a_prediction_that_lies_mostly_on_them():
    target_ids = [1, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, 0]
    assert evaluate_row(target_ids, [1, 1, 1, 2, 2, 2])["instances"]["PQ"] == 100
    half_unknown = evaluate_row(target_ids, [1, 1, 1, 0, 2, 2])
    assert half_unknown["instances"]["PQ"] == pytest.approx(100 / 1.5)


def test_part_panoptic_quality_by_hand():
    results = evaluate_row(
        [1, 1, 1, 1, 1, 0, 0, 0],
        [1, 1, 1, 1, 1, 1, 0, 0],
        [HEAD, HEAD, TAIL, TAIL, BG, BG, BG, BG],  # the pixel without a part is excluded
        [HEAD, HEAD, HEAD, TAIL, HEAD, TAIL, BG, BG],
    )
    head, tail, background = 2 / 3, 1 / 3, 2 / 3
    assert results["instances"]["PartPQ"] == pytest.approx(100 * (head + tail + background) / 3)


def test_a_class_with_one_part_has_a_part_pq_equal_to_its_pq():
    labels = LabelSpace.from_names(["background", "cat"], ["background", "cat/all"])
    metrics = evaluate_row([1, 1, 1, 1, 0], [1, 1, 1, 0, 0], labels=labels)["instances"]
    assert metrics["PartPQ"] == metrics["PQ"] == 75


def test_empty_predictions_and_empty_ground_truth():
    assert set(evaluate_row([1, 1], [0, 0])["instances"].values()) == {0}
    assert set(evaluate_row([0, 0], [0, 0])["instances"].values()) == {None}
    metrics = evaluate_row([0, 0], [1, 0])["instances"]
    assert (metrics["PQ"], metrics["AP"]) == (0, None)


def test_connected_components_merge_touching_objects():
    ids = [1, 1, 2, 2, 0, 3, 3]
    assert "connected_components" not in evaluate_row(ids, ids)
    results = evaluate_row(ids, ids, connected_components=True)
    assert results["instances"]["PQ"] == 100
    assert results["connected_components"]["PQ"] == pytest.approx(100 / 2.5)


def test_part_instances_and_the_calibration_of_their_scores():
    ground_truth = {
        "parts": [[WHEEL, WHEEL, WHEEL, WHEEL, BG, VOID]],
        "part_instances": np.uint16([[1, 1, 2, 2, 0, 0]]),
    }
    parts = build_instances([[1, 1, 2, 2, 2, 2]], [WHEEL, WHEEL], [0.95, 0.5])
    output = {"parts": torch.full((1, 6), WHEEL), "instance_sets": {"parts": parts}}
    results = compute_results([build_input(0, ground_truth)], [output])
    assert "instances" not in results
    assert results["part_instances"]["PQ"] == pytest.approx(100 * (1 + 2 / 3) / 2)
    error = results["calibration"]["part_instances"]["ECE"]
    assert error == pytest.approx(100 * (0.05 + 2 / 3 - 0.5) / 2, abs=1e-3)


def test_an_image_without_an_instance_map_counts_only_in_the_semantic_metrics():
    inputs, outputs = generate_scenes(0, 3)
    del inputs[1]["ground_truth"]["object_instances"]
    results = compute_results(inputs, outputs)
    assert results["images"] == 3
    assert results["instances"] == compute_results(inputs[::2], outputs[::2])["instances"]


def list_masks(item, output, class_id):
    """The ignored pixels, the ground-truth masks and the predicted (score, mask) of one class."""
    objects, ids = (item["ground_truth"][key] for key in ("objects", "object_instances"))
    ignored = (objects == VOID_OBJECT) | (ids == UNKNOWN)
    selected = (objects == class_id) & ~ignored
    instances = output["instance_sets"]["objects"]
    rows = np.flatnonzero(instances.classes == class_id)
    targets = [(ids == i) & ~ignored for i in np.unique(ids[selected])]
    return ignored, targets, [(instances.scores[i], instances.ids == i + 1) for i in rows]


def compute_reference_quality(inputs, outputs, class_id, use_parts):
    """PQ or PartPQ from full-size masks, and each counted prediction's score and outcome."""
    ious, error_count, samples = [], 0, []
    for item, output in zip(inputs, outputs, strict=True):
        ignored, targets, predictions = list_masks(item, output, class_id)
        parts, predicted_parts = item["ground_truth"]["parts"], output["parts"].numpy()
        has_part, crowd = (parts != BG) & (parts != VOID), ignored.copy()
        if use_parts:
            crowd = np.any([ignored, *(x for x in targets if not has_part[x].any())], 0)
            targets = [x for x in targets if has_part[x].any()]
        error_count += len(targets)
        for score, mask in predictions:
            overlaps = [((x & mask).sum() / ((x | mask) & ~ignored).sum(), x) for x in targets]
            iou, target = max(overlaps, key=lambda x: x[0], default=(0, None))
            if iou > 0.5 and use_parts:
                evaluated = ~crowd & (has_part | ~target)
                a = np.where(target, parts, BG)[evaluated]
                b = np.where(mask, np.where(predicted_parts, predicted_parts, -1), BG)[evaluated]
                names = {*a, *b} - {-1}
                ious.append(
                    np.mean([(a == b)[a == x].sum() / sum((a == x) | (b == x)) for x in names])
                )
            elif iou > 0.5:
                ious.append(iou)
            elif crowd[mask].mean() > 0.5:
                continue
            error_count += -1 if iou > 0.5 else 1
            samples.append((score, iou > 0.5))
    return 100 * sum(ious) / (len(ious) + error_count / 2), samples


@pytest.mark.parametrize("seed", range(4))
def test_pq_part_pq_and_calibration_agree_with_full_size_masks(seed):
    inputs, outputs = generate_scenes(seed)
    results, gaps = compute_results(inputs, outputs), defaultdict(list)
    for class_id in (CAT, CAR):
        actual = results["classes"]["objects"][LABELS.objects.names[class_id]]
        part_quality, _ = compute_reference_quality(inputs, outputs, class_id, True)
        quality, samples = compute_reference_quality(inputs, outputs, class_id, False)
        assert (actual["PQ"], actual["PartPQ"]) == pytest.approx((quality, part_quality))
        assert 0 < part_quality < 90
        for score, outcome in samples:
            gaps[min(int(10 * score), 9)].append(score - outcome)
    expected = 100 * sum(abs(sum(x)) for x in gaps.values()) / sum(map(len, gaps.values()))
    assert results["calibration"]["object_instances"]["ECE"] == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
@pytest.mark.parametrize("seed", range(4))
def test_average_precision_equals_that_of_cocoeval_on_encoded_masks(seed):
    def encode(mask, **fields):
        rle = mask_util.encode(np.asfortranarray(mask, np.uint8))
        return {"segmentation": rle, "area": mask.sum(), **fields}

    inputs, outputs = generate_scenes(seed)
    annotations, detections = [], []
    for image_id, (item, output) in enumerate(zip(inputs, outputs, strict=True)):
        for class_id in (CAT, CAR):
            ignored, targets, predictions = list_masks(item, output, class_id)
            fields = {"image_id": image_id, "category_id": class_id}
            annotations += [encode(x, iscrowd=x is ignored, **fields) for x in (*targets, ignored)]
            detections += [encode(mask, score=score, **fields) for score, mask in predictions]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": i, "height": 24, "width": 32} for i in range(len(inputs))],
        "categories": [{"id": CAT}, {"id": CAR}],
        "annotations": [x | {"id": i} for i, x in enumerate(annotations, 1)],
    }
    coco.createIndex()
    reference = COCOeval(coco, coco.loadRes(detections), "segm")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    metrics = compute_results(inputs, outputs)["instances"]
    assert [metrics["AP"], metrics["AP50"]] == pytest.approx(100 * reference.stats[:2])
    assert 0 < metrics["AP"] < metrics["AP50"] < 100


def test_of_two_halves_only_the_higher_score_matches_for_average_precision():
    assert evaluate_row([1, 1, 2, 2], [1, 2, 0, 0])["instances"]["AP50"] == pytest.approx(
        5100 / 101
    )


def test_memory_is_not_quadratic_in_the_instances_of_an_image():
    ids = list(range(1, 3001))
    tracemalloc.start()
    try:
        metrics = evaluate_row(ids, ids)["instances"]
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert list(metrics.values()) == pytest.approx(6 * [100])
    assert peak_bytes < 8e6  # a dense matrix of pairs has 9e6 elements
