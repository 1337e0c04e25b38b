"""The train command with OLAF: both stages, resuming, fine-tuning and export."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from PIL import Image, ImageOps

from compositor_d2 import (
    Segmenter,
    get_config,
)
from compositor_d2.checkpoint.serialization import read_checkpoint
from compositor_d2.utils.image_io import read_image_rgb
from compositor_d2_cli import main
from tests.conftest import NARROW, train
from tests.olaf.conftest import OLAF


@pytest.fixture(scope="module")
def checkpoint_path(synthetic_data, tmp_path_factory):
    """The result of one command, which also trained the object model."""
    opts = ["SOLVER.MAX_ITER", 60, "SOLVER.IMS_PER_BATCH", 4, "INPUT.CROP.SIZE", (96, 96)]
    opts += ["INPUT.MIN_SIZE_TEST", 96, "INPUT.MAX_SIZE_TEST", 96]
    return train(synthetic_data, tmp_path_factory.mktemp("olaf"), *opts, config="olaf/tiny")


@pytest.fixture
def image(synthetic_data):
    return read_image_rgb(min(synthetic_data.glob("images/val/*")))


def test_one_command_trains_both_models_into_a_self_contained_checkpoint(
    checkpoint_path, image, tmp_path
):
    object_directory = checkpoint_path.parent / "object_model"
    results = json.loads((object_directory / "results.json").read_text())
    assert results["objects"]["mIoU"] > 30 and "parts" not in results
    state, _ = read_checkpoint(checkpoint_path)
    for key, x in read_checkpoint(object_directory / "model_final.pth")[0].items():
        assert torch.equal(state[f"object_model.model.{key}"], x)
    assert str(checkpoint_path.parent).encode() not in state["description"].numpy().tobytes()

    image = cv2.resize(image, (96, 96))  # the test size: DefaultPredictor resamples differently
    expected = Segmenter(checkpoint_path)(image).parts
    stock = DefaultPredictor(get_config(checkpoint_path))(image[..., ::-1])
    assert expected.any() and np.array_equal(stock["sem_seg"].argmax(0).cpu(), expected)
    main(["export", "--weights", str(checkpoint_path), "--output", str(tmp_path / "x.pth")])
    assert (Segmenter(tmp_path / "x.pth")(image).parts == expected).mean() > 0.99
    augmented = Segmenter(checkpoint_path, scales=(1, 1.5), flip=True, tile=96, zoom=True)
    assert (augmented(image).parts == expected).mean() > 0.8


def test_evaluation_predictions_do_not_depend_on_ground_truth(
    checkpoint_path, synthetic_data, tmp_path, monkeypatch
):
    mirrored = shutil.copytree(synthetic_data, tmp_path / "mirrored")
    for path in mirrored.glob("*/val/*.png"):
        ImageOps.mirror(Image.open(path)).save(path)
    confusions = []
    monkeypatch.setattr(
        "compositor_d2.evaluation.PartEvaluator.evaluate",
        lambda self: confusions.append(self.state.confusions["parts"].confusion),
    )
    for data in (synthetic_data, mirrored):
        opts = ["MODEL.WEIGHTS", checkpoint_path]
        train(data, tmp_path / "out", *opts, flags=["--eval-only"], config="olaf/tiny")
    assert not torch.equal(*confusions)
    first, second = (confusion.sum(0) for confusion in confusions)  # predicted pixels per class
    assert torch.equal(first, second) and first[1:].sum() > 0


def test_onnx_model_computes_the_priors(checkpoint_path, image, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    main(["export", "--weights", str(checkpoint_path), "--output", str(tmp_path / "x.onnx")])
    image = cv2.resize(image, (96, 64))  # the test size, so that no resampling differs
    (parts,) = runtime.InferenceSession(tmp_path / "x.onnx").run(["parts"], {"image": image})
    opts = ["PARTS.TEST.DROP_ISOLATED", False]  # not part of the ONNX graph
    expected = Segmenter(checkpoint_path, device="cpu", opts=opts)(image).parts
    assert expected.any() and (parts == expected).mean() > 0.995


def test_run_stopped_in_either_stage_resumes_exactly(synthetic_data, tmp_path):
    opts = [*NARROW, "SOLVER.MAX_ITER", 4, "SOLVER.CHECKPOINT_PERIOD", 2]
    uninterrupted = read_checkpoint(
        train(synthetic_data, tmp_path / "uninterrupted", *opts, config="olaf/deeplabv3plus")
    )[0]
    for index, stage in enumerate(["object_model", "."]):
        directory = shutil.copytree(tmp_path / "uninterrupted", tmp_path / str(index))
        for file in (
            [*directory.glob("model_*"), directory / "last_checkpoint"] if index == 0 else []
        ):
            file.unlink()
        (directory / stage / "model_final.pth").unlink()
        (directory / stage / "last_checkpoint").write_text("model_0000001.pth")
        with pytest.raises(SystemExit, match="already contains checkpoints"):
            train(synthetic_data, directory, *opts, config="olaf/deeplabv3plus")
        weights = train(
            synthetic_data, directory, *opts, config="olaf/deeplabv3plus", flags=["--resume"]
        )
        torch.testing.assert_close(read_checkpoint(weights)[0], uninterrupted, rtol=0, atol=0)


def test_fine_tuning_adds_olaf_to_a_trained_model(trained, synthetic_data, tmp_path):
    opts = ["MODEL.WEIGHTS", trained, "MODEL.PARTS.OBJECT_MODEL.WEIGHTS", trained]
    weights = train(
        synthetic_data,
        tmp_path,
        *opts,
        "SOLVER.MAX_ITER",
        1,
        "SOLVER.BASE_LR",
        0,
        config="olaf/tiny",
    )
    stem = read_checkpoint(trained)[0]["backbone.network.conv1.0.weight"]
    torch.testing.assert_close(
        read_checkpoint(weights)[0]["stem.weight"], stem.mean(1, True).repeat(1, 2, 1, 1)
    )


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        ([f"{OLAF}.GIVEN", "['objects']"], "cannot be a prior"),
        ([f"{OLAF}.ADAPTATION", "zeros"], "choose from mean"),
        ([f"{OLAF}.EDGE_DETECTOR", "hed", f"{OLAF}.HED_FILE", "missing.pth"], "HED_FILE"),
        (["PARTS.MAPPER", "LargeScaleJitterMapper"], "OLAFMapper"),
        (["MODEL.PARTS.OBJECT_MODEL.OPTS", "['SOLVER.MAX_ITERS', 5]"], "no such config key"),
    ],
)
def test_config_errors_are_raised_before_the_object_model_is_trained(
    synthetic_data, tmp_path, opts, message
):
    with pytest.raises(SystemExit, match=message):
        train(synthetic_data, tmp_path, *opts, config="olaf/tiny")
    assert not (tmp_path / "object_model").exists()
