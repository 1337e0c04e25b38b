from itertools import permutations

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from compositor_d2.layers.mask_ops import pool_class_areas
from compositor_d2.modeling.losses.set_criterion import SetCriterion

CLASSES, QUERIES, LAYERS, GRID, STRIDE = 6, 4, 2, (3, 5), 4


def build_example(seed):
    generator = torch.Generator().manual_seed(seed)
    size = (GRID[0] * STRIDE, GRID[1] * STRIDE)
    palettes = [[0, 2, 5, CLASSES], [1], [0, 1, 3, 4], [CLASSES]]
    ids = [torch.tensor(p)[torch.randint(len(p), size, generator=generator)] for p in palettes]
    ids[0][:, : 2 * STRIDE] = CLASSES
    class_logits = torch.randn(4, LAYERS, QUERIES, CLASSES + 1, generator=generator)
    mask_logits = 3 * torch.randn(4, *GRID, LAYERS, QUERIES, generator=generator)
    return class_logits.requires_grad_(), mask_logits.requires_grad_(), torch.stack(ids).byte()


def compute_loss_by_loops(class_logits, mask_logits, ids):
    """At full resolution, a pair at a time, trying every matching."""

    def mask_loss(logits, ground_truth, part):
        x = logits.repeat_interleave(STRIDE, 0).repeat_interleave(STRIDE, 1)[
            ground_truth != CLASSES
        ]
        t = (ground_truth == part)[ground_truth != CLASSES].float()
        p, cell = x.sigmoid(), STRIDE**2
        dice = 1 - (2 * (p * t).sum() + cell) / (p.sum() + t.sum() + cell)
        return 5 * F.binary_cross_entropy_with_logits(x, t) + 5 * dice

    total = 0
    for layer in range(LAYERS):
        masks, logits, expected = [], [], []
        for image, ground_truth in enumerate(ids):
            parts = [part for part in ground_truth.unique().tolist() if part != CLASSES]
            if not parts:
                continue
            probabilities = class_logits[image, layer].softmax(1)
            table = {
                (q, part): mask_loss(mask_logits[image, :, :, layer, q], ground_truth, part)
                for q in range(QUERIES)
                for part in parts
            }
            options = [
                list(zip(p, parts, strict=True)) for p in permutations(range(QUERIES), len(parts))
            ]
            best = min(
                options, key=lambda pairs: sum(table[p] - 2.5 * probabilities[p] for p in pairs)
            )
            masks += [table[pair] for pair in best]
            logits.append(class_logits[image, layer])
            expected += [dict(best).get(q, CLASSES) for q in range(QUERIES)]
        weights = torch.tensor([1.0] * CLASSES + [0.1])
        class_loss = F.cross_entropy(torch.cat(logits), torch.tensor(expected), weights)
        total = total + sum(masks) / len(masks) + 2.5 * class_loss
    return total


@pytest.mark.parametrize("seed", range(4))
def test_the_batched_loss_and_its_gradient_equal_plain_loops(seed, device):
    *logits, ids = build_example(seed)
    batched = SetCriterion()(*(x.to(device) for x in (*logits, ids))).cpu()
    plain = compute_loss_by_loops(*logits, ids)
    torch.testing.assert_close(batched, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (batched, plain)))


def test_predictions_on_ignored_pixels_change_nothing():
    class_logits, mask_logits, ids = build_example(0)
    changed = mask_logits.detach().clone()
    changed[0, :, :2] = 50
    changed[3] = -50
    assert SetCriterion()(class_logits, changed, ids) == SetCriterion()(
        class_logits, mask_logits, ids
    )


def test_a_part_of_one_pixel_is_a_target():
    ids = torch.zeros(1, 14, 14, dtype=torch.uint8)
    ids[0, 13, 0] = 1
    areas = pool_class_areas(ids, 2, (4, 4))
    assert areas.sum((0, 1, 2)).tolist() == [195, 1] and areas[0, 3, 0, 1] == 1


@pytest.mark.parametrize("seed", range(5))
def test_each_pixel_counts_in_the_cell_that_contains_its_center(seed):
    rng = np.random.default_rng(seed)
    ids, grid = rng.integers(0, 4, rng.integers(5, 30, 2)), rng.integers(1, 6, 2)
    expected = np.zeros((*grid, 4))
    for position, class_id in np.ndenumerate(ids):
        expected[
            (*((2 * np.array(position) + 1) * grid // (2 * np.array(ids.shape))), class_id)
        ] += 1
    actual = pool_class_areas(torch.from_numpy(ids)[None], 3, tuple(grid.tolist()))
    assert np.array_equal(actual[0], expected[..., :3])
