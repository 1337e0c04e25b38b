"""Whole runs, from Python or the command line: training, or evaluation alone."""

import logging
import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import launch
from detectron2.evaluation import verify_results
from detectron2.utils import comm

from ..checkpoint.config import get_config, get_pretrained_config_name
from ..checkpoint.run_directory import (
    BEST_CHECKPOINT_FILE,
    FINAL_CHECKPOINT_FILE,
    OBJECT_MODEL_DIRECTORY,
    find_last_checkpoint,
    has_checkpoints,
)
from ..checkpoint.serialization import PRETRAINED_MODELS
from ..config.keys import copy_config
from ..config.loading import merge_overrides
from ..data.catalog import find_split
from ..errors import UserError
from ..evaluation.inference import build_evaluator
from ..inference.model_loading import load_model
from ..utils.file_io import remove_temporary_files
from .object_model import prepare_object_model
from .run import guard_run_outputs, run_trainer
from .run_config import check_run_config, has_datasets, prepare_training_config, register_run_data
from .run_logging import log_to_directory
from .trainer import PartTrainer

logger = logging.getLogger(__name__)

Source = str | Path


def train_model(
    config: Source | CfgNode,
    data: Source | Sequence[Source] | None = None,
    output_dir: Source | None = None,
    opts: Sequence[Any] = (),
    resume: bool = False,
    *,
    trainer_class: type[PartTrainer] = PartTrainer,
) -> Path:
    """Do what `train_net.py` does, in this process, and return the checkpoint's path.

    `config` is what `get_config` takes, or a `CfgNode`. `data` and `output_dir` set `PARTS.DATA`
    and `OUTPUT_DIR`. The checkpoint is model_final.pth, or with early stopping model_best.pth.
    """
    opts = [*(["PARTS.DATA", data] if data else []), *opts]
    opts += ["OUTPUT_DIR", output_dir] if output_dir else []
    if isinstance(config, CfgNode):
        merge_overrides(cfg := copy_config(config), opts)
    else:
        cfg = get_config(config, opts)
        if config in PRETRAINED_MODELS and (name := get_pretrained_config_name(cfg.MODEL.WEIGHTS)):
            cfg = get_config(name, ["MODEL.WEIGHTS", config, *opts])  # its training recipe too
    _prepare_run(cfg, resume, eval_only=False)
    _run(cfg, resume, False, trainer_class)
    best_path = Path(cfg.OUTPUT_DIR, BEST_CHECKPOINT_FILE)
    uses_best = cfg.PARTS.TRAIN.EARLY_STOPPING and best_path.exists()
    return best_path if uses_best else Path(cfg.OUTPUT_DIR, FINAL_CHECKPOINT_FILE)


def launch_run(args: Namespace) -> None:
    """Start the processes that `args` request, or join those that `torchrun` started."""
    cfg = _get_command_config(args)
    _prepare_run(cfg, args.resume, args.eval_only)
    run_arguments, is_gpu = (cfg, args.resume, args.eval_only), cfg.MODEL.DEVICE != "cpu"
    if "LOCAL_RANK" in os.environ:  # Detectron2's `launch` ignores torchrun's variables
        if is_gpu:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        torch.distributed.init_process_group("nccl" if is_gpu else "gloo")
        local_size = int(os.environ["LOCAL_WORLD_SIZE"])
    elif not is_gpu and args.num_gpus == 1 and args.num_machines > 1:  # `launch` needs GPUs
        print(f"Waiting for the other machines at {args.dist_url} ...", flush=True)
        torch.distributed.init_process_group(
            "gloo", args.dist_url, world_size=args.num_machines, rank=args.machine_rank
        )
        local_size = 1
    else:
        gpu_count = torch.cuda.device_count() if is_gpu else 0
        if args.num_gpus > max(gpu_count, 1):
            raise UserError(
                f"--num-gpus is {args.num_gpus}, but there are {gpu_count}; on CPUs use torchrun"
            )
        machines = args.num_machines, args.machine_rank, args.dist_url
        launch(_run, args.num_gpus, *machines, args=run_arguments)
        return
    comm._LOCAL_PROCESS_GROUP, _ = torch.distributed.new_subgroups(local_size)
    _run(*run_arguments)
    torch.distributed.destroy_process_group()


def _get_command_config(args: Namespace) -> CfgNode:
    opts = [*(["PARTS.DATA", args.data] if args.data else []), *args.opts]
    opts += ["DATASETS.TEST", (args.split,)] if args.split else []
    cfg = get_config(args.config_file or "base", opts)
    if args.eval_only and args.resume and (path := find_last_checkpoint(Path(cfg.OUTPUT_DIR))):
        cfg.MODEL.WEIGHTS = str(path)
        opts += ["MODEL.WEIGHTS", path]
    if args.config_file:
        return cfg
    source = cfg.MODEL.WEIGHTS if args.eval_only else get_pretrained_config_name(cfg.MODEL.WEIGHTS)
    if not (source or args.eval_only):
        raise UserError("training needs --config-file, such as --config-file r50")
    return get_config(source, opts)


def _prepare_run(cfg: CfgNode, resume: bool, eval_only: bool) -> None:
    """Check the config and OUTPUT_DIR before the processes join, so that none is writing yet."""
    check_run_config(cfg)
    directory = Path(cfg.OUTPUT_DIR)
    if has_checkpoints(directory):
        if eval_only:  # results.json there belongs to that run's final model
            cfg.OUTPUT_DIR = str(directory / "evaluation")
        elif not resume:
            raise UserError(
                f"OUTPUT_DIR '{directory}' already contains checkpoints; "
                "pass --resume or change OUTPUT_DIR"
            )
    guard_run_outputs(cfg, eval_only)
    if not eval_only:
        remove_temporary_files(directory)
        remove_temporary_files(directory / OBJECT_MODEL_DIRECTORY)
    if not has_datasets(cfg, eval_only):
        cfg.PARTS.DATA = "generated"


def _run(
    cfg: CfgNode, resume: bool, eval_only: bool, trainer_class: type[PartTrainer] = PartTrainer
) -> None:
    with log_to_directory(Path(cfg.OUTPUT_DIR)), _use_cudnn_benchmark(cfg.CUDNN_BENCHMARK):
        register_run_data(cfg)
        if eval_only:
            _evaluate(cfg)
        else:
            cfg = prepare_training_config(cfg)
            _verify_datasets(cfg)
            prepare_object_model(cfg, resume)
            run_trainer(cfg, resume, trainer_class)
        logger.info("The outputs are in %s", cfg.OUTPUT_DIR)


def _evaluate(cfg: CfgNode) -> None:
    if not cfg.DATASETS.TEST:
        raise UserError("there is no val split to evaluate; add one, or name another with --split")
    cfg.DATASETS.TRAIN = ()  # the labels are the checkpoint's
    _verify_datasets(cfg)
    results = PartTrainer.test(cfg, load_model(cfg))
    if comm.is_main_process():
        verify_results(cfg, results)


def _verify_datasets(cfg: CfgNode) -> None:
    for name in cfg.DATASETS.TEST:
        build_evaluator(cfg, name)  # it guards its output files
    for name in (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST):
        dataset, split = find_split(name)
        dataset.verify(split)
        logger.info("%s, %s: %d images", dataset.name, split, len(dataset.records(split)))


@contextmanager
def _use_cudnn_benchmark(enabled: bool) -> Iterator[None]:
    previous, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, enabled
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = previous
