"""Whole runs from the command line and from Python."""

import json
import logging
import shutil

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from compositor_d2 import PartTrainer, Segmenter, UserError, register_part_dataset, train_model
from compositor_d2.modeling import PartSegmentor
from compositor_d2_cli import main
from tests.conftest import (
    NO_STATISTICS,
    QUICK,
    assert_same_weights,
    read_files,
    read_weights,
    train,
)


def read_results(directory):
    return json.loads((directory / "results.json").read_text())


def test_train_model_trains_logs_images_and_restores_the_loggers(small_data, tmp_path):
    logger = logging.getLogger("compositor_d2")
    before = logger.level, logger.propagate, list(logger.handlers)
    path = train_model("tiny", data=small_data, output_dir=tmp_path, opts=[*QUICK, "VIS_PERIOD", 4])
    assert path == tmp_path / "model_final.pth" and read_results(tmp_path)["images"] == 2
    assert Segmenter(path).labels.parts.names[0] == "background"
    assert (logger.level, logger.propagate, logger.handlers) == before
    events = EventAccumulator(str(tmp_path)).Reload().Images("predictions/1")
    assert [(event.step, event.width) for event in events] == [(3, 128), (5, 128)]
    with pytest.raises(UserError, match="already contains checkpoints"):
        train_model("tiny", small_data, tmp_path)


@pytest.mark.parametrize("norm", ["BN", "SyncBN"])
def test_a_batch_of_one_image_trains_with_batch_norms(small_data, tmp_path, norm):
    opts = ["MODEL.BACKBONE.NAME", "build_resnet_backbone", "MODEL.RESNETS.NORM", norm]
    opts += ["MODEL.RESNETS.RES2_OUT_CHANNELS", 8, "MODEL.RESNETS.WIDTH_PER_GROUP", 2]
    opts += ["SOLVER.IMS_PER_BATCH", 1, "SOLVER.MAX_ITER", 2, "DATASETS.TEST", ()]
    path = train(small_data, tmp_path, *QUICK, *opts)
    assert read_weights(path)["backbone.stem.conv1.norm.num_batches_tracked"] == 2
    assert "Skipped" not in (tmp_path / "log.txt").read_text()
    assert not (tmp_path / "results.json").exists()


def test_out_of_memory_names_the_key(small_data, tmp_path, monkeypatch):
    def exhaust_memory(self, batch):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(PartSegmentor, "losses", exhaust_memory)
    with pytest.raises(SystemExit, match=r"raise PARTS\.TRAIN\.ACCUMULATE"):
        train(small_data, tmp_path)


def test_nonfinite_statistics_never_reach_a_checkpoint(small_data, tmp_path, monkeypatch):
    losses, calls = PartSegmentor.losses, iter(range(100))

    def corrupt_input(self, batch):
        factor = torch.inf if next(calls) == 4 else 1
        return losses(self, batch | {"image": factor * batch["image"]})

    monkeypatch.setattr(PartSegmentor, "losses", corrupt_input)
    assert train(small_data, tmp_path, *QUICK).exists()
    assert "Skipped iteration 4" in (tmp_path / "log.txt").read_text()
    saved = [x for path in tmp_path.glob("*.pth") for x in read_weights(path).values()]
    assert saved and all(x.isfinite().all() for x in saved)


def test_a_nonfinite_loss_never_reaches_the_weights(small_data, tmp_path, monkeypatch):
    losses, calls = PartSegmentor.losses, iter(range(100))

    def corrupt_losses(self, batch):
        factor = torch.nan if next(calls) >= 3 else 1
        return {name: factor * loss for name, loss in losses(self, batch).items()}

    monkeypatch.setattr(PartSegmentor, "losses", corrupt_losses)
    with pytest.raises(SystemExit, match="not been finite since iteration 3"):
        train(small_data, tmp_path, *QUICK, *NO_STATISTICS, "SOLVER.MAX_ITER", 40)
    assert_same_weights(tmp_path / "model_0000002.pth", tmp_path / "model_0000020.pth")


