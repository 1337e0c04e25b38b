"""Detectron2's catalogs, in both directions."""

import numpy as np
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import load_sem_seg, register_coco_instances

from compositor_d2 import get_config, register_part_dataset
from compositor_d2.data.catalog import find_split, select_data
from compositor_d2.errors import UserError
from compositor_d2_cli import main
from tests.data.exports import (
    HEIGHT,
    NAMES,
    WIDTH,
    assert_has_scene,
    draw_parts,
    get_indices,
    read_first_maps,
    write_coco,
    write_masks,
)


@pytest.fixture
def name():
    yield "toys"
    for catalog in (DatasetCatalog, MetadataCatalog):
        for key in [key for key in catalog if key.startswith("toys")]:
            catalog.remove(key)


def register_coco(name, root):
    write_coco(root, [0, 1])
    register_coco_instances(name, {}, root / "result.json", str(root))


def register_semantic_masks(name, root):
    """The classes have no background, and 0 is ignored."""
    write_masks(root, [0, 1])
    directories = str(root / "parts/train"), str(root / "images/train")
    DatasetCatalog.register(name, lambda: load_sem_seg(*directories, image_ext="png"))
    MetadataCatalog.get(name).set(stuff_classes=["unlabeled", *NAMES], ignore_label=0)


def test_register_coco_instances_keeps_supercategories_and_instances(name, tmp_path):
    register_coco(name, tmp_path)
    dataset, split = find_split(name)
    assert_has_scene(dataset, **{split: [0, 1]})
    assert dataset.labels.parts.names == ("background", "toy/body", "toy/foot")
    assert dataset.get_statistics(split).instance_counts["parts"].tolist() == [0, 2, 2]
    assert find_split(name)[0] is dataset and "annotations" in DatasetCatalog.get(name)[0]


def test_load_sem_seg_honors_ignore_label(name, tmp_path):
    register_semantic_masks(name, tmp_path)
    dataset, split = find_split(name)
    names = np.array([*dataset.labels.parts.names, "ignored"])
    expected = np.array(["ignored", "object/body", "object/foot"])[draw_parts(0)]
    assert (names[read_first_maps(dataset, split)["parts"]] == expected).all()


@pytest.mark.parametrize("register", [register_coco, register_semantic_masks])
def test_stock_datasets_train_and_evaluate(name, tmp_path, register):
    register(name, tmp_path / "data")
    options = f"""DATASETS.TRAIN ('{name}',) DATASETS.TEST ('{name}',) SOLVER.MAX_ITER 1
        SOLVER.IMS_PER_BATCH 2 MODEL.DEVICE cpu MODEL.PARTS.TIMM.PRETRAINED False"""
    main(
        [
            "train",
            "--config-file",
            "tiny",
            "PARTS.DATA",
            "",
            *options.split(),
            "OUTPUT_DIR",
            str(tmp_path / "run"),
        ]
    )
    assert "/foot" in next((tmp_path / "run").rglob("results.json")).read_text()


def test_unusable_names_are_refused(name):
    with pytest.raises(UserError, match="'toys' in DATASETS is not registered"):
        find_split(name)
    DatasetCatalog.register(name, lambda: [{"file_name": "a.png"}])
    with pytest.raises(UserError, match="has no labels"):
        find_split(name)


def test_our_dataset_dicts_have_the_standard_fields(name, tmp_path):
    register_part_dataset(name, write_masks(tmp_path, [0]))
    [entry] = DatasetCatalog.get(f"{name}_train")
    assert (entry["height"], entry["width"]) == (HEIGHT, WIDTH)
    assert entry["sem_seg_file_name"] == str(tmp_path / "parts/train/0.png")
    assert MetadataCatalog.get(f"{name}_train").ignore_label == 255


def test_select_data_merges_sources_and_picks_the_test_split(tmp_path):
    first = write_masks(write_masks(tmp_path / "a", [0]), [1], "testset")
    cfg = get_config("tiny")
    cfg.PARTS.DATA = [str(first), str(write_coco(tmp_path / "b", [2]))]
    select_data(cfg, "testset")
    assert cfg.DATASETS.TEST == ("compositor_d2/a+b_test",)
    assert get_indices(find_split(cfg.DATASETS.TRAIN[0])[0]) == {"train": [0, 2], "test": [1]}
    with pytest.raises(UserError, match="no split 'hard'"):
        select_data(cfg, "hard")
