"""Priors in training: the mapper, the cache and external files."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from PIL import Image

from compositor_d2 import (
    Segmenter,
    UserError,
    get_config,
)
from compositor_d2.data.catalog import find_split, select_data
from compositor_d2.data.datasets.synthetic import write_synthetic_dataset
from compositor_d2.olaf.external_priors import ExternalPriors, read_prior
from compositor_d2.olaf.mapper import OLAFMapper, perturb_mask
from compositor_d2.olaf.prior_cache import PriorCache, fill_prior_cache
from compositor_d2.utils.image_io import read_image_rgb
from compositor_d2_cli import main
from tests.conftest import NARROW, train
from tests.olaf.conftest import OLAF


def get_train_records(cfg):
    dataset, split = find_split(cfg.DATASETS.TRAIN[0])
    return dataset.records(split)


@pytest.mark.parametrize("external", [[], ["foreground", "edges"]])
def test_priors_stay_aligned_under_every_augmentation(
    configure_olaf, synthetic_data, tmp_path, external
):
    """Priors that equal the ground truth must still equal it after the transform."""
    opts = [f"{OLAF}.GIVEN", external, "PARTS.PRIORS.FOLDER", tmp_path, "PARTS.PRIORS.NOISE", 0]
    cfg = configure_olaf(*opts, "PARTS.PRIORS.CACHE", tmp_path, "PARTS.AUGMENT.ROTATION", 40)
    records = get_train_records(cfg)
    for record in records:
        objects = np.asarray(Image.open(synthetic_data / f"objects/train/{record['image_id']}.png"))
        priors = {"foreground": objects > 0, "edges": objects == 1}
        PriorCache(tmp_path).write(record["file_name"], np.stack(list(priors.values())))
        for name, mask in priors.items():
            (tmp_path / name / "train").mkdir(parents=True, exist_ok=True)
            Image.fromarray(mask).save(tmp_path / name / f"train/{record['image_id']}.png")
    mapper = OLAFMapper(cfg)
    for seed, record in enumerate(records):
        sample = mapper(record, np.random.default_rng(seed))
        objects, void = sample["objects"], mapper.labels.objects.void
        assert torch.equal(sample["priors"][0], 255 * ((objects > 0) & (objects < void)).byte())
        assert torch.equal(sample["priors"][1], 255 * (objects == 1).byte())


def test_only_a_foreground_with_high_iou_is_perturbed(configure_olaf, synthetic_data, tmp_path):
    cfg = configure_olaf(
        "PARTS.PRIORS.CACHE", tmp_path, "PARTS.PRIORS.NOISE", 1, f"{OLAF}.EDGES", False
    )
    mapper, record = OLAFMapper(cfg), get_train_records(cfg)[0]
    ground_truth = record["masks"].read(mapper.labels)["objects"] > 0
    changed = []
    for foreground in (ground_truth, np.roll(ground_truth, 12, 1)):
        mapper.cache.write(record["file_name"], foreground[None])
        samples = []
        for mapper.noise_probability in (0, 1):
            samples.append(mapper(record, np.random.default_rng(0))["priors"])
        changed.append(not torch.equal(*samples))
    assert changed == [True, False]


def test_perturbation_lowers_the_iou_without_bias():
    mask = cv2.circle(np.zeros((120, 160), np.uint8), (60, 50), 35, 255, -1)
    perturbed = (
        np.stack([perturb_mask(mask, np.random.default_rng(seed)) for seed in range(200)]) > 0
    )
    ious = (perturbed & (mask > 0)).sum((1, 2)) / (perturbed | (mask > 0)).sum((1, 2))
    assert 0.6 < ious.mean() < 0.9 and ((perturbed.mean(0) > 0.5) == (mask > 0)).mean() > 0.995


def test_cached_priors_equal_those_of_inference_and_are_never_stale(
    configure_olaf, synthetic_data, tmp_path
):
    data = shutil.copytree(synthetic_data, tmp_path / "data")
    cfg = configure_olaf("PARTS.DATA", data, "INPUT.MIN_SIZE_TEST", 128, "INPUT.MAX_SIZE_TEST", 128)
    model = build_model(cfg).eval()
    first, second = (str(file) for file in sorted(data.glob("images/train/*"))[:2])

    def read_cached(image):
        return np.stack(fill_prior_cache(cfg, model).read(image, 2))

    with torch.no_grad():
        inference_inputs = model._test_inputs(
            torch.from_numpy(read_image_rgb(first)).permute(2, 0, 1)[None]
        )
    assert (
        np.array_equal(read_cached(first), inference_inputs["priors"][0])
        and inference_inputs["priors"].any()
    )
    assert not np.array_equal(read_cached(first), read_cached(second))
    shutil.copy2(second, first)
    assert np.array_equal(read_cached(first), read_cached(second))
    model.object_model.model.head.readers["objects"].classifier.bias[0] += 1000  # all background
    assert not read_cached(first)[0].any()


def test_external_prior_is_read_in_training_and_inference(trained, synthetic_data, tmp_path):
    data = shutil.copytree(synthetic_data, tmp_path / "data")
    opts = [*NARROW, "SOLVER.MAX_ITER", 1, "MODEL.PARTS.OBJECT_MODEL.WEIGHTS", trained]
    opts += [f"{OLAF}.GIVEN", "['depth']"]
    with pytest.raises(SystemExit, match=r"depth.train.*reads its 'depth' channel"):
        train(data, tmp_path / "run", *opts, config="olaf/unet")
    depth = np.linspace(0, 65535, 64 * 64).astype(np.uint16).reshape(64, 64)
    for image in data.glob("images/*/*"):
        (data / "depth" / image.parent.name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(depth).save(data / "depth" / image.parent.name / f"{image.stem}.png")
    weights = train(data, tmp_path / "run", *opts, config="olaf/unet")

    segmenter, recorded = Segmenter(weights, device="cpu"), []
    segmenter.model.stem.register_forward_pre_hook(lambda _, inputs: recorded.append(inputs[1]))
    result = segmenter(image, {"depth": depth})
    assert recorded[0].shape[1] == 6 and result.image.shape == (128, 128, 3)
    np.testing.assert_allclose(recorded[0][0, 5], depth / 65535, atol=0.005)
    assert np.array_equal(segmenter([image], [{"depth": depth}])[0].parts, result.parts)
    with pytest.raises(UserError, match="takes the priors"):
        segmenter(image)
    arguments = ["predict", data / "images", "--weights", weights, "--output", tmp_path / "out"]
    main([str(x) for x in [*arguments, "--opts", "PARTS.PRIORS.FOLDER", data]])
    saved = tmp_path / "out/parts" / image.parent.name / f"{image.stem}.png"
    assert (np.asarray(Image.open(saved)) == result.parts).mean() > 0.99


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "I;16", "zero and one"])
@pytest.mark.parametrize("name", ["foreground", "edges"])
def test_mask_is_read_the_same_in_every_image_mode(tmp_path, name, mode):
    mask = np.random.default_rng(0).random((20, 30)) < 0.3
    image = Image.fromarray(
        mask * {"I;16": np.uint16(65535), "zero and one": np.uint8(1)}.get(mode, np.uint8(255))
    )
    (image.convert(mode) if len(mode) < 5 and mode != "I;16" else image).save(tmp_path / "x.png")
    assert np.array_equal(read_prior(name, tmp_path / "x.png", (20, 30)), 255 * mask)
    with pytest.raises(UserError, match="upright image"):
        read_prior(name, tmp_path / "x.png", (30, 20))


def test_cache_of_format_1_is_still_used(tmp_path, monkeypatch):
    fixtures = Path(__file__).parents[1] / "fixtures" / "format_1"
    shutil.copytree(fixtures / "priors", tmp_path / "priors")
    monkeypatch.setattr("compositor_d2.olaf.prior_cache.get_cache_directory", lambda: tmp_path)
    checkpoint_path = fixtures / "olaf" / "model_0000059.pth"
    cfg = get_config(checkpoint_path, ["PARTS.DATA", fixtures / "data"])
    select_data(cfg)
    model = Segmenter(checkpoint_path, device="cpu").model
    monkeypatch.setattr(model, "compute_priors", lambda _: pytest.fail("cache miss"))
    model.prepare_training(cfg)
    assert [Path(cfg.PARTS.PRIORS.CACHE)] == list((tmp_path / "priors").iterdir())


@pytest.mark.parametrize("holdout", [0, 4])
def test_evaluated_images_get_the_external_priors_of_their_own_split(
    configure_olaf, synthetic_data, tmp_path, holdout
):
    """train and val have equal stems here, and a held-out image stays in train."""
    shutil.copytree(synthetic_data / "objects", tmp_path / "depth")
    opts = [f"{OLAF}.GIVEN", ["depth"], "PARTS.PRIORS.FOLDER", tmp_path, "PARTS.HOLDOUT", holdout]
    cfg = configure_olaf(*opts)
    files = ExternalPriors.from_config(cfg).find_dataset_files(cfg.DATASETS.TEST[0])
    assert files
    for image_path, priors in files.items():
        relative_path = Path(image_path).relative_to(synthetic_data / "images")
        assert priors == {"depth": tmp_path / "depth" / relative_path.with_suffix(".png")}


def test_merged_datasets_with_equal_stems_keep_their_own_external_priors(configure_olaf, tmp_path):
    directories = [tmp_path / "first", tmp_path / "second"]
    for directory in directories:
        write_synthetic_dataset(directory, train=2, val=1)
        shutil.copytree(directory / "objects", directory / "depth")
    cfg = configure_olaf(f"{OLAF}.GIVEN", ["depth"])
    cfg.PARTS.DATA = list(map(str, directories))
    select_data(cfg)
    files = ExternalPriors.from_config(cfg).find_dataset_files(cfg.DATASETS.TRAIN[0])
    assert len(files) == 4
    for image_path, priors in files.items():
        path = Path(image_path)
        assert priors["depth"] == path.parents[2] / "depth" / "train" / f"{path.stem}.png"
