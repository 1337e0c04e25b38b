"""Stock Detectron2 code with our models."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import load_sem_seg
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY

from compositor_d2 import Segmenter, add_compositor_config, get_config, train_model
from tests.conftest import QUICK

ROOT = Path(__file__).parents[2]

CONFLICTING_NAMES = """
import runpy, sys
from detectron2.data import DatasetCatalog
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, SEM_SEG_HEADS_REGISTRY

for registry, names in [
    (META_ARCH_REGISTRY, ["MaskFormer", "Compositor"]),
    (SEM_SEG_HEADS_REGISTRY, ["MaskFormerHead", "CompositorHead", "BasePixelDecoder"]),
    (SEM_SEG_HEADS_REGISTRY, ["MSDeformAttnPixelDecoder"]),
    (BACKBONE_REGISTRY, ["D2SwinTransformer"]),
]:
    for name in names:
        registry.register(type(name, (), {}))
for split in ("train", "val", "test"):
    DatasetCatalog.register(f"partimagenet_{split}", list)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""

# What Detectron2's demo does, in a script that never imports us.
STOCK_DEMO = """
import sys
from detectron2.config import get_cfg
from detectron2.data import MetadataCatalog
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor
from detectron2.utils.visualizer import Visualizer
from vision.fair.detectron2.demo.predictor import SIBLING

cfg = get_cfg()
cfg.merge_from_file(sys.argv[1])
cfg.merge_from_list(sys.argv[3:])
cfg.freeze()
metadata = MetadataCatalog.get(cfg.DATASETS.TEST[0])
image = read_image(sys.argv[2], "BGR")
label_map = DefaultPredictor(cfg)(image)["sem_seg"].argmax(dim=0)
Visualizer(image[:, :, ::-1], metadata).draw_sem_seg(label_map).save("drawn.png")
print([metadata.stuff_classes[i] for i in label_map.unique()])
"""


def run_python(*arguments, **options):
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True, **options)


def test_the_plugin_example_runs_beside_other_projects_names(synthetic_data, tmp_path):
    opts = ["SOLVER.MAX_ITER", 12, "OUTPUT_DIR", tmp_path, "DATALOADER.NUM_WORKERS", 0]
    printed = run_python("-c", CONFLICTING_NAMES, ROOT / "demo/plugin.py", synthetic_data, *opts)
    assert "Parts in the first val image: ['background'" in printed
    assert json.loads((tmp_path / "results.json").read_text())["objects"]["mIoU"] > 10


def test_a_stock_script_draws_objects_through_the_hook(trained, synthetic_data, tmp_path):
    (tmp_path / "demo.py").write_text(STOCK_DEMO)
    (tmp_path / "predictor.py").write_text("SIBLING = True")
    image = next(synthetic_data.glob("images/val/*"))
    opts = ["MODEL.WEIGHTS", trained, "MODEL.DEVICE", "cpu", "PARTS.TEST.SEM_SEG_LEVEL", "objects"]
    environment = os.environ | {"DETECTRON2_ENV_MODULE": "compositor_d2.hook"}
    config = ROOT / "configs/compositor/tiny.yaml"
    printed = run_python("demo.py", config, image, *opts, env=environment, cwd=tmp_path)
    result = Segmenter(trained, device="cpu")(image)
    assert str([result.object_names[i] for i in np.unique(result.objects)]) in printed
    run_python("-c", "import compositor_d2", env=environment)  # the other order of imports


def test_the_stock_predictor_returns_the_segmenters_result(trained, synthetic_data):
    image = next(synthetic_data.glob("images/val/*"))
    outputs = DefaultPredictor(get_config(trained, ["MODEL.DEVICE", "cpu"]))(
        read_image(image, "BGR")
    )
    for level, label_map in Segmenter(trained, device="cpu")(image).maps.items():
        assert (outputs[level].numpy() == label_map).mean() > 0.999
    assert (outputs["sem_seg"].argmax(0) == outputs["parts"]).all()


