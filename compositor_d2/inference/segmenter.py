"""The Python interface: from a checkpoint and an image to a `Segmentation`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch

from ..checkpoint.serialization import DEFAULT_MODEL
from ..errors import UserError
from ..layers.lora import merge_lora
from ..modeling.prediction.batching import Item
from ..modeling.prediction.predictor import Output, Predictor
from ..structures.label_space import LEVELS
from ..utils.image_io import ImageSource, is_image_source, read_image_rgb
from .model_loading import get_inference_config, load_model
from .segmentation import ArrayMapping, Segmentation
from .tracking import InstanceTracker
from .video import Video

Priors = Mapping[str, ImageSource]


class Segmenter:
    """Segments images with a pretrained model or a checkpoint, using the settings saved in it.

    `size` is the long side of the network's input; 0 keeps the image's size. `scales`, `flip`,
    `tile` and `zoom` set the keys of `PARTS.TEST`. `backbone` is a local file of the pretrained
    backbone, for machines without network access. `opts` are other overrides: key, value, ...
    """

    def __init__(
        self,
        weights: str | Path = DEFAULT_MODEL,
        *,
        device: str | torch.device | None = None,
        size: int | None = None,
        scales: Sequence[float] | None = None,
        flip: bool | None = None,
        tile: int | None = None,
        zoom: bool | None = None,
        backbone: str | Path | None = None,
        opts: Sequence[Any] = (),
    ) -> None:
        self.cfg = get_inference_config(
            weights,
            opts,
            device=device and str(device),
            size=size,
            scales=scales and tuple(scales),
            flip=flip,
            tile=tile,
            zoom=zoom,
            backbone=backbone,
        )
        self.model = load_model(self.cfg)
        merge_lora(self.model)
        self.labels = self.model.labels
        self._predictor = Predictor(self.cfg, self.model)

    @overload
    def __call__(self, images: ImageSource, priors: Priors | None = None) -> Segmentation: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(
        self, images: Iterable[ImageSource], priors: Iterable[Priors] | None = None
    ) -> list[Segmentation]: ...
    def __call__(self, images: Any, priors: Any = None) -> Segmentation | list[Segmentation]:
        """Segment a path, bytes, a file object, a PIL image, an RGB array or an RGB tensor.

        An iterable or a 4-D batch of images returns a list. `priors` is a dict of channels per
        image, for an OLAF model with external priors.
        """
        if is_image_source(images) or not isinstance(images, Iterable):
            image = self._read_input(images, priors)
            (output,) = self._predictor(self._predictor.bucketer.stack([image]))
            return self._build_result(image, output)
        pairs = zip(images, priors, strict=True) if priors else zip(images, repeat(None))
        results = self.stream(enumerate(pairs), lambda item: self._read_input(*item[1]))
        return [result for _, result in sorted(results, key=lambda pair: pair[0][0])]

    def segment_video(
        self, source: str | Path | int, priors: Iterable[Priors] | None = None
    ) -> Iterator[Segmentation]:
        """Yield a result per frame of a video file or a camera index, with tracked objects."""
        video, tracker = Video(source), InstanceTracker()
        frames = zip(video, repeat(None) if priors is None else priors, strict=priors is not None)
        if isinstance(source, int):  # batching would delay a live stream
            results = (self(*frame) for frame in frames)
        else:
            results = (x for _, x in self.stream(frames, lambda frame: self._read_input(*frame)))
        for result in results:
            yield result.track_objects(tracker)
        video.check_complete()

    def stream(
        self, items: Iterable[Item], read: Callable[[Item], np.ndarray | None]
    ) -> Iterator[tuple[Item, Segmentation]]:
        """Segment any number of items in batches, in bounded memory.

        `read` returns an item's (H, W, C) uint8 input, or None to skip it. The order is kept only
        among images of one size, such as a video's frames.
        """
        for pairs, batch in self._predictor.bucketer.stream(items, read):
            for (item, image), output in zip(pairs, self._predictor(batch), strict=True):
                yield item, self._build_result(image, output)

    def _read_input(self, source: ImageSource, priors: Priors | None) -> np.ndarray:
        extra_inputs, priors = self.model.extra_inputs, priors or {}
        if set(priors) != set(extra_inputs.names):
            raise UserError(
                f"this model takes the priors {list(extra_inputs.names)}, not {list(priors)}"
            )
        ordered = {name: priors[name] for name in extra_inputs.names}
        return extra_inputs.append(read_image_rgb(source), ordered)

    def _build_result(self, image: np.ndarray, output: Output) -> Segmentation:
        tensors = {level: output[level].cpu() for level in LEVELS if level in output}
        # Copies, so that editing a label map cannot change the lazily computed confidence.
        maps = {level: x.numpy().astype(self.labels[level].dtype) for level, x in tensors.items()}
        return Segmentation(
            parts=maps.get("parts"),
            objects=maps.get("objects"),
            image=image[..., :3],
            labels=self.labels,
            proposals=output.get("proposals"),
            confidence=ArrayMapping(output["confidence"].to_cpu(tensors)),
            instance_sets=output.get("instance_sets"),
        )
