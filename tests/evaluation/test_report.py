import json
import logging
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest
import torch

from compositor_d2.data.formats.writing import write_classes, write_sample
from compositor_d2.data.readers import open_dataset
from compositor_d2.evaluation import PartEvaluator
from compositor_d2.evaluation.report import find_confused_pairs
from compositor_d2.structures.label_space import LabelSpace
from compositor_d2.structures.predictions import Proposals
from tests.evaluation.helpers import build_instances

MARKUP_NAMES = [
    "x/<b>tête</b>",
    "x/a, b",
    "x/=1+1",
    "x/<script>alert(1)</script>",
    "x/{{ 7 * 7 }}&amp;",
]
LABELS = LabelSpace.from_names(["background", "x", "1e3"], ["background", *MARKUP_NAMES])

# Runs in the browser, after the page has loaded, and writes its results in the title.
PROBE = """<script>onload = () => document.title = JSON.stringify({
  names: [...document.querySelectorAll("#parts .classes tbody th")].map(e => e.textContent),
  bars: [...document.querySelectorAll("#parts .classes .bar i")].map(
    e => 100 * e.offsetWidth / e.parentNode.offsetWidth),
  images: [...document.images].map(e => e.naturalWidth),
  worst: [...document.querySelectorAll("#worst h3")].map(e => e.textContent),
  injected: document.querySelectorAll("b, script").length - 1,
  overflow: document.documentElement.scrollWidth > innerWidth,
})</script>"""


@pytest.fixture
def evaluator(tmp_path):
    """Has processed ten images of six stripes; in image n, the first n rows of 12 are wrong."""
    parts = np.arange(6).repeat(3)[None].repeat(12, 0)
    maps = {"parts": parts, "objects": np.digitize(parts, [1, 6])}
    ground_truth = maps | {"object_instances": np.digitize(parts, [1, 4]).astype(np.uint16)}
    objects = build_instances(np.array([2, 1, 1, 1, 0, 0])[parts], [1, 1], [0.75, 0.25])
    for n in range(10):
        write_sample(tmp_path, f"val/<i>{n}", np.zeros((12, 18, 3), np.uint8), ground_truth, LABELS)
    write_classes(tmp_path, LABELS)
    dataset = open_dataset(tmp_path)
    evaluator = PartEvaluator(dataset, "val", tmp_path)
    proposals = Proposals(torch.eye(7)[:6], torch.eye(6).bool()[:, None], torch.zeros(6))
    for n, item in enumerate(dataset.splits["val"]):
        output = {level: torch.tensor(ids) for level, ids in maps.items()}
        output["parts"][:n] = output["parts"][:n].roll(3, 1)
        evaluator.process(
            [item], [output | {"proposals": proposals, "instance_sets": {"objects": objects}}]
        )
    return evaluator


def test_the_page_is_self_contained(evaluator, tmp_path):
    evaluator.evaluate()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    sections = ["scores", "instances", "calibration", "errors", "parts", "objects", "worst"]
    assert re.findall('<section id="(.*)">', page) == sections


def test_the_page_shows_instances_and_calibration(evaluator, tmp_path):
    evaluator.evaluate()
    text = " ".join(re.sub("<[^>]*>", " ", (tmp_path / "report.html").read_text("utf-8")).split())
    # Each image has one of two instances correct, and a second prediction on the background.
    assert "object instances 50.0 100.0 50.0" in text
    assert "object instances: ECE 25.0, 20 samples" in text
    assert text.count("Ground truth, instances: 2") == text.count("Prediction, instances: 2") == 8


def test_class_names_stay_text_everywhere(evaluator, tmp_path, caplog, monkeypatch):
    logger = logging.getLogger("compositor_d2.evaluation.evaluator")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, logger.name):
        evaluator.evaluate()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    results = json.loads((tmp_path / "results.json").read_text())
    assert not re.search("<b>|<script|<i>", page)
    assert all(name in unescape(page) and name in caplog.text for name in [*MARKUP_NAMES, "1e3"])
    assert list(results["classes"]["parts"]) == ["background", *MARKUP_NAMES]


def test_an_unreadable_image_does_not_prevent_the_report(evaluator, tmp_path):
    (tmp_path / "images" / "val" / "<i>9.jpg").write_bytes(b"")
    evaluator.evaluate()
    assert (tmp_path / "report.html").is_file()


def test_confused_pairs_are_ranked_by_their_cost():
    confusion = torch.tensor([[9000, 100, 10], [0, 900, 0], [0, 0, 10]])
    first, second = find_confused_pairs(confusion, ["background", "body", "eye"])
    assert (first["target"], first["predicted"], first["pixels"]) == ("background", "eye", 10)
    assert first["cost"] == pytest.approx(100 * (10 / 9110 + 1 - 10 / 20))
    assert (second["predicted"], second["percentage"]) == ("body", pytest.approx(100 * 100 / 9110))


@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")
def test_in_a_browser(evaluator, tmp_path):
    evaluator.evaluate()
    page = tmp_path / "report.html"
    page.write_bytes(page.read_bytes() + PROBE.encode())
    flags = "--headless --no-sandbox --disable-background-networking --window-size=500,900"
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    dom = subprocess.check_output([*command, page.as_uri()], encoding="utf-8", timeout=120)
    actual = json.loads(unescape(re.search("<title>(.*?)</title>", dom)[1]))
    assert actual["names"] == ["background", *MARKUP_NAMES]
    assert actual["bars"] == pytest.approx(6 * [100 * 75 / 165], abs=2)
    assert actual["worst"] == [f"<i>{n} {100 * n / 12:.1f}% wrong" for n in range(9, 1, -1)]
    assert actual["images"] == 24 * [480]
    assert not actual["injected"] and not actual["overflow"]
