"""The accumulated statistics of an evaluation. Only AP's rows grow with the number of images."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..data.dataset import DatasetDict
from ..errors import UserError
from ..structures.instances import InstanceSet
from ..structures.label_space import LEVELS, LabelSpace
from .calibration import bin_instance_scores, bin_pixel_confidences, sample_confidence
from .error_analysis import count_outcomes
from .instance_metrics import (
    COMPONENTS,
    INSTANCE_TASKS,
    InstanceStatistics,
    evaluate_instances,
    find_connected_components,
)
from .metrics import ConfusionStatistics, compute_class_areas, count_confusions

WORST_IMAGE_COUNT = 8
EXAMPLE_SIDE = 512  # a large example is subsampled to between this and twice this
PART_PROPOSALS = "part_proposals"  # the key of "proposals" in outputs for stock evaluators

Batch = Sequence[Mapping[str, Any]]


class Example(NamedTuple):
    """One of the worst images, with its prediction."""

    error: float  # the percentage of its labeled pixels that are wrong at the finest level
    dataset_dict: DatasetDict
    label_maps: dict[str, Tensor]
    objects: InstanceSet | None


@dataclass
class EvaluationState:
    """The statistics of a batch, a process or a whole split. `+=` merges two."""

    image_count: int = 0
    confusions: dict[str, ConfusionStatistics] = field(default_factory=dict)  # by level
    outcomes: dict[str, Tensor] = field(default_factory=dict)  # by level: `count_outcomes`
    instances: dict[str, InstanceStatistics] = field(default_factory=dict)  # by task
    calibration: dict[str, Tensor] = field(default_factory=dict)  # by kind of sample: bins
    worst: list[Example] = field(default_factory=list)

    def __iadd__(self, other: "EvaluationState") -> Self:
        self.image_count += other.image_count
        _accumulate(self.confusions, other.confusions)
        _accumulate(self.outcomes, other.outcomes)
        _accumulate(self.instances, other.instances)
        _accumulate(self.calibration, other.calibration)
        self.worst = _select_worst(self.worst + other.worst)
        return self

    def cpu(self) -> "EvaluationState":
        return replace(
            self,
            confusions=_move_to_cpu(self.confusions),
            outcomes=_move_to_cpu(self.outcomes),
            calibration=_move_to_cpu(self.calibration),
            worst=[x._replace(label_maps=_move_to_cpu(x.label_maps)) for x in self.worst],
        )


def evaluate_batch(
    inputs: Batch, outputs: Batch, labels: LabelSpace, connected_components: bool = False
) -> EvaluationState:
    """Count pixels on the outputs' device, and instances on the CPU."""
    has_instances = connected_components or bool(outputs[0].get("instance_sets"))
    ground_truths = [
        item.get("ground_truth") or item["masks"].read(labels, instances=has_instances)
        for item in inputs
    ]
    levels = [level for level in LEVELS if level in outputs[0]]
    proposals = [output.get("proposals", output.get(PART_PROPOSALS)) for output in outputs]
    state, confusions = EvaluationState(len(inputs)), {}
    for level in levels:
        predictions = [output[level] for output in outputs]
        targets = [
            _load_target(ground_truth[level], prediction, item["file_name"])
            for ground_truth, prediction, item in zip(
                ground_truths, predictions, inputs, strict=True
            )
        ]
        confusions[level] = count_confusions(targets, predictions, len(labels[level]))
        if level == "parts" and proposals[0] is not None:
            areas = confusions[level].sum(2)
            with torch.autocast(areas.device.type, enabled=False):  # it would round pixel counts
                state.outcomes[level] = count_outcomes(targets, proposals, areas, labels[level])
        if samples := [
            (target, output[level], sample_confidence(output["confidence"], level))
            for target, output in zip(targets, outputs, strict=True)
            if output.get("confidence") is not None
        ]:
            bins = bin_pixel_confidences(samples, labels[level].void)
            state.calibration[f"{level[:-1]}_pixels"] = bins

    # The device is synchronized only now, with all its work queued.
    if has_instances:
        state += _evaluate_instance_sets(
            inputs, ground_truths, outputs, labels, connected_components
        )
    class_areas = {level: compute_class_areas(confusions[level]) for level in levels}
    for level, x in confusions.items():
        state.confusions[level] = ConfusionStatistics.from_confusions(x, class_areas[level])
    correct_areas, labeled_areas, _ = class_areas[levels[0]].sum(2).tolist()
    examples = (
        Example(
            100 * (1 - correct / labeled),
            _strip_dataset_dict(item),
            {level: output[level] for level in levels},
            (output.get("instance_sets") or {}).get("objects"),
        )
        for correct, labeled, item, output in zip(
            correct_areas, labeled_areas, inputs, outputs, strict=True
        )
        if correct < labeled
    )
    state.worst = [_subsample(example) for example in _select_worst(examples)]
    return state


