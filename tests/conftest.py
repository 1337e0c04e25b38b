import logging
import multiprocessing
import os
import shutil
from pathlib import Path

import cv2
import pytest
import torch
from detectron2.modeling import build_model

from compositor_d2 import get_config
from compositor_d2.data.catalog import select_data
from compositor_d2.data.datasets.synthetic import write_synthetic_dataset
from compositor_d2_cli import main

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores
    os.environ["OMP_NUM_THREADS"] = "1"  # for subprocesses
    torch.set_num_threads(1)
    cv2.setNumThreads(1)

SHORT = ["SOLVER.MAX_ITER", 6, "SOLVER.IMS_PER_BATCH", 2, "SOLVER.CHECKPOINT_PERIOD", 3]
QUICK = [*SHORT, "INPUT.CROP.SIZE", (64, 64), "INPUT.MIN_SIZE_TEST", 64, "MODEL.DEVICE", "cpu"]
NO_STATISTICS = ["MODEL.PARTS.TIMM.NAME", "test_convnext"]  # batch norms depend on the split

# Shrinks any config's sizes, and keeps its method.
NARROW = """
MODEL.PARTS.TIMM.NAME test_resnet MODEL.PARTS.TIMM.PRETRAINED False
MODEL.PARTS.TIMM.FOLD_NORMS False
MODEL.BACKBONE.FREEZE_AT 0 MODEL.PARTS.OLAF.LDF_WIDTH 8
MODEL.PARTS.DENSE.WIDTH 16 MODEL.PARTS.DENSE.RATES 1,2,3
MODEL.PARTS.COMPOSITOR.WIDTH 32 MODEL.PARTS.COMPOSITOR.HEADS 2 MODEL.PARTS.COMPOSITOR.LAYERS 3
MODEL.PARTS.INSTANCE_HEAD.WIDTH 32 MODEL.PARTS.INSTANCE_HEAD.LAYERS 1
MODEL.PARTS.COMPOSITOR.FFN_WIDTH 32 MODEL.PARTS.COMPOSITOR.MASK_WIDTH 16
INPUT.CROP.SIZE 70,90 INPUT.MIN_SIZE_TEST 64 INPUT.MAX_SIZE_TEST 64
SOLVER.IMS_PER_BATCH 2 PARTS.TRAIN.ACCUMULATE 1 PARTS.SCORE_EVERY 4
""".split()  # noqa: SIM905

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def isolated_prior_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        directory = tmp_path_factory.mktemp("cache")
        patch.setattr("compositor_d2.olaf.prior_cache.get_cache_directory", lambda: directory)
        yield directory


@pytest.fixture(autouse=True)
def restored_loggers():
    """A trainer sets the loggers up, which would hide later tests' records from `caplog`."""
    yield
    for logger in map(logging.getLogger, ("detectron2", "compositor_d2")):
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def hed_file(tmp_path_factory):
    """Random weights under the names and shapes that ControlNetHED.pth is known to have."""
    generator, shapes, inputs = torch.Generator().manual_seed(0), {"norm": (1, 3, 1, 1)}, 3
    for block, (width, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)], 1):
        for i in range(depth):
            shapes[f"block{block}.convs.{i}.weight"] = (width, inputs, 3, 3)
            shapes[f"block{block}.convs.{i}.bias"] = (inputs := width,)
        shapes[f"block{block}.projection.weight"] = (1, width, 1, 1)
        shapes[f"block{block}.projection.bias"] = (1,)
    state = {name: 0.03 * torch.randn(size, generator=generator) for name, size in shapes.items()}
    torch.save(
        state | {"norm": 120 + state["norm"]}, path := tmp_path_factory.mktemp("hed") / "hed.pth"
    )
    return path


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def real_data():
    """The directory of real datasets beside the checkout."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip(f"no real data in {directory}")
    return directory


@pytest.fixture(scope="session")
def synthetic_data(tmp_path_factory):
    """A small synthetic dataset."""
    return write_synthetic_dataset(tmp_path_factory.mktemp("data") / "figures", train=48, val=7)


@pytest.fixture
def configure(synthetic_data, tmp_path):
    """Builds a config that uses that dataset, needs no download and runs on the CPU."""

    def build(*opts, name="tiny"):
        base = [
            "MODEL.DEVICE",
            "cpu",
            "MODEL.PARTS.TIMM.PRETRAINED",
            False,
            "PARTS.DATA",
            synthetic_data,
        ]
        cfg = get_config(name, [*base, "OUTPUT_DIR", tmp_path, *opts])
        select_data(cfg)
        return cfg

    return build


@pytest.fixture
def make_model(configure):
    def build(*opts, name="tiny"):
        torch.manual_seed(0)
        return build_model(configure(*opts, name=name))

    return build


@pytest.fixture
def start():
    """Starts a function in a new process, forked from one that has only imported the package."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["compositor_d2.engine.launch", "pytest"])
    processes = []

    def start_process(function, *arguments):
        processes.append(context.Process(target=function, args=arguments))
        processes[-1].start()
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.join()


def wait_for_exit(process, timeout=120):
    """Return the exit code, or None after the timeout."""
    process.join(timeout)
    return process.exitcode


def build_train_arguments(data, output, *opts, flags=(), config="tiny"):
    arguments = ["--config-file", config, "--data", data, *flags, "OUTPUT_DIR", output]
    return [str(x) for x in (*arguments, "MODEL.DEVICE", "cpu", *opts)]


def train(data, output, *opts, **options):
    """Run the `train` command in this process."""
    main(["train", *build_train_arguments(data, output, *opts, **options)])
    return output / "model_final.pth"


@pytest.fixture(scope="session")
def trained(synthetic_data, tmp_path_factory):
    """The checkpoint of a tiny model that is trained on that dataset."""
    return train(synthetic_data, tmp_path_factory.mktemp("run"), "SOLVER.MAX_ITER", 120)


def read_weights(path):
    return torch.load(path, weights_only=True)["model"]


def assert_same_weights(first, second):
    torch.testing.assert_close(read_weights(first), read_weights(second), rtol=0, atol=0)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    return write_synthetic_dataset(tmp_path_factory.mktemp("data") / "small", train=4, val=2)


@pytest.fixture(scope="session")
def original_quick_run(small_data, tmp_path_factory):
    return train(small_data, tmp_path_factory.mktemp("quick"), *QUICK).parent


@pytest.fixture
def quick_run(original_quick_run, tmp_path):
    """A copy of the directory of a finished run with `QUICK` on `small_data`."""
    return shutil.copytree(original_quick_run, tmp_path / "quick")
