"""Any timm model as a Detectron2 backbone."""

import logging
from typing import Any, Self

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ...layers.autograd_graph import find_leaf_tensors
from ...layers.cpu_linear import convert_linear_layers
from ...layers.functional import resize
from ...layers.lora import LoRA
from .folded_resnet import fold_norms
from .timm_network import (
    VERIFIED_FAMILIES,
    create_network,
    create_unsupported_error,
    extract_features,
    extract_window_features,
    get_family,
    get_feature_info,
    group_layer_parameters,
    prune_network,
)

logger = logging.getLogger(__name__)


@BACKBONE_REGISTRY.register()
class TimmPartBackbone(Backbone):
    """Returns the feature maps of the last four stages, or of four blocks of a plain ViT.

    `pixel_mean` and `pixel_std` (RGB, 0..255) are the normalization that the weights expect.
    """

    config_keys = tuple(
        f"MODEL.PARTS.TIMM.{key}"
        for key in ("NAME", "LOW_RANK", "FOLD_NORMS", "OUTPUT_STRIDE", "PYRAMID")
    )
    window_size: tuple[int, int]  # only set for a network with a fixed input size

    @configurable
    def __init__(
        self,
        *,
        network: Any,
        freeze_at: int = 0,
        frozen: bool = False,
        low_rank: int = 0,
        pyramid: bool = False,
    ) -> None:
        super().__init__()
        feature_info = get_feature_info(network)
        is_plain = feature_info[0]["reduction"] == feature_info[-1]["reduction"]
        spacing = max(len(feature_info) // 4, 1) if is_plain else 1
        self.indices = sorted(range(len(feature_info) - 1, -1, -spacing)[:4])
        prune_network(network, self.indices)
        convert_linear_layers(network)
        self.network = network
        self.pixel_mean, self.pixel_std = (
            [round(255 * x, 6) for x in network.pretrained_cfg[key]] for key in ("mean", "std")
        )

        selected = {f"tap{index}": feature_info[index] for index in self.indices}
        self._out_features = list(selected)
        self._out_feature_channels = {name: x["num_chs"] for name, x in selected.items()}
        self._network_strides = {name: x["reduction"] for name, x in selected.items()}
        # Of the feature maps that `forward` resizes, relative to the network's own strides.
        self._scale_factors = dict(zip(selected, (4, 2) * (pyramid and is_plain), strict=False))
        self._out_feature_strides = {
            name: stride // self._scale_factors.get(name, 1)
            for name, stride in self._network_strides.items()
        }

        for layer in self.get_layer_parameters()[: None if frozen else freeze_at]:
            for parameter in layer:
                parameter.requires_grad_(False)
        for module in list(network.modules()):
            if low_rank and isinstance(module, nn.Linear):
                parametrize.register_parametrization(module, "weight", LoRA(module, low_rank))
        self._unused_parameters: list[str] = []
        if get_family(network.pretrained_cfg["architecture"]) not in VERIFIED_FAMILIES:
            self._adapt_to_network()

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        keys = cfg.MODEL.PARTS.TIMM
        network = create_network(
            keys.NAME, keys.PRETRAINED, keys.FILE, keys.OUTPUT_STRIDE, keys.DROP_PATH
        )
        if keys.FOLD_NORMS:
            fold_norms(network)
        return {
            "network": network,
            "freeze_at": cfg.MODEL.BACKBONE.FREEZE_AT,
            "frozen": keys.FROZEN,
            "low_rank": keys.LOW_RANK,
            "pyramid": keys.PYRAMID,
        }

    def get_layer_parameters(self) -> list[list[nn.Parameter]]:
        """Return the parameters of the stem, then of each stage or ViT block."""
        return group_layer_parameters(self.network)

    def train(self, mode: bool = True) -> Self:
        """Keep frozen batch norms in eval mode, so that their statistics are frozen too."""
        super().train(mode)
        for module in self.modules():
            if (
                isinstance(module, nn.BatchNorm2d)
                and module.affine
                and not module.weight.requires_grad
            ):
                module.eval()
        return self

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = dict(zip(self._out_features, self._extract_features(images), strict=True))
        for name, factor in self._scale_factors.items():
            size = tuple(side // self._network_strides[name] * factor for side in images.shape[2:])
            features[name] = resize(features[name], size)
        if self.training and self._unused_parameters:
            # DistributedDataParallel rejects a trainable parameter that gets no gradient.
            zero = sum(0 * self.get_parameter(key).sum() for key in self._unused_parameters)
            features[self._out_features[-1]] = features[self._out_features[-1]] + zero
        return features

    def _extract_features(self, images: Tensor) -> list[Tensor]:
        if hasattr(self, "window_size"):
            return extract_window_features(self.network, images, self.indices, self.window_size)
        return extract_features(self.network, images, self.indices)

    @torch.enable_grad()
    def _adapt_to_network(self) -> None:
        """Find, by a trial forward pass, what timm does not declare about a network."""
        name = self.network.pretrained_cfg["architecture"]
        divisor = max(self._network_strides.values())
        images = torch.zeros(1, 3, 3 * divisor, 5 * divisor)
        self.eval()
        try:
            maps = self._extract_features(images)
        except Exception:  # each family rejects an input size with its own exception type
            self.window_size = tuple(self.network.pretrained_cfg["input_size"][1:])
            try:
                maps = self._extract_features(images)
            except Exception as error:
                raise create_unsupported_error(name, error) from error
            logger.info(
                "%s has a fixed input size, so it runs on %s windows.", name, self.window_size
            )
        self.train()

        for (feature, stride), x in zip(self._network_strides.items(), maps, strict=True):
            if x.ndim != 4 or x.shape[1] != self._out_feature_channels[feature]:
                raise create_unsupported_error(name, f"{feature} has the shape {tuple(x.shape)}")
            expected_size = (images.shape[2] // stride, images.shape[3] // stride)
            if hasattr(self, "window_size") or x.shape[2:] != expected_size:
                self._scale_factors.setdefault(feature, 1)
        used = find_leaf_tensors(maps)
        self._unused_parameters = [
            key for key, x in self.named_parameters() if x.requires_grad and x not in used
        ]
