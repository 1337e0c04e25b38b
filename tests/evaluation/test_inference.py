"""`evaluate_model` with our evaluator, with stock evaluators and on stock-registered datasets."""

import json

import numpy as np
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.evaluation import COCOEvaluator, DatasetEvaluator, DatasetEvaluators
from pycocotools import mask as mask_util

from compositor_d2 import build_evaluator, get_config
from compositor_d2.data.catalog import find_split, select_data
from compositor_d2.errors import UserError
from compositor_d2.evaluation.inference import PackedMaps, evaluate_model
from compositor_d2.evaluation.stock_adapter import StockAdapter
from compositor_d2.inference.model_loading import load_model
from tests.evaluation.helpers import HEAD, LABELS, WHEEL, build_batch, build_instances


class RecordingEvaluator(DatasetEvaluator):
    def reset(self):
        self.pairs = []

    def process(self, inputs, outputs):
        self.pairs += zip(inputs, outputs, strict=True)


@pytest.fixture
def cfg(trained, synthetic_data, tmp_path):
    opts = ["MODEL.DEVICE", "cpu", "PARTS.DATA", synthetic_data, "OUTPUT_DIR", tmp_path]
    cfg = get_config(trained, [*opts, "DATALOADER.NUM_WORKERS", 0])
    select_data(cfg)
    return cfg


@pytest.fixture
def stock_name():
    yield "stock_evaluation"
    DatasetCatalog.remove("stock_evaluation")
    MetadataCatalog.remove("stock_evaluation")


def test_packed_maps_keep_their_shapes_types_and_optional_keys():
    ground_truths = [
        {"parts": np.uint8([[1, 2]])},
        {"parts": np.uint8([[3], [4]]), "object_instances": np.uint16([[65535], [7]])},
    ]
    for actual, expected in zip(
        PackedMaps.pack(ground_truths).unpack(), ground_truths, strict=True
    ):
        assert list(actual) == list(expected)
        for key, label_map in expected.items():
            np.testing.assert_array_equal(actual[key].numpy(), label_map, strict=True)


def test_other_evaluators_get_stock_outputs_and_can_be_combined_with_ours(cfg):
    model, recorder = load_model(cfg), RecordingEvaluator()
    expected = evaluate_model(cfg, model)
    assert {"instances", "part_instances"} <= set(expected) and len(expected["calibration"]) == 4
    evaluators = DatasetEvaluators([recorder, build_evaluator(cfg, cfg.DATASETS.TEST[0])])
    assert json.dumps(evaluate_model(cfg, model, evaluators)) == json.dumps(expected)
    assert len(recorder.pairs) == 7
    for item, output in recorder.pairs:
        assert output["instances"].image_size == (item["height"], item["width"])
        assert output["sem_seg"].argmax(0).equal(output["parts"])
    with pytest.raises(UserError, match="2 evaluators for 1"):
        evaluate_model(cfg, model, [recorder, recorder])


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_the_coco_evaluator_reports_our_average_precision(cfg, stock_name, tmp_path):
    """On a stock-registered copy of the split, whose categories are the objects and their parts."""
    dataset, split = find_split(cfg.DATASETS.TEST[0])
    labels, categories, images, annotations = dataset.labels, [], [], []
    for level, offset in (("objects", 100), ("parts", 0)):
        for class_id, name in enumerate(labels[level].names[1:], 1):
            parent = name.rpartition("/")[0]
            categories.append({"id": offset + class_id, "name": name, "supercategory": parent})
    for image_id, item in enumerate(dataset.records(split), 50):
        maps = item["masks"].read(labels, instances=True)
        height, width = maps["parts"].shape
        images.append(
            {"id": image_id, "file_name": item["file_name"], "height": height, "width": width}
        )
        for level, offset in (("objects", 100), ("parts", 0)):
            ids = maps[f"{level[:-1]}_instances"]
            for mask in (ids == i for i in np.unique(ids[ids > 0])):
                rle = mask_util.encode(np.asfortranarray(mask, np.uint8))
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": image_id,
                        "category_id": offset + int(maps[level][mask][0]),
                        "segmentation": rle | {"counts": rle["counts"].decode()},
                        "bbox": mask_util.toBbox(rle).tolist(),
                        "area": int(mask.sum()),
                        "iscrowd": 0,
                    }
                )
    document = {"info": {}, "categories": categories, "images": images, "annotations": annotations}
    (tmp_path / "coco.json").write_text(json.dumps(document))
    register_coco_instances(stock_name, {}, str(tmp_path / "coco.json"), "")
    cfg.DATASETS.TEST = (stock_name,)

    stock = COCOEvaluator(stock_name, ("segm",), output_dir=str(tmp_path), use_fast_impl=False)
    evaluators = DatasetEvaluators([build_evaluator(cfg, stock_name), stock])
    metrics = evaluate_model(cfg, load_model(cfg), evaluators)["segm"]
    classes = json.loads((tmp_path / "results.json").read_text())["classes"]
    rows = {name: row for level in classes.values() for name, row in level.items()}
    expected = {name: row["AP"] for name, row in rows.items() if row["AP"] is not None}
    assert {name: metrics[f"AP-{name}"] for name in expected} == pytest.approx(expected)
    assert max(expected.values()) > 30


def test_class_ids_are_translated_to_the_metadata_by_name(stock_name):
    DatasetCatalog.register(stock_name, lambda: [{"file_name": "0.jpg", "image_id": 17}])
    stuff_classes = ["door", "wheel", "cat/tail", "head", "unlabeled"]
    MetadataCatalog.get(stock_name).set(stuff_classes=stuff_classes, thing_classes=["wheel", "cat"])
    inputs, outputs = build_batch([[[0, 0, 0]]], [[[HEAD, WHEEL, 0]]])
    outputs[0]["instance_sets"] = {
        "objects": build_instances([[1, 2, 0]], [1, 2]),
        "parts": build_instances([[1, 2, 0]], [HEAD, WHEEL]),
    }
    adapter = StockAdapter(recorder := RecordingEvaluator(), stock_name, LABELS, "parts")
    adapter.reset()
    adapter.process(inputs, outputs)
    [(item, output)] = recorder.pairs
    assert item["image_id"] == 17 and output["sem_seg"].argmax(0).tolist() == [[3, 1, 4]]
    assert output["instances"].pred_classes.tolist() == [1, 0]
    assert output["instances"].pred_masks.tolist() == [[[1, 0, 0]], [[0, 1, 0]]]
