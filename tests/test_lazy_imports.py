"""Segmenting images does not import the solver that only tracking and training need."""

import subprocess
import sys


def test_image_prediction_does_not_import_scipy_optimize():
    code = "import sys, compositor_d2.inference.predict; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "compositor_d2.inference.segmenter" in modules
    assert "scipy.optimize" not in modules
