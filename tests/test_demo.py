import runpy
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from compositor_d2 import Segmenter
from compositor_d2.inference.video import write_video
from compositor_d2.utils.image_io import read_image_rgb

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run_demo(trained, tmp_path, monkeypatch):
    def run_script(*arguments):
        arguments = [*arguments, "--output", tmp_path / "out", "--opts", "MODEL.WEIGHTS", trained]
        monkeypatch.setattr(sys, "argv", ["demo.py", *map(str, arguments)])
        runpy.run_path(str(ROOT / "demo/demo.py"), run_name="__main__")
        return tmp_path / "out"

    return run_script


@pytest.mark.parametrize("config", [[], ["--config-file", ROOT / "configs/compositor/tiny.yaml"]])
def test_the_demo_segments_a_pattern_and_keeps_edited_maps(
    run_demo, trained, synthetic_data, config
):
    pattern = synthetic_data / "images/val/0000[01].jpg"
    output = run_demo("--input", pattern, *config)
    assert len(list(output.glob("overlay/*.jpg"))) == 2
    expected = Segmenter(trained)(pattern.with_name("00000.jpg")).parts
    assert np.array_equal(Image.open(output / "parts/00000.png"), expected)
    (output / "parts/00000.png").write_text("corrected")
    with pytest.raises(SystemExit, match=r"00000\.png exists"):
        run_demo("--input", pattern, *config)


def test_the_demo_shows_tracked_camera_frames(
    run_demo, trained, synthetic_data, tmp_path, monkeypatch
):
    from matplotlib import pyplot

    images = sorted(synthetic_data.glob("images/val/*"))[:3]
    write_video(tmp_path / "clip.mp4", map(read_image_rgb, images), 10)
    capture_class = cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: capture_class(str(tmp_path / "clip.mp4")))
    pyplot.switch_backend("agg")
    run_demo("--webcam")
    *_, last = Segmenter(trained).segment_video(0)
    assert len(last.track_ids) > 0
    assert np.array_equal(pyplot.gca().images[0].get_array(), last.overlay(fixed_size=True))
    pyplot.close("all")
