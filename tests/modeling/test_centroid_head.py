"""The centroid head and its balanced loss."""

import pytest
import torch
from torch.nn import functional as F

from compositor_d2.modeling.heads.compositor.class_branch import ClassBranch
from compositor_d2.modeling.losses.balanced_loss import (
    compute_balanced_losses,
    compute_class_weights,
)

CENTROID = ["MODEL.SEM_SEG_HEAD.NAME", "PartCentroidHead"]


def test_only_rare_classes_weigh_more_and_the_mean_weight_is_one():
    fractions = [0.9, 0.0974, 0.0025, 0.0001]
    weights = compute_class_weights(fractions, 0.5)
    assert (weights / weights[0]).tolist() == pytest.approx([1, 1, 2, 10])
    assert (weights @ torch.tensor(fractions)).item() == pytest.approx(1)


@pytest.mark.parametrize("seed", range(3))
def test_the_losses_equal_those_at_full_resolution(seed):
    torch.manual_seed(seed)
    logits, weights = torch.randn(2, 3, 5, 4), torch.rand(4)
    label_maps = torch.tensor([0, 1, 3, 4])[torch.randint(4, (2, 6, 10))]  # 4 is ignored
    upsampled = logits.repeat_interleave(2, 1).repeat_interleave(2, 2).permute(0, 3, 1, 2)
    expected = F.cross_entropy(upsampled, label_maps, weights, ignore_index=4, reduction="sum")
    expected_dice = 0
    for probabilities, ids in zip(upsampled.softmax(1), label_maps, strict=True):
        for class_id in (0, 1, 3):
            predicted, target = probabilities[class_id][ids != 4], ids[ids != 4] == class_id
            expected_dice += 1 - 2 * predicted[target].sum() / (predicted.sum() + target.sum())
    actual = compute_balanced_losses(logits, label_maps, weights)
    torch.testing.assert_close(actual, (expected, expected_dice))


def test_queries_start_from_the_centroids_of_the_most_probable_classes():
    branch = ClassBranch(6, 4, 2, torch.full((5,), 0.2), torch.ones(5))
    pixels, ids = torch.randn(1, 30, 6), torch.tensor([3] * 10 + [1] * 20)
    queries, classes, peaks = branch.propose_queries(50.0 * F.one_hot(ids, 5)[None], pixels)
    assert sorted(classes[0].tolist()) == [1, 3] and peaks.tolist() == [[1, 1]]
    for query, class_id in zip(queries[0], classes[0], strict=True):
        expected = pixels[0, ids == class_id].mean(0) + branch.class_tokens[class_id]
        torch.testing.assert_close(query, branch.norm(expected), atol=1e-3, rtol=0)


@torch.no_grad()
def test_proposals_are_the_regions_where_their_classes_win(make_model):
    model = make_model(*CENTROID, "PARTS.INSTANCES", False).eval()
    for branch in model.head.branches.values():
        branch.classifier.weight.normal_()
    prediction = model.predict(255 * torch.rand(1, 3, 64, 96))
    winners = prediction.scores["parts"][0].argmax(0)
    classes, masks, parents = (x[0] for x in prediction.proposals)
    assert masks.flatten(1).any(1).sum() > 1
    for class_id, mask, parent in zip(classes.argmax(1), masks, parents, strict=True):
        assert torch.equal(mask, winners == class_id)  # empty for no-object
        assert parent == -1 or parent in model.labels.parents[class_id]
