"""`--resume` in every state of a run directory."""

import shutil

import pytest
import torch
import yaml

from compositor_d2 import PartTrainer, get_config
from compositor_d2.data.datasets.synthetic import write_synthetic_dataset
from compositor_d2_cli import main
from tests.conftest import QUICK, assert_same_weights, read_files, train
from tests.engine.test_training import read_results


def resume(data, directory, *opts):
    return train(data, directory, *QUICK, *opts, flags=["--resume"])


def rewind(directory):
    """Leave the run as if it was killed after its first checkpoint."""
    for name in ("model_final.pth", "model_0000005.pth", "metrics.json"):
        (directory / name).unlink()
    (directory / "last_checkpoint").write_text("model_0000002.pth")


@pytest.mark.parametrize(
    "options",
    [
        "SOLVER.LR_SCHEDULER_NAME WarmupCosineLR SOLVER.WARMUP_ITERS 4 SOLVER.BIAS_LR_FACTOR 2 "
        "DATALOADER.SAMPLER_TRAIN RepeatFactorTrainingSampler DATALOADER.REPEAT_THRESHOLD 2",
        "PARTS.TRAIN.OPTIMIZER sgd SOLVER.NESTEROV True PARTS.TRAIN.ACCUMULATE 2",
    ],
)
def test_a_resumed_run_ends_like_an_uninterrupted_one(small_data, tmp_path, options):
    expected = train(small_data, tmp_path / "a", *QUICK, *options.split())
    rewind(shutil.copytree(tmp_path / "a", tmp_path / "b"))
    assert_same_weights(expected, resume(small_data, tmp_path / "b", *options.split()))


def test_a_longer_schedule_continues_from_the_saved_iteration(small_data, quick_run):
    opts = ["PARTS.DATA", small_data, "OUTPUT_DIR", quick_run, "SOLVER.MAX_ITER", 12]
    trainer = PartTrainer(get_config("tiny", [*QUICK, *opts]))
    model = trainer.model
    trainer.resume_or_load()
    assert trainer.start_iter == 6 and trainer.model is model
    assert trainer.optimizer.param_groups[0]["lr"] == pytest.approx(0.003 * 0.5**0.9)
    assert trainer.train()["parts"]["mIoU"] > 0
    saved = torch.load(quick_run / "model_final.pth")
    assert saved["iteration"] == 11 and saved["optimizer"]["state"][0]["step"] == 12


@pytest.mark.parametrize("pointer", [None, "deleted.pth"])
def test_without_last_checkpoint_the_newest_one_is_resumed(small_data, quick_run, pointer):
    (quick_run / "last_checkpoint").unlink()
    if pointer:
        (quick_run / "last_checkpoint").write_text(pointer)
    saved = torch.load(resume(small_data, quick_run, "SOLVER.MAX_ITER", 7))
    assert saved["optimizer"]["state"][0]["step"] == 7
    assert f"Resumed from {quick_run}/model_final.pth" in (quick_run / "log.txt").read_text()
    assert yaml.safe_load((quick_run / "config.yaml").read_text())["SOLVER"]["MAX_ITER"] == 7


@pytest.mark.parametrize("max_iter", [6, 2])
def test_a_finished_run_is_left_unchanged(synthetic_data, quick_run, max_iter):
    before = read_files(quick_run)
    resume(synthetic_data, quick_run, "SOLVER.BASE_LR", 0.5, "SOLVER.MAX_ITER", max_iter)
    after = read_files(quick_run)
    assert b"The run is finished" in after["log.txt"]
    assert [name for name in before if before[name] != after[name]] == ["log.txt"]


def test_a_run_killed_before_its_final_files_writes_them(small_data, quick_run):
    expected = read_results(quick_run)
    for name in ("model_final.pth", "results.json", "report.html", "metrics.json"):
        (quick_run / name).unlink()
    assert_same_weights(resume(small_data, quick_run), quick_run / "model_0000005.pth")
    assert read_results(quick_run) == expected


def test_a_compact_checkpoint_is_refused_and_preserved(small_data, quick_run, tmp_path):
    final, compact = quick_run / "model_final.pth", tmp_path / "compact.pth"
    main(["export", "--weights", str(final), "--output", str(compact)])
    shutil.copy(compact, final)
    for _ in ("with last_checkpoint", "without"):
        with pytest.raises(SystemExit, match=r"no optimizer state.*MODEL\.WEIGHTS"):
            resume(small_data, quick_run, "SOLVER.MAX_ITER", 9)
        assert final.read_bytes() == compact.read_bytes()
        (quick_run / "last_checkpoint").unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        (["MODEL.PARTS.COMPOSITOR.UPDATE", "sum"], r"\n  MODEL.PARTS.COMPOSITOR.UPDATE mean$"),
        (["PARTS.INSTANCES", False], "MODEL.PARTS.INSTANCE_HEAD.LEVELS"),
        (["PARTS.TRAIN.OPTIMIZER", "sgd"], "another optimizer"),
        (["MODEL.BACKBONE.FREEZE_AT", 2], "other parameters"),
        (["SOLVER.MAX_ITER", 2], "is past SOLVER.MAX_ITER"),
    ],
)
def test_a_config_that_contradicts_the_run_is_refused(small_data, quick_run, opts, message):
    rewind(quick_run)
    config = (quick_run / "config.yaml").read_bytes()
    with pytest.raises(SystemExit, match=message):
        resume(small_data, quick_run, *opts)
    assert (quick_run / "config.yaml").read_bytes() == config


def test_the_best_score_belongs_to_the_current_data(small_data, tmp_path):
    run = train(small_data, tmp_path / "run", *QUICK, "TEST.EVAL_PERIOD", 2).parent
    best = run / "model_best.pth"
    assert torch.load(best)["score"] >= read_results(run)["parts"]["mIoU"] - 0.01
    torch.save(torch.load(best) | {"score": 99.0}, best)  # as on an easier dataset
    other_data = write_synthetic_dataset(tmp_path / "other", train=4, val=3)
    resume(other_data, run, "SOLVER.MAX_ITER", 7)
    train(other_data, run, *QUICK, "MODEL.WEIGHTS", best, flags=["--eval-only"])
    expected = read_results(run / "evaluation")["parts"]["mIoU"]
    assert torch.load(best)["score"] == pytest.approx(expected, abs=0.01)
