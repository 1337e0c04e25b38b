"""`MODEL.WEIGHTS` in training: our checkpoints, and backbones in other formats."""

import json
import pickle
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model

from compositor_d2 import PartTrainer, UserError, get_config
from compositor_d2.checkpoint.checkpointer import SafeCheckpointer
from compositor_d2.data.formats.writing import write_classes
from compositor_d2.data.readers import open_dataset
from compositor_d2.structures.label_space import LabelSpace
from compositor_d2.utils.image_io import read_image_rgb
from tests.conftest import NARROW, QUICK, read_weights, train
from tests.engine.test_released_checkpoints import CHECKPOINT, FIXTURES

RESNET = ["MODEL.BACKBONE.NAME", "build_resnet_backbone", "MODEL.RESNETS.RES2_OUT_CHANNELS", 8]
RESNET += ["MODEL.RESNETS.WIDTH_PER_GROUP", 2]


def load_initial_model(data, directory, weights, *opts, config="tiny"):
    torch.manual_seed(1)
    opts = [*QUICK, "PARTS.DATA", data, "OUTPUT_DIR", directory, "MODEL.WEIGHTS", weights, *opts]
    return PartTrainer(get_config(config, opts)).model


@pytest.fixture(scope="module")
def extended_data(small_data, tmp_path_factory):
    """Its class list is reversed, and has a new object and part. Only the names matter here."""
    directory = shutil.copytree(small_data, tmp_path_factory.mktemp("data") / "extended")
    labels = open_dataset(small_data).labels
    objects, parts = ([x.names[0], *x.names[:0:-1]] for x in (labels.objects, labels.parts))
    write_classes(directory, LabelSpace.from_names([*objects, "cup"], [*parts, "cup/handle"]))
    return directory


@pytest.mark.parametrize("config", ["tiny", "baselines/deeplabv3plus", "baselines/semantic_fpn"])
def test_class_scores_are_kept_by_name(configure, extended_data, tmp_path, config):
    opts = [*NARROW, "MODEL.PARTS.QUERIES.PARTS", 16, "MODEL.PARTS.QUERIES.OBJECTS", 8]
    torch.manual_seed(0)
    old = build_model(configure(*opts, name=config))
    for key in old.get_class_axes():
        old.state_dict()[key].normal_()
    SafeCheckpointer(old, tmp_path).save("old")
    new = load_initial_model(extended_data, tmp_path, tmp_path / "old.pth", *opts, config=config)

    axes, old_state, new_state = new.get_class_axes(), old.state_dict(), new.state_dict()
    assert axes
    for key in new_state.keys() - {"description", *axes}:
        assert new_state[key].equal(old_state[key]), key
    for key, (level, _) in axes.items():
        old_rows, new_rows = (
            dict(zip([*model.labels[level].names, "no object"], state[key], strict=False))
            for model, state in ((old, old_state), (new, new_state))
        )
        assert len(new_rows) == len(old_rows) + 1
        assert all(new_rows[name].equal(row) for name, row in old_rows.items())


def test_a_larger_query_table_keeps_its_rows(small_data, quick_run):
    weights, key = quick_run / "model_final.pth", "head.decoder.queries.parts.weight"
    old = read_weights(weights)[key]
    model = load_initial_model(small_data, quick_run, weights, "MODEL.PARTS.QUERIES.PARTS", 40)
    assert len(model.state_dict()[key]) == 40 and model.state_dict()[key][: len(old)].equal(old)


def test_an_instance_head_can_be_dropped(small_data, quick_run):
    weights = quick_run / "model_final.pth"
    model = load_initial_model(small_data, quick_run, weights, "PARTS.INSTANCES", False)
    old = read_weights(weights)
    assert not model.instance_levels and any(key.startswith("instance_head.") for key in old)
    assert all(x.equal(old[name]) for name, x in model.named_parameters())


@pytest.mark.parametrize("name", ["folded_resnet", "lora"])
def test_a_released_model_gains_instances_and_keeps_its_input_handling(small_data, tmp_path, name):
    """A new run would not fold these norms, and would normalize `test_vit` by 0.5."""
    opts = json.loads((FIXTURES / name / "run.json").read_text())["opts"]
    opts += ["MODEL.PARTS.TIMM.FOLD_NORMS", False]
    model = load_initial_model(small_data, tmp_path, FIXTURES / name / CHECKPOINT, *opts)
    assert model.instance_levels == ("parts", "objects")
    image = torch.tensor(read_image_rgb(FIXTURES / "data/images/train/00000.jpg"))
    scores = model.eval().predict(image.permute(2, 0, 1)[None]).scores["parts"].detach()
    expected = np.load(FIXTURES / name / "expected.npz")["parts_scores"]
    np.testing.assert_allclose(scores[0, :, ::4, ::4], expected, atol=1e-4)


def test_another_config_names_the_keys_that_differ(small_data, quick_run, tmp_path):
    opts = ["MODEL.WEIGHTS", quick_run / "model_final.pth", "MODEL.PARTS.COMPOSITOR.WIDTH", 32]
    with pytest.raises(SystemExit, match=r"with:\n  MODEL.PARTS.COMPOSITOR.WIDTH 64$"):
        train(small_data, tmp_path / "run", *QUICK, *opts)


def save_model_zoo_pickle(state, path, protocol):
    arrays = {key: x.numpy() for key, x in state.items()}
    path.write_bytes(pickle.dumps({"model": arrays, "__author__": "torchvision"}, protocol))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("zip.pth", torch.save),
        ("legacy.pth", partial(torch.save, _use_new_zipfile_serialization=False)),
        ("python2.pkl", partial(save_model_zoo_pickle, protocol=2)),
        ("buffers.pkl", partial(save_model_zoo_pickle, protocol=5)),
    ],
)
def test_a_resnet_starts_from_a_backbone_file(make_model, small_data, tmp_path, name, save):
    state = make_model(*RESNET).backbone.state_dict()
    save(state, tmp_path / name)
    model = load_initial_model(small_data, tmp_path, tmp_path / name, *RESNET)
    torch.testing.assert_close(model.backbone.state_dict(), state)


def test_an_incomplete_backbone_file_is_refused(make_model, small_data, tmp_path):
    state = make_model(*RESNET).backbone.state_dict()
    torch.save({k: x for k, x in state.items() if "res5" not in k}, tmp_path / "half.pth")
    with pytest.raises(UserError, match=r"lacks \d+ tensors of this backbone"):
        load_initial_model(small_data, tmp_path, tmp_path / "half.pth", *RESNET)


class CreatesFileWhenLoaded:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["weights.pkl", "weights.pth"])
def test_a_weights_file_runs_no_code(small_data, tmp_path, name):
    content = {"model": {"weight": CreatesFileWhenLoaded(tmp_path / "created")}}
    (tmp_path / name).write_bytes(pickle.dumps(content, 2))
    with pytest.raises(UserError, match="plain values"):
        load_initial_model(small_data, tmp_path, tmp_path / name)
    assert not (tmp_path / "created").exists()
