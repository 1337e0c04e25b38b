import numpy as np
import pytest

from compositor_d2 import build_train_loader
from compositor_d2.data.copy_paste import paste_objects
from compositor_d2.structures.label_space import LabelSpace

OBJECTS = LabelSpace.from_names(["background", "cat"], ["background", "cat/head"]).objects


def build_sample(ids, value):
    return {
        "image": np.full((3, 1, len(ids)), value, np.uint8),
        "objects": np.uint8([ids]).clip(0, 1),
        "object_instances": np.int16([ids]),
    }


@pytest.mark.parametrize("seed", range(3))
def test_pasted_objects_get_new_ids_and_a_large_one_is_skipped(seed):
    sample = build_sample([1, 1, 1, 0, 0, 0, 0, 0, 2, 2], 10)
    source = build_sample([0, 0, 1, 1, 2, 2, 2, 2, 2, 0], 20)
    paste_objects(sample, source, OBJECTS, np.random.default_rng(seed))
    assert sample["object_instances"].tolist() == [[1, 1, 3, 3, 0, 0, 0, 0, 2, 2]]
    assert sample["objects"].tolist() == [[1, 1, 1, 1, 0, 0, 0, 0, 1, 1]]
    assert (sample["image"] == [10, 10, 20, 20, 10, 10, 10, 10, 10, 10]).all()


def test_the_key_adds_objects_to_the_samples(configure):
    plain, pasted = (
        next(iter(build_train_loader(configure("PARTS.AUGMENT.COPY_PASTE", x)))) for x in (0, 1)
    )
    is_changed = (plain["image"] != pasted["image"]).any(1)
    assert is_changed.any() and (pasted["object_instances"][is_changed] > 0).all()
