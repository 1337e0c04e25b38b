"""Other projects' models train, save and reload, with and without OLAF."""

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from detectron2.projects.deeplab import add_deeplab_config

from compositor_d2 import Segmenter, UserError, prepare_priors
from compositor_d2.engine.trainer import PartTrainer
from compositor_d2.utils.image_io import read_image_rgb
from tests.conftest import NARROW, train
from tests.olaf.user_project import add_user_config

TWO_KEYS = "MODEL.META_ARCHITECTURE OLAFSegmentor PARTS.MAPPER OLAFMapper"
DEEPLAB = """
MODEL.BACKBONE.NAME build_resnet_deeplab_backbone MODEL.RESNETS.NORM BN
MODEL.RESNETS.STEM_OUT_CHANNELS 8 MODEL.RESNETS.RES2_OUT_CHANNELS 16 MODEL.RESNETS.WIDTH_PER_GROUP 4
MODEL.RESNETS.RES5_DILATION 2 MODEL.SEM_SEG_HEAD.NORM BN MODEL.SEM_SEG_HEAD.ASPP_CHANNELS 8
MODEL.SEM_SEG_HEAD.CONVS_DIM 8
"""
# Name -> overrides, and the finest feature map that the model reads.
MODELS = {
    "meta-architecture": ("MODEL.PARTS.HOST UserSegmentor", "tap3"),
    "module head": ("MODEL.SEM_SEG_HEAD.NAME UserModuleHead", "tap3"),
    "PartHead": ("MODEL.SEM_SEG_HEAD.NAME UserPartHead", "tap3"),
    "DenseHead": ("MODEL.SEM_SEG_HEAD.NAME UserDenseHead", "tap3"),
    "SemSegFPNHead": (
        "MODEL.SEM_SEG_HEAD.NAME SemSegFPNHead MODEL.SEM_SEG_HEAD.IN_FEATURES ['tap2','tap4']",
        "tap2",
    ),
    "DeepLabV3Head": (
        f"""{DEEPLAB} MODEL.SEM_SEG_HEAD.NAME DeepLabV3Head MODEL.SEM_SEG_HEAD.COMMON_STRIDE 16
        MODEL.RESNETS.OUT_FEATURES ['res5'] MODEL.SEM_SEG_HEAD.IN_FEATURES ['res5']""",
        "res5",
    ),
    "DeepLabV3PlusHead": (
        f"""{DEEPLAB} MODEL.SEM_SEG_HEAD.NAME DeepLabV3PlusHead
        MODEL.RESNETS.OUT_FEATURES ['res2','res5']
        MODEL.SEM_SEG_HEAD.IN_FEATURES ['res2','res5']""",
        "res2",
    ),
}


@pytest.fixture
def configure_user_model(configure, trained):
    def build_config(overrides):
        opts = ["MODEL.PARTS.OBJECT_MODEL.WEIGHTS", trained, "SOLVER.MAX_ITER", 2]
        cfg = configure(*NARROW, *opts, "DATALOADER.NUM_WORKERS", 0)
        cfg.DATASETS.TEST = ()
        add_user_config(cfg)
        if "DeepLab" in overrides:
            add_deeplab_config(cfg)
        cfg.merge_from_list(overrides.split())
        return cfg

    return build_config


@pytest.mark.parametrize(
    ("name", "olaf_keys"),
    [*((name, TWO_KEYS) for name in MODELS), ("PartHead", ""), ("DeepLabV3Head", "")],
    ids=lambda x: {TWO_KEYS: "OLAF", "": "plain"}.get(x, x),
)
def test_model_trains_and_reloads_from_its_checkpoint_alone(
    configure_user_model, synthetic_data, tmp_path, name, olaf_keys
):
    overrides, finest_feature = MODELS[name]
    cfg = configure_user_model(f"{overrides} {olaf_keys}")
    prepare_priors(cfg)
    trainer = PartTrainer(cfg)
    trainer.train()
    if olaf_keys:
        assert trainer.model.ldf.target == finest_feature and trainer.model.ldf.fuse.weight.any()

    segmenter = Segmenter(tmp_path / "model_final.pth", device="cpu")
    images = torch.randint(256, (1, 3, 96, 160))
    with torch.no_grad():
        expected = trainer.model.eval().predict(images).scores
        torch.testing.assert_close(segmenter.model.predict(images).scores, expected)
    image = read_image_rgb(next(synthetic_data.glob("images/val/*")))
    assert np.shape(segmenter(image[:70]).parts) == (70, 128)


def test_class_axes_of_a_meta_architecture_exclude_a_hidden_layer_of_equal_width(
    configure_user_model,
):
    cfg = configure_user_model("MODEL.PARTS.HOST UserSegmentor")
    cfg.MODEL.USER.WIDTH = len(build_model(cfg).labels.parts)
    assert build_model(cfg).get_class_axes().keys() == {
        f"head.model.sem_seg_head.output.{name}" for name in ("weight", "bias")
    }


@pytest.mark.parametrize("name", ["Missing", "OLAFSegmentor"])
def test_invalid_base_model_is_refused_with_the_choices(configure_user_model, name):
    with pytest.raises(UserError, match=r"MODEL\.PARTS\.HOST is .*UserSegmentor"):
        build_model(configure_user_model(f"MODEL.PARTS.HOST {name}"))


def test_two_keys_on_a_stock_config_file_train_from_the_command_line(synthetic_data, tmp_path):
    (tmp_path / "stock.yaml").write_text("""
MODEL:
  META_ARCHITECTURE: SemanticSegmentor
  BACKBONE: {NAME: build_resnet_deeplab_backbone}
  RESNETS:
    {NORM: BN, STEM_OUT_CHANNELS: 8, RES2_OUT_CHANNELS: 16, WIDTH_PER_GROUP: 4, RES5_DILATION: 2,
     STEM_TYPE: deeplab, OUT_FEATURES: [res5]}
  SEM_SEG_HEAD:
    {NAME: DeepLabV3Head, IN_FEATURES: [res5], ASPP_CHANNELS: 8, CONVS_DIM: 8, NORM: BN,
     COMMON_STRIDE: 16}
""")
    (tmp_path / "olaf.yaml").write_text("""
_BASE_: stock.yaml
MODEL: {META_ARCHITECTURE: OLAFSegmentor}
PARTS: {MAPPER: OLAFMapper}
""")
    opts = [*NARROW, "SOLVER.MAX_ITER", 1]
    checkpoint_path = train(synthetic_data, tmp_path / "run", *opts, config=tmp_path / "olaf.yaml")
    model = Segmenter(checkpoint_path).model
    assert type(model.head.model.sem_seg_head).__name__ == "DeepLabV3Head"
    assert model.ldf.sources == ["res2", "res3"] and model.stem.key == "stem.conv1.weight"
