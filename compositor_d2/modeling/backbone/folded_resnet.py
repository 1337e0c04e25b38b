"""Pretrained ResNets with their batch norms folded into the convolutions.

This is Detectron2's frozen batch norm at no cost. On a GPU, a convolution with its bias, shortcut
and ReLU is then one cuDNN kernel, which saves most of the network's memory traffic.
"""

from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from ...layers.winograd import WinogradConv2d


def fold_norms(network: nn.Module) -> None:
    """Fold every plain residual block of a timm model, in place. Other layers are unchanged."""
    for parent in list(network.modules()):
        for name, block in parent.named_children():
            if _is_foldable(block):
                setattr(parent, name, FoldedBlock(block.eval()))


class FoldedBlock(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        layer_numbers = (1, 2, 3) if isinstance(block, Bottleneck) else (1, 2)
        convs = [
            _fold_conv_norm(getattr(block, f"conv{i}"), getattr(block, f"bn{i}"))
            for i in layer_numbers
        ]
        self.convs = nn.ModuleList(convs)
        self.shortcut: nn.Module = nn.Identity()
        if block.downsample is not None:
            *pooling, conv, norm = block.downsample
            conv = _fold_conv_norm(conv, norm)
            convs[-1].bias += conv.bias  # both are added to the same sum
            conv.bias = None
            self.shortcut = nn.Sequential(*pooling, conv)

    def forward(self, x: Tensor) -> Tensor:
        *inner, last = self.convs
        shortcut = self.shortcut(x)
        for conv in inner:
            x = _apply_conv_relu(conv, x)
        return _apply_conv_relu(last, x, shortcut)


def _is_foldable(block: Any) -> bool:
    return (
        type(block) in (BasicBlock, Bottleneck)
        and type(block.bn1) is nn.BatchNorm2d
        and type(block.act1) is nn.ReLU
        and type(block.aa) is nn.Identity
        and block.se is None
    )


def _fold_conv_norm(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> Any:
    folded: Any = fuse_conv_bn_eval(conv, norm)
    folded.bias.requires_grad_(False)
    return WinogradConv2d.convert(folded)


def _apply_conv_relu(conv: Any, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
    if x.is_cuda and x.dtype == torch.bfloat16 and not torch.compiler.is_compiling():
        geometry = (conv.stride, conv.padding, conv.dilation, conv.groups)
        weight, bias = conv.weight.to(x.dtype), conv.bias.to(x.dtype)
        return _FusedConvReLU.apply(x, weight, bias, shortcut, geometry)
    x = conv(x)
    return (x if shortcut is None else x.add_(shortcut)).relu_()


class _FusedConvReLU(torch.autograd.Function):
    """PyTorch exposes the fused kernels, but without a gradient."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, shortcut: Tensor | None, geometry: Any
    ) -> Tensor:
        if shortcut is None:
            y = torch.cudnn_convolution_relu(x, weight, bias, *geometry)
        else:
            y = torch.cudnn_convolution_add_relu(x, weight, shortcut, 1, bias, *geometry)
        ctx.geometry = geometry
        ctx.save_for_backward(x, weight, y)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y = ctx.saved_tensors
        *window, groups = ctx.geometry
        grad = torch.ops.aten.threshold_backward(grad, y, 0)
        grads = torch.ops.aten.convolution_backward(
            grad, x, weight, [len(weight)], *window, False, [0, 0], groups, ctx.needs_input_grad[:3]
        )
        return *grads, grad if ctx.needs_input_grad[3] else None, None
