"""The convolutional blocks that the per-pixel heads and LDF are built from."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from detectron2.config import CfgNode
from detectron2.layers import ASPP, Conv2d, ShapeSpec, get_norm
from detectron2.projects.deeplab import DeepLabV3PlusHead
from torch import nn
from torch.nn import functional as F

from ..config.validation import require_choice
from ..errors import UserError


@dataclass(frozen=True)
class ConvBlockFactory:
    """Builds blocks of one width and norm. The papers' other widths scale with this one."""

    width: int = 256
    rates: tuple[int, ...] = (6, 12, 18)
    norm: str = "BN"
    dropout: float = 0.0

    def __post_init__(self) -> None:
        require_choice("MODEL.PARTS.DENSE.NORM", self.norm, "BN", "SyncBN", "naiveSyncBN")
        if self.width < 8 or len(self.rates) != 3 or min(self.rates) < 1:
            raise UserError(
                "MODEL.PARTS.DENSE.WIDTH and OLAF.LDF_WIDTH must be at least 8, and DENSE.RATES "
                f"three positive dilations; got the width {self.width} and the rates {self.rates}"
            )

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        keys = cfg.MODEL.PARTS.DENSE
        return cls(keys.WIDTH, tuple(keys.RATES), keys.NORM, keys.DROPOUT)

    @property
    def skip_width(self) -> int:
        """The width of a decoder's skip connection."""
        return min(48, self.width // 2)

    def build_conv_norm_relu(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int = 1,
        stride: int = 1,
        relu: bool = True,
    ) -> Conv2d:
        options = {
            "norm": get_norm(self.norm, out_channels),
            "activation": F.relu_ if relu else None,
        }
        return Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False, **options)

    def build_conv_stack(self, *widths: int) -> nn.Sequential:
        """Build a 3 x 3 convolution, norm and ReLU from each width to the next."""
        return nn.Sequential(*(self.build_conv_norm_relu(a, b, 3) for a, b in pairwise(widths)))

    def build_aspp(self, in_channels: int) -> ASPP:
        return ASPP(
            in_channels,
            self.width,
            self.rates,
            norm=self.norm,
            activation=F.relu,
            dropout=self.dropout,
        )

    def build_deeplab(self, shapes: dict[str, ShapeSpec], skip: bool = True) -> DeepLabV3PlusHead:
        """Build Detectron2's ASPP on the last feature map and, with `skip`, its decoder."""
        *earlier, last = shapes
        names = [*earlier[:1], last] if skip else [last]
        return DeepLabV3PlusHead(
            {name: shapes[name] for name in names},
            project_channels=[self.skip_width] * (len(names) - 1),
            aspp_dilations=self.rates,
            aspp_dropout=self.dropout,
            decoder_channels=[self.width] * len(names),
            common_stride=shapes[names[0]].stride,
            norm=self.norm,
            train_size=None,  # pool globally, so that any size fits
        )
