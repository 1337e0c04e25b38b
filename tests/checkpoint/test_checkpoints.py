"""Checkpoints describe themselves, load strictly and safely, and stay loadable."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib import cbook
from PIL import Image

from compositor_d2 import Segmenter, UserError, get_config
from compositor_d2.checkpoint.serialization import PRETRAINED_MODELS
from compositor_d2.inference.model_loading import load_model
from tests.conftest import train

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_1 = FIXTURES / "format_1.pth"
PORTRAIT = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)


class CodePayload:
    def __reduce__(self):
        return os.mkdir, ("executed",)


def keep_backbone(state):
    return {key: x for key, x in state.items() if "backbone" in key}


def drop_classifiers(state):
    return {key: x for key, x in state.items() if "readers" not in key}


def assert_predicts_as_recorded(weights):
    result = Segmenter(weights, device="cpu")(FIXTURES / "format_1_photo.png")
    assert result.object_names == ["background", "robot", "butterfly", "bird", "fish"]
    assert result.instances is None and result.instance_ids is None
    for level, ids in result.maps.items():
        with Image.open(FIXTURES / f"format_1_{level}.png") as recorded:
            assert len(np.unique(recorded)) > 2 and (ids == np.asarray(recorded)).mean() > 0.999
            colors = np.ravel(result.labels[level].colors).tolist()
            assert recorded.getpalette()[: len(colors)] == colors


def test_a_checkpoint_describes_itself_without_paths(trained, synthetic_data):
    text = torch.load(trained, weights_only=True)["model"]["description"].numpy().tobytes()
    metadata = json.loads(text)
    assert metadata["format"] == 2 and "robot/head" in metadata["labels"]["parts"]["names"]
    assert metadata["model"]["MODEL.PARTS.QUERIES.PARTS"] >= 16
    assert str(synthetic_data.parents[1]).encode() not in text and b"SOLVER" not in text


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (keep_backbone, "no label space"),
        (drop_classifiers, "Missing key"),
        (lambda state: state | {"head.pixel_decoder.positions": torch.ones(1)}, "size mismatch"),
        (lambda state: state | {"code": CodePayload()}, "tensors and plain values"),
    ],
)
def test_invalid_weights_are_refused(tmp_path, monkeypatch, corrupt, message):
    monkeypatch.chdir(tmp_path)
    torch.save({"model": corrupt(torch.load(FORMAT_1)["model"])}, "invalid.pth")
    with pytest.raises(UserError, match=message):
        Segmenter("invalid.pth")
    assert not Path("executed").exists()


@pytest.mark.parametrize("length", [0, 100, -100])
def test_a_truncated_checkpoint_is_refused(tmp_path, length):
    (tmp_path / "truncated.pth").write_bytes(FORMAT_1.read_bytes()[:length])
    with pytest.raises(UserError, match=r"truncated\.pth: .*tensors and plain values"):
        Segmenter(tmp_path / "truncated.pth")


def test_evaluation_refuses_invalid_weights(trained, synthetic_data, tmp_path):
    state = torch.load(trained)["model"]
    torch.save(keep_backbone(state), tmp_path / "backbone.pth")
    torch.save(drop_classifiers(state), tmp_path / "incomplete.pth")
    (tmp_path / "truncated.pth").write_bytes(trained.read_bytes()[:-100])
    messages = {"backbone": "no label space", "incomplete": "Missing", "truncated": "plain values"}
    for name, message in messages.items():
        path = tmp_path / f"{name}.pth"
        with pytest.raises(SystemExit, match=message):
            train(synthetic_data, tmp_path / "run", "MODEL.WEIGHTS", path, flags=["--eval-only"])
    assert not (tmp_path / "run/results.json").exists()


def test_a_gpu_checkpoint_predicts_on_a_cpu(tmp_path, monkeypatch):
    content = torch.load(FORMAT_1)
    with monkeypatch.context() as patch:  # a file records its device only in this tag
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        torch.save(content, tmp_path / "gpu.pth")
    assert b"cuda:0" in (tmp_path / "gpu.pth").read_bytes()
    assert_predicts_as_recorded(tmp_path / "gpu.pth")


def test_format_1_always_opens():
    """The fixture stands for users' files: if this fails, fix the code, not the fixture."""
    assert_predicts_as_recorded(FORMAT_1)


def test_keys_newer_than_a_checkpoint_take_their_defaults():
    cfg = get_config("baselines/deeplabv3plus", ["MODEL.WEIGHTS", FORMAT_1])
    assert cfg.MODEL.PARTS.TIMM.OUTPUT_STRIDE == 16 and load_model(cfg).input_size.divisor == 32


@pytest.mark.parametrize("name", ["person-s", "person-b"])
def test_pretrained_models_are_small_and_segment_a_portrait(name):
    assert PRETRAINED_MODELS[name].stat().st_size <= 16e6
    result = Segmenter(name)(PORTRAIT)
    names = [result.part_names[result.parts[y, x]] for y, x in [(200, 260), (480, 260), (40, 480)]]
    assert names == ["person/head", "person/torso", "background"]
