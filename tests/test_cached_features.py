import runpy
from pathlib import Path

import pytest
import torch

from compositor_d2 import UserError
from compositor_d2.modeling import TimmPartBackbone

SCRIPT = Path(__file__).parents[1] / "benchmarks/cached_features.py"


def test_a_frozen_backbone_runs_once_for_each_input(make_model, tmp_path, monkeypatch):
    monkeypatch.setattr(TimmPartBackbone, "forward", TimmPartBackbone.forward)  # to restore it
    backbone = make_model("MODEL.PARTS.TIMM.FROZEN", True).backbone.eval()
    images = torch.randn(2, 1, 3, 64, 64)
    expected = [backbone(x) for x in images]
    runpy.run_path(str(SCRIPT))["install_cache"](tmp_path / "cache")
    torch.testing.assert_close([backbone(x) for x in images], expected, atol=0, rtol=0)
    monkeypatch.setattr(backbone.network, "forward_intermediates", None)
    torch.testing.assert_close([backbone(x) for x in images], expected, atol=1e-4, rtol=1e-3)
    with pytest.raises(UserError, match="FROZEN"):
        make_model().backbone(images[0])