def _evaluate_instance_sets(
    inputs: Batch,
    ground_truths: Batch,
    outputs: Batch,
    labels: LabelSpace,
    connected_components: bool,
) -> EvaluationState:
    state, samples = EvaluationState(), defaultdict(list)
    for item, ground_truth, output in zip(inputs, ground_truths, outputs, strict=True):
        by_level = output.get("instance_sets") or {}
        by_task = {
            task: by_level[level]
            for task, level in INSTANCE_TASKS.items()
            if task != COMPONENTS and level in by_level
        }
        if connected_components and "objects" in output:
            objects = _to_numpy(output["objects"])
            by_task[COMPONENTS] = find_connected_components(objects, labels.objects)
        statistics, image_samples = evaluate_instances(
            str(item["image_id"]),
            {key: _to_numpy(label_map) for key, label_map in ground_truth.items()},
            _to_numpy(output["parts"]) if "parts" in output else None,
            by_task,
            labels,
        )
        _accumulate(state.instances, statistics)
        for level, level_samples in image_samples.items():
            samples[f"{level[:-1]}_instances"].append(level_samples)
    state.calibration = {kind: bin_instance_scores(x) for kind, x in samples.items()}
    return state


def _load_target(ground_truth: Tensor | np.ndarray, prediction: Tensor, file_name: str) -> Tensor:
    """Move a ground-truth map to the device of its prediction."""
    if ground_truth.shape != prediction.shape:
        raise UserError(
            f"{file_name}: its mask has shape {tuple(ground_truth.shape)} and the prediction "
            f"{tuple(prediction.shape)}; both must have the size of the upright image"
        )
    return torch.as_tensor(ground_truth).to(prediction.device, non_blocking=True)


def _to_numpy(label_map: Tensor | np.ndarray) -> np.ndarray:
    return label_map.cpu().numpy() if isinstance(label_map, Tensor) else label_map


def _strip_dataset_dict(item: Mapping[str, Any]) -> DatasetDict:
    """Drop the tensors that a loader adds."""
    return DatasetDict(file_name=item["file_name"], image_id=item["image_id"], masks=item["masks"])


def _subsample(example: Example) -> Example:
    """Make small copies: a view would keep its batch alive, or be overwritten by the next."""
    stride = max(1, max(max(x.shape) for x in example.label_maps.values()) // EXAMPLE_SIDE)
    label_maps = {
        level: label_map[::stride, ::stride].to(torch.int16, copy=True)
        for level, label_map in example.label_maps.items()
    }
    objects = example.objects
    if objects is not None and stride > 1:
        ids = objects.ids[::stride, ::stride]
        objects = InstanceSet.from_id_map(ids, objects.classes, objects.scores)
    return example._replace(label_maps=label_maps, objects=objects)


def _select_worst(examples: Iterable[Example]) -> list[Example]:
    ranked = sorted(examples, key=lambda x: (-x.error, x.dataset_dict["image_id"]))
    return ranked[:WORST_IMAGE_COUNT]


def _accumulate(totals: dict[str, Any], terms: Mapping[str, Any]) -> None:
    """Add in place. A term with a new key is not copied, so the caller must not reuse it."""
    for key, term in terms.items():
        if key in totals:
            totals[key] += term
        else:
            totals[key] = term


def _move_to_cpu(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value.cpu() for key, value in values.items()}
