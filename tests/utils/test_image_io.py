"""Images in the formats, modes and containers that users have."""

import io
import sys
import warnings
from functools import partial

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, features

from compositor_d2 import UserError
from compositor_d2.utils.image_io import IMAGE_SUFFIXES, read_image_rgb, read_image_size

# Flat blocks, which lossy codecs preserve. The values span most of 0..255.
RGB = np.random.default_rng(0).integers(256, size=(2, 3, 3), dtype=np.uint8)
RGB = RGB.repeat(32, 0).repeat(32, 1)
GRAY = RGB[..., 0]


def make_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def compute_mean_error(source, expected):
    return np.abs(read_image_rgb(source) - np.int16(expected)).mean()


@pytest.mark.parametrize(
    ("mode", "name", "tolerance"),
    [
        ("L", "a.png", 0),
        ("1", "a.bmp", 0),
        ("LA", "a.png", 0),
        ("P", "a.png", 0),
        ("P", "a.gif", 0),
        ("RGBA", "a.png", 0),
        ("RGBA", "a.webp", 0),
        ("CMYK", "a.tiff", 0),
        ("CMYK", "a.JPEG", 1),
        ("RGB", "a.JPG", 1),
        ("RGB", "a.jfif", 1),
        ("RGB", "a.bmp", 0),
    ],
)
def test_every_mode_and_format_reads_as_rgb(tmp_path, mode, name, tolerance):
    image = Image.fromarray(RGB).convert(mode)
    image.save(path := tmp_path / name, quality=100, subsampling=0, lossless=True)
    assert path.suffix.lower() in IMAGE_SUFFIXES
    assert compute_mean_error(path, image.convert("RGB")) <= tolerance


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("factor", [1, 4, 16, 64, 257])
def test_16_bit_files_read_as_8_bit_at_every_used_depth(tmp_path, name, channel_count, factor):
    pixels = RGB[..., :channel_count]
    cv2.imwrite(str(tmp_path / name), np.uint16(pixels[..., ::-1]) * factor)
    assert (read_image_rgb(tmp_path / name) == pixels).all()


@pytest.mark.parametrize("factor", [1 / 255, 1, 16])
def test_a_float_tiff_reads_as_8_bit(tmp_path, factor):
    Image.fromarray(np.float32(GRAY) * factor).save(tmp_path / "a.tif")
    assert (read_image_rgb(tmp_path / "a.tif") == GRAY[..., None]).all()


@pytest.mark.parametrize("outlier", [-0.5, 1.5, 1e6, np.nan, np.inf])
def test_floats_of_unknown_range_are_refused(tmp_path, outlier):
    Image.fromarray(np.float32([[0.1, 0.9, outlier]])).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match=r"a\.tif: its float32 values span .* rescale"):
        read_image_rgb(tmp_path / "a.tif")


def test_a_16_bit_color_png_is_made_upright(tmp_path):
    Image.new("L", (1, 1)).save(buffer := io.BytesIO(), "PNG", exif=make_exif(6))
    tagged = buffer.getvalue()
    exif_chunk = tagged[tagged.index(b"eXIf") - 4 : tagged.index(b"IDAT") - 4]
    data = cv2.imencode(".png", np.uint16(np.rot90(RGB)[..., ::-1]) * 16)[1].tobytes()
    (tmp_path / "a.png").write_bytes(data[:33] + exif_chunk + data[33:])  # after the IHDR chunk
    assert np.array_equal(read_image_rgb(tmp_path / "a.png"), RGB)


def test_heic_is_read_upright_or_names_the_missing_package(tmp_path, monkeypatch):
    pillow_heif, path = pytest.importorskip("pillow_heif"), tmp_path / "a.heic"
    rotated = pillow_heif.from_bytes("RGB", RGB.shape[:2], np.rot90(RGB).tobytes())
    rotated.save(path, quality=95, chroma=444, exif=make_exif(6).tobytes())
    assert read_image_size(path) == RGB.shape[:2]
    assert compute_mean_error(path, RGB) < 3 and compute_mean_error(path.read_bytes(), RGB) < 3
    assert "HEIF" not in Image.OPEN
    with pytest.raises(UserError, match="cannot be read"):
        read_image_rgb(path.read_bytes()[:-100])
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UserError, match=r"a\.heic: .*pip install pillow-heif"):
        read_image_rgb(path)