def test_our_keys_touch_no_others_and_survive_a_second_call():
    cfg = get_cfg()
    add_compositor_config(cfg)
    cfg.PARTS.HOLDOUT = 3
    add_compositor_config(cfg)
    assert cfg.pop("PARTS").HOLDOUT == 3 and cfg.MODEL.pop("PARTS") and cfg == get_cfg()


def test_a_missing_detectron2_names_its_package():
    script = "import sys; sys.modules['detectron2'] = None; import compositor_d2"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "conda install -c conda-forge detectron2" in result.stderr


STATE_PROBE = """
import logging, sys, warnings
import cv2, detectron2.engine, timm, torch
from detectron2.utils.file_io import PathManager

def get_state():
    filters = [x for x in warnings.filters if "PIL" in repr(x)]
    threads = torch.get_num_threads(), cv2.getNumThreads()
    return filters, threads, PathManager._enable_logging, logging.getLogger("detectron2").level

before = get_state()
import compositor_d2, compositor_d2_cli
from compositor_d2.utils.memory import tune_allocator
weights, image, data, output = sys.argv[1:]
compositor_d2.Segmenter(weights)(image)
assert get_state() == before
compositor_d2.train_model("tiny", data, output, ["SOLVER.MAX_ITER", 1, "SOLVER.IMS_PER_BATCH", 1])
assert get_state() == before and tune_allocator.cache_info().misses == 0
compositor_d2_cli.main(["check", data, "--output", output + "/check"])
assert tune_allocator.cache_info().misses == 1
"""


def test_only_the_commands_change_process_wide_state(small_data, quick_run, tmp_path):
    image = next(small_data.glob("images/val/*"))
    arguments = [quick_run / "model_final.pth", image, small_data, tmp_path / "run"]
    output = run_python("-c", STATE_PROBE, *arguments, stderr=subprocess.STDOUT)
    assert "Traceback" not in output


@pytest.mark.parametrize(("page", "index"), [("training", 0), ("plugin", 0), ("plugin", 1)])
def test_the_docs_examples_train(small_data, tmp_path, monkeypatch, page, index):
    text = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
    example = re.findall(r"```python\n(.*?)```", text, re.DOTALL)[index]
    (tmp_path / "short.yaml").write_text(get_config("tiny", [*QUICK, "SOLVER.MAX_ITER", 1]).dump())
    shutil.copytree(small_data, tmp_path / "my_data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(SEM_SEG_HEADS_REGISTRY, "_obj_map", dict(SEM_SEG_HEADS_REGISTRY))
    exec(re.sub('"tiny"|"laptop"', '"short.yaml"', example), {"__name__": "__main__"})
    (checkpoint,) = tmp_path.glob("*/model_final.pth")
    assert Segmenter(checkpoint)(next(small_data.glob("images/val/*"))).parts.shape == (128, 128)


def test_stock_registered_datasets_train_with_both_trainers(small_data, tmp_path):
    for split in ("train", "val"):
        directories = [str(small_data / kind / split) for kind in ("objects", "images")]
        DatasetCatalog.register(f"stock_{split}", partial(load_sem_seg, *directories))
        classes = ["background", "robot", "butterfly", "bird", "fish"]
        MetadataCatalog.get(f"stock_{split}").set(stuff_classes=classes, ignore_label=255)
    opts = [*QUICK, "DATASETS.TRAIN", ("stock_train",), "DATASETS.TEST", ("stock_val",)]
    train_model("tiny", output_dir=tmp_path / "ours", opts=opts)
    trainer_class = runpy.run_path(str(ROOT / "demo/plugin.py"))["Trainer"]
    trainer_class(get_config("tiny", [*opts, "OUTPUT_DIR", tmp_path / "stock"])).train()
    for name in ("ours", "stock"):
        results = json.loads((tmp_path / name / "results.json").read_text())
        part_names = [part.removeprefix("object/") for part in results["classes"]["parts"]]
        assert results["images"] == 2 and part_names == classes
