"""The networks. Importing this registers them with Detectron2.

Shape letters: B batch, C channels, K classes of a level, Q queries of a level, T target slots,
L layers, N members to cluster, (H, W) an image, (h, w) a feature map, P = h * w.
"""

from . import heads
from .backbone import mit
from .backbone.timm_backbone import TimmPartBackbone
from .heads.compositor.centroid_head import PartCentroidHead
from .heads.compositor.head import PartCompositorHead
from .meta_arch.part_segmentor import PartSegmentor

__all__ = [
    "PartCentroidHead",
    "PartCompositorHead",
    "PartSegmentor",
    "TimmPartBackbone",
    "heads",
    "mit",
]
