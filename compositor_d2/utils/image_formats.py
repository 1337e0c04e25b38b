"""Pixel formats and file formats that Pillow does not convert to 8-bit RGB correctly."""

import io
import os
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
from PIL import Image

from ..errors import UserError

BIT_DEPTHS = (8, 10, 12, 14, 16)
# A float image whose maximum is between 1 and this may be on either scale, 0..1 or 0..255.
MIN_FLOAT_PEAK = 16


def convert_array_to_rgb(pixels: np.ndarray, name: str) -> np.ndarray:
    """Convert (H, W, 1, 3 or 4) gray, RGB or RGBA values of any type to (H, W, 3) uint8.

    Files do not record how many of their 16 bits are used, so the range is inferred from the
    maximum: 0..1 for floats that fit, and otherwise the smallest of `BIT_DEPTHS` that fits.
    """
    pixels = pixels[..., :3]
    if pixels.dtype != np.uint8:
        is_float = pixels.dtype.kind in "fb"
        minimum, maximum = float(pixels.min()), float(pixels.max())
        if not 0 <= minimum <= maximum < 2**16 or (is_float and 1 < maximum < MIN_FLOAT_PEAK):
            raise UserError(
                f"{name}: its {pixels.dtype} values span {minimum:g} to {maximum:g}; "
                "rescale them to 0..1 or 0..255, without mean and std normalization"
            )
        if is_float and maximum <= 1:
            pixels = np.rint(pixels * np.float32(255))
        else:
            depth = next(depth for depth in BIT_DEPTHS if maximum < 2**depth)
            integers = np.minimum(np.rint(pixels), 2**depth - 1) if is_float else pixels
            pixels = integers.astype(np.uint16) >> (depth - 8)
    return np.require(np.broadcast_to(pixels, (*pixels.shape[:2], 3)), np.uint8, ["C", "W"])


def decode_16_bit_color(image: Any) -> np.ndarray | None:
    """The upright (H, W, 3) uint16 RGB of an unloaded 16-bit color PNG or TIFF, else None.

    Pillow keeps only the high bytes, which are nearly black for a 12-bit camera.
    """
    is_color_file = image.format in ("PNG", "TIFF") and image.mode.startswith("RGB")
    if not (is_color_file and image.tile and ";16" in str(image.tile[0][3])):  # the raw mode
        return None
    image.fp.seek(0)
    return _decode_with_opencv(image.fp.read(), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)


def open_heif_or_avif(file: str | os.PathLike[str] | IO[bytes]) -> Image.Image:
    """Open a file that Pillow did not identify. Raises `OSError` for any other format."""
    with Path(file).open("rb") if isinstance(file, str | os.PathLike) else _rewind(file) as stream:
        header = stream.read(12)
        brand = header[8:] if header[4:8] == b"ftyp" else b""
        if not brand.startswith((b"avi", b"hei", b"hev", b"mif", b"msf")):
            raise OSError("the format is unknown or unsupported, or the header is corrupt")
        data = header + stream.read()
    if brand.startswith(b"avi"):
        if b"irot" in (boxes := data.partition(b"mdat")[0]) or b"imir" in boxes:
            raise OSError("a rotated AVIF file needs a Pillow build with AVIF support")
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION  # AVIF ignores the EXIF tag
        return Image.fromarray(_decode_with_opencv(data, flags))
    try:
        # Not `register_heif_opener`, which would change Pillow for the whole process.
        from pillow_heif import HeifImageFile
    except ModuleNotFoundError:
        raise OSError("HEIC files need another package: pip install pillow-heif") from None
    try:
        image = HeifImageFile(io.BytesIO(data))
        image.load()
    except (EOFError, RuntimeError, ValueError) as error:
        raise OSError(str(error).strip()) from error
    return image


def _rewind(file: IO[bytes]) -> IO[bytes]:
    """A copy of the caller's file, which stays open."""
    if file.seekable():
        file.seek(0)
    return io.BytesIO(file.read())


def _decode_with_opencv(data: bytes, flags: int) -> np.ndarray:
    bgr = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if bgr is None:
        raise OSError("the file is corrupt, or neither Pillow nor OpenCV supports its format")
    return bgr[..., ::-1]
