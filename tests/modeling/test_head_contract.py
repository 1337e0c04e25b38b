"""What every head declares: loss normalizers and class-dependent tensors."""

import pytest
import torch
from detectron2.modeling import build_model

from compositor_d2 import build_train_loader
from compositor_d2.checkpoint.fine_tuning import load_for_fine_tuning
from compositor_d2.config.loading import CONFIG_DIRECTORY
from compositor_d2.modeling.meta_arch.model_spec import resolve_model_spec
from compositor_d2.modeling.meta_arch.part_segmentor import PartSegmentor
from compositor_d2.structures.label_space import LabelSpace
from tests.conftest import NARROW

BASELINES = sorted({path.stem for path in CONFIG_DIRECTORY.glob("baselines/*.yaml")} - {"base"})


@pytest.fixture(params=[*(f"baselines/{name}" for name in BASELINES), "tiny", "laptop"])
def cfg(request, configure, trained):
    opts = ["MODEL.PARTS.OBJECT_MODEL.WEIGHTS", trained, "MODEL.PARTS.DENSE.DROPOUT", 0]
    opts += ["PARTS.PRECISION", "fp32", "SOLVER.IMS_PER_BATCH", 4, "DATALOADER.NUM_WORKERS", 0]
    opts += ["PARTS.INSTANCES", request.param == "laptop"]
    return configure(*NARROW, *opts, name=request.param)


def test_mean_over_micro_batches_equals_the_whole_batch(cfg):
    torch.manual_seed(0)
    model = build_model(cfg)
    for module in model.modules():
        module.training &= not isinstance(module, torch.nn.BatchNorm2d)
    batch = next(iter(build_train_loader(cfg)))
    for level in ("parts", "objects"):  # so that the halves have unequal counts
        batch[level][0] = batch[level][1, 40:] = model.labels[level].void
    parameters = [x for x in model.parameters() if x.requires_grad]

    def compute_losses_and_gradient(batch):
        losses = torch.stack(list(model.losses(batch).values()))
        gradients = torch.autograd.grad(losses.sum(), parameters)
        return losses.detach(), torch.cat([x.flatten() for x in gradients])

    expected_losses, expected_gradient = compute_losses_and_gradient(batch)
    batch = model.add_loss_normalizers(batch)
    halves = [
        compute_losses_and_gradient({key: x[rows] for key, x in batch.items()})
        for rows in (slice(0, 2), slice(2, 4))
    ]
    losses, gradient = (sum(values) / 2 for values in zip(*halves, strict=True))
    torch.testing.assert_close(losses, expected_losses, rtol=1e-4, atol=0)
    assert (gradient - expected_gradient).norm() < 1e-3 * expected_gradient.norm()


def test_class_axes_grow_with_the_label_space_and_carry_over_by_name(cfg, monkeypatch):
    monkeypatch.setattr(PartSegmentor, "needs_object_model", lambda _: False)
    spec = resolve_model_spec(cfg)
    objects, parts = ["background", "cat"], ["background", "cat/head", "cat/tail"]
    label_spaces = [
        LabelSpace.from_names(objects, parts),
        LabelSpace.from_names(["dog", *objects], ["dog/ear", "dog/leg", *parts]),
    ]
    small, large = (
        PartSegmentor(**PartSegmentor.arguments(spec._replace(labels=x))) for x in label_spaces
    )
    small_state, large_state = (x.head.state_dict(prefix="head.") for x in (small, large))
    growth = {
        key: [b - a for a, b in zip(x.shape, large_state[key].shape, strict=True)]
        for key, x in small_state.items()
    }
    axes = large.get_class_axes()
    assert axes.keys() == {key for key, sizes in growth.items() if any(sizes)} != set()

    load_for_fine_tuning(large, small.state_dict(), "small")
    for key, expected in small_state.items():
        actual, axis = large_state[key], axes.get(key)
        if axis and axis.level is None:
            assert cfg.MODEL.SEM_SEG_HEAD.NAME == "PartFLOATHead"
            continue
        if axis:  # the new classes come first
            new_count = {"objects": 1, "parts": 2}[axis.level]
            actual = actual.narrow(axis.dim, new_count, actual.shape[axis.dim] - new_count)
        assert torch.equal(actual, expected)
