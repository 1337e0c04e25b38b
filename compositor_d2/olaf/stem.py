"""Weight adaptation: lets an RGB backbone read more channels."""

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ..errors import UserError

# For each scheme: the initialization of the new weights, and whether they replace the RGB ones too.
WIDENING_SCHEMES = {
    "mean": ("mean", False),
    "random-2": ("random", False),
    "average-rgb-5": ("mean", True),
    "random-5": ("random", True),
}
ADAPT_N_FREEZE = "adapt-n-freeze"
ADAPTATION_SCHEMES = (*WIDENING_SCHEMES, ADAPT_N_FREEZE)


class WideStem(nn.Module):
    """Widens the first convolution, a stem or a patch embedding, during each call.

    The new weights are stored here, so they train on a frozen backbone too, and the backbone keeps
    its code and the names and shapes of its tensors.
    """

    def __init__(self, backbone: nn.Module, prior_count: int, scheme: str) -> None:
        super().__init__()
        self.initialization, replaces_rgb = WIDENING_SCHEMES[scheme]
        self.kept_channel_count = 0 if replaces_rgb else 3
        self.key = f"{_find_first_convolution(backbone)}.weight"
        rgb = backbone.get_parameter(self.key)
        if replaces_rgb:
            rgb.requires_grad_(False)
        self.weight = nn.Parameter(
            torch.empty(len(rgb), 3 + prior_count - self.kept_channel_count, *rgb.shape[2:])
        )
        self.reset_parameters_from(backbone)
        # A prior is constant over most windows, so Adam moves all of a filter's weights alike. At
        # a higher learning rate, one update would exceed a patch embedding's RGB response.
        self.max_adam_lr = 0.5 * rgb.detach().std().item() / rgb[0, 0].numel()

    @torch.no_grad()
    def reset_parameters_from(self, backbone: nn.Module) -> None:
        """Initialize from the backbone's current weights."""
        if self.initialization == "mean":
            self.weight.copy_(backbone.get_parameter(self.key).mean(1, keepdim=True))
        else:
            nn.init.kaiming_normal_(self.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, backbone: nn.Module, images: Tensor) -> dict[str, Tensor]:
        """`images` is (B, 3 + P, H, W), normalized."""
        weight = torch.cat(
            [backbone.get_parameter(self.key)[:, : self.kept_channel_count], self.weight], 1
        )
        return functional_call(backbone, {self.key: weight}, images, tie_weights=False)


class MixingStem(nn.Module):
    """Adapt-n-Freeze: a 1 x 1 convolution maps all channels to three, initially as RGB."""

    def __init__(self, prior_count: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(3 + prior_count, 3, 1, bias=False)
        nn.init.dirac_(self.mix.weight)

    def forward(self, backbone: nn.Module, images: Tensor) -> dict[str, Tensor]:
        return backbone(self.mix(images))


def build_stem(backbone: nn.Module, prior_count: int, scheme: str) -> WideStem | MixingStem:
    if scheme == ADAPT_N_FREEZE:
        return MixingStem(prior_count)
    return WideStem(backbone, prior_count, scheme)


def _find_first_convolution(backbone: nn.Module) -> str:
    names = [
        name
        for name, layer in backbone.named_modules()
        if isinstance(layer, nn.Conv2d) and (layer.in_channels, layer.groups) == (3, 1)
    ]
    if len(names) != 1:
        raise UserError(
            f"{len(names)} convolutions of this backbone read RGB, and OLAF can widen only one; "
            f"set MODEL.PARTS.OLAF.ADAPTATION {ADAPT_N_FREEZE}"
        )
    return names[0]
