"""Compositor's post-processing: a part that touches no other part becomes background."""

import cv2
import numpy as np

from ...structures.label_space import LabelSpace


def drop_isolated_parts(parts: np.ndarray, objects: np.ndarray, labels: LabelSpace) -> np.ndarray:
    """Return the (H, W) part map without the isolated parts of the `connected` objects.

    The paper's rule would erase a portrait that shows only a head, so a part is kept if it covers
    at least half of its object's connected component.
    """
    parts = parts.copy()
    background = labels.parts.background
    _, components, stats, _ = cv2.connectedComponentsWithStats((parts != background).view(np.uint8))
    object_components: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # class -> id map, areas
    for component, (left, top, width, height, area) in enumerate(stats[1:], 1):
        window = np.s_[top : top + height, left : left + width]
        mask = components[window] == component
        if np.ptp(parts[window][mask]):  # several part classes touch
            continue
        object_classes = objects[window][mask]
        parent = int(np.bincount(object_classes).argmax())
        if parent in labels.connected:
            if parent not in object_components:
                object_mask = (objects == parent).view(np.uint8)
                _, ids, object_stats, _ = cv2.connectedComponentsWithStats(object_mask)
                object_components[parent] = ids, object_stats[:, cv2.CC_STAT_AREA]
            ids, areas = object_components[parent]
            is_isolated = 2 * area < areas[ids[window][mask][object_classes == parent]].max()
        else:  # independent decoding can put a part outside its parent objects
            parents = labels.parents[parts[window][mask][0]]
            is_isolated = parent not in parents and set(parents) <= set(labels.connected)
        if is_isolated:
            parts[window][mask] = background
    return parts
