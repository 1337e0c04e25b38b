"""OLAF (Gupta et al., ECCV 2024): foreground and edge channels, and low-level dense features.

Importing this registers the meta-architecture and the mapper.
"""

from .mapper import OLAFMapper
from .meta_arch import OLAFSegmentor

__all__ = ["OLAFMapper", "OLAFSegmentor"]
