"""Detectron2's `DefaultTrainer` with our builders, train loop and checkpointer."""

import logging
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, HookBase, TrainerBase, hooks
from detectron2.evaluation import DatasetEvaluator
from detectron2.modeling import build_model
from detectron2.utils import comm

from ..checkpoint.checkpointer import SafeCheckpointer
from ..checkpoint.fine_tuning import list_changed_keys
from ..checkpoint.run_directory import FINAL_CHECKPOINT_FILE, find_resume_checkpoint
from ..checkpoint.serialization import read_checkpoint
from ..config.keys import copy_config
from ..data.build import build_train_loader
from ..errors import UserError
from ..evaluation.inference import build_evaluator, evaluate_model
from ..modeling import PartSegmentor
from ..solver.lr_scheduler import build_lr_scheduler
from ..solver.model_keys import reject_unused_model_keys
from ..solver.optimizer import build_optimizer
from .hooks import BestModelEvalHook, PredictionVisualizer, SaveOnSignal, StopTraining
from .resume import adopt_resolved_keys, advance_scheduler, list_format_1_parameter_names
from .run_config import prepare_training_config
from .run_logging import enable_logging, suppress_iopath_telemetry
from .train_loop import PartTrainLoop

logger = logging.getLogger(__name__)


class PartTrainer(DefaultTrainer):
    """Override its `build_*` classmethods as those of `DefaultTrainer`.

    The constructor loads `MODEL.WEIGHTS`, or with `resume` the last checkpoint in `OUTPUT_DIR`.
    """

    def __init__(self, cfg: CfgNode, resume: bool = False) -> None:
        # The stock constructor cannot run DDP on a CPU, and starts the loader before it resumes.
        TrainerBase.__init__(self)
        enable_logging()
        self.cfg = self.auto_scale_workers(prepare_training_config(cfg), comm.get_world_size())
        self.max_iter, self.is_finished = self.cfg.SOLVER.MAX_ITER, False
        self.checkpointer = SafeCheckpointer(None, self.cfg.OUTPUT_DIR, trainer=weakref.proxy(self))
        checkpoint_path = self._find_checkpoint(resume)
        self._build_components(checkpoint_path)
        with suppress_iopath_telemetry():  # the writers open their files
            self.register_hooks(self.build_hooks())
        if checkpoint_path:
            self._resume(checkpoint_path)

    def resume_or_load(self, resume: bool = True) -> None:
        if checkpoint_path := self._find_checkpoint(resume):
            saved = read_checkpoint(checkpoint_path)[1]
            saved.model.setdefault("MODEL.PARTS.INSTANCE_HEAD.LEVELS", [])
            if list_changed_keys(self.model, saved):  # a new run resolves some keys differently
                self._build_components(checkpoint_path)
            else:
                self.checkpointer.load_run_weights(checkpoint_path)
            self._resume(checkpoint_path)
        elif self.cfg.MODEL.WEIGHTS not in ("", self._initial_weights):
            self.checkpointer.load_initial_weights(self.cfg.MODEL.WEIGHTS)

    @classmethod
    def build_model(cls, cfg: CfgNode) -> PartSegmentor:
        return build_model(cfg)

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: PartSegmentor) -> torch.optim.Optimizer:
        return build_optimizer(cfg, model)

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: torch.optim.Optimizer) -> Any:
        return build_lr_scheduler(cfg, optimizer)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Iterable[Any]:
        return build_train_loader(cfg)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        return build_evaluator(cfg, dataset_name)

    @classmethod
    def test(cls, cfg: CfgNode, model: PartSegmentor, evaluators: Any = None) -> dict[str, Any]:
        """Evaluate through the batched inference path, unless `build_test_loader` is overridden."""
        if cls.build_test_loader.__func__ is not DefaultTrainer.build_test_loader.__func__:
            return super().test(cfg, model, evaluators)
        if evaluators is None:
            evaluators = [cls.build_evaluator(cfg, name) for name in cfg.DATASETS.TEST]
        return evaluate_model(cfg, model, evaluators)

    @staticmethod
    def auto_scale_workers(cfg: CfgNode, num_workers: int) -> CfgNode:
        scaled = copy_config(DefaultTrainer.auto_scale_workers(cfg, num_workers))
        if cfg.SOLVER.WARMUP_ITERS < 0:  # it follows MAX_ITER, which is scaled
            scaled.SOLVER.WARMUP_ITERS = cfg.SOLVER.WARMUP_ITERS
        return scaled

    def build_hooks(self) -> list[HookBase]:
        cfg, is_main = self.cfg, comm.is_main_process()
        result = [hooks.IterationTimer(), hooks.LRScheduler()]
        if is_main:
            result += [hooks.PeriodicCheckpointer(self.checkpointer, cfg.SOLVER.CHECKPOINT_PERIOD)]
        result += [SaveOnSignal()]
        if cfg.DATASETS.TEST:
            if is_main:
                result += [PredictionVisualizer(cfg)]
            result += [BestModelEvalHook(cfg, self._evaluate)]
        if is_main:
            result += [hooks.PeriodicWriter(self.build_writers())]
        return result

    def train(self) -> dict[str, Any] | None:
        """Train to `SOLVER.MAX_ITER`, and return the last evaluation's results."""
        if self.is_finished:
            logger.info("The run is finished. To continue it, raise SOLVER.MAX_ITER.")
            return None
        with suppress(StopTraining):
            super().train()
        return getattr(self, "_last_eval_results", None)

    def before_train(self) -> None:
        self._trainer.start(self.start_iter)
        super().before_train()

    def state_dict(self) -> dict[str, Any]:
        state = TrainerBase.state_dict(self)
        state.get("hooks", {}).pop("LRScheduler", None)  # it would restore the old config's rates
        return state | {"grad_scaler": self._trainer.grad_scaler.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        TrainerBase.load_state_dict(self, state_dict)
        if state_dict["grad_scaler"]:
            self._trainer.grad_scaler.load_state_dict(state_dict["grad_scaler"])

    def _find_checkpoint(self, resume: bool) -> Path | None:
        path = find_resume_checkpoint(Path(self.cfg.OUTPUT_DIR)) if resume else None
        if len(set(comm.all_gather(path and path.name))) > 1:
            raise UserError("the processes see different checkpoints; they must share OUTPUT_DIR")
        return path

    def _build_components(self, checkpoint_path: Path | None) -> None:
        """Build everything that depends on the model, which is that of `checkpoint_path` if set."""
        cfg = model_cfg = self.cfg
        if checkpoint_path:
            adopt_resolved_keys(cfg, checkpoint_path)
            model_cfg = copy_config(cfg)
            model_cfg.MODEL.WEIGHTS = str(checkpoint_path)
        model = self.checkpointer.model = self.build_model(model_cfg)
        reject_unused_model_keys(cfg, model)
        optimizer = self.checkpointer.checkpointables["optimizer"] = self.build_optimizer(
            cfg, model
        )
        self.scheduler = self.build_lr_scheduler(cfg, optimizer)
        self._initial_weights = model_cfg.MODEL.WEIGHTS
        if checkpoint_path:
            self.checkpointer.load_run_weights(checkpoint_path)
        elif cfg.MODEL.WEIGHTS:
            self.checkpointer.load_initial_weights(cfg.MODEL.WEIGHTS)
        model.prepare_training(cfg)
        self._trainer = PartTrainLoop(cfg, model, self.build_train_loader(cfg), optimizer)

    def _resume(self, path: Path) -> None:
        names = list_format_1_parameter_names(self.cfg, self.model)
        content = self.checkpointer.load_training_state(path, names)
        self.iter, self.start_iter = content["iteration"], content["iteration"] + 1
        is_final = path.name == FINAL_CHECKPOINT_FILE
        if self.start_iter > self.max_iter and not is_final:
            raise UserError(f"{path} is past SOLVER.MAX_ITER {self.max_iter}; raise that key")
        stopped_early = 0 < self.cfg.PARTS.TRAIN.EARLY_STOPPING <= content.get("early_stopping", 0)
        self.is_finished = self.start_iter >= self.max_iter or stopped_early
        if self.is_finished and not is_final:  # killed between its last two saves
            self.checkpointer.save("model_final", iteration=self.iter)
        advance_scheduler(self.scheduler, min(self.start_iter, self.max_iter))
        logger.info("Resumed from %s.", path)

    def _evaluate(self) -> dict[str, Any]:
        self._last_eval_results = self.test(self.cfg, self.model)
        return self._last_eval_results
