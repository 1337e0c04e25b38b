"""Read and resize images, and write label maps."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from ..errors import UserError
from ..structures.label_space import Level
from .image_formats import convert_array_to_rgb, decode_16_bit_color, open_heif_or_avif

_JPEG_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif"}
IMAGE_SUFFIXES = frozenset(
    {*_JPEG_SUFFIXES, ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".heic", ".heif"}
)
MAX_PIXELS = 100_000_000
MAX_SIDE = 65_500  # the limit of JPEG, the format of overlays
ALIASING_SCALE = 0.6  # below this scale factor, bilinear sampling aliases

_SIZE_LIMIT = f"the limit of {MAX_PIXELS // 10**6} megapixels and {MAX_SIDE:,} pixels a side"

EncodedImage = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
ImageSource = EncodedImage | Image.Image | np.ndarray | Tensor


def is_image_source(value: Any) -> bool:
    """Whether `value` is one image, as opposed to an iterable or a 4-D batch of images."""
    if isinstance(value, np.ndarray | Tensor):
        return value.ndim != 4
    types = (str, os.PathLike, bytes, bytearray, memoryview, Image.Image)
    return isinstance(value, types) or hasattr(value, "read")


@contextmanager
def open_image(source: EncodedImage) -> Iterator[Image.Image]:
    """Open lazily. A missing, corrupt or oversized file raises `UserError`, also when decoded."""
    name = _get_name(source)
    file: Any = io.BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else source
    try:
        try:
            image: Image.Image = Image.open(file)
        except UnidentifiedImageError:
            image = open_heif_or_avif(file)
        with image:
            check_image_size(name, *image.size)
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UserError(f"{name}: exceeds {_SIZE_LIMIT}; downscale it") from error
    except (OSError, SyntaxError, UnicodeDecodeError) as error:
        raise UserError(f"{name}: cannot be read as an image ({error})") from error


def read_image_rgb(source: ImageSource, min_decode_size: int = 0) -> np.ndarray:
    """Return (H, W, 3) uint8 RGB, with any EXIF orientation applied.

    With `min_decode_size`, a JPEG may be decoded faster at a lower resolution, with no side below
    that size.
    """
    if isinstance(source, np.ndarray | Tensor):
        name = "the tensor" if isinstance(source, Tensor) else "the array"
        pixels = _to_channels_last(source, name)
        check_image_size(name, pixels.shape[1], pixels.shape[0])
        return convert_array_to_rgb(pixels, name)
    if isinstance(source, Image.Image):
        check_image_size("the image", *source.size)
        return _convert_to_rgb(ImageOps.exif_transpose(source), "the image")
    if not is_image_source(source):
        raise UserError(
            "expected a path, bytes, a file object, a PIL image, an array or a tensor, "
            f"not {type(source).__name__}"
        )
    with open_image(source) as image:
        if (color := decode_16_bit_color(image)) is not None:
            return convert_array_to_rgb(color, _get_name(source))
        if min_decode_size:
            image.draft(None, (min_decode_size, min_decode_size))
        ImageOps.exif_transpose(image, in_place=True)
        return _convert_to_rgb(image, _get_name(source))


def read_image_size(path: str | Path) -> tuple[int, int]:
    """The upright (height, width), from the file's header."""
    with open_image(path) as image:
        return get_upright_size(image)


def get_upright_size(image: Image.Image) -> tuple[int, int]:
    """The (height, width) after EXIF orientation, of an image that is not loaded yet."""
    tags, size = image.getexif(), image.size
    if image.format == "TIFF":  # recent Pillow versions transpose a TIFF's size, but not its tags
        size = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
    return size if tags.get(ExifTags.Base.Orientation) in (5, 6, 7, 8) else size[::-1]


def resize_image(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to (height, width): bilinearly, or by area averaging where that would alias."""
    if image.shape[2] > 3:  # extra input channels follow RGB, and keep their exact values
        extra = cv2.resize(image[..., 3:], size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return np.dstack([resize_image(image[..., :3], size), extra])
    aliases = min(size[0] / image.shape[0], size[1] / image.shape[1]) < ALIASING_SCALE
    interpolation = cv2.INTER_AREA if aliases else cv2.INTER_LINEAR
    return cv2.resize(image, size[::-1], interpolation=interpolation)


def write_label_map(path: Path, ids: np.ndarray, level: Level) -> None:
    """Save (H, W) class ids as a palette PNG, or as a 16-bit PNG above 255 classes."""
    if level.dtype is np.uint8:
        image = Image.fromarray(ids.astype(np.uint8))
        # A full palette: Pillow would pack a short one into fewer bits, and truncate larger ids.
        image.putpalette(np.array(level.colors, np.uint8).tobytes().ljust(768, b"\xff"))
    else:
        image = Image.fromarray(ids.astype(np.uint16))
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, compress_level=1)


def check_image_size(name: str | Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise UserError(f"{name}: {width} x {height} exceeds {_SIZE_LIMIT}; downscale it")


def _get_name(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return str(getattr(source, "name", "the image data"))


def _to_channels_last(source: np.ndarray | Tensor, name: str) -> np.ndarray:
    """(H, W, C). A shape that fits both layouts is CHW for a tensor, and HWC for an array."""
    axes, shape = (0, 2) if isinstance(source, Tensor) else (2, 0), tuple(source.shape)
    if len(shape) == 3 and all(shape):
        if isinstance(source, Tensor):  # NumPy has no bfloat16
            source = (source.float() if source.is_floating_point() else source).numpy(force=True)
        for channel_count in (3, 1, 4):
            for axis in axes:
                if shape[axis] == channel_count:
                    return np.moveaxis(source, axis, 2)
    raise UserError(
        f"{name}: has shape {shape}; expected (H, W, C) or (C, H, W) with C = 1, 3 or 4"
    )


def _convert_to_rgb(image: Image.Image, name: str) -> np.ndarray:
    if image.mode[0] in "IF":  # above 8 bits, where `convert` would clip at 255
        return convert_array_to_rgb(np.asarray(image)[..., None], name)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
