"""Creating timm models, and adapting the differences between their families."""

from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import group_parameters
from torch import Tensor, nn

from ...config.validation import require_choice
from ...errors import UserError
from ...layers.functional import resize

# Families whose stages can replace stride with dilation.
_DILATABLE_FAMILIES = (
    "resnet",
    "resnetv2",
    "resnest",
    "res2net",
    "regnet",
    "convnext",
    "efficientnet",
)
# Constructor options with which a transformer family accepts any input size.
_DYNAMIC_SIZE_OPTIONS = {
    "vision_transformer": {"dynamic_img_size": True},
    "vision_transformer_hybrid": {"dynamic_img_size": True},
    "deit": {"dynamic_img_size": True},
    "eva": {"dynamic_img_size": True},
    "swin_transformer": {"strict_img_size": False},
    "swin_transformer_v2": {"strict_img_size": False},
}
# Backbones of these families skip the trial forward pass, which would delay every startup.
VERIFIED_FAMILIES = ("resnet", "convnext", "vision_transformer", "swin_transformer", "mit")


def get_family(name: str) -> str:
    """Return the name of the timm module that defines the model `name`."""
    return timm.model_entrypoint(name).__module__.rpartition(".")[2]


def create_network(
    name: str, pretrained: bool, file: str = "", output_stride: int = 32, drop_path: float = 0.0
) -> nn.Module:
    """Create a timm model, with a dynamic input size where its family has that option."""
    if not timm.is_model(name):
        raise UserError(f"MODEL.PARTS.TIMM.NAME: timm has no '{name}'; see timm.list_models()")
    if file and not Path(file).is_file():
        raise UserError(f"MODEL.PARTS.TIMM.FILE: {file} does not exist")
    require_choice("MODEL.PARTS.TIMM.OUTPUT_STRIDE", output_stride, 8, 16, 32)
    family = get_family(name)
    options: dict[str, Any] = dict(_DYNAMIC_SIZE_OPTIONS.get(family, {}))
    if output_stride < 32 and family in _DILATABLE_FAMILIES:
        options["output_stride"] = output_stride
    if drop_path:
        options["drop_path_rate"] = drop_path
    if pretrained and family == "vision_transformer":
        options["weight_init"] = "skip"  # takes seconds, and the weights are overwritten
    try:
        overlay = {"file": file} if file else None
        network = timm.create_model(name, pretrained, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # huggingface_hub, safetensors and torch share no exception type
        if not pretrained:
            raise create_unsupported_error(name, error) from error
        raise UserError(
            f"cannot load the backbone {name} from {file or 'the model hub'} "
            f"({str(error)[:300]}); name a local copy of its weights in MODEL.PARTS.TIMM.FILE"
        ) from error
    if not (hasattr(network, "forward_intermediates") and hasattr(network, "feature_info")):
        raise create_unsupported_error(name, "it does not implement forward_intermediates")
    return network


def create_unsupported_error(name: str, cause: object) -> UserError:
    return UserError(
        f"MODEL.PARTS.TIMM.NAME: '{name}' cannot be used as a backbone "
        f"({' '.join(str(cause).split())[:200]}); choose another timm model"
    )


def get_feature_info(network: Any) -> list[dict[str, Any]]:
    return getattr(network.feature_info, "info", network.feature_info)


def prune_network(network: Any, indices: list[int]) -> None:
    """Remove the classifier and the layers after the last of `indices`."""
    with suppress(AssertionError, AttributeError):  # not every family implements it
        network.prune_intermediate_layers(indices, prune_norm=True, prune_head=True)
    network.head = nn.Identity()  # some families keep the head's norm when pruned


def group_layer_parameters(network: Any) -> list[list[nn.Parameter]]:
    """Group the parameters: the stem's, then those of each stage or ViT block."""
    try:
        matcher = network.group_matcher(coarse=True)
    except (AssertionError, AttributeError):  # not every family implements it
        stages = [f"{info['module']}." for info in get_feature_info(network)]
        groups = groupby(
            network.named_parameters(), lambda item: [item[0].startswith(x) for x in stages]
        )
        return [[parameter for _, parameter in group] for _, group in groups]
    return list(group_parameters(network, matcher, return_values=True).values())


def extract_features(network: Any, images: Tensor, indices: list[int]) -> list[Tensor]:
    return network.forward_intermediates(images, indices=indices, intermediates_only=True)


def extract_window_features(
    network: Any, images: Tensor, indices: list[int], window_size: tuple[int, int]
) -> list[Tensor]:
    """Run a fixed-size network on a grid of windows, and stitch their feature maps.

    The images are first resized to the nearest whole number of windows.
    """
    rows, columns = (
        torch.sym_max((side + window // 2) // window, 1)
        for side, window in zip(images.shape[2:], window_size, strict=True)
    )
    images = resize(images, (rows * window_size[0], columns * window_size[1]))
    windows = images.unflatten(3, (columns, -1)).unflatten(2, (rows, -1))
    windows = windows.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
    return [
        x.unflatten(0, (-1, rows, columns)).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
        for x in extract_features(network, windows, indices)
    ]
