"""Evaluation of predictions that any tool has saved as `<directory>/<level>/<stem>.png`."""

import logging
from pathlib import Path
from typing import Any

import torch

from ..data.dataset import DatasetDict, PartDataset
from ..errors import UserError
from ..inference.manifest import INSTANCES_DIRECTORY, PredictionManifest, get_map_name
from ..structures.label_space import LEVELS
from ..utils.parallel import map_with_progress
from .evaluator import PartEvaluator
from .output_files import SAVED_PREDICTIONS, guard_evaluation_outputs
from .prediction_files import InstanceReader, LabelMapReader
from .prediction_stems import find_existing_stems, find_listed_stems
from .results import Metrics
from .state import EvaluationState, evaluate_batch

logger = logging.getLogger(__name__)


def evaluate_saved_predictions(
    dataset: PartDataset,
    split: str,
    directory: Path,
    output_directory: Path | None = None,
    connected_components: bool = False,
) -> Metrics:
    """Evaluate the maps in `directory`, which by default also receives the output files."""
    dataset_dicts, labels = dataset.records(split), dataset.labels
    if errors := dataset.errors.get(split):  # such as a mask that would be skipped silently
        raise UserError(errors[0])
    output_directory = output_directory or directory
    guard_evaluation_outputs(output_directory, "--output", SAVED_PREDICTIONS)
    readers, instance_reader = _open_readers(dataset, split, directory)
    if connected_components and not ("objects" in readers and "objects" in dataset.instance_levels):
        raise UserError("--connected-components needs objects/ and a dataset with object instances")
    has_instances = connected_components or instance_reader is not None

    def evaluate_image(dataset_dict: DatasetDict) -> EvaluationState:
        image_id = dataset_dict["image_id"]
        ground_truth = dataset_dict["masks"].read(labels, instances=has_instances)
        maps = {level: x.read(image_id, ground_truth[level]) for level, x in readers.items()}
        output: dict[str, Any] = {level: torch.from_numpy(x) for level, x in maps.items()}
        if instance_reader is not None:
            objects = instance_reader.read(image_id, maps["objects"], labels.objects)
            output["instance_sets"] = {"objects": objects}
        item = {**dataset_dict, "ground_truth": ground_truth}
        return evaluate_batch([item], [output], labels, connected_components)

    evaluator = PartEvaluator(dataset, split, output_directory, source=SAVED_PREDICTIONS)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # the reader threads already use every core
    try:
        for state in map_with_progress(evaluate_image, dataset_dicts, f"evaluating {split}"):
            evaluator.state += state
    finally:
        torch.set_num_threads(thread_count)
    return evaluator.evaluate()


def _open_readers(
    dataset: PartDataset, split: str, directory: Path
) -> tuple[dict[str, LabelMapReader], InstanceReader | None]:
    dataset_dicts = dataset.records(split)
    manifest = PredictionManifest.read(directory)
    if manifest is None:
        kinds = [x for x in (*LEVELS, INSTANCES_DIRECTORY) if (directory / x).is_dir()]
    else:
        kinds = [*manifest.class_names, *[INSTANCES_DIRECTORY] * manifest.has_instances]
    if not set(kinds) & set(LEVELS):
        raise UserError(
            f"{directory} contains neither parts/ nor objects/; save predictions there "
            f"as in {get_map_name('parts', dataset_dicts[0]['image_id'])}"
        )
    if INSTANCES_DIRECTORY in kinds and "objects" not in dataset.instance_levels:
        logger.info("%s has no object instances, so instances/ is not evaluated.", dataset.name)
        kinds.remove(INSTANCES_DIRECTORY)
    if INSTANCES_DIRECTORY in kinds and "objects" not in kinds:
        raise UserError(f"{directory} has instances/ but no objects/, which gives their classes")

    if manifest is None:
        stems = {kind: find_existing_stems(directory, kind, dataset_dicts) for kind in kinds}
    else:
        stems = dict.fromkeys(kinds, find_listed_stems(directory, manifest, dataset_dicts))
    class_names = manifest.class_names if manifest else {}
    readers = {
        x: LabelMapReader.open(directory, x, stems[x], dataset.labels[x], class_names.get(x))
        for x in LEVELS
        if x in kinds
    }
    if INSTANCES_DIRECTORY not in kinds:
        return readers, None
    return readers, InstanceReader.open(directory, stems[INSTANCES_DIRECTORY])
