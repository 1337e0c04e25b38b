"""The Detectron2 evaluator.

The stock `SemSegEvaluator` evaluates one level, keeps every prediction in memory, and defines mIoU
differently from one Detectron2 revision to the next.
"""

import logging
from pathlib import Path

from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..data.dataset import PartDataset
from .calibration import MIN_IMAGE_COUNT
from .output_files import MODEL, REPORT_FILE, RESULTS_FILE, guard_evaluation_outputs, write_outputs
from .report import render_report
from .results import Metrics, flatten_results, format_tables, summarize_state
from .state import Batch, EvaluationState, evaluate_batch

logger = logging.getLogger(__name__)


class PartEvaluator(DatasetEvaluator):
    """Evaluates the levels, instances and confidences that a model predicts."""

    def __init__(
        self,
        dataset: PartDataset,
        split: str,
        output_dir: str | Path | None = None,
        *,
        connected_components: bool = False,
        source: str = MODEL,
    ) -> None:
        """`connected_components` adds the instance metrics of the object map's components."""
        self.labels = dataset.labels
        self.title = f"{dataset.name} ({split})"
        self.output_dir = None if output_dir is None else Path(output_dir)
        self.connected_components, self.source = connected_components, source
        self._dataset_dicts = {x["file_name"]: x for x in dataset.splits.get(split, [])}
        file_names = list(self._dataset_dicts)
        stride = max(1, len(file_names) // MIN_IMAGE_COUNT)
        self._uncalibrated_files = set(file_names) - set(file_names[::stride])
        if self.output_dir is not None:
            guard_evaluation_outputs(self.output_dir, source=source)
        self.reset()

    def reset(self) -> None:
        self.state = EvaluationState()

    def process(self, inputs: Batch, outputs: Batch) -> None:
        """Add a batch.

        An input is a `DatasetDict`, whose maps may be preloaded as "ground_truth". An output has
        the (H, W) label map of one level or both, and optionally "proposals", "instance_sets" and
        "confidence".
        """
        # A stock loader passes the catalog's dicts, which lack "masks" for a stock dataset.
        inputs = [{**self._dataset_dicts.get(x["file_name"], {}), **x} for x in inputs]
        outputs = [
            {**output, "confidence": None} if x["file_name"] in self._uncalibrated_files else output
            for x, output in zip(inputs, outputs, strict=True)
        ]
        self.state += evaluate_batch(inputs, outputs, self.labels, self.connected_components)

    def evaluate(self) -> Metrics:
        """On the main process, log the tables, write the output files and return the means."""
        shards = comm.gather(self.state.cpu())
        if not comm.is_main_process():
            return {}
        state = EvaluationState()
        for shard in shards:
            state += shard
        results = {"source": self.source, **summarize_state(state, self.labels)}
        logger.info("%s, %d images:\n%s", self.title, state.image_count, format_tables(results))
        if self.output_dir is not None:
            report = render_report(self.title, results, state, self.labels)
            write_outputs(self.output_dir, results, report)
            logger.info("Wrote %s and %s", self.output_dir / REPORT_FILE, RESULTS_FILE)
        return flatten_results(results)
