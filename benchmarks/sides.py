"""The three tasks, timed in the same way for this package and for each peer."""

import gc
import multiprocessing
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import torch
from detectron2.config import CfgNode
from detectron2.engine import hooks

from compositor_d2 import Segmenter, build_evaluator, get_config
from compositor_d2.data.catalog import find_split, select_data
from compositor_d2.data.dataset import DatasetDict
from compositor_d2.engine.object_model import prepare_object_model
from compositor_d2.engine.trainer import PartTrainer
from compositor_d2.evaluation.inference import evaluate_dataset
from compositor_d2.modeling.prediction.predictor import Predictor
from compositor_d2.utils.memory import tune_allocator

PEERS = ("MaskFormer", "Mask2Former")
_LOCAL_DATA = Path(__file__).resolve().parents[2] / "shared/data/pascal_person_part"
DEFAULT_DATA = str(_LOCAL_DATA) if _LOCAL_DATA.is_dir() else "pascal_person_part"

Measurements = dict[str, float]


@dataclass(frozen=True)
class Workload:
    """A CPU gets a smaller batch and fewer images, so that the whole run takes minutes."""

    config: str
    opts: list[str]
    device: str

    def build_config(self, *opts: Any) -> CfgNode:
        defaults: list[Any] = ["PARTS.INSTANCES", False]  # the peers predict only classes
        if self.device == "cpu":
            defaults += ["SOLVER.IMS_PER_BATCH", 2, "PARTS.SCORE_EVERY", 75]
        cfg = get_config(self.config, [*defaults, *self.opts, *opts])
        select_data(cfg)
        return cfg

    def get_iteration_counts(self, side: str) -> tuple[int, int]:
        """Warm-up and timed iterations. A fast side needs many, to drain the loader's queue."""
        return (1, 4) if self.device == "cpu" else (4, 16) if side in PEERS else (50, 200)


class Side(Protocol):
    def train(self, iteration_count: int, before_step: Callable[[], None]) -> None: ...
    def prepare_inference(self) -> None: ...
    def predict(self, path: str) -> object: ...
    def evaluate(self, dataset_dicts: Sequence[DatasetDict]) -> object: ...


class PackageSide:
    """The code that `train_net.py`, `Segmenter` and `--eval-only` run."""

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg = cfg

    def train(self, iteration_count: int, before_step: Callable[[], None]) -> None:
        cfg = self.cfg.clone()
        cfg.merge_from_list(["SOLVER.MAX_ITER", iteration_count, "DATASETS.TEST", ()])
        cfg.MODEL.PARTS.OBJECT_MODEL.OPTS = ["SOLVER.MAX_ITER", 1]  # for a model that has one
        prepare_object_model(cfg)
        trainer = PartTrainer(cfg)
        trainer.register_hooks([hooks.CallbackHook(before_step=lambda _: before_step())])
        trainer.train()

    def prepare_inference(self) -> None:
        weights = Path(self.cfg.OUTPUT_DIR, "model_final.pth")
        self.segmenter = Segmenter(weights, device=self.cfg.MODEL.DEVICE)
        self.predictor = Predictor(self.cfg, self.segmenter.model)

    def predict(self, path: str) -> object:
        return self.segmenter(path)

    def evaluate(self, dataset_dicts: Sequence[DatasetDict]) -> object:
        name = self.cfg.DATASETS.TEST[0]
        evaluator = build_evaluator(self.cfg, name)
        return evaluate_dataset(self.cfg, self.predictor, name, evaluator, dataset_dicts)

    def measure_device_ms(self) -> float:
        """Time the network and the post-processing on one square input that is on the GPU."""
        side = self.cfg.INPUT.MAX_SIZE_TEST
        image = torch.randint(256, (1, side, side, 3), dtype=torch.uint8, device="cuda")

        def run_model(items: range) -> None:
            for _ in items:
                scores = self.predictor.network(image.permute(0, 3, 1, 2)).scores
                self.segmenter.model.postprocessor(scores, (side, side))

        return _time_function(run_model, range(3), range(100))["ms"]


