"""Checkpoints, configs and cached priors that version 0.2.0 wrote."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from detectron2.utils.events import EventStorage

from compositor_d2 import PartTrainer, Segmenter, get_config
from compositor_d2.data.catalog import select_data
from compositor_d2.engine.object_model import prepare_object_model
from compositor_d2.utils.image_io import read_image_rgb

FIXTURES = Path(__file__).parents[1] / "fixtures/format_1"
NAMES = ["folded_resnet", "lora", "dense_head", "olaf", "float", "stock_base_model"]
CHECKPOINT = "model_0000059.pth"


@pytest.mark.parametrize("name", NAMES)
def test_prediction_is_unchanged(name):
    expected = np.load(FIXTURES / name / "expected.npz")
    image_path = FIXTURES / "data/images/train/00000.jpg"
    segmenter = Segmenter(FIXTURES / name / CHECKPOINT, device="cpu")
    result = segmenter(image_path)
    assert {key for key in expected if "_scores" not in key} == result.maps.keys()
    for level, label_map in result.maps.items():
        assert (label_map == expected[level]).mean() > 0.999
    image = torch.tensor(read_image_rgb(image_path)).permute(2, 0, 1)[None]
    for level, scores in segmenter.model.predict(image).scores.items():
        np.testing.assert_allclose(scores[0, :, ::4, ::4], expected[f"{level}_scores"], atol=1e-4)


def prepare_resume(name, directory, *opts):
    """Return the config and the run.json of a run directory that has only the checkpoint."""
    run = json.loads((FIXTURES / name / "run.json").read_text())
    shutil.copy(FIXTURES / name / CHECKPOINT, directory)
    locations = ["PARTS.DATA", FIXTURES / "data", "OUTPUT_DIR", directory]
    cfg = get_config("tiny", [*run["opts"], *locations, *opts])
    select_data(cfg)
    prepare_object_model(cfg, resume=True)
    return cfg, run


def assert_optimizer_state_is_restored(trainer, name, parameter_names):
    saved = torch.load(FIXTURES / name / CHECKPOINT)["optimizer"]["state"]
    assert len(trainer.optimizer.state) == len(saved) > 0
    for index, expected in saved.items():
        state = trainer.optimizer.state[trainer.model.get_parameter(parameter_names[index])]
        torch.testing.assert_close(state, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", NAMES)
def test_resume_continues_with_the_same_state_and_loss(name, tmp_path, monkeypatch):
    cache = shutil.copytree(FIXTURES / "priors", tmp_path / "cache/priors")
    cached_files = set(cache.rglob("*"))
    monkeypatch.setattr("compositor_d2.olaf.prior_cache.get_cache_directory", lambda: cache.parent)
    cfg, run = prepare_resume(name, tmp_path)
    torch.manual_seed(cfg.SEED)  # the learning rate of a stem depends on the initial weights
    trainer = PartTrainer(cfg, resume=True)
    assert trainer.start_iter == 60 and set(cache.rglob("*")) == cached_files
    assert_optimizer_state_is_restored(trainer, name, run["optimizer_parameters"])
    saved_groups = torch.load(tmp_path / CHECKPOINT)["optimizer"]["param_groups"]
    rates = [group["lr"] for group in trainer.optimizer.param_groups]
    assert rates == pytest.approx([group["lr"] for group in saved_groups])

    trainer.iter = 60
    with EventStorage(60) as storage:
        trainer.run_step()
    tolerance = 0.05 if name == "float" else 1e-4  # two of FLOAT's losses are now means per image
    loss = storage.history("total_loss").latest()
    assert loss == pytest.approx(run["next_total_loss"], rel=tolerance)


def test_resume_or_load_survives_regrouping_and_new_defaults(synthetic_data, tmp_path):
    """A new run would have instances, timm's normalization and other parameter groups."""
    opts = ["SOLVER.BIAS_LR_FACTOR", 2, "SOLVER.WEIGHT_DECAY_NORM", 0.01]
    cfg, run = prepare_resume("lora", tmp_path, *opts, "PARTS.DATA", synthetic_data)
    trainer = PartTrainer(cfg)
    assert trainer.model.instance_levels and trainer.model.pixel_mean[0] == 127.5
    trainer.resume_or_load()
    assert not trainer.model.instance_levels and trainer.model.pixel_mean[0] == 123.675
    assert_optimizer_state_is_restored(trainer, "lora", run["optimizer_parameters"])


def test_a_released_config_dump_is_translated(tmp_path):
    dump = yaml.safe_load(get_config("tiny").dump())
    dump["PARTS"]["TRAIN"] |= {"SCHEDULE": "steps", "STEPS": [0.9, 0.95], "WARMUP": 0.1}
    dump["PARTS"]["TRAIN"] |= {"CLIP": 0.0, "COMPILE_FROM": 30000}
    dump["SOLVER"] |= {"WARMUP_ITERS": 1000, "STEPS": [30000], "WEIGHT_DECAY_BIAS": None}
    dump["DATALOADER"]["ASPECT_RATIO_GROUPING"] = True
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(dump))
    cfg = get_config(tmp_path / "config.yaml")
    solver = cfg.SOLVER
    assert (solver.LR_SCHEDULER_NAME, solver.STEPS) == ("WarmupMultiStepLR", (450, 475))
    assert (solver.WARMUP_ITERS, solver.WEIGHT_DECAY_BIAS, solver.BASE_LR) == (50, 0, 0.003)
    assert not solver.CLIP_GRADIENTS.ENABLED and not cfg.DATALOADER.ASPECT_RATIO_GROUPING
    assert cfg.PARTS.TRAIN.COMPILE_FROM == -1
