"""The size to which an image is resized for the network."""

from dataclasses import dataclass

import torch

from ..errors import UserError

SIZE_QUANTIZATION = 8  # input sides are multiples of this fraction of the test size


@dataclass(frozen=True)
class InputSize:
    """Detectron2's `ResizeShortestEdge`, quantized to a few shapes that the backbone divides.

    An image is stretched slightly to its shape instead of being padded. The shape depends on that
    image alone, so no result depends on the other images of a batch.
    """

    # The `repr` is part of the key of cached OLAF priors: renaming a field invalidates them.
    shortest: int  # 0 keeps the image's size
    longest: int
    divisor: int

    def __post_init__(self) -> None:
        if self.shortest < 0 or (self.shortest and self.longest <= 0):
            raise UserError(
                f"the test size (INPUT.MIN_SIZE_TEST {self.shortest}, INPUT.MAX_SIZE_TEST "
                f"{self.longest}) must be positive; set both to 0 to keep each image's size"
            )

    def __call__(self, size: tuple[int, ...], scale: float = 1.0) -> tuple[int, int]:
        sides = [float(side) for side in size[:2]]
        if self.shortest:
            factor = min(self.shortest / min(sides), self.longest / max(sides))
            quantum = self.nominal / SIZE_QUANTIZATION
            sides = [max(round(side * factor / quantum), 1) * quantum for side in sides]
        return self.round(int(sides[0] * scale)), self.round(int(sides[1] * scale))

    @property
    def nominal(self) -> int:
        """The side of a square image's input; 0 if images keep their size."""
        return min(self.shortest, self.longest)

    def round(self, side: int) -> int:
        """Round to the nearest positive multiple of `divisor`. In export, `side` is symbolic."""
        return torch.sym_max((side + self.divisor // 2) // self.divisor, 1) * self.divisor
