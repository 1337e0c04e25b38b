"""Real training processes: killed, signaled, and several at once on loopback."""

import io
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from itertools import count
from multiprocessing import Pipe
from pathlib import Path

import pytest
import torch
from PIL import Image

from compositor_d2.data.datasets.synthetic import write_synthetic_dataset
from compositor_d2.engine.trainer import PartTrainer
from tests.conftest import (
    NO_STATISTICS,
    QUICK,
    assert_same_weights,
    build_train_arguments,
    read_weights,
    train,
    wait_for_exit,
)

TRAIN_NET = str(Path(__file__).parents[2] / "train_net.py")
LONG = [*QUICK, "SOLVER.MAX_ITER", 44, "SOLVER.CHECKPOINT_PERIOD", 2, "PARTS.INSTANCES", False]
# Unclipped SGD, so that the weights are proportional to the gradients.
DISTRIBUTED = [*QUICK, *NO_STATISTICS, "PARTS.PRECISION", "fp32", "PARTS.TRAIN.OPTIMIZER", "sgd"]
DISTRIBUTED += ["SOLVER.CLIP_GRADIENTS.ENABLED", False, "SOLVER.BASE_LR", 1e-4]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Half of its training images are all background or all ignored."""
    directory = write_synthetic_dataset(tmp_path_factory.mktemp("data") / "figures", train=4, val=3)
    for level in ("parts", "objects"):
        for path, value in zip(sorted(directory.glob(f"{level}/train/*")), (0, 255), strict=False):
            Image.new("L", (128, 128), value).save(path)
    return directory


@pytest.fixture(scope="module")
def uninterrupted(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("uninterrupted"), *LONG)


def resume_until_stopped(data, output, pipe, saves, fraction=None):
    """Report the end of save number `saves`, or die with `fraction` of that file written."""
    save, numbers = torch.save, count(1)

    def save_or_die(content, file):
        is_due = next(numbers) == saves
        if (is_due and fraction is not None) or "final" in file.name:  # it must never finish
            save(content, buffer := io.BytesIO())
            file.write(buffer.getvalue()[: int((fraction or 0.5) * buffer.tell())])
            file.flush()
            os.kill(os.getpid(), signal.SIGKILL)
        save(content, file)
        if is_due:
            pipe.send("saved")

    torch.save = save_or_die
    train(data, output, *LONG, flags=["--resume"])


def start_and_wait(start, data, output, saves, fraction=None):
    """Return the process once it has saved that often, or has died."""
    receiver, sender = Pipe()
    process = start(resume_until_stopped, data, output, sender, saves, fraction)
    sender.close()
    assert not saves or receiver.poll(120)
    return process


def test_a_run_killed_twenty_times_ends_like_an_uninterrupted_one(
    data, uninterrupted, tmp_path, start
):
    rng, iterations = random.Random(0), [-1]
    moments = 4 * ["starting"] + 9 * ["training"] + 7 * ["saving"]
    for moment in rng.sample(moments, len(moments)):
        saves = 0 if moment == "starting" else rng.randint(1, 2)
        fraction = rng.random() if moment == "saving" else None
        process = start_and_wait(start, data, tmp_path, saves, fraction)
        if moment != "saving":
            time.sleep(rng.uniform(0, 0.1 if saves else 0.4))
            process.kill()
        assert wait_for_exit(process) == -signal.SIGKILL

        temporary_files = list(tmp_path.glob(".*"))
        assert len(temporary_files) == 1 if moment == "saving" else len(temporary_files) <= 1
        if (pointer := tmp_path / "last_checkpoint").exists():
            iterations.append(torch.load(tmp_path / pointer.read_text())["iteration"])
    assert iterations == sorted(iterations) and len(set(iterations)) > 5  # it never restarted
    assert all(read_weights(path) for path in tmp_path.glob("model_*.pth"))
    assert_same_weights(uninterrupted, train(data, tmp_path, *LONG, flags=["--resume"]))
    assert not list(tmp_path.glob(".*"))


def test_sigterm_and_ctrl_c_save_before_exiting(data, uninterrupted, tmp_path, start):
    for number in (signal.SIGTERM, signal.SIGINT):
        process = start_and_wait(start, data, tmp_path, saves=1)
        os.kill(process.pid, number)
        assert wait_for_exit(process) == 128 + number
        iteration = torch.load(tmp_path / (tmp_path / "last_checkpoint").read_text())["iteration"]
        assert f"Stopped after iteration {iteration}." in (tmp_path / "log.txt").read_text()
    assert_same_weights(uninterrupted, train(data, tmp_path, *LONG, flags=["--resume"]))


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def train_as_machine(data, output, rank, port):
    """Also keeps this machine's own weights, which no checkpoint shows past the first."""
    torch.set_num_threads(1)
    after_train = PartTrainer.after_train

    def keep_weights(self):
        torch.save({"model": self.model.state_dict()}, output / f"machine_{rank}.pth")
        after_train(self)

    PartTrainer.after_train = keep_weights
    flags = ["--num-machines", 2, "--machine-rank", rank, "--dist-url", f"tcp://127.0.0.1:{port}"]
    train(data, output, *DISTRIBUTED, flags=["--resume", *flags])


@pytest.fixture
def two_machines(data, tmp_path, start):
    """The final checkpoint of a run on two machines."""
    port = find_free_port()
    machines = [start(train_as_machine, data, tmp_path / "two", rank, port) for rank in (0, 1)]
    assert list(map(wait_for_exit, machines)) == [0, 0]
    return tmp_path / "two/model_final.pth"


def test_two_machines_train_and_evaluate_like_one(data, two_machines, tmp_path):
    """The ranks' target counts differ, so this needs normalizers over the whole batch."""
    assert_same_weights(*two_machines.parent.glob("machine_*.pth"))
    one = train(data, tmp_path / "one", *DISTRIBUTED)
    torch.testing.assert_close(read_weights(two_machines), read_weights(one), atol=2e-6, rtol=0)

    train(data, tmp_path / "alone", *QUICK, "MODEL.WEIGHTS", two_machines, flags=["--eval-only"])
    together, alone = (
        json.loads((tmp_path / f"{n}/results.json").read_text()) for n in ("two", "alone")
    )
    assert together["images"] == alone["images"] == 3
    assert together["parts"] == pytest.approx(alone["parts"], abs=0.01)


def test_two_processes_resume_under_torchrun(data, two_machines, tmp_path):
    resumed = shutil.copytree(two_machines.parent, tmp_path / "resumed")
    (resumed / "last_checkpoint").write_text("model_0000002.pth")
    (resumed / "model_final.pth").unlink()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--standalone", "--local-addr", "127.0.0.1", TRAIN_NET]
    arguments = build_train_arguments(data, resumed, *DISTRIBUTED, flags=["--resume"])
    subprocess.run([*torchrun, *arguments], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert "Resumed from" in (resumed / "log.txt").read_text()
    assert_same_weights(two_machines, resumed / "model_final.pth")
