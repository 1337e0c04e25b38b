from itertools import islice

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, build_detection_train_loader

from compositor_d2 import build_train_loader
from compositor_d2.data.mapper import LargeScaleJitterMapper
from compositor_d2.data.transforms import LargeScaleJitter
from compositor_d2.structures.instances import INSTANCE_KEYS
from compositor_d2.structures.label_space import LabelSpace


def test_without_jitter_an_image_of_the_crops_size_is_unchanged():
    rng = np.random.default_rng(0)
    source = rng.integers(256, size=(30, 50, 3), dtype=np.uint8)
    jitter = LargeScaleJitter((30, 50), flip=True)
    transforms = [jitter.sample_transform(source.shape, rng) for _ in range(8)]
    assert {transform.mirrors for transform in transforms} == {False, True}
    for transform in transforms:
        expected = source[:, ::-1] if transform.mirrors else source
        assert (transform.apply_image(source) == expected).all()
        assert (transform.apply_segmentation(source[..., 0].copy(), 7) == expected[..., 0]).all()


@pytest.mark.parametrize("size", [(40, 60), (400, 90), (1200, 1600)])
def test_labels_stay_on_their_pixels_and_padding_is_void(size):
    rng = np.random.default_rng(0)
    ids = rng.integers(2, size=(4, 5)).repeat(size[0] // 4, 0).repeat(size[1] // 5, 1)
    source = np.uint8(255 * ids)[..., None].repeat(3, 2)
    jitter = LargeScaleJitter((96, 128), scale=(0.5, 2.0), stretch=1.3, rotation=30, flip=True)
    for _ in range(10):
        transform = jitter.sample_transform(size, rng)
        image, labels = (
            transform.apply_image(source),
            transform.apply_segmentation(np.int16(300 * ids), 301),
        )
        inside = labels != 301
        assert set(np.unique(labels)) <= {0, 300, 301}
        assert ((image[..., 0] > 124) == (labels == 300))[inside].mean() > 0.97
        assert inside.all() or np.median(image[~inside], axis=0).tolist() == [124, 116, 104]


def test_flips_swap_left_and_right(tmp_path):
    labels = LabelSpace.from_names(
        ["background", "car"], ["car/left door", "car/right door", "background"]
    )

    class Doors:
        def read(self, labels):
            return {"parts": np.uint8([[0, 0, 2, 3, 1]]), "objects": np.uint8([[1, 1, 0, 2, 1]])}

    mapper = LargeScaleJitterMapper(labels=labels, jitter=LargeScaleJitter((1, 5), flip=True))
    record = {"file_name": np.zeros((1, 5, 3), np.uint8), "masks": Doors()}
    rows = {tuple(mapper(record, np.random.default_rng(i))["parts"][0].tolist()) for i in range(9)}
    assert rows == {(0, 0, 2, 3, 1), (0, 3, 2, 1, 1)}


def test_a_batch_depends_only_on_the_seed_and_the_iteration(configure):
    def load_images(count, *opts, start=0):
        return [
            batch["image"] for batch in islice(build_train_loader(configure(*opts), start), count)
        ]

    assert torch.equal(load_images(8)[7], load_images(1, start=7)[0])
    assert not torch.equal(load_images(1)[0], load_images(1, "SEED", 1)[0])


def test_an_epoch_shows_every_image_once(configure):
    plain = ["PARTS.AUGMENT.SCALE", (1.0, 1.0), "INPUT.RANDOM_FLIP", "none"]
    batches = [batch["image"] for batch in islice(build_train_loader(configure(*plain)), 12)]
    first, second = torch.cat(batches[:6]), torch.cat(batches[6:])
    assert len(first.unique(dim=0)) == 48 and not torch.equal(first, second)
    assert torch.equal(first.unique(dim=0), second.unique(dim=0))


def test_a_held_out_slice_is_never_trained_on(configure):
    cfg = configure("PARTS.HOLDOUT", 4)
    train, held_out = (
        {record["file_name"] for record in DatasetCatalog.get(names[0])}
        for names in (cfg.DATASETS.TRAIN, cfg.DATASETS.TEST)
    )
    assert (len(train), len(held_out), len(train | held_out)) == (36, 12, 48)
    assert all("/train/" in name for name in held_out)


def test_the_mapper_serves_the_stock_loader(configure, make_model):
    cfg = configure("DATALOADER.NUM_WORKERS", 0, "DATALOADER.ASPECT_RATIO_GROUPING", False)
    loader = build_detection_train_loader(cfg, mapper=LargeScaleJitterMapper(cfg))
    assert make_model()(next(iter(loader)))["loss_parts"].isfinite()


@pytest.mark.parametrize("seed", range(4))
def test_a_transform_takes_each_label_from_where_its_matrix_points(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(5, 60, 2)
    ids = np.arange(height * width, dtype=np.int16).reshape(height, width)
    jitter = LargeScaleJitter((24, 36), scale=(0.5, 2.0), stretch=1.5, rotation=40, flip=True)
    transform = jitter.sample_transform(ids.shape, rng)
    matrix = transform.matrix
    for (y, x), actual in np.ndenumerate(transform.apply_segmentation(ids, 9999)):
        center = np.array([(x + 0.5) / 36, (y + 0.5) / 24])
        source = np.linalg.solve(matrix[:, :2], center - matrix[:, 2]) * (width, height)
        if abs(source - source.round()).min() > 0.01:  # not on the line between two pixels
            column, row = np.floor(source).astype(int)
            is_inside = 0 <= row < height and 0 <= column < width
            assert actual == (ids[row, column] if is_inside else 9999)


def test_instance_ids_stay_on_their_classes(configure):
    batch = next(iter(build_train_loader(configure("PARTS.AUGMENT.ROTATION", 30))))
    for level, key in INSTANCE_KEYS.items():
        for ids, classes in zip(batch[key], batch[level], strict=True):
            pairs = torch.stack([ids, classes])[:, ids > 0].unique(dim=1)
            assert len(pairs[0].unique()) == pairs.shape[1] > 0 and (pairs[1] > 0).all()
    assert "object_instances" not in next(
        iter(build_train_loader(configure("PARTS.INSTANCES", False)))
    )
