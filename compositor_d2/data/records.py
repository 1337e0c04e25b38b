"""The dataset dict of one image, and the interface that loads its ground truth on demand."""

from typing import NotRequired, Protocol, TypedDict

import cv2
import numpy as np

from ..errors import UserError
from ..structures.label_space import LabelSpace


class AnnotationLoader(Protocol):
    """The ground truth of one image."""

    @property
    def source(self) -> str:
        """The file that error messages name."""

    @property
    def instance_levels(self) -> tuple[str, ...]:
        """The levels at which this image has instance labels."""

    def read(self, labels: LabelSpace, instances: bool = False) -> dict[str, np.ndarray]:
        """Return each level's (H, W) class ids of type `Level.dtype`; `Level.void` is ignored.

        `instances` adds the image's (H, W) uint16 instance ids, if any, under `INSTANCE_KEYS`.
        """


class DatasetDict(TypedDict):
    """One image in Detectron2's dataset format. `DatasetCatalog.get` fills in the size."""

    file_name: str
    image_id: str  # unique in its split; the stem of the files that `predict` writes for it
    masks: AnnotationLoader
    height: NotRequired[int]
    width: NotRequired[int]
    sem_seg_file_name: NotRequired[str]


class MaskError(UserError):
    """The errors of one image's mask files, with one message in `args` for each file."""

    def __str__(self) -> str:
        return "\n".join(self.args)


def map_ids(ids: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return `table[ids]`. OpenCV is several times faster than NumPy for 8-bit ids."""
    if ids.dtype != np.uint8:
        return table.take(ids)
    return cv2.LUT(ids, np.resize(table, 256))


def derive_object_map(parts: np.ndarray, labels: LabelSpace) -> np.ndarray:
    """Compute the (H, W) object map from a part map, where each part has one parent."""
    table = np.array([*labels.part_to_object, labels.objects.void], labels.objects.dtype)
    return map_ids(parts, table)
