"""Edge detectors, from (B, 3, H, W) RGB in 0..255 to (B, H, W) bool."""

import math
from functools import cache
from itertools import pairwise
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from torch import Tensor, nn
from torch.nn import functional as F

from ..checkpoint.serialization import read_checkpoint_file
from ..errors import UserError
from ..layers.functional import resize

HED_HUB_LOCATION = ("lllyasviel/Annotators", "ControlNetHED.pth")


class Canny(nn.Module):
    """Canny (1986) on tensors: OpenCV's cannot run in a CUDA graph or in ONNX."""

    def __init__(self, low: float = 50, high: float = 100, max_distance: int = 8) -> None:
        """`low` and `high` apply to Sobel's gradient; hysteresis spans `max_distance` pixels."""
        super().__init__()
        self.low, self.high, self.max_distance = low, high, max_distance

    def forward(self, images: Tensor) -> Tensor:
        red, green, blue = images.float().unbind(1)
        gray = F.pad((0.299 * red + 0.587 * green + 0.114 * blue)[:, None], [3] * 4, "replicate")
        gray = _apply_binomial_filter(_apply_binomial_filter(gray[:, 0], 4).mT, 4).mT / 256
        gradient_x = _apply_binomial_filter(gray[:, :, 2:] - gray[:, :, :-2], 2)
        gradient_y = _apply_binomial_filter((gray[:, 2:] - gray[:, :-2]).mT, 2).mT
        magnitude = (gradient_x * gradient_x + gradient_y * gradient_y).sqrt()

        padded = F.pad(magnitude, [1] * 4)

        def is_local_maximum(dy: int, dx: int) -> Tensor:
            return (magnitude > _shift(padded, -dy, -dx)) & (magnitude >= _shift(padded, dy, dx))

        slope = math.tan(math.pi / 8)
        is_horizontal, is_vertical = (
            gradient_y.abs() < slope * gradient_x.abs(),
            gradient_x.abs() < slope * gradient_y.abs(),
        )
        has_equal_signs = gradient_x * gradient_y > 0
        diagonal = (has_equal_signs & is_local_maximum(1, 1)) | (
            ~has_equal_signs & is_local_maximum(1, -1)
        )
        maxima = (
            (is_horizontal & is_local_maximum(0, 1))
            | (is_vertical & is_local_maximum(1, 0))
            | (~is_horizontal & ~is_vertical & diagonal)
        )

        weak, edges = maxima & (magnitude > self.low), maxima & (magnitude > self.high)
        for _ in range(self.max_distance):
            x = F.pad(edges, [1] * 4)
            x = x[:, :-2] | x[:, 1:-1] | x[:, 2:]
            edges = weak & (x[:, :, :-2] | x[:, :, 1:-1] | x[:, :, 2:])
        return edges


def _apply_binomial_filter(x: Tensor, order: int) -> Tensor:
    """Filter (B, H, W) vertically, by (1, 2, 1) for order 2. The result has H - order rows."""
    for _ in range(order):
        x = x[:, 1:] + x[:, :-1]
    return x


def _shift(padded: Tensor, dy: int, dx: int) -> Tensor:
    return padded[:, 1 + dy : dy - 1 or None, 1 + dx : dx - 1 or None]


class HED(nn.Module):
    """Xie and Tu (2015), with the tensor names of `ControlNetHED.pth`."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.Parameter(torch.zeros(1, 3, 1, 1))
        for number, (in_channels, width) in enumerate(pairwise([3, 64, 128, 256, 512, 512]), 1):
            self.add_module(f"block{number}", _HEDBlock(in_channels, width, 2 if number < 3 else 3))
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        x, side_outputs = images - self.norm, []
        for depth, block in enumerate(self.children()):
            x, side_output = block(F.max_pool2d(x, 2) if depth else x)
            side_outputs.append(resize(side_output.float(), images.shape[2:]))
        return torch.cat(side_outputs, 1).mean(1) > 0


class _HEDBlock(nn.Module):
    def __init__(self, in_channels: int, width: int, depth: int) -> None:
        super().__init__()
        widths = pairwise([in_channels, *[width] * depth])
        self.convs = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in widths)
        self.projection = nn.Conv2d(width, 1, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        for conv in self.convs:
            x = conv(x).relu_()
        return x, self.projection(x)


@cache
def read_hed_weights(file: str = "") -> dict[str, Tensor]:
    """Read `file`, or else the model hub's. Cached: the config check and the model both need it."""
    remedy = f"name a local copy of {'/'.join(HED_HUB_LOCATION)} in MODEL.PARTS.OLAF.HED_FILE"
    try:
        file = file or hf_hub_download(*HED_HUB_LOCATION)
    except Exception as error:  # huggingface_hub has no common exception type
        raise UserError(f"cannot download HED ({str(error)[:200]}); {remedy}") from error
    state = read_checkpoint_file(file)["model"] if Path(file).is_file() else {}
    with torch.device("meta"):
        expected = {key: x.shape for key, x in HED().state_dict().items()}
    if {key: getattr(x, "shape", None) for key, x in state.items()} != expected:
        raise UserError(f"{file}: is not a file of HED's weights; {remedy}")
    return state
