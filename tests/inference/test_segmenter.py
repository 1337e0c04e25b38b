"""`Segmenter` and its results."""

import io
import pickle
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from detectron2.data import MetadataCatalog
from detectron2.engine import DefaultPredictor
from detectron2.utils.visualizer import ColorMode, Visualizer
from PIL import ExifTags, Image

from compositor_d2 import Segmentation, Segmenter, UserError, get_config
from compositor_d2.inference.video import Video, write_video
from compositor_d2.modeling.prediction.batching import ShapeBucketer
from compositor_d2.structures.instances import InstanceSet
from compositor_d2.structures.label_space import LEVELS, LabelSpace
from compositor_d2.utils.image_io import read_image_rgb
from tests.checkpoint.test_checkpoints import PORTRAIT

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def segment(trained):
    return Segmenter(trained, device="cpu")


@pytest.fixture(scope="module")
def images(synthetic_data):
    return [read_image_rgb(path) for path in sorted(synthetic_data.glob("images/val/*"))]


@pytest.fixture
def two_cars():
    """One row of pixels. The first car has two wheels, and the second has one."""
    labels = LabelSpace.from_names(["background", "car"], ["car/wheel", "background"])
    object_ids, part_ids = np.array([[1, 1, 1, 0, 2, 2]]), np.array([[2, 0, 3, 0, 1, 0]])
    instance_sets = {
        "objects": InstanceSet.from_id_map(object_ids, np.array([1, 1]), np.array([0.9, 0.4])),
        "parts": InstanceSet.from_id_map(
            part_ids, np.zeros(3, int), np.array([0.8, 0.7, 0.3]), np.array([1, 0, 0])
        ),
    }
    parts, objects = np.uint8(part_ids == 0), np.uint8(object_ids > 0)
    image, track_ids = np.zeros((1, 6, 3), np.uint8), np.array([7, 5])
    return Segmentation(
        parts, objects, image, labels, instance_sets=instance_sets, track_ids=track_ids
    )


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


def test_every_input_type_returns_the_same_result(segment, images):
    Image.fromarray(image := images[0]).save(buffer := io.BytesIO(), "PNG")
    tensor, expected = torch.from_numpy(image), segment(image).parts
    sources = [buffer.getvalue(), buffer, tensor, tensor.permute(2, 0, 1) / 255]
    results = [*map(segment, sources), *segment(sources), *segment(tensor.expand(2, -1, -1, -1))]
    assert len(results) == 10 and all(np.array_equal(x.parts, expected) for x in results)
    with pytest.raises(UserError, match="not NoneType"):  # what a failed `cv2.imread` returns
        segment(None)


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tiff"])
def test_exif_orientation_is_applied(segment, images, tmp_path, name):
    upright, exif = images[0][:90], Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / name, exif=exif, lossless=True)
    for source in (tmp_path / name, Image.open(tmp_path / name)):
        assert np.array_equal(segment(source).parts, segment(upright).parts)


def test_any_size_alone_or_in_a_batch(segment, images, monkeypatch):
    sizes = [(1, 1), (17, 1001), (350, 525), (525, 350), (351, 524), (128, 128)]
    arrays = [cv2.resize(images[0], size[::-1]) for size in sizes]
    expected_results = list(map(segment, arrays))
    bucketer = ShapeBucketer(segment.model.input_size, (1.0,), batch_size=3)  # as on a GPU
    monkeypatch.setattr(segment._predictor, "bucketer", bucketer)
    for size, actual, expected in zip(sizes, segment(arrays), expected_results, strict=True):
        assert actual.parts.shape == actual.objects.shape == actual.instance_ids.shape == size
        assert actual.overlay(legend=False).size == size[::-1]
        assert (actual.parts == expected.parts).mean() > 0.9999
        assert (actual.instance_ids == expected.instance_ids).mean() > 0.999
        assert np.abs(actual.confidence["parts"] - expected.confidence["parts"]).mean() < 1e-4


def test_results_align_with_an_upsampled_image(segment, images):
    large, small = segment(images[0].repeat(5, 0).repeat(5, 1)), segment(images[0])
    assert (large.parts[2::5, 2::5] == small.parts).mean() > 0.999
    assert np.abs(large.confidence["parts"][2::5, 2::5] - small.confidence["parts"]).mean() < 1e-3


