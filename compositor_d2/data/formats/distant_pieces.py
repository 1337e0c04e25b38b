"""Separate the parts that were saved as one annotation, such as both wheels of a side view."""

from collections.abc import Iterator

import cv2
import numpy as np

MIN_RELATIVE_AREA = 0.1  # of the largest piece; a smaller one is a fragment


def find_distant_pieces(mask: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the mask of each region that is farther from the largest one than that one is wide.

    The pieces of an occluded part, such as a door behind a mirror, lie closer together.
    """
    count, regions, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    if count < 3:
        return
    starts, sizes, areas = statistics[1:, :2], statistics[1:, 2:4], statistics[1:, 4]
    largest, stops = areas.argmax(), starts + sizes
    gaps = np.maximum(starts - stops[largest], starts[largest] - stops).max(1)
    is_distant = (gaps > sizes[largest].min()) & (areas >= MIN_RELATIVE_AREA * areas[largest])
    for index in np.flatnonzero(is_distant):
        yield regions == index + 1
