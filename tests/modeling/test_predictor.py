"""The inference path, on a model whose outputs are local functions of its input."""

import numpy as np
import pytest
import torch
from detectron2.data.transforms import ResizeShortestEdge
from torch.nn import functional as F

from compositor_d2 import UserError, get_config
from compositor_d2.modeling.postprocessing.post_processor import PostProcessor
from compositor_d2.modeling.prediction.augmentation import predict_augmented
from compositor_d2.modeling.prediction.batching import ShapeBucketer
from compositor_d2.modeling.prediction.predictor import Predictor
from compositor_d2.modeling.prediction.sliding_window import predict_sliding_window
from compositor_d2.structures.input_size import InputSize
from compositor_d2.structures.label_space import LabelSpace
from compositor_d2.structures.predictions import Prediction


class ColorModel:
    """The three color channels are the scores of the three parts."""

    labels = LabelSpace.from_names(["background", "x"], ["background", "x/left", "x/right"])
    postprocessor = PostProcessor(labels, True, False, ("parts",))
    input_size, sem_seg_level, device = InputSize(64, 128, 4), "parts", torch.device("cpu")

    def __init__(self):
        self.input_shapes = []

    def predict(self, images):
        self.input_shapes.append(tuple(images.shape[2:]))
        return Prediction({"parts": images.float()})


@pytest.mark.parametrize("size", [(28, 28), (28, 140), (126, 70), (42, 56)])
def test_sliding_windows_of_a_local_model_equal_one_pass(size):
    def predict(images):
        assert max(images.shape[2:]) <= max_side
        scores = F.adaptive_avg_pool2d(images, [side // 14 * 4 for side in images.shape[2:]])
        return Prediction({"parts": scores}, None, {"objects": F.avg_pool2d(images - 0.5, 7)})

    images, max_side = torch.rand(2, 3, *size), 1000
    expected, max_side = predict(images), 42
    torch.testing.assert_close(predict_sliding_window(predict, images, 42, 14), expected)


def test_augmentation_averages_scores_and_keeps_the_primary_instance_maps():
    def predict(images):
        return Prediction({"parts": images}, None, {"objects": images})

    primary = torch.rand(1, 3, 4, 4)
    views = [primary, torch.ones(1, 3, 2, 2)]
    prediction = predict_augmented(predict, views, True, ColorModel.labels)
    expected = (primary + primary[:, [0, 2, 1]] + 2) / 4
    torch.testing.assert_close(prediction.scores["parts"], expected)
    assert prediction.instance_maps["objects"] is primary


@pytest.mark.parametrize("flip", [False, True])
def test_test_aug_keys_select_detectron2s_views(flip):
    opts = ["TEST.AUG.MIN_SIZES", (32, 64, 128), "TEST.AUG.MAX_SIZE", 192, "TEST.AUG.FLIP", flip]
    model, image = ColorModel(), np.zeros((100, 200, 3), np.uint8)
    predictor = Predictor(get_config("tiny", ["TEST.AUG.ENABLED", True, *opts]), model)
    predictor(predictor.bucketer.stack([image]))
    transforms = [ResizeShortestEdge(size, 192).get_transform(image) for size in (64, 32, 128)]
    assert model.input_shapes == [(t.new_h, t.new_w) for t in transforms] * (1 + flip)


@pytest.mark.parametrize(
    ("key", "value"),
    [("PARTS.TEST.SCALES", (0.0,)), ("PARTS.TEST.TILE", -1), ("TEST.AUG.MIN_SIZES", ())],
)
def test_invalid_test_keys_are_refused_by_name(key, value):
    with pytest.raises(UserError, match=key):
        opts = ["TEST.AUG.ENABLED", key.startswith("TEST.AUG"), key, value]
        Predictor(get_config("tiny", opts), ColorModel())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.int64])
def test_dataset_dicts_are_predicted_at_the_requested_size(dtype):
    expected = torch.tensor([[0, 1, 2, 1]]).repeat_interleave(10, 1).expand(20, 40)
    image = 255 * F.one_hot(expected[::2, ::2]).permute(2, 0, 1).to(dtype)
    inputs = [{"image": image, "height": 20, "width": 40}, {"image": image}]
    resized, unresized = Predictor(model=ColorModel()).predict_dataset_dicts(inputs)
    assert resized.keys() == {"parts", "objects", "sem_seg"}
    assert torch.equal(resized["parts"], expected)
    assert torch.equal(resized["objects"], expected.clamp(max=1))
    assert torch.equal(resized["sem_seg"], F.one_hot(expected).permute(2, 0, 1).byte())
    assert torch.equal(unresized["parts"], expected[::2, ::2])


@pytest.mark.parametrize("seed", range(4))
def test_planned_batches_cover_every_image_once_with_one_input_shape(seed):
    sizes = list(map(tuple, np.random.default_rng(seed).integers(1, 500, (200, 2)).tolist()))
    input_size = InputSize(64, 64, 8)
    batches = ShapeBucketer(input_size, (1.0,), 5).plan(sizes)
    assert sorted(i for batch in batches for i in batch) == list(range(200))
    assert max(map(len, batches)) == 5
    assert all(len({input_size(sizes[i]) for i in batch}) == 1 for batch in batches)


def test_input_sizes():
    long_side = InputSize(512, 512, 32)
    assert long_side((375, 500)) == (384, 512) and long_side((4000, 3000), 1.5) == (768, 576)
    assert long_side((1, 1)) == (512, 512) and long_side((17, 1001)) == (64, 512)
    assert InputSize(1024, 2048, 32)((375, 500)) == (1024, 1408)
    assert InputSize(0, 0, 14)((100, 3)) == (98, 14)
    assert len({long_side((h, w)) for h in range(1, 999, 7) for w in range(1, 999, 7)}) == 15
    with pytest.raises(UserError, match="must be positive"):
        InputSize(-5, -5, 14)
