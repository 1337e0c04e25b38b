import pytest
import torch

from compositor_d2.structures.predictions import Proposals
from tests.evaluation.helpers import BG, DOOR, HEAD, TAIL, VOID, WHEEL, build_batch, compute_results

NO_OBJECT = 5


def build_proposals(*rows):
    """Each row is a mask, then classes by descending probability."""
    classes = torch.zeros(len(rows), 6)
    for probabilities, (_, ranking) in zip(classes, rows, strict=True):
        probabilities[ranking] = torch.tensor([0.4, 0.3, 0.2, 0.1])[: len(ranking)]
    return Proposals(classes, torch.tensor([[mask] for mask, _ in rows]).bool(), torch.tensor([]))


def analyze_errors(ground_truth, proposals):
    inputs, outputs = build_batch([ground_truth], [torch.zeros_like(torch.as_tensor(ground_truth))])
    return compute_results(inputs, [outputs[0] | {"proposals": proposals}])["errors"]


def test_error_analysis_by_hand():
    ground_truth = [[HEAD, HEAD, VOID, VOID, TAIL, TAIL, WHEEL, WHEEL, DOOR, DOOR, BG, BG]]
    proposals = build_proposals(
        ([1, 1, 0, 0, 0, 0], [HEAD]),  # detected: ignored pixels are not in the union
        ([1, 0, 0, 0, 0, 0], [TAIL]),  # no effect, since the head is detected
        ([0, 0, 1, 0, 0, 0], [HEAD, BG, TAIL]),  # wrong, but in the top 3
        ([0, 0, 0, 1, 0, 0], [HEAD, BG, TAIL, WHEEL]),  # wrong
        ([0, 0, 0, 0, 1, 1], [DOOR]),  # an IoU of exactly 0.5, so the door is missing
        ([0, 0, 0, 0, 1, 0], [NO_OBJECT, DOOR]),  # not a proposal
    )
    expected = {"detected": 1, "missing": 1, "wrong": 2, "top3": 1}
    assert analyze_errors(ground_truth, proposals) == expected


@pytest.mark.parametrize("seed", range(5))
def test_error_analysis_agrees_with_a_loop_at_full_size(seed):
    torch.manual_seed(seed)
    coarse = torch.randint(6, (5, 7))
    ground_truth = coarse.kron(torch.ones(3, 3).long())
    ground_truth = torch.where(torch.rand(15, 21) < 0.15, torch.randint(6, (15, 21)), ground_truth)
    masks = (coarse == torch.randint(5, (8, 1, 1))) ^ (torch.rand(8, 5, 7) < 0.05)
    classes = torch.randn(8, 6).softmax(1)
    expected = dict.fromkeys(["detected", "missing", "wrong", "top3"], 0)
    for part in set(ground_truth.unique().tolist()) - {BG, VOID}:
        rankings = []
        for probabilities, mask in zip(classes, masks, strict=True):
            full = mask.repeat_interleave(3, 0).repeat_interleave(3, 1) & (ground_truth != VOID)
            iou = (full & (ground_truth == part)).sum() / (full | (ground_truth == part)).sum()
            if iou > 0.5 and probabilities.argmax() != NO_OBJECT:
                rankings.append(probabilities[:5].argsort(descending=True).tolist())
        if any(ranking[0] == part for ranking in rankings):
            expected["detected"] += 1
        else:
            expected["wrong" if rankings else "missing"] += 1
            expected["top3"] += any(part in ranking[:3] for ranking in rankings)
    assert analyze_errors(ground_truth, Proposals(classes, masks, torch.tensor([]))) == expected
