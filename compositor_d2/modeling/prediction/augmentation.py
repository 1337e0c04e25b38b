"""Average class scores over scales and horizontal flips."""

from collections.abc import Callable
from itertools import chain

from torch import Tensor

from ...layers.functional import resize
from ...structures.label_space import LabelSpace
from ...structures.predictions import Prediction


def predict_augmented(
    predict: Callable[[Tensor], Prediction], views: list[Tensor], flip: bool, labels: LabelSpace
) -> Prediction:
    """Average the scores of (B, C, H, W) `views` of the same images on the finest grid.

    Proposals and instance maps cannot be averaged, and come from the first, unflipped view.
    """
    primary = predict(views[0])
    if len(views) == 1 and not flip:
        return primary
    view_scores = [primary.scores, *(predict(images).scores for images in views[1:])]
    grids = {level: max(x[level].shape[2:] for x in view_scores) for level in primary.scores}
    flipped = (_unflip_scores(predict(images.flip(3)).scores, labels) for images in views if flip)
    totals: dict[str, Tensor] = {}
    for scores in chain(view_scores, flipped):
        for level, grid in grids.items():
            resized = resize(scores[level], grid)
            totals[level] = totals[level] + resized if level in totals else resized
    view_count = len(views) * (2 if flip else 1)
    return primary._replace(scores={level: total / view_count for level, total in totals.items()})


def _unflip_scores(scores: dict[str, Tensor], labels: LabelSpace) -> dict[str, Tensor]:
    """Undo a horizontal flip, which also swaps the left and right classes."""
    return {level: x[:, list(labels[level].mirrored)].flip(3) for level, x in scores.items()}
