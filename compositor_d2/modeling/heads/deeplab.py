"""DeepLabv3 and v3+ (Chen et al., 2017 and 2018), on Detectron2's DeepLab project."""

from detectron2.config import configurable
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY
from torch import Tensor

from ...layers.conv_blocks import ConvBlockFactory
from ...structures.label_space import LabelSpace
from .dense import DENSE_CONFIG_KEYS, DenseHead, Maps, Shapes


@SEM_SEG_HEADS_REGISTRY.register()
class PartDeepLabV3PlusHead(DenseHead):
    config_keys = DENSE_CONFIG_KEYS
    has_decoder = True

    @configurable
    def __init__(
        self, *, shapes: Shapes, labels: LabelSpace, level: str, blocks: ConvBlockFactory
    ) -> None:
        super().__init__(labels, level, blocks.width)
        self.deeplab = blocks.build_deeplab(shapes, self.has_decoder)
        self.in_features = self.deeplab.in_features

    def decode(self, features: Maps) -> Tensor:
        return self.deeplab(features)


@SEM_SEG_HEADS_REGISTRY.register()
class PartDeepLabV3Head(PartDeepLabV3PlusHead):
    has_decoder = False
