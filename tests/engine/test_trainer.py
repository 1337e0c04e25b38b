"""`PartTrainer` as Detectron2 users extend it, and its train loop."""

import json

import pytest
import torch
from detectron2.config import CfgNode
from detectron2.data import build_detection_train_loader
from detectron2.engine import HookBase
from detectron2.evaluation import DatasetEvaluator
from detectron2.modeling import META_ARCH_REGISTRY, SEM_SEG_HEADS_REGISTRY, build_backbone
from torch import nn
from torch.nn import functional as F

from compositor_d2 import PartTrainer, Segmenter, UserError, get_config, train_model
from compositor_d2.data.mapper import LargeScaleJitterMapper
from compositor_d2.engine import train_loop
from compositor_d2.modeling.heads.base import PartHead
from compositor_d2.structures.predictions import Prediction
from tests.conftest import NO_STATISTICS, QUICK


class ImageCounter(DatasetEvaluator):
    def reset(self):
        self.count = 0

    def process(self, inputs, outputs):
        self.count += sum("sem_seg" in output for output in outputs)

    def evaluate(self):
        return {"counter": {"images": self.count}}


class IterationCounter(HookBase):
    count = 0

    def after_step(self):
        self.count += 1

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class StockPartsTrainer(PartTrainer):
    @classmethod
    def build_model(cls, cfg):
        model = super().build_model(cfg)
        model.backbone.requires_grad_(False)
        return model

    @classmethod
    def build_optimizer(cls, cfg, model):
        return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)

    @classmethod
    def build_lr_scheduler(cls, cfg, optimizer):
        return torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)

    @classmethod
    def build_train_loader(cls, cfg):
        return build_detection_train_loader(cfg, mapper=LargeScaleJitterMapper(cfg), num_workers=0)

    @classmethod
    def build_evaluator(cls, cfg, dataset_name):
        return ImageCounter()

    def build_hooks(self):
        self.counter = IterationCounter()
        return [self.counter, *super().build_hooks()]


def concatenate(tensors):
    return torch.cat([x.detach().flatten() for x in tensors])


def get_quick_config(data, directory, *opts):
    return get_config("tiny", [*QUICK, "PARTS.DATA", data, "OUTPUT_DIR", directory, *opts])


def test_a_subclass_trains_and_resumes_with_stock_components(small_data, tmp_path):
    cfg = get_quick_config(small_data, tmp_path, "SOLVER.MAX_ITER", 1)
    cfg.freeze()
    trainer = StockPartsTrainer(cfg)
    trainer.resume_or_load(resume=False)
    before = concatenate(trainer.model.parameters())
    assert trainer.train() == {"counter": {"images": 2}}
    update = concatenate(trainer.model.parameters()) - before
    assert update.norm().item() == pytest.approx(0.1, rel=1e-3)  # the clipped gradient's norm is 1
    assert all(p.grad is None for p in trainer.model.backbone.parameters())

    resumed = StockPartsTrainer(get_quick_config(small_data, tmp_path))
    resumed.resume_or_load()
    states = [x.optimizer.state_dict()["state"] for x in (trainer, resumed)]
    torch.testing.assert_close(*states)
    resumed.train()
    assert resumed.optimizer.param_groups[0]["lr"] == 0.1 / 8 and resumed.counter.count == 6
    results = PartTrainer.test(resumed.cfg, resumed.model)
    assert (
        results["parts"]["mIoU"]
        == json.loads((tmp_path / "results.json").read_text())["parts"]["mIoU"]
    )


def test_a_loader_with_the_stock_mapper_gets_one_message(small_data, tmp_path):
    trainer = PartTrainer(get_quick_config(small_data, tmp_path))
    trainer.data_loader = [[{"image": torch.zeros(3, 8, 8), "sem_seg": torch.zeros(8, 8)}]]
    with pytest.raises(UserError, match="mapper=LargeScaleJitterMapper"):
        trainer.train()


def compute_gradient(cfg):
    torch.manual_seed(0)
    trainer = PartTrainer(cfg)
    trainer._trainer.start(0)
    batch = next(iter(trainer.data_loader))
    for _ in range(2):  # the second must not include the first
        loss = trainer._trainer.train_on_batch(batch)["total_loss"]
    return loss, concatenate(p.grad for p in trainer.model.parameters())


