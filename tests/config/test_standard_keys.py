"""Every standard key changes the run, or is rejected by name."""

import runpy
from functools import cache
from pathlib import Path

import pytest
import torch
from detectron2.config import get_cfg
from detectron2.evaluation import inference_context

from compositor_d2 import PartTrainer, UserError, get_config, register_part_dataset
from compositor_d2.config.keys import get_config_value, get_config_values
from compositor_d2.config.loading import merge_overrides
from compositor_d2.data.catalog import find_split
from compositor_d2.modeling.prediction.predictor import Predictor
from compositor_d2.utils.image_io import read_image_rgb
from tests.conftest import NARROW

KEYS = get_config_values(get_cfg(), "SOLVER", "INPUT", "DATALOADER", "TEST", "MODEL.SEM_SEG_HEAD")
BASE = """
MODEL.DEVICE cpu PARTS.PRECISION fp32 PARTS.INSTANCES False INPUT.CROP.SIZE 32,64
MODEL.SEM_SEG_HEAD.NAME PartSegFormerHead SOLVER.MAX_ITER 4 SOLVER.WARMUP_ITERS 2
SOLVER.CLIP_GRADIENTS.CLIP_VALUE 0.01 INPUT.MIN_SIZE_TEST 128 INPUT.MAX_SIZE_TEST 128
"""
# Where the generic change would be invalid or too small to show.
VALUES = {
    "SOLVER.LR_SCHEDULER_NAME": "WarmupCosineLR",
    "SOLVER.WARMUP_METHOD": "constant",
    "SOLVER.WARMUP_ITERS": 0,
    "SOLVER.CHECKPOINT_PERIOD": 2,
    "SOLVER.REFERENCE_WORLD_SIZE": 2,
    "SOLVER.STEPS": (3,),
    "SOLVER.NUM_DECAYS": 1,
    "SOLVER.BASE_LR_END": 0.001,
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": "norm",
    "INPUT.CROP.SIZE": (64, 64),
    "INPUT.MIN_SIZE_TEST": 64,
    "INPUT.MAX_SIZE_TEST": 64,
    "INPUT.RANDOM_FLIP": "none",
    "DATALOADER.NUM_WORKERS": 1,
    "DATALOADER.SAMPLER_TRAIN": "RepeatFactorTrainingSampler",
    "DATALOADER.REPEAT_THRESHOLD": 1.0,
    "TEST.EVAL_PERIOD": 3,
    "TEST.EXPECTED_RESULTS": [["parts", "mIoU", 100.0, 0.1]],
    "TEST.AUG.MIN_SIZES": (96,),
    "TEST.AUG.MAX_SIZE": 32,
    "MODEL.SEM_SEG_HEAD.NAME": "PartUNetHead",
}
SGD, MULTI_STEP = "PARTS.TRAIN.OPTIMIZER sgd", "SOLVER.LR_SCHEDULER_NAME WarmupMultiStepLR"
COSINE = "SOLVER.LR_SCHEDULER_NAME WarmupCosineLR"
REPEAT = "DATALOADER.SAMPLER_TRAIN RepeatFactorTrainingSampler DATALOADER.REPEAT_THRESHOLD 4"
AUGMENTED = "TEST.AUG.ENABLED True TEST.AUG.MIN_SIZES 64,"
# Keys that apply only under these overrides.
CONTEXTS = {
    "SOLVER.MOMENTUM": SGD,
    "SOLVER.NESTEROV": SGD,
    "SOLVER.STEPS": f"{MULTI_STEP} SOLVER.STEPS 2,",
    "SOLVER.GAMMA": f"{MULTI_STEP} SOLVER.STEPS 2,",
    "SOLVER.BASE_LR_END": COSINE,
    "SOLVER.RESCALE_INTERVAL": COSINE,
    "SOLVER.NUM_DECAYS": "SOLVER.LR_SCHEDULER_NAME WarmupStepWithFixedGammaLR",
    "DATALOADER.REPEAT_THRESHOLD": REPEAT,
    "DATALOADER.REPEAT_SQRT": REPEAT,
    "TEST.AUG.MIN_SIZES": AUGMENTED,
    "TEST.AUG.MAX_SIZE": AUGMENTED,
    "TEST.AUG.FLIP": AUGMENTED,
}
# Alone, these have no effect in Detectron2 either, or a slow one. `CONTEXTS` switches them on.
SWITCHES = {"DATALOADER.SAMPLER_TRAIN": REPEAT, "TEST.AUG.ENABLED": AUGMENTED}