def test_confidence_is_higher_where_the_prediction_is_correct(segment, images, synthetic_data):
    results = segment(images)
    for level in LEVELS:
        files = sorted(synthetic_data.glob(f"{level}/val/*"))
        is_correct = np.stack([x.maps[level] for x in results]) == list(map(Image.open, files))
        confidence = np.stack([x.confidence[level] for x in results])
        assert confidence.dtype == np.float32 and 0 <= confidence.min() <= confidence.max() <= 1
        assert confidence[is_correct].mean() > confidence[~is_correct].mean() + 0.15


def test_a_result_can_be_pickled_and_edited_before_its_confidence_is_computed(segment, images):
    result = segment(cv2.resize(images[0], (400, 400)))
    copy = pickle.loads(pickle.dumps(result))
    result.parts[:] = 0
    assert np.array_equal(copy.confidence["parts"], result.confidence["parts"])


def test_flipping_swaps_left_and_right(trained, images):
    segment = Segmenter(trained, device="cpu", flip=True, scales=[0.75, 1, 1.5])
    mirrored = np.array(segment.labels.parts.mirrored)
    plain = np.stack([result.parts for result in segment(images)])
    flipped = np.stack([result.parts for result in segment([x[:, ::-1] for x in images])])
    assert (mirrored[plain] != plain).mean() > 0.01
    assert (mirrored[flipped][..., ::-1] == plain).mean() > 0.998


def test_sliding_windows_segment_a_mosaic_like_its_images(trained, segment, images):
    actual = Segmenter(trained, device="cpu", size=0, tile=128)(np.hstack(images[:4]))
    expected = segment(images[:4])
    assert (actual.objects == np.hstack([x.objects for x in expected])).mean() > 0.9
    for i, result in enumerate(expected):
        mask = np.pad(result.instances[0].mask, [(0, 0), (128 * i, 128 * (3 - i))])
        assert max(compute_iou(mask, x.mask) for x in actual.instances) > 0.5


@pytest.mark.parametrize("options", [{}, {"flip": True, "scales": [1.25, 1]}, {"zoom": True}])
def test_instances_agree_with_the_label_maps(trained, segment, images, options):
    results = Segmenter(trained, device="cpu", **options)(images)
    for result in results:
        scores = [instance.score for instance in result.instances]
        assert scores == sorted(scores, reverse=True)
        for i, instance in enumerate(result.instances):
            assert np.array_equal(instance.mask, result.instance_ids == i + 1)
            for region in [instance, *instance.parts]:
                ys, xs = region.mask.nonzero()
                assert region.box == (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)
                assert region.area == len(ys) and 0 <= region.score <= 1
                assert result.get_mask(region.name)[ys, xs].all() and instance.mask[ys, xs].all()
    expected = segment(images[0]).instances[0]
    assert expected.parts
    assert max(compute_iou(expected.mask, x.mask) for x in results[0].instances) > 0.7


def test_instances_own_their_parts(two_cars):
    first, second = two_cars.instances
    assert (first.name, first.score, first.box, first.area) == ("car", 0.9, (0, 0, 3, 1), 3)
    assert [(part.name, part.box[0]) for part in first.parts] == [
        ("car/wheel", 0),
        ("car/wheel", 2),
    ]
    assert [part.mask.tolist() for part in second.parts] == [[[0, 0, 0, 0, 1, 0]]]
    assert (first.track_id, second.track_id) == (7, 5)


@pytest.mark.parametrize(
    ("min_score", "object_ids", "part_ids", "part_scores"),
    [
        (0.0, [1, 1, 1, 0, 2, 2], [2, 0, 3, 0, 1, 0], [[0.7, 0.3], [0.8]]),
        (0.4, [1, 1, 1, 0, 2, 2], [2, 0, 0, 0, 1, 0], [[0.7], [0.8]]),
        (0.5, [1, 1, 1, 0, 0, 0], [1, 0, 0, 0, 0, 0], [[0.7]]),
        (1.0, [0] * 6, [0] * 6, []),
    ],
)
def test_filter_instances(two_cars, min_score, object_ids, part_ids, part_scores):
    assert len(two_cars.instances) == 2  # fills the cache, which the copy must not inherit
    result = two_cars.filter_instances(min_score)
    assert result.instance_ids.tolist() == [object_ids]
    assert result.instance_sets["parts"].ids.tolist() == [part_ids]
    assert [[part.score for part in x.parts] for x in result.instances] == part_scores
    assert result.track_ids.tolist() == [7, 5][: len(part_scores)]


