"""Decoding a mask file into the values that it stores, before they are mapped to classes."""

import os
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ...errors import UserError
from ...structures.instances import UNKNOWN_INSTANCE
from ...utils.image_io import open_image

LOSSLESS_FORMATS = ("PNG", "TIFF", "BMP")


class StoredMask(NamedTuple):
    values: np.ndarray  # (H, W) unsigned values or palette indices, or (H, W, 3) colors
    palette: np.ndarray | None = None  # (N, 3) uint8
    is_alpha: bool = False  # the values come from the alpha channel

    def get_gray_levels(self) -> np.ndarray | None:
        """Return the gray level of each index, if the palette has only grays, and several."""
        palette = self.palette
        if palette is None or (palette != palette[:, :1]).any():
            return None
        return palette[:, 0] if len(palette) == 1 or np.ptp(palette) else None


def load_mask(path: str) -> StoredMask:
    """Read a mask upright, according to its own EXIF tag."""
    if not os.path.exists(path):
        raise UserError(f"{path}: this mask is missing; add it, or remove its image")
    with open_image(path) as image:
        if image.format not in LOSSLESS_FORMATS:
            raise UserError(
                f"{path}: a {image.format} file does not keep ids exact; export the mask as PNG"
            )
        # Pillow keeps only the high byte of 16-bit color, which would turn every id into 0.
        is_deep_color = len(image.getbands()) > 1 and ";16" in str(getattr(image, "tile", ""))
        if image.mode == "F" or is_deep_color:
            raise UserError(f"{path}: floats or 16-bit color; save the ids as a grayscale PNG")
        # With a file name, Pillow memory-maps a rotated TIFF with its sides swapped.
        image.filename = ""  # type: ignore[attr-defined]
        ImageOps.exif_transpose(image, in_place=True)
        return _decode_image(image, path)


def _decode_image(image: Image.Image, path: str) -> StoredMask:
    if image.mode in ("1", "I"):
        return StoredMask(np.asarray(image).astype(np.uint32))
    if image.mode in ("P", "PA"):
        palette = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
        if np.ptp(palette, axis=0).any() or "transparency" not in image.info:
            return StoredMask(np.asarray(image.getchannel(0)), palette)
        image = image.convert("RGBA")  # only the transparency distinguishes the entries
    if len(image.getbands()) == 1:
        return StoredMask(np.asarray(image))
    colors = np.asarray(image.getchannel(0) if image.mode == "LA" else image.convert("RGB"))
    if "A" not in image.getbands() or (alpha := np.asarray(image.getchannel("A"))).min() == 255:
        return StoredMask(colors)
    if (colors == colors[0, 0]).all():
        return StoredMask(alpha, is_alpha=True)
    if alpha.any() and colors[alpha == 0].any():
        raise UserError(
            f"{path}: transparent pixels have a color other than black, so either could be the "
            "label; save the mask without an alpha channel"
        )
    return StoredMask(colors)


def pack_colors(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 3) distinct colors of an (H, W, 3) image, and (H, W) indices into them."""
    red, green, blue = (rgb[..., channel].astype(np.uint32) for channel in range(3))
    codes = (red << 16 | green << 8 | blue).ravel()
    # Masks are long runs of one color, so only the first pixel of each run is sorted.
    starts = np.flatnonzero(np.r_[True, codes[1:] != codes[:-1]])
    _, first, runs = np.unique(codes[starts], return_index=True, return_inverse=True)
    indices = runs.astype(np.int32).repeat(np.diff(starts, append=codes.size))
    return rgb.reshape(-1, 3)[starts[first]], indices.reshape(rgb.shape[:2])


def read_instance_mask(path: str) -> np.ndarray:
    """Return (H, W) uint16 instance ids. In a color mask, each color but black is an instance."""
    mask = load_mask(path)
    values = mask.values
    if (gray_levels := mask.get_gray_levels()) is not None:
        values = gray_levels.take(values, mode="clip")
    elif values.ndim == 3 and (values == values[..., :1]).all():
        values = values[..., 0]
    elif values.ndim == 3:
        colors, values = pack_colors(values)
        values += colors[0].any()
    if values.max() > UNKNOWN_INSTANCE:
        raise UserError(f"{path}: instance ids exceed the limit of {UNKNOWN_INSTANCE - 1:,}")
    ids = values.astype(np.uint16)
    if values.dtype == np.uint8:
        ids[values == 255] = UNKNOWN_INSTANCE
    return ids
