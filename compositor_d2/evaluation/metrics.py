"""The semantic metrics of one level, from pixel counts. `docs/evaluation.md` defines them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..layers.mask_ops import count_label_pairs, group_consecutive
from ..structures.label_space import LabelSpace

SMALL_AREA = 625  # pixels: 25 x 25
# IoUs are summed as integers in this unit, so that the order of the images cannot change a metric.
IOU_UNIT = 2**36
LARGE_MAP = 2**20  # pixels, from which a CPU counts runs instead


def count_confusions(
    ground_truths: Sequence[Tensor], predictions: Sequence[Tensor], class_count: int
) -> Tensor:
    """(B, K, K) pixels by ground-truth and predicted class, from (H, W) maps of any sizes.

    A ground-truth id of K is ignored. `bincount` would synchronize the device; `scatter_add_`
    does not.
    """
    shape = (class_count + 1, class_count)
    if predictions[0].is_cpu and predictions[0].numel() >= LARGE_MAP:
        maps = zip(ground_truths, predictions, strict=True)
        areas = [count_label_pairs(a.numpy(), b.numpy(), shape) for a, b in maps]
        return torch.from_numpy(np.stack(areas))[:, :class_count]
    bin_count = shape[0] * shape[1]
    # Most pixels fall in one bin, where a GPU's atomic additions would queue. So neighboring
    # columns count into separate copies of the matrix.
    copies = min(32, 1 + 2**16 // bin_count)
    counts = predictions[0].new_zeros((len(ground_truths), copies * bin_count), dtype=torch.int64)
    max_width = max(ground_truth.shape[1] for ground_truth in ground_truths)
    offsets = torch.arange(max_width, device=counts.device) % copies * bin_count
    one = counts.new_ones(())
    for run in group_consecutive(ground_truth.shape for ground_truth in ground_truths):
        target = torch.stack(list(ground_truths[run]))
        indices = offsets[: target.shape[2]] + torch.stack(list(predictions[run]))
        indices = indices.add_(target, alpha=class_count).flatten(1)
        counts[run].scatter_add_(1, indices, one.expand_as(indices))
    return counts.view(-1, copies, *shape).sum(1)[:, :class_count]


def compute_class_areas(confusions: Tensor) -> np.ndarray:
    """(3, ..., K) from (..., K, K): each class's intersection, ground-truth area and union."""
    intersections, target_areas = confusions.diagonal(dim1=-2, dim2=-1), confusions.sum(-1)
    unions = target_areas + confusions.sum(-2) - intersections
    return torch.stack([intersections, target_areas, unions]).cpu().numpy()


@dataclass
class ConfusionStatistics:
    """One level's statistics over any number of images. Their sums are exact."""

    confusion: Tensor  # (K, K) pixels by ground-truth and predicted class, on the device
    image_counts: np.ndarray  # (K,) images whose ground truth contains the class
    iou_sums: np.ndarray  # (K,) the class's IoUs in those images

    @classmethod
    def from_confusions(cls, confusions: Tensor, class_areas: np.ndarray) -> Self:
        """From the results of `count_confusions` and `compute_class_areas`."""
        intersections, target_areas, unions = class_areas
        ious = np.rint(intersections / np.maximum(unions, 1) * IOU_UNIT).astype(np.int64)
        return cls(confusions.sum(0), (target_areas > 0).sum(0), ious.sum(0))

    def __add__(self, other: "ConfusionStatistics") -> "ConfusionStatistics":
        return ConfusionStatistics(
            self.confusion + other.confusion,
            self.image_counts + other.image_counts,
            self.iou_sums + other.iou_sums,
        )

    def cpu(self) -> "ConfusionStatistics":
        return ConfusionStatistics(self.confusion.cpu(), self.image_counts, self.iou_sums)

    def compute_class_metrics(self) -> dict[str, np.ndarray]:
        """(K,) columns: metrics in percent, and the mean ground-truth area. NaN if undefined."""
        intersections, target_areas, unions = compute_class_areas(self.confusion)
        return {
            "IoU": 100 * divide(intersections, unions),
            "ACC": 100 * divide(intersections, target_areas),
            "sqIoU": 100 * divide(self.iou_sums / IOU_UNIT, self.image_counts),
            "images": self.image_counts,
            "area": divide(target_areas, self.image_counts),
        }


def find_small_classes(columns: dict[str, np.ndarray], background: int) -> np.ndarray:
    """The class ids that `mIoU_small` averages."""
    return np.setdiff1d(np.flatnonzero(columns["area"] < SMALL_AREA), background)


def compute_level_metrics(
    columns: dict[str, np.ndarray], labels: LabelSpace, level: str
) -> dict[str, float]:
    """The six means of the class metrics; NaN for one that has no class to average."""
    # The parts of one object or group have the same parents. An object is a category by itself.
    parents = labels.parents if level == "parts" else [(i,) for i in range(len(labels[level]))]
    categories = [[x == category for x in parents] for category in dict.fromkeys(parents)]

    def average_categories(values: np.ndarray) -> float:
        return compute_mean(np.array([compute_mean(values[members]) for members in categories]))

    small_classes = find_small_classes(columns, labels[level].background)
    return {
        "mIoU": compute_mean(columns["IoU"]),
        "mACC": compute_mean(columns["ACC"]),
        "sqIoU": compute_mean(columns["sqIoU"]),
        "mAvg": average_categories(columns["IoU"]),
        "sqAvg": average_categories(columns["sqIoU"]),
        "mIoU_small": compute_mean(columns["IoU"][small_classes]),
    }


def compute_mean(values: np.ndarray) -> float:
    """`np.nanmean`, without its warning when every value is NaN."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else float("nan")


def divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """NaN where the denominator is 0."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