def test_get_mask_takes_the_names_of_both_levels(two_cars):
    assert two_cars.get_mask("car/wheel").tolist() == [[1, 0, 1, 0, 1, 0]]
    assert two_cars.get_mask("background").tolist() == [[0, 0, 0, 1, 0, 0]]
    with pytest.raises(UserError, match="no class 'wheel'; the closest are car/wheel"):
        two_cars.get_mask("wheel")


def test_the_composition_names_the_parts_and_their_objects(segment, images):
    result = segment(images[0])
    parents = {proposal.part: proposal.object for proposal in result.composition}
    largest = result.part_names[np.bincount(result.parts.ravel())[1:].argmax() + 1]
    assert parents[largest] == largest.split("/")[0] and parents["background"] == "background"


def test_a_video_is_segmented_in_order_and_keeps_track_ids(segment, images, tmp_path):
    path = tmp_path / "clip.mp4"
    write_video(path, (np.roll(images[0], shift, 1) for shift in range(5)), 12)
    results = list(segment.segment_video(path))
    for result, frame in zip(results, Video(path), strict=True):
        assert np.array_equal(result.parts, segment(frame).parts)
    first = max(results[0].instances, key=lambda instance: instance.area)
    (last,) = [x for x in results[-1].instances if x.track_id == first.track_id]
    assert compute_iou(np.roll(first.mask, 4, 1), last.mask) > 0.7


def test_stock_callers_get_instances_that_detectron2_draws(trained, segment, images):
    cfg = get_config(trained, ["MODEL.DEVICE", "cpu", "DATASETS.TEST", ("stock_instances",)])
    instances = DefaultPredictor(cfg)(images[0][..., ::-1])["instances"]
    result = segment(images[0])
    assert len(instances) == len(result.instances) > 0
    metadata = MetadataCatalog.get("stock_instances")
    for i, expected in enumerate(result.instances):
        assert np.array_equal(instances.pred_masks[i], expected.mask)
        assert tuple(instances.pred_boxes.tensor[i].tolist()) == expected.box
        assert metadata.thing_classes[instances.pred_classes[i]] == expected.name
        assert instances.scores[i].item() == pytest.approx(expected.score)
    visualizer = Visualizer(images[0], metadata, instance_mode=ColorMode.SEGMENTATION)
    is_drawn = (visualizer.draw_instance_predictions(instances).get_image() != images[0]).any(2)
    assert is_drawn[result.instance_ids > 0].mean() > 0.95


def test_the_documented_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.open(PORTRAIT).save("image.jpg")
    write_video(Path("clip.mp4"), [read_image_rgb(PORTRAIT)[:128]], 10)
    snippets = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.S)
    exec("\n".join(snippets), variables := {})
    assert variables["head_mask"][200, 260] and Path("overlay.jpg").exists()
    assert variables["frame"].parts.shape == (128, 512)


# The dependencies are imported first, since they install warning filters of their own.
ISOLATED_RUN = """
import sys, warnings
import av, cv2, detectron2.engine, numpy, scipy.ndimage, scipy.optimize, timm, torch
from PIL import Image

def get_state():
    threads = torch.get_num_threads(), cv2.getNumThreads()
    rng_state = torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist()
    return list(warnings.filters), threads, rng_state, Image.MAX_IMAGE_PIXELS

state = get_state()
from compositor_d2 import Segmenter
from compositor_d2.utils.memory import tune_allocator
segment = Segmenter(sys.argv[1], device="cpu", size=1280)
assert get_state() == state and tune_allocator.cache_info().currsize == 0

image = cv2.resize(numpy.load(sys.argv[2]), (4000, 3000))
result = segment(image)
assert all(x.mask.sum() == x.area for x in result.instances[:3])
assert result.confidence["parts"].shape == result.confidence["objects"].shape == (3000, 4000)
peak_kilobytes = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
print(len(result.instances), peak_kilobytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_segmenter_changes_no_global_state_and_fits_12_megapixels_in_3_gb(
    trained, images, tmp_path
):
    np.save(tmp_path / "crowd.npy", np.tile(np.vstack(images), (1, 10, 1)))
    output = subprocess.check_output(
        [sys.executable, "-c", ISOLATED_RUN, trained, tmp_path / "crowd.npy"]
    )
    instance_count, peak_kilobytes = map(int, output.split())
    assert instance_count >= 50 and peak_kilobytes * 1024 < 3e9