@pytest.mark.skipif(not cv2.haveImageWriter(".avif"), reason="OpenCV cannot write AVIF")
def test_avif_is_read_and_a_rotation_is_never_ignored(tmp_path):
    cv2.imwrite(str(path := tmp_path / "a.avif"), RGB[..., ::-1])
    assert compute_mean_error(path, RGB) < 4
    exif = np.frombuffer(make_exif(6).tobytes()[6:], np.uint8)
    cv2.imwriteWithMetadata(str(path), np.rot90(RGB)[..., ::-1], [cv2.IMAGE_METADATA_EXIF], [exif])
    if features.check("avif"):
        assert compute_mean_error(path, RGB) < 4
    else:
        with pytest.raises(UserError, match="rotated AVIF file needs a Pillow build"):
            read_image_rgb(path)


def test_bytes_and_file_objects_read_as_the_file_does(tmp_path):
    Image.fromarray(np.rot90(RGB)).save(path := tmp_path / "a.png", exif=make_exif(6))
    data, unrewound = path.read_bytes(), io.BytesIO()
    unrewound.write(data)
    with path.open("rb") as file:
        for source in (str(path), data, bytearray(data), memoryview(data), unrewound, file):
            assert np.array_equal(read_image_rgb(source), RGB)
        assert not file.closed


@pytest.mark.parametrize("convert", [torch.from_numpy, np.asarray])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_arrays_and_tensors_read_in_either_layout(convert, axes):
    def read(pixels):
        return read_image_rgb(convert(pixels.transpose(axes)))

    for pixels in (RGB, RGB / 255, np.float32(RGB), np.int64(RGB), np.dstack([RGB, GRAY])):
        assert np.array_equal(read(pixels), RGB)
    assert np.array_equal(read(GRAY[..., None]), np.dstack([GRAY] * 3))


def test_a_tensor_can_be_bfloat16_and_require_gradients(device):
    tensor = torch.tensor(RGB, dtype=torch.bfloat16, device=device, requires_grad=True)
    assert np.array_equal(read_image_rgb(tensor), RGB)


@pytest.mark.parametrize(
    ("make_source", "message"),
    [
        (partial(torch.zeros, 8, 9), r"has shape \(8, 9\)"),
        (partial(np.zeros, (0, 9, 3)), r"has shape \(0, 9, 3\)"),
        (partial(torch.full, (3, 8, 9), -1.2), "without mean and std normalization"),
        (partial(bytes, 100), "the image data: cannot be read as an image"),
        (partial(int, 5), "expected a path, .* not int"),
    ],
)
def test_invalid_sources_are_refused(make_source, message):
    with pytest.raises(UserError, match=message):
        read_image_rgb(make_source())


def test_a_large_jpeg_is_decoded_at_low_resolution_and_upright(tmp_path):
    Image.new("RGB", (800, 400)).save(tmp_path / "a.jpg", exif=make_exif(6))
    assert read_image_rgb(tmp_path / "a.jpg", min_decode_size=90).shape == (200, 100, 3)


@pytest.mark.parametrize("action", ["ignore", "error"])
def test_above_100_megapixels_is_refused_from_the_header(tmp_path, action):
    (tmp_path / "huge.pgm").write_bytes(b"P5 10001 10000 255 ")
    with (
        warnings.catch_warnings(action=action, category=Image.DecompressionBombWarning),
        pytest.raises(UserError, match=r"huge\.pgm: .*exceeds the limit of 100 megapixels"),
    ):
        read_image_rgb(tmp_path / "huge.pgm")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_the_header_size_equals_the_decoded_size(tmp_path, suffix):
    for orientation in range(1, 9):
        Image.new("RGB", (3, 2)).save(path := tmp_path / f"a.{suffix}", exif=make_exif(orientation))
        expected = (3, 2) if orientation > 4 else (2, 3)
        assert read_image_size(path) == read_image_rgb(path).shape[:2] == expected