def run_in_subprocess(
    name: str, tasks: Sequence[str], workload: Workload
) -> dict[str, Measurements]:
    """Measure one side's tasks in a new process, which isolates its memory."""
    print(f"Timing {name} ...", file=sys.stderr)
    with (
        tempfile.TemporaryDirectory() as directory,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        workload = replace(workload, opts=["OUTPUT_DIR", directory, *workload.opts])
        return pool.submit(run_side, name, tasks, workload).result()


def run_side(name: str, tasks: Sequence[str], workload: Workload) -> dict[str, Measurements]:
    multiprocessing.set_start_method("fork", force=True)  # as in a script; "spawn" is inherited
    tune_allocator()  # as our commands do, and for the peers too
    cfg = workload.build_config(*["PARTS.TRAIN.COMPILE_FROM", 0] * name.endswith("compiled"))
    for dataset, split in map(find_split, (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST)):
        dataset.verify(split)  # so that every side finds the files in the page cache
    side: Side = PackageSide(cfg)
    if name in PEERS:
        from peers import Peer

        side = Peer(name, cfg)
    with redirect_stdout(sys.stderr):
        results = {
            task: measurements | _pop_peak_memory()
            for task, measurements in _run_tasks(
                side, tasks, cfg, workload.get_iteration_counts(name)
            )
        }
    return {task: results[task] for task in tasks}


def _run_tasks(
    side: Side, tasks: Sequence[str], cfg: CfgNode, iteration_counts: tuple[int, int]
) -> Iterator[tuple[str, Measurements]]:
    warmup, timed = iteration_counts if "train" in tasks else (1, 1)
    times = [time.perf_counter()]

    def record_time() -> None:
        times.append(_get_time() if len(times) - 1 in (warmup, warmup + timed) else 0)

    side.train(warmup + timed + 1, record_time)
    yield "train", _summarize_times(times[0], times[warmup + 1], times[-1], timed)
    if tasks == ["train"]:
        return

    dataset, split = find_split(cfg.DATASETS.TEST[0])
    dataset_dicts, on_gpu = dataset.records(split), cfg.MODEL.DEVICE != "cpu"
    side.prepare_inference()
    _pop_peak_memory()
    if "predict" in tasks:
        paths = [x["file_name"] for x in dataset_dicts[: 50 if on_gpu else 8]]
        warmup_paths = paths * 2 if on_gpu else paths[:2]
        measurements = _time_function(lambda x: list(map(side.predict, x)), warmup_paths, paths)
        if on_gpu and isinstance(side, PackageSide):
            measurements["device_ms"] = side.measure_device_ms()
        yield "predict", measurements
    if "evaluate" in tasks:
        warmup_dicts = dataset_dicts[: max(len(dataset_dicts) // 5, 1)]
        yield "evaluate", _time_function(side.evaluate, warmup_dicts, dataset_dicts)


def _time_function(
    function: Callable[[Any], object], warmup_items: Sequence[Any], items: Sequence[Any]
) -> Measurements:
    start = _get_time()
    function(warmup_items)
    warmup_end = _get_time()
    function(items)
    return _summarize_times(start, warmup_end, _get_time(), len(items))


def _summarize_times(start: float, warmup_end: float, end: float, item_count: int) -> Measurements:
    milliseconds = 1000 * (end - warmup_end) / item_count
    return {"ms": round(milliseconds, 2), "warmup_s": round(warmup_end - start, 1)}


def _get_time() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _pop_peak_memory() -> Measurements:
    """The peak since the last call: PyTorch's reserved GPU memory, or else the resident size."""
    gc.collect()
    if torch.cuda.is_initialized():
        peak = torch.cuda.max_memory_reserved()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    elif sys.platform == "linux":
        peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
        Path("/proc/self/clear_refs").write_text("5")
    else:
        return {}
    return {"peak_gb": round(peak / 1e9, 2)}
