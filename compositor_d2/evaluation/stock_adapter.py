"""Runs any `DatasetEvaluator` on the predictor's outputs."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.evaluation import DatasetEvaluator
from detectron2.structures import Instances

from ..modeling.prediction.detectron2_format import build_instances, convert_to_detectron2
from ..structures.instances import InstanceSet
from ..structures.label_space import LabelSpace, Level
from .state import PART_PROPOSALS, Batch

logger = logging.getLogger(__name__)


class StockAdapter(DatasetEvaluator):
    """Adds the catalog's fields to each input, and "sem_seg" and "instances" to each output.

    A stock evaluator takes class ids as indices into the metadata's `stuff_classes` and
    `thing_classes`, which have no background or hierarchy, so the ids are translated by name.
    """

    def __init__(
        self, evaluator: DatasetEvaluator, dataset_name: str, labels: LabelSpace, sem_seg_level: str
    ) -> None:
        self.evaluator, self.labels, self.sem_seg_level = evaluator, labels, sem_seg_level
        catalog_dicts = DatasetCatalog.get(dataset_name)
        self.dataset_dicts = {Path(x["file_name"]).absolute(): x for x in catalog_dicts}
        metadata = MetadataCatalog.get(dataset_name)
        self.channels = _map_stuff(metadata.get("stuff_classes", []), labels[sem_seg_level])
        self.thing_ids = _map_things(metadata.get("thing_classes", []), labels)

    def reset(self) -> None:
        self.evaluator.reset()

    def process(self, inputs: Batch, outputs: Batch) -> None:
        for item, output in zip(inputs, outputs, strict=True):  # one-hot maps are large
            fields = self.dataset_dicts.get(Path(item["file_name"]).absolute(), {})
            self.evaluator.process([{**item, **fields}], [self._convert_output(dict(output))])

    def evaluate(self) -> Any:
        return self.evaluator.evaluate()

    def _convert_output(self, output: dict[str, Any]) -> dict[str, Any]:
        output |= convert_to_detectron2(output, self.labels, self.sem_seg_level)
        if "proposals" in output:  # to `COCOEvaluator`, this key means region proposals
            output[PART_PROPOSALS] = output.pop("proposals")
        if self.channels:
            output["sem_seg"] = output["sem_seg"][self.channels]
        if "instance_sets" in output and any(self.thing_ids.values()):
            levels = output["instance_sets"].items()
            output["instances"] = Instances.cat([self._select_things(*x) for x in levels])
        return output

    def _select_things(self, level: str, instance_set: InstanceSet) -> Instances:
        instances = build_instances(instance_set, torch.device("cpu"))
        thing_ids = [self.thing_ids[level].get(i, -1) for i in instance_set.classes.tolist()]
        instances.pred_classes = torch.tensor(thing_ids, dtype=torch.int64)
        return instances[instances.pred_classes >= 0]


def _map_stuff(stuff_classes: Sequence[str], level: Level) -> list[int]:
    """The level's class id for each stuff class; empty if those name another level's classes."""
    ids = _index_names(level)
    channels = [ids.get(name, level.background) for name in stuff_classes]
    return channels if len({*channels, level.background}) == len(level) else []


def _map_things(thing_classes: Sequence[str], labels: LabelSpace) -> dict[str, dict[int, int]]:
    """For each level, the thing id of each class id. An object's name precedes a part's."""
    object_ids, part_ids = _index_names(labels.objects), _index_names(labels.parts)
    thing_ids: dict[str, dict[int, int]] = {"objects": {}, "parts": {}}
    for thing_id, name in enumerate(thing_classes):
        if name in object_ids:
            thing_ids["objects"][object_ids[name]] = thing_id
        elif name in part_ids:
            thing_ids["parts"][part_ids[name]] = thing_id
        else:
            logger.warning("The thing class '%s' matches no single class of the model.", name)
    return thing_ids


def _index_names(level: Level) -> dict[str, int]:
    """Class ids by name, and by the name without its object prefix where that is unique."""
    short_names = [name.rpartition("/")[2] for name in level.names]
    counts = Counter(short_names)
    ids = {name: i for i, name in enumerate(short_names) if counts[name] == 1}
    return ids | {name: i for i, name in enumerate(level.names)}
