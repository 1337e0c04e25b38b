"""The report: one HTML page that needs no other file, no network and no script."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import jinja2
import numpy as np
from torch import Tensor

from ..errors import UserError
from ..structures.instances import INSTANCE_KEYS, InstanceSet
from ..structures.label_space import LEVELS, LabelSpace
from ..utils.image_io import read_image_rgb, resize_image
from ..visualizer import fit_size, thumbnail
from .instance_metrics import INSTANCE_TASKS, classify_instances
from .metrics import compute_class_areas
from .results import Results
from .state import EvaluationState, Example

CONFUSED_PAIR_COUNT = 10
PANEL_SIDE = 480

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, ""),
    autoescape=True,  # class names and file names are the user's text
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_report(title: str, results: Results, state: EvaluationState, labels: LabelSpace) -> str:
    levels = [level for level in LEVELS if level in results]
    return _TEMPLATES.get_template("report_template.html").render(
        title=title,
        results=results,
        labels=labels,
        levels=levels,
        instance_tasks=[task for task in INSTANCE_TASKS if task in results],
        confused={
            level: find_confused_pairs(state.confusions[level].confusion, labels[level].names)
            for level in levels
        },
        worst=[(example, _draw_panels(example, labels)) for example in state.worst],
    )


def find_confused_pairs(matrix: Tensor, names: Sequence[str]) -> list[dict[str, Any]]:
    """The confusions by their cost: the points of IoU that both classes would gain without them.

    Ranking by pixels would list only large classes, and ranking by the fraction of the ground-truth
    class would miss a small class that is predicted on the background.
    """
    (intersections, target_areas, unions), confusion = compute_class_areas(matrix), matrix.numpy()
    unions = np.maximum(unions, 1)
    costs = confusion / unions[:, None]
    costs += intersections / np.maximum(unions - confusion, 1) - intersections / unions
    np.fill_diagonal(costs, 0)
    ranked = np.argsort(-costs, axis=None, kind="stable")[:CONFUSED_PAIR_COUNT]
    return [
        {
            "target": names[i],
            "predicted": names[j],
            "cost": 100 * costs[i, j],
            "pixels": int(confusion[i, j]),
            "percentage": 100 * confusion[i, j] / target_areas[i],
        }
        for i, j in zip(*np.unravel_index(ranked, costs.shape), strict=True)
        if i != j and confusion[i, j]
    ]


def _draw_panels(example: Example, labels: LabelSpace) -> dict[str, str]:
    """The image, its ground truth and its prediction, as data URLs by caption."""
    has_instances = example.objects is not None
    ground_truth = example.dataset_dict["masks"].read(labels, instances=has_instances)
    size = fit_size(ground_truth["parts"].shape, (PANEL_SIDE, PANEL_SIDE))
    try:
        image = read_image_rgb(example.dataset_dict["file_name"], min_decode_size=PANEL_SIDE)
    except UserError:  # saved predictions are evaluated without their images
        image = np.full((1, 1, 3), 128, np.uint8)
    image = resize_image(image, size)

    def draw(name: str, maps: Mapping[str, Any], objects: InstanceSet | None) -> tuple[str, Any]:
        label_maps = {level: np.asarray(maps[level]) for level in example.label_maps}
        if objects is None:
            return name, thumbnail(image, label_maps, labels, size)
        has_scores = maps is example.label_maps and not np.isnan(objects.scores).any()
        panel = thumbnail(image, label_maps, labels, size, {"objects": objects}, scores=has_scores)
        return f"{name}, instances: {len(objects)}", panel

    targets = None
    if INSTANCE_KEYS["objects"] in ground_truth:
        ids = ground_truth[INSTANCE_KEYS["objects"]]
        targets, _ = classify_instances(ids, ground_truth["objects"], labels.objects)
    panels = [
        ("Image", image),
        draw("Ground truth", ground_truth, targets),
        draw("Prediction", example.label_maps, example.objects),
    ]
    return {caption: _encode_data_url(np.asarray(panel)) for caption, panel in panels}


def _encode_data_url(image: np.ndarray) -> str:
    _, jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
