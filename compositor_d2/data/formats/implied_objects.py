"""Object instances for datasets that label only parts: nearby parts form one object."""

import cv2
import numpy as np

GRID_SIZE = 256  # cells along the image's long side
MAX_GAP = 0.08  # between the boxes of two parts of one object, as a fraction of the long side


def group_nearby_parts(boxes: np.ndarray, objects: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Return an object id, from 1, for each part with an (x0, y0, x1, y1) box and an object class.

    An object is a connected component of the padded boxes, so a part is never divided.
    """
    corners = boxes * (GRID_SIZE / max(size)) + MAX_GAP * GRID_SIZE / 2 * np.array([-1, -1, 1, 1])
    corners = corners.round().astype(int).clip(0, GRID_SIZE)
    ids = np.zeros(len(boxes), int)
    for object_class in np.unique(objects):
        is_member = objects == object_class
        grid = np.zeros((GRID_SIZE, GRID_SIZE), np.uint8)
        for x0, y0, x1, y1 in corners[is_member].tolist():
            grid[y0:y1, x0:x1] = 1
        components = cv2.connectedComponents(grid)[1]
        ids[is_member] = ids.max() + components[corners[is_member, 1], corners[is_member, 0]]
    return ids
