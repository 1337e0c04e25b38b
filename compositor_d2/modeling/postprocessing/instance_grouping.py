"""Split label maps into instances, by clustering the cells of the instance maps.

The pixels of each object class are split into objects, and the pixels of each part class within
one object into parts. The work is proportional to the regions' bounding boxes.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ...layers.affinity import build_descriptors, compute_affinities
from ...structures.instances import InstanceSet
from ...structures.label_space import LabelSpace
from .calibration import calibrate_object_scores, calibrate_part_scores
from .seed_clustering import find_clusters

SAMPLES_PER_CELL = 2  # along each axis, to measure how much of a cell a region covers
MIN_OBJECT_SCORE = 0.45  # a less probable object is expected to lower PQ

Window = tuple[slice, slice]


def group_instances(
    instance_maps: Mapping[str, Tensor],
    label_maps: Mapping[str, Tensor],
    confidence: Mapping[str, Tensor],
    labels: LabelSpace,
) -> dict[str, InstanceSet]:
    """Return the instances of one image at each level of `label_maps`.

    Instance maps are (C, h, w) and label maps (H, W). `confidence` has the probability of each
    level's chosen class on any grid that spans the image. Without an instance map for parts, each
    part class of an object is one part.
    """
    objects = label_maps["objects"].cpu().numpy()
    regions = np.where(objects == labels.objects.background, 0, objects + np.int32(1))
    ids, region_ids, qualities = _split_regions(regions, instance_maps["objects"])
    qualities *= _average_by_id(confidence["objects"], ids, len(qualities))
    cell_counts = np.bincount(ids.ravel(), minlength=len(qualities) + 1)[1:] * (
        instance_maps["objects"][0].numel() / ids.size
    )
    scores = calibrate_object_scores(qualities, cell_counts)
    if not (is_kept := scores >= MIN_OBJECT_SCORE).all():
        ids *= np.r_[False, is_kept].take(ids)
    sets = {"objects": InstanceSet.from_id_map(ids, region_ids - 1, scores)}
    if "parts" not in label_maps:
        return sets

    parts, class_count = label_maps["parts"].cpu().numpy(), len(labels.parts)
    pairs = sets["objects"].ids * np.int32(class_count) + parts + np.int32(1)
    pairs[parts == labels.parts.background] = 0
    ids, region_ids, _ = _split_regions(pairs, instance_maps.get("parts"))
    object_ids, classes = np.divmod(region_ids - 1, class_count)
    scores = calibrate_part_scores(_average_by_id(confidence["parts"], ids, len(classes)))
    return sets | {"parts": InstanceSet.from_id_map(ids, classes, scores, object_ids - 1)}


def _split_regions(
    regions: np.ndarray, maps: Tensor | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split each nonzero id of (H, W) `regions`.

    Return the (H, W) instance ids from 1, and each instance's region id and quality.
    """
    ids, region_ids, qualities = np.zeros(regions.shape, np.int32), list[int](), list[float]()
    grid = None if maps is None else _CellGrid.from_maps(maps, regions)
    for region, window in enumerate(ndimage.find_objects(regions), 1):
        if window is None:
            continue
        mask = regions[window] == region
        local_ids, local_qualities = grid.split_region(region, window) if grid else (0, [1.0])
        np.copyto(ids[window], local_ids + len(region_ids) + 1, where=mask)
        region_ids += [region] * len(local_qualities)
        qualities += local_qualities
    return ids, np.array(region_ids, np.int64), np.array(qualities, np.float32)


