"""FLOAT's zoom refinement, for any model: predict each small object again from a larger crop."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np
import torch
from torch import Tensor

from ...layers.functional import resize
from ...structures.input_size import InputSize
from ...structures.label_space import LabelSpace
from ...structures.predictions import Prediction
from ..postprocessing.upsampling import MAX_VOLUME_ELEMENTS

# The paper's lengths at its input size of 770, as fractions of the long side.
MIN_OBJECT_SIDE, MARGIN, MAX_BOX_SIDE, ZOOMED_SIDE = (length / 770 for length in (5, 50, 400, 513))

Box = tuple[slice, slice]


def refine_with_zoom(
    predict: Callable[[Tensor], Prediction],
    images: Tensor,
    scores: dict[str, Tensor],
    labels: LabelSpace,
    input_size: InputSize,
) -> dict[str, Tensor]:
    """Return refined scores for (B, C, H, W) images, at stride 2 if that fits in memory."""
    size = np.array(images.shape[2:])
    grid = tuple((size // 2).tolist())
    if sum(x.shape[1] for x in scores.values()) * np.prod(grid) > 4 * MAX_VOLUME_ELEMENTS:
        grid = next(iter(scores.values())).shape[2:]
    scores = {level: resize(x[: len(images)], grid).clone() for level, x in scores.items()}
    part_to_object = torch.tensor(labels.part_to_object, device=images.device)

    def decode_objects(volumes: dict[str, Tensor]) -> Tensor:
        if "objects" in volumes:
            return volumes["objects"].argmax(1)
        return part_to_object[volumes["parts"].argmax(1)]

    for i, objects in enumerate(decode_objects(scores).cpu().numpy()):
        for object_class, box in find_zoom_boxes(objects, labels.objects.background):
            rows, columns = (
                slice(span.start * pixels // cells, span.stop * pixels // cells)
                for span, pixels, cells in zip(box, size, grid, strict=True)
            )
            crop = images[i : i + 1, :, rows, columns]
            factor = ZOOMED_SIDE * size.max() / max(crop.shape[2:])
            zoomed_size = tuple(input_size.round(int(side * factor)) for side in crop.shape[2:])
            zoomed = predict(resize(crop.float(), zoomed_size).round().to(images.dtype)).scores
            zoomed = {level: resize(x, objects[box].shape) for level, x in zoomed.items()}
            is_same_object = decode_objects(zoomed) == object_class
            for level, x in zoomed.items():
                window = scores[level][i, :, *box]
                window.copy_(torch.where(is_same_object, x[0], window))
    return scores


def find_zoom_boxes(objects: np.ndarray, background: int) -> Iterator[tuple[int, Box]]:
    """Yield the class and a square box of each small component of an (H, W) object map."""
    long_side = max(objects.shape)
    margin, max_side = round(MARGIN * long_side), round(MAX_BOX_SIDE * long_side)
    min_area = round((MIN_OBJECT_SIDE * long_side) ** 2)
    for object_class in np.setdiff1d(objects, background).tolist():
        stats = cv2.connectedComponentsWithStats((objects == object_class).view(np.uint8))[2]
        for left, top, width, height, area in stats[1:].tolist():
            starts = np.maximum([top - margin, left - margin], 0)
            stops = np.minimum([top + height + margin, left + width + margin], objects.shape)
            side = (stops - starts).max()
            if area >= min_area and side <= max_side:
                sides = np.minimum(side, objects.shape)
                y, x = np.clip((starts + stops - sides) // 2, 0, objects.shape - sides).tolist()
                yield object_class, (slice(y, y + int(sides[0])), slice(x, x + int(sides[1])))
