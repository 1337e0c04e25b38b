"""A linear layer for frozen backbones and inference on a CPU."""

import torch
from torch import Tensor, nn


class OneDnnLinear(nn.Linear):
    """Calls oneDNN where no gradient is needed. PyTorch's default, MKL, is slower on AMD CPUs."""

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if (
            x.is_cpu
            and x.dtype == torch.float32
            and not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
            and not any(t is not None and t.requires_grad for t in (x, weight, bias))
        ):
            return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
        return nn.functional.linear(x, weight, bias)


def convert_linear_layers(network: nn.Module) -> None:
    """Make every plain linear layer a `OneDnnLinear`, in place, if PyTorch was built with MKL."""
    if torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available():
        for module in network.modules():
            if type(module) is nn.Linear:
                module.__class__ = OneDnnLinear
