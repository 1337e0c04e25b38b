"""A U-Net's decoder (Ronneberger et al., 2015) on the backbone's feature maps."""

import torch
from detectron2.config import configurable
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY
from torch import Tensor, nn

from ...layers.conv_blocks import ConvBlockFactory
from ...layers.functional import resize
from ...structures.label_space import LabelSpace
from .dense import DENSE_CONFIG_KEYS, DenseHead, Maps, Shapes


@SEM_SEG_HEADS_REGISTRY.register()
class PartUNetHead(DenseHead):
    config_keys = DENSE_CONFIG_KEYS

    @configurable
    def __init__(
        self, *, shapes: Shapes, labels: LabelSpace, level: str, blocks: ConvBlockFactory
    ) -> None:
        super().__init__(labels, level, blocks.width // 2)
        self.in_features = list(shapes)
        self.deepest, *self.skips = reversed(shapes)
        self.steps, in_channels = nn.ModuleList(), shapes[self.deepest].channels
        for name in self.skips:
            width = blocks.width // 2 if name == self.skips[-1] else blocks.width
            self.steps.append(
                blocks.build_conv_stack(in_channels + shapes[name].channels, width, width)
            )
            in_channels = width

    def decode(self, features: Maps) -> Tensor:
        x = features[self.deepest]
        for stage, name in zip(self.steps, self.skips, strict=True):
            x = stage(torch.cat([resize(x, features[name].shape[2:]), features[name]], 1))
        return x
