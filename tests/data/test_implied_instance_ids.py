"""The object instances that a category mask's parts imply."""

import numpy as np

from compositor_d2.data.copy_paste import paste_objects
from compositor_d2.data.readers import open_dataset

from .exports import draw_parts, write_file, write_voc


def test_a_pasted_object_is_a_new_instance(tmp_path):
    write_voc(tmp_path, train=[0])
    write_file(tmp_path / "SegmentationObject/0.png", draw_parts(0))
    dataset = open_dataset(tmp_path)
    maps = dataset.splits["train"][0]["masks"].read(dataset.labels, instances=True)
    maps = {"objects": maps["objects"], "object_instances": maps["object_instances"].view(np.int16)}
    height = len(maps["objects"])
    sample = {key: np.pad(x, [(0, 3 * height), (0, 0)]) for key, x in maps.items()}
    source = {key: x[::-1].copy() for key, x in sample.items()}
    paste_objects(sample, source, dataset.labels.objects, np.random.default_rng(0))
    original, pasted = (set(x.flat) - {0} for x in np.split(sample["object_instances"], 2))
    assert len(original) == len(pasted) > 0 and not original & pasted
