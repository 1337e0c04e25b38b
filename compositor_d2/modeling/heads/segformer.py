"""SegFormer's head (Xie et al., 2021). Its backbone, MiT, is in `backbone/mit.py`."""

from functools import reduce
from operator import add

from detectron2.config import configurable
from detectron2.layers import get_norm
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY
from torch import Tensor, nn

from ...layers.conv_blocks import ConvBlockFactory
from ...layers.functional import resize
from ...structures.label_space import LabelSpace
from .dense import DENSE_CONFIG_KEYS, DenseHead, Maps, Shapes


@SEM_SEG_HEADS_REGISTRY.register()
class PartSegFormerHead(DenseHead):
    """The paper projects each stage, resizes, concatenates and projects again. All of that is
    linear, so one projection per stage and a sum are equivalent, at a tenth of the cost."""

    config_keys = DENSE_CONFIG_KEYS

    @configurable
    def __init__(
        self, *, shapes: Shapes, labels: LabelSpace, level: str, blocks: ConvBlockFactory
    ) -> None:
        super().__init__(labels, level, blocks.width)
        self.in_features = list(shapes)
        self.linears = nn.ModuleDict(
            {
                name: nn.Conv2d(shape.channels, blocks.width, 1, bias=False)
                for name, shape in shapes.items()
            }
        )
        norm = get_norm(blocks.norm, blocks.width)
        self.finish = nn.Sequential(norm, nn.ReLU(inplace=True), nn.Dropout2d(blocks.dropout))

    def decode(self, features: Maps) -> Tensor:
        maps = [linear(features[name]) for name, linear in self.linears.items()]
        return self.finish(reduce(add, (resize(x, maps[0].shape[2:]) for x in maps)))