UNCLIPPED = [*NO_STATISTICS, "SOLVER.BASE_LR", 0, "SOLVER.CLIP_GRADIENTS.ENABLED", False]


def test_the_gradient_does_not_depend_on_the_micro_batches(small_data, tmp_path):
    opts = [*UNCLIPPED, "PARTS.PRECISION", "fp32", "SOLVER.IMS_PER_BATCH", 4]
    expected, actual = (
        compute_gradient(get_quick_config(small_data, tmp_path, *opts, "PARTS.TRAIN.ACCUMULATE", n))
        for n in (1, 2)
    )
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


def test_loss_scaling_leaves_the_gradient_unchanged(small_data, tmp_path, monkeypatch):
    cfg = get_quick_config(small_data, tmp_path, *UNCLIPPED)
    expected = compute_gradient(cfg)
    monkeypatch.setattr(train_loop, "configure_precision", lambda *_: torch.amp.GradScaler("cpu"))
    torch.testing.assert_close(compute_gradient(cfg), expected)


class LinearHead(PartHead):
    levels = ("parts",)

    def __init__(self, cfg, shapes, labels):
        super().__init__()
        self.feature = list(shapes)[cfg.MODEL.LINEAR_HEAD.STAGE]
        self.logits = nn.Conv2d(shapes[self.feature].channels, len(labels.parts), 1)

    def losses(self, features, images, targets):
        logits = F.interpolate(self.logits(features[self.feature]), images.shape[2:])
        void = logits.shape[1]
        return {"loss": F.cross_entropy(logits, targets["parts"].long(), ignore_index=void)}

    def forward(self, features, images):
        return Prediction({"parts": self.logits(features[self.feature]).float().softmax(1)})


class LinearSegmentor(nn.Module):
    """A meta-architecture in Detectron2's style, which knows nothing of our package."""

    def __init__(self, cfg):
        super().__init__()
        self.backbone = build_backbone(cfg)
        self.feature, shape = list(self.backbone.output_shape().items())[
            cfg.MODEL.LINEAR_HEAD.STAGE
        ]
        self.logits = nn.Conv2d(shape.channels, cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES, 1)
        self.ignore_value = cfg.MODEL.SEM_SEG_HEAD.IGNORE_VALUE

    def forward(self, inputs):
        images = torch.stack([x["image"] for x in inputs])
        logits = F.interpolate(self.logits(self.backbone(images)[self.feature]), images.shape[2:])
        if not self.training:
            return [{"sem_seg": x} for x in logits]
        targets = torch.stack([x["sem_seg"] for x in inputs])
        return {"loss": F.cross_entropy(logits, targets, ignore_index=self.ignore_value)}


@pytest.mark.parametrize(
    ("key", "registry", "component"),
    [
        ("MODEL.SEM_SEG_HEAD.NAME", SEM_SEG_HEADS_REGISTRY, LinearHead),
        ("MODEL.META_ARCHITECTURE", META_ARCH_REGISTRY, LinearSegmentor),
    ],
)
def test_a_users_component_trains_resumes_and_reloads(
    small_data, tmp_path, monkeypatch, key, registry, component
):
    monkeypatch.setitem(registry._obj_map, component.__name__, component)
    cfg = get_config("tiny", [*QUICK, key, component.__name__, "PARTS.INSTANCES", False])
    cfg.MODEL.LINEAR_HEAD = CfgNode({"STAGE": 0})
    opts = ["MODEL.LINEAR_HEAD.STAGE", 2]
    train_model(cfg, small_data, tmp_path, [*opts, "SOLVER.MAX_ITER", 1])
    path = train_model(cfg, small_data, tmp_path, [*opts, "SOLVER.MAX_ITER", 2], resume=True)
    segmenter = Segmenter(path)
    assert any(isinstance(module, component) for module in segmenter.model.modules())
    assert segmenter(next(small_data.glob("images/val/*"))).parts.shape == (128, 128)
