"""Small label spaces, batches and evaluators for the evaluation tests."""

import numpy as np
import torch

from compositor_d2.data.dataset import PartDataset
from compositor_d2.evaluation import PartEvaluator
from compositor_d2.evaluation.results import summarize_state
from compositor_d2.structures.instances import InstanceSet
from compositor_d2.structures.label_space import LabelSpace

LABELS = LabelSpace.from_names(
    ["background", "cat", "car"], ["background", "cat/head", "cat/tail", "car/wheel", "car/door"]
)
BG, HEAD, TAIL, WHEEL, DOOR, VOID = range(6)
CAT, CAR, VOID_OBJECT = 1, 2, 3


def build_input(index, ground_truth):
    maps = {key: np.asarray(label_map) for key, label_map in ground_truth.items()}
    return {"file_name": f"{index}.jpg", "image_id": f"{index:03}", "masks": None} | {
        "ground_truth": maps
    }


def build_batch(ground_truths, predictions):
    """Inputs and outputs of the part level."""
    inputs = [build_input(i, {"parts": x}) for i, x in enumerate(ground_truths)]
    return inputs, [{"parts": torch.as_tensor(x)} for x in predictions]


def build_instances(ids, classes, scores=None):
    scores = np.linspace(1, 0.5, len(classes)) if scores is None else np.asarray(scores)
    return InstanceSet.from_id_map(np.asarray(ids), np.asarray(classes, np.int64), scores)


def run_evaluator(inputs, outputs, labels=LABELS, batch_size=4, **options):
    evaluator = PartEvaluator(PartDataset("toy", labels, {"val": inputs}), "val", **options)
    for start in range(0, len(inputs), batch_size):
        evaluator.process(inputs[start : start + batch_size], outputs[start : start + batch_size])
    return evaluator


def compute_results(inputs, outputs, labels=LABELS, **options):
    """The content of results.json."""
    return summarize_state(run_evaluator(inputs, outputs, labels, **options).state.cpu(), labels)


def generate_scene(rng, index, shape=(24, 32)):
    """An input with overlapping objects, ignored regions and missing parts, and a noisy output."""

    def paint(label_map, value, max_side=16):
        (y, x), (height, width) = rng.integers(shape), rng.integers(2, max_side, 2)
        label_map[y : y + height, x : x + width] = value

    def sample_parts(objects):
        cells = rng.integers(2, size=(shape[0] // 4, shape[1] // 4)).repeat(4, 0).repeat(4, 1)
        return np.where(objects > 0, 2 * objects - 1 + cells, BG)

    ids, classes = np.zeros(shape, np.int64), np.r_[BG, rng.integers(1, 3, 7)]
    for instance_id in range(1, 6):
        paint(ids, instance_id)
    objects = classes[ids]
    parts = sample_parts(objects)

    predicted_ids = np.roll(ids, rng.integers(2, size=2), (0, 1))
    for instance_id in (6, 7):
        paint(predicted_ids, instance_id, 8)
    classes[rng.integers(1, 8)] = CAT
    predicted_objects = classes[predicted_ids]
    is_kept = (predicted_objects == objects) & (rng.random(shape) < 0.8)
    predicted_parts = np.where(is_kept, parts, sample_parts(predicted_objects))
    paint(predicted_parts, BG, 6)

    parts[ids == rng.integers(1, 12)] = BG
    paint(parts, VOID, 6)
    paint(objects, VOID_OBJECT, 10)
    ids = (3 * ids).astype(np.uint16)  # ids need not be consecutive
    paint(ids, 65535, 10)
    output = {
        "parts": torch.from_numpy(predicted_parts),
        "objects": torch.from_numpy(predicted_objects),
        "instance_sets": {
            "objects": build_instances(predicted_ids, classes[1:], rng.integers(9, size=7) / 8)
        },
        "confidence": {x: torch.from_numpy(rng.random(shape)) for x in ("parts", "objects")},
    }
    return build_input(index, {"parts": parts, "objects": objects, "object_instances": ids}), output


def generate_scenes(seed, image_count=12):
    rng = np.random.default_rng(seed)
    inputs, outputs = zip(*(generate_scene(rng, i) for i in range(image_count)), strict=True)
    return list(inputs), list(outputs)
