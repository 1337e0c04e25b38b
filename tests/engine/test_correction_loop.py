"""Predict, correct the COCO output, add the batch, and fine-tune."""

import json
import shutil

from compositor_d2 import Segmenter
from compositor_d2.data.datasets.synthetic import write_synthetic_dataset
from compositor_d2_cli import main
from tests.conftest import train
from tests.engine.test_training import read_results


def add_class(coco, name):
    """Draw a square of a new class, as a person would in a labeling tool."""
    category_id, annotation_id = (
        1 + max(x["id"] for x in coco[key]) for key in ("categories", "annotations")
    )
    coco["categories"].append({"id": category_id, "name": name})
    annotation = {"id": annotation_id, "category_id": category_id, "iscrowd": 0}
    square = [2, 2, 22, 2, 22, 22, 2, 22]
    coco["annotations"].append(
        annotation | {"image_id": coco["images"][0]["id"], "segmentation": [square]}
    )


def test_fine_tuning_with_a_new_class_starts_at_the_old_accuracy(synthetic_data, trained, tmp_path):
    source = write_synthetic_dataset(tmp_path / "source", train=4, val=0, seed=7) / "images/train"
    arguments = [source, "--output", tmp_path / "proposals", "--weights", trained, "--coco"]
    main(["predict", *map(str, arguments)])
    coco = json.loads((tmp_path / "proposals/annotations.json").read_text())
    add_class(coco, "apple/stem")
    for item in (*coco["categories"], *coco["annotations"]):  # a tool assigns its own class ids
        key = "category_id" if "category_id" in item else "id"
        item[key] = 100 - item[key]
    coco["categories"].reverse()
    batch = shutil.copytree(source, tmp_path / "batch/train").parent
    (batch / "train/annotations.json").write_text(json.dumps(coco))

    # With the batch first, the merged class ids differ from the checkpoint's.
    opts = ["MODEL.WEIGHTS", trained, "SEED", 3, "SOLVER.MAX_ITER", 1, "SOLVER.BASE_LR", 1e-6]
    path = train(batch, tmp_path / "round_2", *opts, flags=["--data", synthetic_data])

    old_labels, new_labels = Segmenter(trained).labels, Segmenter(path).labels
    assert "train: 52 images" in (path.parent / "log.txt").read_text()
    old, new = read_results(trained.parent), read_results(path.parent)
    for level, added in {"parts": "apple/stem", "objects": "apple"}.items():
        old_names, new_names = old_labels[level].names, new_labels[level].names
        assert sorted(new_names) == sorted([*old_names, added])
        assert new_names[: len(old_names)] != old_names
        assert old[level]["mIoU"] > 30 and abs(new[level]["mIoU"] - old[level]["mIoU"]) < 2
