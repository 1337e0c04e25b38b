"""The baselines of the Compositor and OLAF papers. Importing registers their heads."""

from .bsanet import PartBSANetHead
from .deep_supervision import PartDeepSupervisionHead
from .deeplab import PartDeepLabV3Head, PartDeepLabV3PlusHead
from .float import PartFLOATHead
from .gmnet import PartGMNetHead
from .maskformer import PartDualHead, PartMaskFormerHead
from .segformer import PartSegFormerHead
from .unet import PartUNetHead

__all__ = [
    "PartBSANetHead",
    "PartDeepLabV3Head",
    "PartDeepLabV3PlusHead",
    "PartDeepSupervisionHead",
    "PartDualHead",
    "PartFLOATHead",
    "PartGMNetHead",
    "PartMaskFormerHead",
    "PartSegFormerHead",
    "PartUNetHead",
]