def test_a_failed_save_keeps_the_last_checkpoint(configure, tmp_path, monkeypatch):
    checkpointer = PartTrainer(configure()).checkpointer
    checkpointer.save("model_final", iteration=0)
    before = read_files(tmp_path)

    def fill_the_disk(content, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(torch, "save", fill_the_disk)
    with pytest.raises(UserError, match="No space left"):
        checkpointer.save("model_final", iteration=1)
    assert read_files(tmp_path) == before


def test_another_runs_directory_is_refused_and_evaluation_preserves_it(small_data, quick_run):
    before, weights = read_files(quick_run), quick_run / "model_final.pth"
    with pytest.raises(SystemExit, match="already contains checkpoints"):
        train(small_data, quick_run)
    train(small_data, quick_run, *QUICK, "MODEL.WEIGHTS", weights, flags=["--eval-only"])
    assert read_files(quick_run) == before
    assert read_results(quick_run / "evaluation") == read_results(quick_run)


@pytest.mark.parametrize("name", ["config.yaml", "log.txt", "metrics.json", "results.json"])
def test_a_users_file_in_the_output_directory_is_not_modified(small_data, tmp_path, name):
    (tmp_path / name).write_text("SEED: 3\n")
    with pytest.raises(SystemExit, match=rf"{name} exists.*OUTPUT_DIR"):
        train(small_data, tmp_path, *QUICK)
    assert read_files(tmp_path) == {name: b"SEED: 3\n"}


def test_a_run_that_failed_before_its_first_checkpoint_can_be_repeated(small_data, quick_run):
    for path in [*quick_run.glob("*.pth"), quick_run / "last_checkpoint"]:
        path.unlink()
    assert train(small_data, quick_run, *QUICK, "SOLVER.MAX_ITER", 1).exists()


def test_early_stopping_keeps_the_best_model_and_stays_stopped(small_data, tmp_path):
    scores = iter([10, 30, 20, float("nan"), 40])

    class Trainer(PartTrainer):
        @classmethod
        def test(cls, cfg, model, evaluators=None):
            return {"instances": {"PQ": next(scores)}}

    opts = [*QUICK, "SOLVER.MAX_ITER", 50, "TEST.EVAL_PERIOD", 2, "SOLVER.CHECKPOINT_PERIOD", 4]
    opts += ["PARTS.TRAIN.EARLY_STOPPING", 2, "PARTS.TRAIN.BEST_METRIC", "instances/PQ"]
    for resume in (False, True):
        best = train_model("tiny", small_data, tmp_path, opts, resume, trainer_class=Trainer)
        assert best.name == "model_best.pth" and torch.load(best)["score"] == 30
        assert_same_weights(best, tmp_path / "model_0000003.pth")
        assert torch.load(tmp_path / "model_final.pth")["iteration"] == 7
    assert next(scores) == 40


@pytest.fixture
def data_with_test_split(small_data, tmp_path):
    """Its test split is a copy of the 4 training images."""
    directory = shutil.copytree(small_data, tmp_path / "with_test")
    for split in list(directory.glob("*/train")):
        shutil.copytree(split, split.with_name("test"))
    return directory


@pytest.mark.parametrize(
    "selection",
    [
        ["--split", "test"],
        ["DATASETS.TEST", "('test',)"],
        ["DATASETS.TEST", "('compositor_d2/with_test_test',)"],
        ["DATASETS.TEST", "('registered_test',)"],
    ],
)
def test_eval_only_evaluates_the_selected_split(data_with_test_split, quick_run, selection):
    register_part_dataset("registered", data_with_test_split)
    data = [] if "registered" in selection[1] else ["--data", data_with_test_split]
    arguments = ["--eval-only", "--resume", *data, *selection, "OUTPUT_DIR", quick_run]
    main(["train", *map(str, arguments)])
    assert read_results(quick_run / "evaluation")["images"] == 4


def test_repeated_data_is_merged_and_the_dump_reproduces_it(
    small_data, data_with_test_split, tmp_path
):
    flags = ["--data", data_with_test_split]
    train(small_data, tmp_path / "a", *QUICK, "SOLVER.MAX_ITER", 1, flags=flags)
    assert read_results(tmp_path / "a")["images"] == 4
    path = train_model(tmp_path / "a/config.yaml", output_dir=tmp_path / "b")
    assert "train: 8 images" in (tmp_path / "b/log.txt").read_text()
    assert_same_weights(path, tmp_path / "a/model_final.pth")


def test_evaluation_on_other_classes_shows_the_difference(small_data, quick_run, tmp_path):
    classes = shutil.copytree(small_data, tmp_path / "renamed") / "classes.yaml"
    classes.write_text(classes.read_text().replace("fish", "whale"))
    with pytest.raises(SystemExit, match="fish/body / whale/body"):
        train(classes.parent, quick_run, flags=["--eval-only", "--resume"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--data nowhere", "nowhere"),
        ("--split nothing", "nothing"),
        ("PARTS.MAPPER X", "choose from LargeScaleJitterMapper"),
        ("PARTS.TRAIN.EARLY_STOPPING 2", "needs TEST.EVAL_PERIOD"),
        ("--eval-only", "no weights"),
        ("--num-gpus 99", "--num-gpus is 99"),
        ("--num-machines 2", "needs the same --dist-url"),
        ("--num-machines 0", "must be at least 1"),
        ("--machine-rank 1", "number the machines from 0"),
    ],
)
def test_an_invalid_argument_gets_one_message(arguments, message, small_data, tmp_path):
    command = ["train", "--config-file", "tiny", "--data", str(small_data), *arguments.split()]
    with pytest.raises(SystemExit, match=message):
        main([*command, "OUTPUT_DIR", str(tmp_path), "SOLVER.MAX_ITER", "1"])
