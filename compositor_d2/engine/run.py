"""One model's training in an OUTPUT_DIR, and the files that it writes there."""

import re
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng

from ..checkpoint.run_directory import has_checkpoints
from ..errors import UserError
from ..evaluation import guard_evaluation_outputs
from ..utils.file_io import write_atomically
from ..utils.output_guard import guard_outputs
from .run_logging import LOG_FILE
from .trainer import PartTrainer

CONFIG_FILE, METRICS_FILE = "config.yaml", "metrics.json"

# How the files that a run appends to begin. An empty file has nothing to lose.
_FILE_PATTERNS = {
    LOG_FILE: rb"\[\d\d/\d\d \d\d:\d\d:\d\d[] ]|\Z",
    METRICS_FILE: rb'\{.*"iteration": \d+.*\}\r?\n|\Z',
}


def run_trainer(cfg: CfgNode, resume: bool, trainer_class: type[PartTrainer] = PartTrainer) -> None:
    """Train and evaluate one model."""
    directory = Path(cfg.OUTPUT_DIR)
    seed_all_rng(None if cfg.SEED < 0 else cfg.SEED)
    try:
        trainer = trainer_class(cfg, resume=True) if resume else trainer_class(cfg)
        if not trainer.is_finished and comm.is_main_process():
            with write_atomically(directory / CONFIG_FILE) as temporary_path:
                temporary_path.write_text(trainer.cfg.dump(), encoding="utf-8")
        trainer.train()
        if trainer.is_finished and not comm.all_gather(_has_final_results(trainer))[0]:
            trainer.test(trainer.cfg, trainer.model)  # it was killed in its last evaluation
    except torch.OutOfMemoryError:
        raise UserError("the batch does not fit the GPU; raise PARTS.TRAIN.ACCUMULATE") from None


def guard_run_outputs(cfg: CfgNode, eval_only: bool = False) -> None:
    """Raise if the run would replace, or append to, a file that no run wrote."""
    directory = Path(cfg.OUTPUT_DIR)
    names = [LOG_FILE] if eval_only else [LOG_FILE, CONFIG_FILE, METRICS_FILE]
    guard_outputs([directory / name for name in names], _is_run_output, "OUTPUT_DIR")
    guard_evaluation_outputs(directory, "OUTPUT_DIR")


def _is_run_output(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(2**20)
    if path.name != CONFIG_FILE:
        return bool(re.match(_FILE_PATTERNS[path.name], start))
    # A dump has every key, even GLOBAL.HACK, and no comment line. The trainer opens
    # metrics.json before it writes one.
    is_dump = b"\n  HACK: " in start and not re.search(rb"(?m)^ *#", start)
    return is_dump and (path.with_name(METRICS_FILE).exists() or has_checkpoints(path.parent))


def _has_final_results(trainer: PartTrainer) -> bool:
    """The writers log the last evaluation's results at the iteration after the last."""
    path = Path(trainer.cfg.OUTPUT_DIR, METRICS_FILE)
    pattern = rb'"iteration": %d\b' % trainer.start_iter
    is_logged = path.exists() and re.search(pattern, path.read_bytes())
    return (
        bool(is_logged) or trainer.start_iter < trainer.max_iter
    )  # early stopping evaluates first
