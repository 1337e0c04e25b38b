"""The geometry of one annotation: polygons and run-length encodings (RLE), and their masks."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as mask_utils

from ...errors import UserError

# In pixels. pycocotools stores every pixel along an edge, also outside the image.
MAX_COORDINATE = 100_000
MAX_PERIMETER = 1_000_000

RLE = dict[str, Any]
Window = tuple[slice, slice]


class Outline(NamedTuple):
    """The union of (N, 2) polygons in pixels and of RLEs, whose counts are an array or a string."""

    polygons: tuple[np.ndarray, ...] = ()
    rles: tuple[RLE, ...] = ()

    def encode(self, height: int, width: int, source: str) -> RLE:
        """Return one compressed RLE. The time grows with the perimeter, not the image size."""
        polygons = [polygon.ravel().tolist() for polygon in self.polygons]
        encoded = mask_utils.frPyObjects(polygons, height, width) if polygons else []
        for rle in self.rles:
            counts = rle["counts"]
            counts = _decompress_counts(counts.encode()) if isinstance(counts, str) else counts
            if rle["size"] != [height, width]:
                problem = f"has the size {rle['size']}, not the image's {[height, width]}"
            elif counts.sum() != height * width or counts.min() < 0:
                problem = "does not add up to the image's size"
            else:
                encoded.append(mask_utils.frPyObjects(rle | {"counts": counts}, height, width))
                continue
            raise UserError(f"{source}: a run-length mask {problem}; export it again")
        return encoded[0] if len(encoded) == 1 else mask_utils.merge(encoded)


def has_area(polygon: np.ndarray) -> bool:
    """Whether three vertices are not collinear. pycocotools would read two vertices as a box."""
    if len(polygon) < 3 or not np.isfinite(polygon).all():
        return False
    x, y = (polygon - polygon[0]).T
    return bool((x[:-1] * y[1:] != x[1:] * y[:-1]).any())


def check_polygon_limits(polygons: Iterable[np.ndarray], source: str) -> None:
    perimeter = 0.0
    for polygon in polygons:
        perimeter += np.hypot(*(polygon[1:] - polygon[:-1]).T).sum()
        if np.abs(polygon).max() > MAX_COORDINATE or perimeter > MAX_PERIMETER:
            raise UserError(
                f"{source}: an outline exceeds the limit of {MAX_PERIMETER:,} pixels in length, or "
                f"{MAX_COORDINATE:,} from the origin; correct it, or export run-length masks"
            )


def encode_patch(patch: np.ndarray, left: int, top: int, height: int, width: int) -> RLE:
    """Return the RLE of an image that is empty except for the bool `patch` at (left, top)."""
    patch = patch[max(0, -top) : max(0, height - top), max(0, -left) : max(0, width - left)]
    columns, rows = np.nonzero(np.diff(patch.T, prepend=False, append=False))
    edges = (columns + max(0, left)) * height + rows + max(0, top)
    return {"size": [height, width], "counts": np.diff(edges, prepend=0, append=height * width)}


def decode_window(rle: RLE) -> tuple[Window, np.ndarray]:
    """Return the bounding box of a non-empty compressed RLE, and the bool mask inside it.

    `pycocotools.mask.decode` fills a whole image for each shape, however small the shape is.
    """
    height = rle["size"][0]
    edges = _decompress_counts(rle["counts"]).cumsum()
    starts, lengths = edges[:-1:2], edges[1::2] - edges[:-1:2]
    columns, rows = np.divmod(starts[lengths > 0], height)
    lengths = lengths[lengths > 0]
    top, bottom = rows.min(), (rows + lengths).max()
    if bottom > height:  # a run continues in the next column
        top, bottom = 0, height
    starts = (columns - columns[0]) * (bottom - top) + rows - top
    column_count = -(-(starts[-1] + lengths[-1]) // (bottom - top))
    edges = np.stack([starts, starts + lengths], 1).ravel()
    counts = np.diff(edges, prepend=0, append=column_count * (bottom - top))
    mask = np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(column_count, -1).T
    return np.s_[top:bottom, columns[0] : columns[0] + column_count], np.ascontiguousarray(mask)


def _decompress_counts(text: bytes) -> np.ndarray:
    """Decode COCO's string: signed base-32 digits, each count relative to the second before it."""
    digits = np.frombuffer(text, np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero((digits & 32) == 0) + 1
    if not len(ends):
        return np.zeros(1, np.int64)
    lengths = np.diff(ends, prepend=0)
    shifts = 5 * (np.arange(ends[-1]) - np.repeat(ends - lengths, lengths))
    counts = np.add.reduceat((digits[: ends[-1]] & 31) << shifts, ends - lengths)
    counts -= (digits[ends - 1] >> 4 & 1) << 5 * lengths
    counts[1::2], counts[2::2] = counts[1::2].cumsum(), counts[2::2].cumsum()
    return counts
