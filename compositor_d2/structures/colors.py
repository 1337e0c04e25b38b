"""Default colors for classes and instances."""

from functools import cache

import cv2
import numpy as np

Color = tuple[int, int, int]

_FIRST_COLOR = (255, 51, 68)
_MAX_COLORS = 2048


def get_distinct_color(rank: int) -> Color:
    """Return the color farthest from all colors of lower `rank`. None is gray, dark or pale."""
    rank %= _MAX_COLORS
    red, green, blue = _build_palette(max(32, 1 << rank.bit_length()))[rank]
    return red, green, blue


@cache
def _build_palette(count: int) -> list[list[int]]:
    """Farthest-point sampling in CIELAB (Glasbey et al., 2007)."""
    grid = 17 * np.indices((16, 16, 16), np.uint8).reshape(3, -1).T
    rgb = np.vstack([np.array(_FIRST_COLOR, np.uint8), grid])
    lab = cv2.cvtColor(rgb[None], cv2.COLOR_RGB2Lab)[0] * (100 / 255, 1, 1) - (0, 128, 128)
    chroma = np.hypot(lab[:, 1], lab[:, 2])
    is_usable = (lab[:, 0] > 35) & (lab[:, 0] < 92) & (chroma > 28)
    rgb, lab, chroma = rgb[is_usable], lab[is_usable], chroma[is_usable, None]
    # CIELAB overstates differences between saturated colors, so compress chroma as DIN99 does.
    lab[:, 1:] *= np.log1p(0.045 * chroma) / (0.045 * chroma)
    indices, distances = [0], np.full(len(rgb), np.inf)
    while len(indices) < count:
        distances = np.minimum(distances, np.square(lab - lab[indices[-1]]).sum(1).round(6))
        indices.append(int(distances.argmax()))
    return rgb[indices].tolist()
