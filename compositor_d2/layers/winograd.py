"""3 x 3 convolutions with a quarter of the multiplications, for inference on a CPU."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MIN_CHANNELS = 256  # with fewer, the transforms cost as much as they save

# Winograd's F(4, 3), as in Lavin and Gray (2016): B^T, 24 G and A^T.
_INPUT_TRANSFORM = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_WEIGHT_TRANSFORM = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_OUTPUT_TRANSFORM = [
    [1, 1, 1, 1, 1, 0],
    [0, 1, -1, 2, -2, 0],
    [0, 1, 1, 4, 4, 0],
    [0, 1, -1, 8, -8, 1],
]


class WinogradConv2d(nn.Conv2d):
    """Falls back to `nn.Conv2d` except in float32 CPU inference, where PyTorch has no Winograd."""

    bias: nn.Parameter
    _transformed: tuple[int, Tensor] | None = None  # the weight's version, and (36, C, C')

    @classmethod
    def convert(cls, conv: Any) -> nn.Conv2d:
        """Return `conv` as this class if that is faster, else `conv` itself."""
        geometry = (*conv.kernel_size, *conv.stride, *conv.padding, *conv.dilation, conv.groups)
        if geometry != (3, 3, 1, 1, 1, 1, 1, 1, 1) or conv.in_channels < MIN_CHANNELS:
            return conv
        converted = cls(conv.in_channels, conv.out_channels, 3, padding=1, device="meta")
        converted.weight, converted.bias = conv.weight, conv.bias
        return converted

    def train(self, mode: bool = True) -> Self:
        self._transformed = None
        return super().train(mode)

    def forward(self, x: Tensor) -> Tensor:
        is_tracing_or_training = (
            self.training or torch.is_grad_enabled() or torch.compiler.is_compiling()
        )
        if is_tracing_or_training or not x.is_cpu or x.dtype != torch.float32:
            return super().forward(x)
        batch, channels, height, width = x.shape
        padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4)  # (B, rows, columns, C, 6, 6)
        rows, columns = tiles.shape[1:3]
        y = _build_2d_transform(_INPUT_TRANSFORM) @ tiles.permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
        # 36 products for each 4 x 4 output tile, instead of 144.
        y = y.view(36, -1, channels) @ self._get_transformed_weight()
        y = (_build_2d_transform(_OUTPUT_TRANSFORM) @ y.flatten(1)).view(
            4, 4, batch, rows, columns, -1
        )
        y = y.permute(2, 3, 0, 4, 1, 5).reshape(batch, 4 * rows, 4 * columns, -1)
        return (y[:, :height, :width] + self.bias).permute(0, 3, 1, 2)

    def _get_transformed_weight(self) -> Tensor:
        if not self._transformed or self._transformed[0] != self.weight._version:
            weight = (
                _build_2d_transform(_WEIGHT_TRANSFORM)
                / 24**2
                @ self.weight.permute(2, 3, 1, 0).reshape(9, -1)
            )
            self._transformed = self.weight._version, weight.view(36, self.in_channels, -1)
        return self._transformed[1]


def _build_2d_transform(rows: list[list[int]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32)
    return torch.kron(matrix, matrix)
