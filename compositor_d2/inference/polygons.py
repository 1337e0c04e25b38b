"""Masks as polygons with few enough vertices to edit in a labeling tool."""

import cv2
import numpy as np
from scipy.spatial import KDTree

# A polygon may deviate from its region by this fraction of area / perimeter, which is half the
# width of a limb. That keeps the IoU about equal for regions of any size and shape.
RELATIVE_TOLERANCE = 0.2
MIN_TOLERANCE = 0.75  # pixels; removes the staircase of a diagonal edge
MAX_TOLERANCE = 0.005  # of the image's side
# A connected region or a hole is a speck if it is tiny, or if it is small both in the image and
# beside the mask's largest region. Each is a fraction of that area.
TINY_IMAGE_FRACTION, TINY_AREA_RANGE = 0.0002, (4, 32)
SMALL_IMAGE_FRACTION, SMALL_REGION_FRACTION = 0.0005, 0.1


def trace_polygons(mask: np.ndarray, offset: tuple[int, int], image_area: int) -> list[np.ndarray]:
    """Return an (n, 2) ring for each connected region of a bool crop that is not a speck.

    `offset` is the crop's (x, y) in the image. COCO has no holes, so a slit leads to each.
    """
    # Contours join pixel centers. At twice the size, those round to the corners of the pixels.
    doubled = cv2.resize(mask.view(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contour + 1) // 2 for contour in contours]
    areas = np.array([cv2.contourArea(ring) for ring in rings])
    parents = hierarchy[0, :, 3]
    tiny_area = np.clip(TINY_IMAGE_FRACTION * image_area, *TINY_AREA_RANGE)
    small_area = min(SMALL_IMAGE_FRACTION * image_area, SMALL_REGION_FRACTION * areas.max())
    is_kept = areas >= max(tiny_area, small_area)

    polygons = []
    for outer in np.flatnonzero(is_kept & (parents < 0)):
        holes = np.flatnonzero(is_kept & (parents == outer))
        perimeter = sum(cv2.arcLength(rings[index], True) for index in (outer, *holes))
        tolerance = RELATIVE_TOLERANCE * (areas[outer] - areas[holes].sum()) / perimeter
        tolerance = max(MIN_TOLERANCE, min(tolerance, MAX_TOLERANCE * image_area**0.5))
        polygon, *cutouts = (_simplify(rings[index], tolerance) for index in (outer, *holes))
        if len(polygon) > 2:
            for cutout in cutouts:
                polygon = _join_hole(polygon, cutout) if len(cutout) > 2 else polygon
            polygons.append(polygon + np.array(offset, polygon.dtype))
    return polygons


def _simplify(ring: np.ndarray, tolerance: float) -> np.ndarray:
    return cv2.approxPolyDP(ring, tolerance, True)[:, 0]


def _join_hole(ring: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Connect the two nearest vertices by a slit of zero width."""
    distances, nearest = KDTree(ring).query(hole)
    start = distances.argmin()
    anchor = nearest[start]
    return np.vstack([ring[: anchor + 1], hole[start:], hole[: start + 1], ring[anchor:]])
