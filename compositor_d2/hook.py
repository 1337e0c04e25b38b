"""Makes unmodified Detectron2 scripts accept our models and keys.

Run them with `DETECTRON2_ENV_MODULE=compositor_d2.hook`.
"""

import sys
from types import ModuleType


def setup_environment() -> None:
    """Detectron2 calls this while it is being imported, so nothing is imported before."""
    from detectron2.config import defaults

    from .config.defaults import add_compositor_config

    add_compositor_config(defaults._C)  # `get_cfg` clones this

    # The demo on Detectron2's main branch imports its sibling module under this name.
    demo = ModuleType("vision.fair.detectron2.demo")
    demo.__path__ = sys.path[:1]
    sys.modules.setdefault(demo.__name__, demo)