class ProbeTrainer(PartTrainer):
    """Records its checkpoints' names and its predictions, and writes nothing."""

    def build_hooks(self):
        self.events = []
        self.checkpointer.save = lambda name, **extras: self.events.append(name)
        return [hook for hook in super().build_hooks() if "Visualizer" not in repr(hook)]

    def build_writers(self):
        return []

    def test(self, cfg, model):
        dataset_dict = find_split("probe_val")[0].records("val")[0]
        predictor = Predictor(cfg, model)
        with inference_context(model):
            output = predictor(
                predictor.bucketer.stack([read_image_rgb(dataset_dict["file_name"])])
            )
        self.events.append(output[0]["confidence"]["parts"].sum().item())
        return {"parts": {"mIoU": 0.0}}


def change_value(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + 2
    if isinstance(value, float):
        return value / 2 or 0.5
    return "other" if isinstance(value, str) else [7]


@pytest.fixture(scope="module")
def observe_run(small_data, tmp_path_factory):
    register_part_dataset("probe", small_data)
    opts = [*NARROW, *BASE.split(), "OUTPUT_DIR", tmp_path_factory.mktemp("probe")]
    opts += ["DATASETS.TRAIN", ("probe_train",), "DATASETS.TEST", ("probe_val",)]
    base_cfg = get_config("tiny", opts)

    @cache
    def observe(context, key=None):
        cfg = base_cfg.clone()
        merge_overrides(cfg, context.split())
        if key:
            merge_overrides(cfg, [key, VALUES.get(key, change_value(get_config_value(cfg, key)))])
        torch.manual_seed(0)
        trainer = ProbeTrainer(cfg)
        try:
            trainer.train()
        except SystemExit:
            trainer.events.append("unexpected results")
        weights = torch.cat([p.flatten() for p in trainer.model.parameters()])
        return weights.tolist(), trainer.events, trainer.data_loader.num_workers

    return observe


def test_equal_configs_are_observed_as_equal(observe_run):
    assert observe_run("SEED 0") == observe_run("")


@pytest.mark.parametrize("key", KEYS)
def test_a_key_changes_the_run_or_is_rejected_by_name(observe_run, key):
    if key in SWITCHES:
        assert observe_run(SWITCHES[key]) != observe_run("")
        return
    try:
        observation = observe_run("", key)
    except UserError as error:
        assert key in str(error)
    else:
        assert observation != observe_run("")
    if context := CONTEXTS.get(key):
        assert observe_run(context, key) != observe_run(context)


@pytest.mark.parametrize(
    ("key", "value", "advice"),
    [
        ("INPUT.MIN_SIZE_TRAIN", (640,), "PARTS.AUGMENT.SCALE"),
        ("MODEL.SEM_SEG_HEAD.LOSS_WEIGHT", 2, "MODEL.PARTS.LOSS"),
        ("SOLVER.STEPS", (5,), "SOLVER.LR_SCHEDULER_NAME WarmupMultiStepLR"),
        ("TEST.DETECTIONS_PER_IMAGE", 5, "--min-score"),
        ("MODEL.MASK_ON", True, "PARTS.INSTANCES"),
    ],
)
def test_the_builders_reject_a_key_under_the_stock_trainer(configure, key, value, advice):
    trainer_class = runpy.run_path(str(Path(__file__).parents[2] / "demo/plugin.py"))["Trainer"]
    with pytest.raises(UserError, match=f"{key} is .*{advice}"):
        trainer_class(configure(key, value))
