"""Every baseline and OLAF config trains with CUDA graphs and predicts on a GPU."""

import math

import pytest
import torch

from compositor_d2 import Segmenter, prepare_priors
from compositor_d2.config.loading import CONFIG_DIRECTORY
from compositor_d2.engine.trainer import PartTrainer
from compositor_d2.utils.image_io import read_image_rgb
from tests.conftest import NARROW, needs_gpu

DEVICE = "cuda"
CONFIG_NAMES = sorted(
    f"{directory}/{path.stem}"
    for directory in ("baselines", "olaf")
    for path in (CONFIG_DIRECTORY / directory).glob("*.yaml")
    if path.stem != "base"
)


@needs_gpu
@pytest.mark.parametrize("name", CONFIG_NAMES)
def test_config_trains_captured_and_predicts(configure, trained, synthetic_data, tmp_path, name):
    opts = ["MODEL.DEVICE", DEVICE, "SOLVER.MAX_ITER", 3, "DATALOADER.NUM_WORKERS", 0]
    if name.startswith("olaf") or name.endswith(("float", "gmnet")):
        opts += ["MODEL.PARTS.OBJECT_MODEL.WEIGHTS", trained]
    if name.endswith("segformer"):
        opts += ["MODEL.PARTS.TIMM.NAME", "mit_b2"]
    cfg = configure(*NARROW, *opts, name=name)
    prepare_priors(cfg)
    trainer = PartTrainer(cfg)
    trainer.train()
    assert trainer._trainer.is_captured == (DEVICE == "cuda")
    assert math.isfinite(trainer.storage.latest()["total_loss"][0])

    checkpoint_path = tmp_path / "model_final.pth"
    image = read_image_rgb(next(synthetic_data.glob("images/val/*")))
    segmenter = Segmenter(checkpoint_path, device=DEVICE)
    # A shape runs eagerly once, is captured on the second call, and is then replayed.
    eager, _, replayed = (segmenter(image) for _ in range(3))
    for level, label_map in eager.maps.items():
        assert label_map.shape == image.shape[:2]
        assert (replayed.maps[level] == label_map).mean() > 0.99

    images = torch.from_numpy(image).permute(2, 0, 1)[None]
    with torch.no_grad():
        expected = Segmenter(checkpoint_path, device="cpu").model.predict(images).scores
        actual = segmenter.model.predict(images.to(DEVICE)).scores
    for level, scores in expected.items():  # bf16 against float32
        assert (actual[level].cpu() - scores).abs().mean() < 0.05 * max(scores.mean(), 1)
