"""LDF, low-level dense features: an ASPP on the backbone's first two stages."""

import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from ..layers.autograd_graph import find_leaf_tensors
from ..layers.conv_blocks import ConvBlockFactory
from ..layers.functional import resize
from ..modeling.heads.base import get_head_attribute


class LowLevelDenseFeatures(nn.Module):
    """Adds its output to the feature map `target`, so the head needs no change.

    At stride 4 this is the paper's form, with two convolutions on each stage. At stride 8 it is
    the authors' code's, with one.
    """

    def __init__(
        self, shapes: dict[str, ShapeSpec], target: str, stride: int, blocks: ConvBlockFactory
    ) -> None:
        super().__init__()
        self.sources, self.target, self.stride = list(shapes)[:2], target, stride
        width, depth = blocks.width, 2 if stride == 4 else 1
        self.stages = nn.ModuleList(
            blocks.build_conv_stack(shapes[name].channels, *[width] * depth)
            for name in self.sources
        )
        self.layers = nn.Sequential(
            blocks.build_conv_norm_relu(len(self.sources) * width, 2 * width),
            blocks.build_aspp(2 * width),
            blocks.build_conv_norm_relu(width, blocks.skip_width),
        )
        if (factor := shapes[target].stride // stride) > 1:  # bilinear resizing would alias
            self.layers.append(nn.AvgPool2d(factor))
        self.fuse = nn.Conv2d(blocks.skip_width, shapes[target].channels, 1, bias=False)
        nn.init.zeros_(self.fuse.weight)  # so that a trained model's output is unchanged

    def forward(
        self, features: dict[str, Tensor], image_size: tuple[int, ...]
    ) -> dict[str, Tensor]:
        grid = (image_size[0] // self.stride, image_size[1] // self.stride)
        stages = zip(self.stages, self.sources, strict=True)
        x = self.layers(
            torch.cat([resize(stage(features[name]), grid) for stage, name in stages], 1)
        )
        target = features[self.target]
        return features | {self.target: target + self.fuse(resize(x, target.shape[2:]))}


def build_ldf(cfg: CfgNode, shapes: dict[str, ShapeSpec], head: nn.Module) -> LowLevelDenseFeatures:
    """Build LDF onto the finest feature map that `head` reads."""
    keys = cfg.MODEL.PARTS.OLAF
    in_features = get_head_attribute(head, "in_features") or _find_in_features(head, shapes)
    target = min(in_features, key=lambda name: shapes[name].stride)
    blocks = ConvBlockFactory(keys.LDF_WIDTH, norm=cfg.MODEL.PARTS.DENSE.NORM)
    return LowLevelDenseFeatures(shapes, target, keys.LDF_STRIDE, blocks)


def _find_in_features(head: nn.Module, shapes: dict[str, ShapeSpec]) -> list[str]:
    """Trace which feature maps the scores depend on. LDF on any other would have no effect."""
    if hasattr(head, "reads_objects"):  # it cannot run on the backbone's features alone
        return list(shapes)
    side = 2 * max(shape.stride for shape in shapes.values())
    with torch.inference_mode(False), torch.enable_grad(), inference_context(head):
        features = {
            name: torch.zeros(1, x.channels, side // x.stride, side // x.stride, requires_grad=True)
            for name, x in shapes.items()
        }
        inputs = {name: x.clone() for name, x in features.items()}  # a head may work in place
        leaves = find_leaf_tensors(head(inputs, torch.zeros(1, 3, side, side)).scores.values())
    return [name for name, x in features.items() if x in leaves] or list(shapes)
