"""The `export` command: compact checkpoints and ONNX."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from PIL import ExifTags, Image
from safetensors.torch import save_file

from compositor_d2 import Segmenter, UserError
from compositor_d2.inference import onnx_export
from compositor_d2.structures.input_size import InputSize
from compositor_d2.utils.image_io import read_image_rgb, resize_image
from compositor_d2_cli import main
from tests.checkpoint.test_checkpoints import FIXTURES, FORMAT_1, PORTRAIT
from tests.conftest import train

DOCS = Path(__file__).parents[2] / "docs"


def export(weights, output, *options):
    main(["export", *map(str, ("--weights", weights, "--output", output, *options))])
    return output


def assert_onnx_equals_segmenter(path, segment, image, sizes):
    session = onnxruntime.InferenceSession(path)
    metadata_map = session.get_modelmeta().custom_metadata_map
    metadata = {key: json.loads(x) for key, x in metadata_map.items()}
    assert metadata["part_names"] == list(segment.labels.parts.names)
    assert [file.name for file in path.parent.glob("*onnx*")] == [path.name]
    for size in sizes:
        resized = resize_image(read_image_rgb(image), size)
        outputs = session.run(None, {"image": resized})
        for actual, expected in zip(outputs, segment(resized).maps.values(), strict=True):
            assert len(np.unique(expected)) > 1 and (actual == expected).mean() >= 0.999
    return session, metadata


@pytest.fixture(scope="module")
def image_file(synthetic_data):
    return min(synthetic_data.glob("images/val/*"))


@pytest.fixture(scope="module")
def onnx_file(trained, tmp_path_factory):
    return export(trained, tmp_path_factory.mktemp("export") / "model.onnx")


def test_onnx_of_a_model_with_instances_equals_segmenter(onnx_file, trained, image_file):
    segment = Segmenter(trained, device="cpu", opts=["PARTS.TEST.DROP_ISOLATED", False])
    sizes = [(128, 128), (96, 192), (130, 151), (90, 70), (540, 960), (701, 333)]
    _, metadata = assert_onnx_equals_segmenter(onnx_file, segment, image_file, sizes)
    assert segment.model.instance_levels and metadata["fixed_size"] is None
    assert str(Path(torch.__file__).parent).encode() not in onnx_file.read_bytes()
    onnx.checker.check_model(onnx_file)


def test_onnx_of_the_centroid_head_equals_segmenter(synthetic_data, image_file, tmp_path):
    opts = ["MODEL.SEM_SEG_HEAD.NAME", "PartCentroidHead", "MODEL.PARTS.COMPOSITOR.LAYERS", 1]
    opts += ["PARTS.INSTANCES", False, "SOLVER.MAX_ITER", 30, "SOLVER.IMS_PER_BATCH", 2]
    weights = train(synthetic_data, tmp_path / "run", *opts)
    path, segment = export(weights, tmp_path / "model.onnx"), Segmenter(weights, device="cpu")
    assert_onnx_equals_segmenter(path, segment, image_file, [(128, 128), (96, 192)])


def test_the_documented_onnx_example_equals_segmenter_on_a_rotated_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export("person-s", "model.onnx")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(PORTRAIT).resize((1000, 1300)).rotate(90, expand=True).save("image.jpg", exif=exif)
    (snippet,) = re.findall(r"```python\n(.*?)```", (DOCS / "deployment.md").read_text(), re.S)
    exec(snippet, variables := {})
    segment = Segmenter("person-s", device="cpu")
    for level, expected in segment("image.jpg").maps.items():
        assert variables[level].shape == (1300, 1000) and expected.any()
        assert (variables[level] == expected).mean() >= 0.999
    assert_onnx_equals_segmenter(tmp_path / "model.onnx", segment, PORTRAIT, [(336, 480)])


def test_onnx_of_a_dense_head_at_the_input_size(tmp_path):
    state = torch.load(FIXTURES / "format_1/dense_head/model_0000059.pth")["model"]
    torch.manual_seed(0)
    state["head.classifier.weight"].normal_()  # the fixture predicts almost only background
    torch.save({"model": state}, weights := tmp_path / "dense.pth")
    path = export(weights, tmp_path / "model.onnx", "--size", 0)
    segment = Segmenter(weights, device="cpu", size=0)
    assert_onnx_equals_segmenter(path, segment, PORTRAIT, [(100, 190)])


def test_onnx_declares_the_fixed_size_of_a_swin(make_model, tmp_path):
    model = make_model(
        *("MODEL.PARTS.TIMM.NAME", "swin_tiny_patch4_window7_224", "PARTS.INSTANCES", False),
        *("MODEL.SEM_SEG_HEAD.NAME", "PartSegFormerHead"),  # predicts many classes untrained
    )
    torch.save({"model": model.state_dict()}, weights := tmp_path / "swin.pth")
    path, segment = export(weights, tmp_path / "model.onnx"), Segmenter(weights, device="cpu")
    session, metadata = assert_onnx_equals_segmenter(path, segment, PORTRAIT, [(128, 128)])
    assert metadata["fixed_size"] == session.get_inputs()[0].shape[:2] == [128, 128]


@pytest.mark.parametrize("input_size", [InputSize(448, 448, 14), InputSize(500, 1333, 32)])
def test_the_exported_size_rule_equals_input_size(input_size):
    sizes = np.random.default_rng(0).integers(1, 5000, (200, 2)).tolist()
    ties = [(9 * factor, 16 * factor) for factor in range(1, 250)]  # 4.5 eighths
    for size in sizes + ties:
        sides = onnx_export._compute_test_size(torch.tensor(size), input_size).tolist()
        assert tuple(map(input_size.round, sides)) == input_size(size)


@pytest.mark.parametrize("size", [(64, 96), (200, 300), (90, 131), (7, 5), (36, 56)])
def test_the_exported_resize_equals_opencvs(size):
    image = np.random.default_rng(0).integers(256, size=(120, 187, 4), dtype=np.uint8)
    actual = onnx_export._resize_images(torch.tensor(image).permute(2, 0, 1)[None].float(), size)
    assert np.abs(actual[0].permute(1, 2, 0).numpy() - resize_image(image, size)).max() <= 1


def test_export_replaces_only_earlier_exports(trained, onnx_file, tmp_path, monkeypatch):
    shutil.copy(trained, tmp_path / "training.pth")
    torch.save({"model": torch.load(trained)["model"]}, tmp_path / "weights.pth")
    torch.save({"layer": torch.ones(2, 2).half()}, tmp_path / "other.pth")
    for name in ("notes.pth", "notes.onnx"):
        (tmp_path / name).write_text("notes")
    quantized = onnx.load(onnx_file)
    quantized.producer_name = "onnx.quantize"
    onnx.save(quantized, tmp_path / "quantized.onnx")
    for path in list(tmp_path.iterdir()):
        content = path.read_bytes()
        with pytest.raises(SystemExit, match=f"{path.name} exists"):
            export(FORMAT_1, path)
        assert path.read_bytes() == content

    compact = export(FORMAT_1, tmp_path / "compact.pth")
    assert Segmenter(export(FORMAT_1, compact, "--size", 96)).model.input_size.nominal == 96
    with pytest.raises(SystemExit, match="is the checkpoint itself"):
        export(compact, compact)
    assert onnx_export.is_exported_onnx(onnx_file)


@pytest.mark.parametrize("name", ["folded_resnet", "olaf", "stock_base_model"])
def test_a_compact_checkpoint_predicts_as_the_original(name, tmp_path):
    weights = FIXTURES / f"format_1/{name}/model_0000059.pth"
    image = FIXTURES / "format_1/data/images/train/00000.jpg"
    actual = Segmenter(export(weights, tmp_path / "compact.pth"))(image)
    expected = Segmenter(weights)(image)
    assert np.abs(actual.confidence["parts"] - expected.confidence["parts"]).mean() < 0.01


def test_a_compact_checkpoint_needs_the_backbone_that_it_omits(
    synthetic_data, image_file, tmp_path
):
    backbone, other_backbone = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    for path in (backbone, other_backbone):
        save_file(timm.create_model("test_vit").state_dict(), path)
    keys = {"NAME": "test_vit", "PRETRAINED": True, "FROZEN": True, "LOW_RANK": 2, "FILE": backbone}
    opts = [x for key, value in keys.items() for x in (f"MODEL.PARTS.TIMM.{key}", value)]
    opts += ["SOLVER.MAX_ITER", 25, "PARTS.INSTANCES", False]
    full = train(synthetic_data, tmp_path / "run", *opts)
    compact = export(full, tmp_path / "compact.pth", "--backbone", backbone)

    saved_keys = [key for key in torch.load(compact)["model"] if key.startswith("backbone")]
    assert saved_keys and all(key.endswith((".up", ".down")) for key in saved_keys)
    expected = Segmenter(full)(image_file).parts
    actual = Segmenter(compact, backbone=backbone)(image_file).parts
    assert expected.any() and (actual == expected).mean() > 0.99
    with pytest.raises(UserError, match="backbone's weights differ"):
        Segmenter(compact, backbone=other_backbone)


def test_a_backbone_without_pretrained_weights_stays_in_a_compact_checkpoint(
    trained, image_file, tmp_path, monkeypatch
):
    def fail_download(*args, **kwargs):
        raise RuntimeError("no pretrained weights exist")

    monkeypatch.setattr("timm.models._builder.load_pretrained", fail_download)
    actual = Segmenter(export(trained, tmp_path / "compact.pth"))(image_file)
    expected = Segmenter(trained)(image_file)
    assert (actual.parts == expected.parts).mean() > 0.99
    assert len(actual.instances) == len(expected.instances)
