"""Copy-paste augmentation (Ghiasi et al., 2021), which makes touching and occluded objects."""

import numpy as np

from ..structures.instances import INSTANCE_KEYS
from ..structures.label_space import Level

MAX_PASTED_FRACTION = 0.4  # of the crop


def paste_objects(
    sample: dict[str, np.ndarray],
    source: dict[str, np.ndarray],
    objects: Level,
    rng: np.random.Generator,
) -> None:
    """Paste random objects of `source` over `sample`, in place, in every (..., H, W) array.

    An object is an instance or, without instance maps, all pixels of one class.
    """
    is_object = (source["objects"] != objects.background) & (source["objects"] != objects.void)
    ids = source.get(INSTANCE_KEYS["objects"], source["objects"] + np.int32(1))
    ids = ids.astype(np.uint16) * is_object
    areas = np.bincount(ids.ravel())
    limit = MAX_PASTED_FRACTION * ids.size
    order = rng.permutation(np.flatnonzero((areas[1:] > 0) & (areas[1:] <= limit)) + 1)
    is_pasted = np.zeros(len(areas), bool)
    is_pasted[order[areas[order].cumsum() <= limit]] = True
    mask = is_pasted.take(ids)
    for key, array in source.items():
        if key in INSTANCE_KEYS.values():
            array = (array + sample[key].view(np.uint16).max().view(np.int16)) * (array != 0)
        np.copyto(sample[key], array, where=mask)
