"""Resize images for the network, and group those with equal input shapes into batches."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from ...structures.input_size import InputSize
from ...utils.image_io import resize_image
from ...utils.parallel import prefetch

Item = TypeVar("Item")
Size = tuple[int, ...]  # (height, width)

# The batch size shrinks in proportion for network inputs or original images above these areas.
MAX_FULL_BATCH_INPUT_PIXELS = 2**19
MAX_FULL_BATCH_IMAGE_PIXELS = 2**22
MAX_PENDING_BATCHES = 8  # bounds the images that wait in partly filled buckets


class ImageBatch(NamedTuple):
    images: list[torch.Tensor]  # (B, H, W, C) per scale, the primary one first; B includes padding
    sizes: list[Size]  # the output size of each image


@dataclass(frozen=True)
class ShapeBucketer:
    """Resizes each image to every multiple in `scales` of `input_size`.

    `augmented_sizes`, from `TEST.AUG`, replace `input_size` if there are any.
    """

    input_size: InputSize
    scales: tuple[float, ...]
    batch_size: int
    augmented_sizes: tuple[InputSize, ...] = ()

    def stack(
        self, images: Sequence[np.ndarray], sizes: Sequence[Size] | None = None
    ) -> ImageBatch:
        """Stack images of one bucket. `sizes` are their original sizes, if they were resized."""
        sizes = list(sizes or (image.shape[:2] for image in images))
        # Pad a partial batch: on a GPU, a new batch shape costs far more than blank images do.
        count = 1 if len(images) == 1 else self._get_capacity(sizes[0])
        batches = []
        for shape in self._get_shapes(sizes[0]):
            batch = np.zeros((count, *shape, images[0].shape[2]), images[0].dtype)
            np.stack([resize_image(image, shape) for image in images], out=batch[: len(images)])
            batches.append(torch.from_numpy(batch))
        return ImageBatch(batches, sizes)

    def plan(self, sizes: Sequence[Size]) -> list[list[int]]:
        """Batches of indices into `sizes`. Equal sizes are adjacent, to be decoded together."""
        ordered = sorted((self._get_shapes(size), size, i) for i, size in enumerate(sizes))
        return list(self._fill_buckets((size, i) for _, size, i in ordered))

    def stream(
        self, items: Iterable[Item], read: Callable[[Item], np.ndarray | None]
    ) -> Iterator[tuple[list[tuple[Item, np.ndarray]], ImageBatch]]:
        """Call `read` in threads, and yield lists of (item, image) with their stacked batch."""
        pairs = prefetch(lambda item: (item, read(item)), items)
        readable = ((image.shape[:2], (item, image)) for item, image in pairs if image is not None)
        for bucket in self._fill_buckets(readable):
            yield bucket, self.stack([image for _, image in bucket])

    def _fill_buckets(self, sized_items: Iterable[tuple[Size, Item]]) -> Iterator[list[Item]]:
        buckets = defaultdict(list)
        for size, item in sized_items:
            capacity = self._get_capacity(size)
            key = self._get_shapes(size), capacity
            buckets[key].append(item)
            if len(buckets[key]) == capacity:
                yield buckets.pop(key)
            elif sum(map(len, buckets.values())) > MAX_PENDING_BATCHES * self.batch_size:
                yield buckets.pop(next(iter(buckets)))  # the oldest
        yield from buckets.values()

    def _get_shapes(self, size: Size) -> tuple[tuple[int, int], ...]:
        # The primary view is the one nearest to the test size.
        input_sizes = sorted(
            self.augmented_sizes, key=lambda x: abs(max(x(size)) - max(self.input_size(size)))
        )
        return tuple(
            input_size(size, scale)
            for input_size in input_sizes or [self.input_size]
            for scale in self.scales
        )

    def _get_capacity(self, size: Size) -> int:
        input_pixels = max(height * width for height, width in self._get_shapes(size))
        fraction = min(
            1,
            MAX_FULL_BATCH_INPUT_PIXELS / input_pixels,
            MAX_FULL_BATCH_IMAGE_PIXELS / (size[0] * size[1]),
        )
        return max(int(self.batch_size * fraction), 1)
