"""Hooks for signals, the best model, early stopping and visualizations."""

import logging
import math
import signal
import threading
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.engine import HookBase, hooks
from detectron2.evaluation import inference_context
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm

from ..checkpoint.run_directory import BEST_CHECKPOINT_FILE
from ..checkpoint.serialization import load_state_dict_strict, read_checkpoint_file
from ..data.catalog import find_split
from ..errors import UserError
from ..modeling.prediction.predictor import Predictor
from ..structures.label_space import LEVELS
from ..utils.image_io import read_image_rgb, resize_image
from ..visualizer import overlay

logger = logging.getLogger(__name__)

SIGNAL_SYNC_PERIOD = 10  # iterations between two exchanges of received signals among processes


class StopTraining(BaseException):
    """Ends the train loop. Not an `Exception`, whose traceback Detectron2 would log."""


class SaveOnSignal(HookBase):
    """On Ctrl-C or SIGTERM, finish the iteration, save and exit. A second signal exits at once."""

    def __init__(self) -> None:
        self._received = 0
        self._previous_handlers: dict[signal.Signals, Any] = {}

    def before_train(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[number] = signal.signal(number, self._handle_signal)

    def after_step(self) -> None:
        iteration = self.trainer.iter
        if iteration + 1 == self.trainer.max_iter:
            self.after_train()  # the final checkpoint is saved, so evaluation may be interrupted
            return
        is_due = comm.get_world_size() == 1 or iteration % SIGNAL_SYNC_PERIOD == 0
        if is_due and (received := max(comm.all_gather(self._received))):
            self.trainer.checkpointer.save(f"model_{iteration:07d}", iteration=iteration)
            comm.synchronize()
            logger.info("Stopped after iteration %d. Continue with --resume.", iteration)
            if received == signal.SIGINT and comm.get_world_size() == 1:
                raise KeyboardInterrupt  # as a notebook expects
            raise SystemExit(128 + received)

    def after_train(self) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _handle_signal(self, number: int, frame: Any) -> None:
        self._received = number
        if comm.get_world_size() == 1:  # launchers forward a signal, so workers get it twice
            self.after_train()


class BestModelEvalHook(hooks.EvalHook):
    """Evaluates, keeps model_best.pth, and stops early.

    Unlike `BestCheckpointer`, it knows the best score after a resume.
    """

    def __init__(self, cfg: CfgNode, evaluate: Callable[[], dict[str, Any]]) -> None:
        super().__init__(cfg.TEST.EVAL_PERIOD, self._evaluate_and_compare)
        self._cfg, self._evaluate = cfg, evaluate
        self._path = Path(cfg.OUTPUT_DIR, BEST_CHECKPOINT_FILE)
        self._keeps_best = cfg.TEST.EVAL_PERIOD > 0
        self._best_score, self._best_iteration = -math.inf, -1

    def before_train(self) -> None:
        """Evaluate a resumed run's best model again, since the data or settings may differ."""
        self._best_iteration = self.trainer.start_iter - 1
        if not (self.trainer.start_iter and self._path.exists()):
            return
        model, content = self.trainer.model, read_checkpoint_file(self._path)
        current_state, self._keeps_best = deepcopy(model.state_dict()), True
        logger.info("Evaluating %s on the current data.", self._path)
        load_state_dict_strict(model, content.pop("model"), self._path)
        score = self._get_score(self._evaluate())
        if math.isclose(score, content.get("score", math.nan), abs_tol=0.01):
            self._best_score = score
            self._best_iteration = content.get("best_iteration", self._best_iteration)
        else:
            self._save_best(score, self._best_iteration)
        model.load_state_dict(current_state)

    def _evaluate_and_compare(self) -> dict[str, Any]:
        results, trainer = self._evaluate(), self.trainer
        iteration = min(trainer.iter, trainer.max_iter - 1)
        if self._keeps_best and (score := self._get_score(results)) > self._best_score:
            self._save_best(score, iteration)
        return results

    def after_step(self) -> None:
        super().after_step()
        trainer, limit = self.trainer, self._cfg.PARTS.TRAIN.EARLY_STOPPING
        next_iteration = trainer.iter + 1
        if not limit or next_iteration % self._period or next_iteration == trainer.max_iter:
            return
        if trainer.iter - self._best_iteration >= limit * self._period:
            logger.info("Stopping early: no improvement since iteration %d.", self._best_iteration)
            trainer.checkpointer.save("model_final", iteration=trainer.iter, early_stopping=limit)
            raise StopTraining

    def _get_score(self, results: dict[str, Any]) -> float:
        """Return the main process's score on the first test set, or -inf if it has none."""
        train, names = self._cfg.PARTS.TRAIN, self._cfg.DATASETS.TEST
        results = comm.all_gather(results)[0]
        scores = flatten_results_dict(results[names[0]] if len(names) > 1 else results)
        metric = train.BEST_METRIC or f"{self.trainer.model.levels[0]}/mIoU"
        if metric not in scores and (train.BEST_METRIC or train.EARLY_STOPPING):
            raise UserError(f"PARTS.TRAIN.BEST_METRIC is {metric}; choose from {', '.join(scores)}")
        score = float(scores.get(metric, math.nan))
        return -math.inf if math.isnan(score) else score

    def _save_best(self, score: float, iteration: int) -> None:
        self._best_score, self._best_iteration = score, iteration
        if comm.is_main_process():
            self.trainer.checkpointer.save_weights(
                self._path, score=score, best_iteration=iteration
            )


class PredictionVisualizer(HookBase):
    """Logs overlays of a few test images, every VIS_PERIOD, TEST.EVAL_PERIOD and at the end."""

    IMAGE_COUNT = 4
    MAX_SIDE = 512

    def __init__(self, cfg: CfgNode) -> None:
        self._cfg = cfg

    def after_step(self) -> None:
        cfg, model = self._cfg, self.trainer.model
        periods = (cfg.VIS_PERIOD, cfg.TEST.EVAL_PERIOD, self.trainer.max_iter)
        if not any(period and (self.trainer.iter + 1) % period == 0 for period in periods):
            return
        dataset, split = find_split(cfg.DATASETS.TEST[0])
        extra_files = model.extra_inputs.find_dataset_files(cfg.DATASETS.TEST[0])
        names = [dataset_dict["file_name"] for dataset_dict in dataset.records(split)]
        for index, name in enumerate(names[:: math.ceil(len(names) / self.IMAGE_COUNT)]):
            image = model.extra_inputs.append(read_image_rgb(name), extra_files.get(name, {}))
            with inference_context(model):
                visualization = self._draw_prediction(Predictor(cfg, model), image)
            self.trainer.storage.put_image(f"predictions/{index}", visualization.transpose(2, 0, 1))

    def _draw_prediction(self, predictor: Predictor, image: np.ndarray) -> np.ndarray:
        scale = min(self.MAX_SIDE / max(image.shape[:2]), 1)
        height, width = (max(round(side * scale), 1) for side in image.shape[:2])
        image = resize_image(image, (height, width))
        output = predictor(predictor.bucketer.stack([image]))[0]
        maps = {level: output[level].cpu().numpy() for level in LEVELS if level in output}
        labels, instance_sets = predictor.model.labels, output.get("instance_sets")
        return np.array(overlay(image[..., :3], maps, labels, instance_sets=instance_sets))
