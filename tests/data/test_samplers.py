"""The resumable samplers."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest

from compositor_d2 import build_train_loader
from compositor_d2.data.catalog import find_split
from compositor_d2.data.samplers import ResumableBatchSampler, ShuffledEpochs


@pytest.mark.parametrize("seed", range(4))
def test_an_index_recurs_by_its_repeat_factor_from_any_position(seed):
    factors = np.random.default_rng(seed).uniform(1, 4, 9)
    length = round(factors.sum())
    epochs = ShuffledEpochs(factors, seed)
    stream = [epochs[position] for position in range(400 * length)]
    assert np.bincount(stream) / 400 == pytest.approx(factors * length / factors.sum(), abs=0.1)
    assert [ShuffledEpochs(factors, seed)[i] for i in (999, 5)] == [stream[999], stream[5]]


def test_the_processes_partition_each_batch():
    shards = [list(islice(ResumableBatchSampler(6, rank, 3, 10), 2)) for rank in range(3)]
    assert np.sort(np.hstack(shards)).tolist() == [list(range(60, 66)), list(range(66, 72))]


def test_images_of_rare_classes_are_repeated(configure):
    opts = ["DATALOADER.SAMPLER_TRAIN", "RepeatFactorTrainingSampler"]
    cfg = configure(*opts, "DATALOADER.REPEAT_THRESHOLD", 4)
    samples, (dataset, _) = build_train_loader(cfg).dataset, find_split(cfg.DATASETS.TRAIN[0])
    classes = [
        {
            (level, i)
            for level, x in item["masks"].read(dataset.labels).items()
            for i in np.unique(x)
        }
        for item in dataset.records("train")
    ]
    counts = Counter(name for names in classes for name in names)
    void = {(level, dataset.labels[level].void) for level in ("parts", "objects")}
    rarest = [min(counts[name] for name in names - void) / len(classes) for names in classes]
    assert samples.indices.repeat_factors == pytest.approx(np.sqrt(4 / np.array(rarest)))


def test_loader_workers_start_where_there_is_no_setpgrp(configure, monkeypatch):
    monkeypatch.delattr("os.setpgrp", raising=False)
    batches = [
        next(iter(build_train_loader(configure("DATALOADER.NUM_WORKERS", n)))) for n in (0, 1)
    ]
    assert batches[0]["image"].equal(batches[1]["image"])
