"""Input channels that a model reads beside RGB."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np


class ExtraInputs:
    """No extra channels. A meta-architecture that has some overrides every member.

    An instance is pickled into loader workers.
    """

    names: tuple[str, ...] = ()

    def find_files(self, stem: str) -> dict[str, Path]:
        """Return each channel's file for the image whose outputs are named `stem`."""
        return {}

    def find_dataset_files(self, dataset_name: str) -> dict[str, dict[str, Path]]:
        """Return each channel's file by image file name, for a registered split."""
        return {}

    def append(self, image: np.ndarray, sources: Mapping[str, Any]) -> np.ndarray:
        """(H, W, 3) to (H, W, 3 + len(names)), from each channel's file, PIL image or array."""
        return image
