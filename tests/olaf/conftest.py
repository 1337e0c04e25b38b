import pytest
import torch

from tests.conftest import NARROW

OLAF = "MODEL.PARTS.OLAF"
STOCK_FPN = """
MODEL.BACKBONE.NAME build_resnet_fpn_backbone MODEL.RESNETS.NORM BN
MODEL.RESNETS.STEM_OUT_CHANNELS 8 MODEL.RESNETS.RES2_OUT_CHANNELS 16 MODEL.RESNETS.WIDTH_PER_GROUP 8
MODEL.FPN.IN_FEATURES ['res2','res3','res4','res5'] MODEL.FPN.OUT_CHANNELS 32
MODEL.SEM_SEG_HEAD.IN_FEATURES ['p2','p3','p4','p5']
"""
# A config's name in configs/olaf/, then overrides.
ARCHITECTURES = [
    *"deeplabv3 deeplabv3plus unet compositor semantic_fpn maskformer float bsanet gmnet".split(),  # noqa: SIM905
    "segformer MODEL.PARTS.TIMM.NAME pvt_v2_b0",
    "compositor MODEL.PARTS.TIMM.NAME test_vit MODEL.PARTS.TIMM.FROZEN True",
    "float MODEL.PARTS.TIMM.NAME test_vit",
    "deeplabv3plus MODEL.PARTS.TIMM.NAME test_convnext MODEL.PARTS.OLAF.LDF_STRIDE 8",
    f"semantic_fpn {STOCK_FPN}",
]
for_each_model = pytest.mark.parametrize(
    "architecture", ARCHITECTURES, ids=lambda x: "-".join(x.split()[:3:2])
)


@pytest.fixture
def configure_olaf(configure, trained):
    """Builds the config of a small model with OLAF and a trained object model."""

    def build_config(*opts, architecture="deeplabv3plus"):
        name, *overrides = architecture.split()
        object_model = ["MODEL.PARTS.OBJECT_MODEL.WEIGHTS", trained, "PARTS.INSTANCES", False]
        torch.manual_seed(0)
        return configure(*NARROW, *object_model, *overrides, *opts, name=f"olaf/{name}")

    return build_config


def build_random_batch(model):
    batch = {
        "image": torch.randint(256, (2, 3, 64, 96)),
        "priors": 255 * torch.randint(2, (2, 2, 64, 96)),
    }
    return batch | {
        v: torch.randint(len(model.labels[v]), (2, 64, 96)) for v in ("parts", "objects")
    }
