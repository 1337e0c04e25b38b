"""Another project's components, registered as the documentation describes."""

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, SEM_SEG_HEADS_REGISTRY, build_backbone
from torch import nn
from torch.nn import functional as F

from compositor_d2.modeling.heads.base import ClassAxis, PartHead
from compositor_d2.modeling.heads.dense import DenseHead
from compositor_d2.structures.predictions import Prediction


def add_user_config(cfg):
    cfg.MODEL.USER = CfgNode({"WIDTH": 12})
    cfg.USER_HEAD = CfgNode({"WIDTH": 20})


class Decoder(nn.Module):
    """Reads the backbone's third feature map, and does not declare it."""

    def __init__(self, shapes, width, class_count):
        super().__init__()
        self.source = list(shapes)[2]
        self.hidden = nn.Conv2d(shapes[self.source].channels, width, 1)
        self.output = nn.Conv2d(width, class_count, 1)

    def forward(self, features, size):
        logits = self.output(self.hidden(features[self.source]).relu())
        return F.interpolate(logits.float(), size, mode="bilinear")


@META_ARCH_REGISTRY.register()
class UserSegmentor(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        keys = cfg.MODEL.SEM_SEG_HEAD
        self.backbone, self.ignore_value = build_backbone(cfg), keys.IGNORE_VALUE
        shapes = self.backbone.output_shape()
        self.sem_seg_head = Decoder(shapes, cfg.MODEL.USER.WIDTH, keys.NUM_CLASSES)

    def forward(self, inputs):
        images = torch.stack([x["image"] for x in inputs])
        logits = self.sem_seg_head(self.backbone(images), images.shape[2:])
        if not self.training:
            return [{"sem_seg": x} for x in logits]
        targets = torch.stack([x["sem_seg"] for x in inputs])
        return {"loss_sem_seg": F.cross_entropy(logits, targets, ignore_index=self.ignore_value)}


@SEM_SEG_HEADS_REGISTRY.register()
class UserModuleHead(nn.Module):
    """A plain module, without `PartHead`."""

    levels = ("parts",)

    def __init__(self, cfg, shapes, labels):
        super().__init__()
        self.class_count = len(labels.parts)
        self.decoder = Decoder(shapes, self.get_width(cfg), self.class_count)

    def get_width(self, cfg):
        return cfg.MODEL.USER.WIDTH

    def losses(self, features, images, targets):
        logits, parts = self.decoder(features, images.shape[2:]), targets["parts"].long()
        return {"loss_parts": F.cross_entropy(logits, parts, ignore_index=self.class_count)}

    def forward(self, features, images):
        return Prediction({"parts": self.decoder(features, images.shape[2:]).softmax(1)})


@SEM_SEG_HEADS_REGISTRY.register()
class UserPartHead(UserModuleHead, PartHead):
    """Declares a config node outside MODEL."""

    config_keys = ("USER_HEAD",)

    def get_width(self, cfg):
        return cfg.USER_HEAD.WIDTH

    def get_class_axes(self):
        return {"decoder.output": ClassAxis("parts")}


@SEM_SEG_HEADS_REGISTRY.register()
class UserDenseHead(DenseHead):
    def __init__(self, cfg, shapes, labels):
        super().__init__(labels, "parts", cfg.MODEL.USER.WIDTH)
        self.decoder = Decoder(shapes, 8, cfg.MODEL.USER.WIDTH)

    def decode(self, features):
        return self.decoder(features, (16, 16))
