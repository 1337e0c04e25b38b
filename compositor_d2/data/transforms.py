"""Random geometry and color, each as one matrix, so that an image is resampled only once."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..utils.image_io import ALIASING_SCALE, resize_image

_LUMA = np.array([0.299, 0.587, 0.114])
_PADDING_COLOR = (124, 116, 104)  # ImageNet's mean, which backbones normalize to zero


@dataclass(frozen=True)
class AffineTransform:
    """An affine map from an image to a crop. Both are the unit square here, whatever their size."""

    matrix: np.ndarray  # (2, 3)
    crop: tuple[int, int]

    @property
    def mirrors(self) -> bool:
        return bool(np.linalg.det(self.matrix[:, :2]) < 0)

    def apply_image(self, image: np.ndarray) -> np.ndarray:
        scale = np.linalg.norm(self._get_pixel_matrix(image)[:, :2], axis=0)[::-1]
        if scale.min() < ALIASING_SCALE:
            height, width = np.ceil(image.shape[:2] * scale).astype(int).tolist()
            image = resize_image(image, (height, width))
        return self._resample(image, cv2.INTER_LINEAR, _PADDING_COLOR)

    def apply_segmentation(self, ids: np.ndarray, padding: int) -> np.ndarray:
        unsigned = ids.view(f"u{ids.itemsize}")  # OpenCV 4.13 garbles int16 here
        return self._resample(unsigned, cv2.INTER_NEAREST, (padding,)).view(ids.dtype)

    def _resample(self, array: np.ndarray, method: int, padding: tuple[int, ...]) -> np.ndarray:
        matrix = self._get_pixel_matrix(array)
        return cv2.warpAffine(array, matrix, self.crop[::-1], flags=method, borderValue=padding)

    def _get_pixel_matrix(self, source: np.ndarray) -> np.ndarray:
        """OpenCV's form of the matrix, in which pixel centers are the integers."""
        scaled = self.matrix * np.array(self.crop[::-1])[:, None]
        linear = scaled[:, :2] / source.shape[1::-1]
        return np.column_stack([linear, scaled[:, 2] + linear.sum(1) / 2 - 0.5])


@dataclass(frozen=True)
class LargeScaleJitter:
    """Large-scale jitter; `config/defaults.py` explains the fields."""

    crop: tuple[int, int]
    scale: tuple[float, float] = (1.0, 1.0)
    stretch: float = 1.0
    rotation: float = 0.0
    color: float = 0.0
    flip: bool = False

    @property
    def longest_side(self) -> int:
        """The most pixels that a side of an image is ever resampled to."""
        return int(np.ceil(max(self.crop) * max(self.scale) * max(self.stretch, 1 / self.stretch)))

    def sample_transform(self, size: tuple[int, ...], rng: np.random.Generator) -> AffineTransform:
        source, crop = np.array(size[1::-1]), np.array(self.crop[::-1])  # both (x, y)
        stretch = self.stretch ** (rng.uniform(-0.5, 0.5) * np.array([1, -1]))
        extent = source * (crop / source).min() * rng.uniform(*self.scale) * stretch
        # Along each axis, the smaller of the two lies somewhere inside the larger.
        shift = rng.uniform(-0.5, 0.5, 2) * np.abs(extent - crop)
        if self.flip and rng.random() < 0.5:
            extent[0] *= -1
        angle = np.radians(rng.uniform(-self.rotation, self.rotation)) * (rng.random() < 0.5)
        rotation_matrix = np.array(
            [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        )
        matrix = np.column_stack(
            [rotation_matrix * extent, crop / 2 + rotation_matrix @ (shift - extent / 2)]
        )
        return AffineTransform(matrix / crop[:, None], self.crop)

    def recolor(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not self.color:
            return image
        brightness, contrast, saturation = rng.uniform(1 - self.color, 1 + self.color, 3)
        tint = rng.uniform(1 - self.color / 4, 1 + self.color / 4, (3, 1))
        mixing = contrast * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
        matrix = np.column_stack([mixing, np.full(3, 128 * (1 - contrast))])
        return cv2.transform(image, brightness * tint * matrix)
