"""The inference path of evaluation, `Segmenter`, `predict` and stock Detectron2 callers."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...errors import UserError
from ...layers.mask_ops import group_consecutive
from ...structures.input_size import InputSize
from ...structures.label_space import LabelSpace
from ...structures.predictions import Prediction, Proposals
from ...utils.cuda_graphs import CudaGraphRunner
from ..postprocessing.instance_grouping import group_instances
from ..postprocessing.post_processor import PostProcessor
from .augmentation import predict_augmented
from .batching import ImageBatch, ShapeBucketer
from .detectron2_format import convert_to_detectron2
from .sliding_window import predict_sliding_window
from .zoom import refine_with_zoom

# The output for one image, with tensors on the model's device:
#   "parts", "objects": (H, W) int16 class ids, for the levels that the model predicts
#   "confidence": `ConfidenceMaps`
#   "proposals": `Proposals`, if the head has them
#   "instance_sets": level -> `InstanceSet`, if the model has instances
Output = dict[str, Any]

# cuDNN's attention is excluded because it recompiles for every input shape.
_ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class SegmentationModel(Protocol):
    """What `Predictor` needs from a model."""

    labels: LabelSpace
    input_size: InputSize
    postprocessor: PostProcessor
    sem_seg_level: str

    @property
    def device(self) -> torch.device: ...

    def predict(self, images: Tensor) -> Prediction: ...


def get_predictor_options(cfg: CfgNode) -> dict[str, Any]:
    """The arguments of `Predictor` other than the model, from `PARTS.TEST` and `TEST.AUG`."""
    test, augmentation = cfg.PARTS.TEST, cfg.TEST.AUG
    if not test.SCALES or min(test.SCALES) <= 0 or test.TILE < 0 or test.BATCH < 1:
        raise UserError(
            "PARTS.TEST.SCALES and PARTS.TEST.BATCH must be positive, and PARTS.TEST.TILE must not "
            f"be negative; they are {test.SCALES}, {test.BATCH} and {test.TILE}"
        )
    sizes = []
    if augmentation.ENABLED:
        sizes = [(min_size, augmentation.MAX_SIZE) for min_size in augmentation.MIN_SIZES]
        if not sizes or min(map(min, sizes)) <= 0:
            raise UserError(
                "TEST.AUG.MIN_SIZES and TEST.AUG.MAX_SIZE must be positive; "
                f"they are {augmentation.MIN_SIZES} and {augmentation.MAX_SIZE}"
            )
    return {
        "scales": test.SCALES,
        "flip": test.FLIP or (augmentation.ENABLED and augmentation.FLIP),
        "tile": test.TILE,
        "zoom": test.ZOOM,
        "batch_size": test.BATCH,
        "augmented_sizes": sizes,
    }


class Predictor:
    """Runs a model in eval mode. `augmented_sizes` are (min_size, max_size) pairs."""

    @configurable
    def __init__(
        self,
        *,
        model: SegmentationModel,
        scales: Sequence[float] = (1.0,),
        flip: bool = False,
        tile: int = 0,
        zoom: bool = False,
        batch_size: int = 16,
        augmented_sizes: Sequence[tuple[int, int]] = (),
    ) -> None:
        self.model, self.flip, self.zoom = model, flip, zoom
        self.tile = tile and model.input_size.round(tile)
        self.bucketer = ShapeBucketer(
            model.input_size,
            tuple(sorted(scales, key=lambda scale: abs(scale - 1))),
            1 if model.device.type == "cpu" else batch_size,  # batching does not speed up a CPU
            tuple(InputSize(*sizes, model.input_size.divisor) for sizes in augmented_sizes),
        )
        self.network = CudaGraphRunner(self._run_network)

    @classmethod
    def from_config(cls, cfg: CfgNode, model: SegmentationModel) -> dict[str, Any]:
        return {"model": model, **get_predictor_options(cfg)}

    @torch.no_grad()
    def __call__(self, batch: ImageBatch) -> list[Output]:
        """Return one output per image of a batch from `self.bucketer`."""
        model = self.model
        views = [x.to(model.device, non_blocking=True).permute(0, 3, 1, 2) for x in batch.images]
        prediction = predict_augmented(self._predict_view, views, self.flip, model.labels)
        scores = prediction.scores
        if self.zoom:
            images = views[0][: len(batch.sizes)]
            scores = refine_with_zoom(
                self._predict_view, images, scores, model.labels, model.input_size
            )
            prediction = prediction._replace(scores=scores)
        label_maps = []
        for group in group_consecutive(batch.sizes):
            decoded = model.postprocessor(_index_batch(scores, group), batch.sizes[group.start])
            label_maps += [_index_batch(decoded, i) for i in range(group.stop - group.start)]
        return [self._build_output(prediction, i, maps) for i, maps in enumerate(label_maps)]

    def predict_dataset_dicts(self, inputs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Predict in Detectron2's model input and output formats.

        An input has "image", (C, H, W) in 0..255, and optionally the output's "height" and "width".
        """
        results = []
        for item in inputs:
            image = item["image"].detach().permute(1, 2, 0).cpu()
            size = item.get("height", image.shape[0]), item.get("width", image.shape[1])
            pixels = (image if image.dtype == torch.uint8 else image.float()).numpy()
            (output,) = self(self.bucketer.stack([pixels], [size]))
            results.append(
                convert_to_detectron2(output, self.model.labels, self.model.sem_seg_level)
            )
        return results

    def _build_output(
        self, prediction: Prediction, index: int, label_maps: dict[str, Tensor]
    ) -> Output:
        scores = _index_batch(prediction.scores, index)
        confidence = self.model.postprocessor.build_confidence_maps(scores, label_maps)
        output: Output = {**label_maps, "confidence": confidence}
        if prediction.proposals is not None:
            output["proposals"] = Proposals(*(field[index] for field in prediction.proposals))
        if prediction.instance_maps:
            output["instance_sets"] = group_instances(
                _index_batch(prediction.instance_maps, index),
                label_maps,
                {level: confidence.compute_probabilities(level).amax(0) for level in label_maps},
                self.model.labels,
            )
        return output

    def _predict_view(self, images: Tensor) -> Prediction:
        if self.tile:
            divisor = self.model.input_size.divisor
            return predict_sliding_window(self.network, images, self.tile, divisor)
        return self.network(images)

    def _run_network(self, images: Tensor) -> Prediction:
        with sdpa_kernel(_ATTENTION_BACKENDS):
            return self.model.predict(images)


def _index_batch(tensors: dict[str, Tensor], index: int | slice) -> dict[str, Tensor]:
    return {level: tensor[index] for level, tensor in tensors.items()}