@dataclass(frozen=True)
class _CellGrid:
    descriptors: Tensor  # (h, w, C)
    samples: np.ndarray  # the region ids, at SAMPLES_PER_CELL times the grid's resolution
    scale: np.ndarray  # (2,) cells per pixel

    @classmethod
    def from_maps(cls, maps: Tensor, regions: np.ndarray) -> "_CellGrid":
        grid = np.array(maps.shape[1:])
        descriptors = build_descriptors(maps.float().cpu()).unflatten(0, maps.shape[1:])
        samples = _sample_pixels(regions, SAMPLES_PER_CELL * grid)
        return cls(descriptors.contiguous(), samples, grid / regions.shape)

    def split_region(self, region: int, window: Window) -> tuple[np.ndarray | int, list[float]]:
        """Return the cluster index of each pixel in `window`, and the clusters' qualities."""
        cells = tuple(
            slice(max(int(side.start * scale) - 1, 0), int(side.stop * scale) + 2)
            for side, scale in zip(window, self.scale, strict=True)
        )
        descriptors, n = self.descriptors[cells], SAMPLES_PER_CELL
        samples = self.samples[tuple(slice(n * side.start, n * side.stop) for side in cells)]
        coverage = (samples == region).reshape(len(descriptors), n, -1, n).mean((1, 3), np.float32)
        covered = np.nonzero(coverage)
        if not len(covered[0]):  # smaller than a sample
            return 0, [0.0]
        centers, members, qualities = find_clusters(
            descriptors[covered], torch.from_numpy(coverage[covered])
        )
        if len(centers) == 1:
            return 0, qualities
        member_map = np.zeros(coverage.shape, np.int32)
        member_map[covered] = members.numpy() + 1

        shape = [side.stop - side.start for side in window]
        best, indices = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int32)
        # The position of the window's first pixel, in cells of `descriptors`.
        origin = (np.array([side.start for side in window]) + 0.5) * self.scale - 0.5
        origin -= [side.start for side in cells]
        for index, pixels, logits in self._upsample_affinities(
            centers, member_map, descriptors, origin, shape
        ):
            is_better = logits > best[pixels]
            np.copyto(indices[pixels], index, where=is_better)
            np.copyto(best[pixels], logits, where=is_better)
        if np.isinf(best).any():  # specks between the samples, far from every cluster
            indices[np.isinf(best)] = len(qualities)
            qualities.append(0.0)
        return indices, qualities

    def _upsample_affinities(
        self,
        centers: Tensor,
        member_map: np.ndarray,
        descriptors: Tensor,
        origin: np.ndarray,
        shape: list[int],
    ) -> Iterator[tuple[int, Window, np.ndarray]]:
        """Yield each cluster's index, the pixels around its members, and its affinities there."""
        for index, box in enumerate(ndimage.find_objects(member_map)):
            if box is None:
                continue
            first, stop = np.array([(side.start - 2, side.stop + 2) for side in box]).T.clip(0)
            nearby = descriptors[first[0] : stop[0], first[1] : stop[1]]
            logits = compute_affinities(centers[index, None], nearby.flatten(0, 1))
            low = np.ceil((first - 0.5 - origin) / self.scale).clip(0).astype(int)
            high = np.minimum(np.ceil((stop - 0.5 - origin) / self.scale), shape).astype(int)
            if (high > low).all():
                shift = origin + low * self.scale - first
                yield (
                    index,
                    np.s_[low[0] : high[0], low[1] : high[1]],
                    cv2.warpAffine(
                        logits.view(nearby.shape[:2]).numpy(),
                        np.array([[self.scale[1], 0, shift[1]], [0, self.scale[0], shift[0]]]),
                        (high - low)[::-1].tolist(),
                        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                        borderMode=cv2.BORDER_REPLICATE,
                    ),
                )


def _sample_pixels(values: np.ndarray, size: np.ndarray) -> np.ndarray:
    return cv2.resize(values, size[::-1].tolist(), interpolation=cv2.INTER_NEAREST_EXACT)


def _average_by_id(values: Tensor, ids: np.ndarray, count: int) -> np.ndarray:
    """Return the (count,) means of `values` over the ids from 1; 0 for an unsampled id."""
    samples = _sample_pixels(ids, np.array(values.shape)).ravel()
    sums = np.bincount(samples, values.float().cpu().numpy().ravel(), count + 1)
    return (sums / np.bincount(samples, minlength=count + 1).clip(1))[1:].astype(np.float32)
