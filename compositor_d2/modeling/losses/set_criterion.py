"""The loss of a set of (class, mask) predictions against a label map.

Shapes are fixed and nothing synchronizes, so it runs inside a CUDA graph. One table holds the
mask loss of every (layer, query, target): it is the matching cost and, at the matches, the loss.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...layers.mask_ops import compute_intersections, find_present_classes, pool_class_areas
from .matching import match


class SetCriterion(nn.Module):
    def __init__(
        self,
        class_weight: float = 2.5,
        bce_weight: float = 5.0,
        dice_weight: float = 5.0,
        no_object_weight: float = 0.1,
        focal: bool = False,
    ) -> None:
        super().__init__()
        self.class_weight, self.no_object_weight = class_weight, no_object_weight
        self.bce_weight, self.dice_weight, self.focal = bce_weight, dice_weight, focal

    def count_targets(self, ids: Tensor, class_count: int, query_count: int) -> tuple[Tensor, ...]:
        """Return the (B,) normalizers: each image's targets, and its queries' total weight."""
        counts = find_present_classes(ids, class_count).sum(1)
        return counts, (counts + self.no_object_weight * (query_count - counts)) * (counts > 0)

    def forward(
        self,
        class_logits: Tensor,
        mask_logits: Tensor,
        ids: Tensor,
        normalizers: Sequence[Tensor] | None = None,
    ) -> Tensor:
        """Return the loss summed over layers, each matched separately.

        Logits are (B, L, Q, K + 1) and (B, h, w, L, Q). `ids` is (B, H, W), with K where ignored.
        Each class in an image is one target, so no image may have more than Q classes.
        `normalizers` replace the sums of `count_targets`.
        """
        batch, height, width, layers, queries = mask_logits.shape
        no_object = class_logits.shape[3] - 1
        if normalizers is None:
            normalizers = [
                x.sum().clamp(min=1e-6) for x in self.count_targets(ids, no_object, queries)
            ]
        with torch.autocast(ids.device.type, enabled=False):
            classes, masks = _pack_targets(ids, no_object, min(no_object, queries), (height, width))
            counts = (classes < no_object).sum(1)
            classes = classes[:, None, None].expand(-1, layers, queries, -1)  # (B, L, Q, T)
            log_probabilities = class_logits.float().log_softmax(3)
            table = self._compute_mask_losses(mask_logits.flatten(3).float(), masks)
            table = table.unflatten(1, (layers, queries))

            costs = table - self.class_weight * log_probabilities.gather(3, classes).exp()
            problem_counts = counts[:, None].expand(-1, layers).flatten()
            slots = match(costs.detach().flatten(0, 1).mT, problem_counts)
            slots = slots.view(batch, layers, queries, 1)
            matched, slots = slots >= 0, slots.clamp(min=0)

            mask_loss = (table.gather(3, slots) * matched).sum() / normalizers[0]
            target_classes = torch.where(matched, classes.gather(3, slots), no_object)
            weights = torch.where(matched, 1.0, self.no_object_weight)
            # An image with no labeled pixel says nothing about which classes are absent.
            weights = weights * (counts > 0)[:, None, None, None]
            class_loss = -(log_probabilities.gather(3, target_classes) * weights).sum()
            return mask_loss + self.class_weight * class_loss / normalizers[1]

    def _compute_mask_losses(self, logits: Tensor, masks: Tensor) -> Tensor:
        """(B, h, w, L * Q) logits x and (B, h, w, T) masks t to (B, L * Q, T)."""
        labeled = masks.sum(3, keepdim=True)  # the targets partition the pixels that count
        areas = masks.sum((1, 2))[:, None]
        # BCE(x, t) = softplus(x) - x t, summed over those pixels. Focal is linear in t too.
        negative_loss, gain, probabilities = F.softplus(logits), logits, logits.sigmoid()
        if self.focal:
            positive_loss = 0.25 * (1 - probabilities).square() * (negative_loss - logits)
            negative_loss = 0.75 * probabilities.square() * negative_loss
            gain = negative_loss - positive_loss
        bce = compute_intersections(negative_loss, labeled) - compute_intersections(gain, masks)
        bce = bce / areas.sum(2, keepdim=True).clamp(min=1)
        intersections = compute_intersections(probabilities, masks)
        dice = 1 - (2 * intersections + 1) / (intersections.sum(2, keepdim=True) + areas + 1)
        return self.bce_weight * bce + self.dice_weight * dice


def _pack_targets(
    ids: Tensor, void: int, slots: int, grid: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """Pack the classes of each image into its first slots.

    Return their ids (B, T), with `void` in empty slots, and the fraction of each cell that they
    cover (B, h, w, T).
    """
    pixels = ids.flatten(1).long()
    all_ids = torch.arange(void + 1, device=ids.device).expand(len(ids), -1)
    present = F.pad(find_present_classes(pixels, void), (0, 1))
    slot_of_id = torch.where(present, present.cumsum(1) - 1, slots)
    classes = all_ids.new_full((len(ids), slots + 1), void).scatter_(1, slot_of_id, all_ids)
    areas = pool_class_areas(slot_of_id.gather(1, pixels).view_as(ids), slots, grid)
    return classes[:, :slots], areas * (grid[0] * grid[1] / pixels.shape[1])
