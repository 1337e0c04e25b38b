"""The `predict` command: its inputs, its outputs and its output guard."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from compositor_d2 import Segmenter
from compositor_d2.data.formats.writing import write_classes, write_sample
from compositor_d2.inference.manifest import PredictionManifest
from compositor_d2.inference.sources import find_sources
from compositor_d2.inference.video import Video, write_video
from compositor_d2.structures.label_space import LabelSpace
from compositor_d2.utils.image_io import read_image_rgb
from compositor_d2_cli import main
from tests.conftest import train


@pytest.fixture(scope="module")
def segmenter(trained):
    return Segmenter(trained, device="cpu")


@pytest.fixture(scope="module")
def images(synthetic_data):
    return sorted(synthetic_data.glob("images/val/*"))


@pytest.fixture
def predict(segmenter, tmp_path, monkeypatch):
    monkeypatch.setattr("compositor_d2_cli.predict.build_segmenter", lambda _: segmenter)

    def run_predict(*arguments, output=tmp_path / "out"):
        main(["predict", *map(str, (*arguments, "--output", output))])
        return output

    return run_predict


def read_files(directory):
    paths = filter(os.path.isfile, sorted(directory.rglob("*")))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def read_regions(directory):
    with (directory / "regions.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_each_image_has_its_own_outputs(predict, segmenter, images, tmp_path, caplog):
    names = ["a.jpg", "a.png", "A.JPEG", "a.png.jpg", "my café v1.2.JPG", "sub/a.jpg", "web.jfif"]
    (tmp_path / "in/sub").mkdir(parents=True)
    for name, image in zip(names, images, strict=True):
        shutil.copy(image, tmp_path / "in" / name)
    for name in (".DS_Store", "._a.jpg", "Thumbs.db", "notes.txt"):
        (tmp_path / "in" / name).write_bytes(b"not an image")
    for _ in range(2):  # the first run's outputs are not inputs of the second
        output = predict(tmp_path / "in", output=tmp_path / "in/results")
    stems = ["a.jpg", "a.png-2", "A.JPEG", "a.png", "my café v1.2", "sub/a", "web"]
    assert set(read_files(output / "overlay")) == {f"{stem}.jpg" for stem in stems}
    for stem, image in zip(stems, images, strict=True):
        for level, expected in segmenter(image).maps.items():
            saved = Image.open(output / level / f"{stem}.png")
            assert saved.mode == "P" and (np.asarray(saved) == expected).all()
    manifest = PredictionManifest.read(output)
    assert manifest.is_complete and manifest.class_names["parts"] == list(
        segmenter.labels.parts.names
    )
    assert manifest.images == {
        s: str(tmp_path / "in" / n) for s, n in zip(stems, names, strict=True)
    }
    assert {*manifest.files, "predictions.json"} == set(read_files(output))
    assert "Skipped 1 files" in caplog.text and "notes.txt" in caplog.text


def test_an_image_does_not_collide_with_a_video_frame(tmp_path):
    (tmp_path / "clip").mkdir()
    for name in ("clip.3gp", "clip/000000.jpg", "other.MTS"):
        (tmp_path / name).touch()
    stems = {(s.stem, s.is_video) for s in find_sources([tmp_path], tmp_path / "out")}
    assert stems == {("clip.3gp", True), ("clip/000000", False), ("other", True)}


def test_input_directories_named_like_outputs_are_read(predict, images, tmp_path):
    (tmp_path / "parts").mkdir()
    shutil.copy(images[0], tmp_path / "parts/door.jpg")
    for _ in range(2):
        predict(tmp_path, output=tmp_path)
    assert list(PredictionManifest.read(tmp_path).images) == ["parts/door"]


def test_unreadable_inputs_are_named_and_the_others_finish(predict, images, tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copy(images[0], tmp_path / "in/valid.jpg")
    (tmp_path / "in/a.jpg").write_bytes(images[0].read_bytes()[:900])
    Image.open(images[0]).save(tmp_path / "in/b.NEF", "TIFF")
    (tmp_path / "in/c.mts").write_bytes(b"not a video")
    (tmp_path / "in/d.png").symlink_to(tmp_path / "missing.png")
    expected = r"(?s)4 of 5 inputs failed.*a\.jpg.*b\.NEF: unsupported.*c\.mts.*d\.png"
    with pytest.raises(SystemExit, match=expected):
        predict(tmp_path / "in")
    assert list(PredictionManifest.read(tmp_path / "out").images) == ["valid"]


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize(
    "name",
    ["annotations.json", "regions.csv", "predictions.json", "classes.yaml"]
    + [f"{directory}/00000.png" for directory in ("parts", "objects", "instances")]
    + ["overlay/00000.jpg"],
)
def test_a_foreign_or_edited_file_is_never_replaced(predict, images, tmp_path, name, is_edited):
    path = tmp_path / "out" / name
    if is_edited:
        predict(images[0], "--coco")
        assert path.is_file()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text('{"corrected": true}')
    before = read_files(tmp_path / "out")
    with pytest.raises(SystemExit, match=name):
        predict(images[1], images[0], "--coco")
    assert read_files(tmp_path / "out") == before


@pytest.mark.parametrize("name", ["classes.yaml", "classes.yml"])
def test_predictions_are_not_added_to_a_dataset(predict, images, tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(SystemExit, match="is a dataset"):
        predict(images[0], output=tmp_path)


def test_only_the_last_run_is_listed_and_earlier_outputs_stay_replaceable(predict, images):
    predict(images[0])
    output = predict(images[1])
    assert list(PredictionManifest.read(output).images) == [images[1].stem]
    assert (output / f"parts/{images[0].stem}.png").is_file()
    assert list(PredictionManifest.read(predict(images[0])).images) == [images[0].stem]


def test_a_run_killed_at_any_rename_leaves_replaceable_outputs(
    predict, images, tmp_path, monkeypatch
):
    output = predict(shutil.copy(images[0], image := tmp_path / "a.jpg"))
    shutil.copy(images[1], image)
    snapshots, rename = [], Path.replace

    def rename_between_snapshots(source, target):
        snapshots.append(shutil.copytree(output, tmp_path / f"before {len(snapshots)}"))
        rename(source, target)
        snapshots.append(shutil.copytree(output, tmp_path / f"after {len(snapshots)}"))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", rename_between_snapshots)
        predict(image)
    assert len(snapshots) > 10
    assert not any(PredictionManifest.read(x).is_complete for x in snapshots[1:-1])
    edited = shutil.copytree(snapshots[5], tmp_path / "edited")
    (edited / "parts/a.png").write_text("corrected")
    with pytest.raises(SystemExit, match=r"parts/a\.png exists"):
        predict(image, output=edited)
    for snapshot in snapshots:
        assert read_files(predict(image, output=snapshot)).items() >= read_files(output).items()


def test_scoring_the_outputs_reproduces_the_training_results(predict, synthetic_data, trained):
    output = predict(synthetic_data / "images/val")
    main(["score", "--data", str(synthetic_data), "--split", "val", "--predictions", str(output)])
    actual, expected = (
        json.loads((directory / "results.json").read_text())
        for directory in (output, trained.parent)
    )
    assert (actual["parts"], actual["objects"]) == (expected["parts"], expected["objects"])
    assert actual["parts"]["mIoU"] > 50


def test_instance_outputs_agree_with_the_segmenter_above_min_score(predict, segmenter, images):
    results = segmenter(images)
    scores = sorted(instance.score for result in results for instance in result.instances)
    min_score = (scores[1] + scores[2]) / 2
    output = predict(images[0].parent, "--min-score", min_score, "--coco")
    rows = read_regions(output)
    assert sum(row["level"] == "objects" for row in rows) == len(scores) - 2
    for image, result in zip(images, results, strict=True):
        ids = np.asarray(Image.open(output / f"instances/{image.stem}.png"))
        image_rows = [row for row in rows if row["image"] == image.name]
        for number, instance in enumerate(result.instances, 1):
            assert np.array_equal(ids == number, instance.mask & (instance.score >= min_score))
            expected = [x for x in (instance, *instance.parts) if x.score >= min_score]
            actual = [
                (
                    row["class"],
                    int(row["area"]),
                    tuple(int(row[k]) for k in ("x0", "y0", "x1", "y1")),
                )
                for row in image_rows
                if (row["parent"] or row["instance"]) == str(number)
            ]
            if instance.score >= min_score:
                assert actual == [(x.name, x.area, x.box) for x in expected]
    annotations = COCO(output / "annotations.json").anns.values()
    assert min(annotation["score"] for annotation in annotations) >= round(min_score, 4)


@pytest.mark.parametrize("score", ["50", "-0.1", "nan", "high"])
def test_min_score_must_be_a_probability(predict, images, capsys, score):
    with pytest.raises(SystemExit):
        predict(images[0], "--min-score", score)
    assert "expected a number from 0 to 1" in capsys.readouterr().err


def test_a_video_has_an_overlay_and_outputs_for_each_frame(predict, segmenter, images, tmp_path):
    frames = [np.roll(read_image_rgb(images[0]), shift, 1) for shift in range(4)]
    write_video(tmp_path / "clip.mp4", frames, 12)
    output = predict(tmp_path / "clip.mp4", "--coco")
    overlay = Video(output / "overlay/clip.mp4")
    assert (overlay.fps, len(list(overlay))) == (12, 4)
    rows = [row for row in read_regions(output) if row["level"] == "objects"]
    for index, result in enumerate(segmenter.segment_video(tmp_path / "clip.mp4")):
        assert np.array_equal(Image.open(output / f"parts/clip/{index:06d}.png"), result.parts)
        tracks = [int(row["track"]) for row in rows if row["frame"] == str(index)]
        assert tracks == result.track_ids.tolist() and 1 in tracks
    coco = COCO(output / "annotations.json")
    annotated = [coco.imgs[image_id]["file_name"] for image_id in coco.imgToAnns]
    assert annotated == [f"clip/frame_{index:06d}.png" for index in range(4)]


def test_a_shorter_video_removes_stale_frames_unless_edited(predict, images, tmp_path):
    write_video(tmp_path / "clip.mp4", map(read_image_rgb, images[:3]), 12)
    output = predict(tmp_path / "clip.mp4")
    write_video(tmp_path / "clip.mp4", map(read_image_rgb, images[:1]), 12)
    edited = shutil.copytree(output, tmp_path / "edited")
    (edited / "parts/clip/000002.png").write_text("corrected")
    with pytest.raises(SystemExit, match=r"000002\.png exists"):
        predict(tmp_path / "clip.mp4", output=edited)
    predict(tmp_path / "clip.mp4")
    assert [path.name for path in output.glob("*/clip/*")] == 3 * ["000000.png"]
    assert list(PredictionManifest.read(output).images) == ["clip/000000"]


def test_a_truncated_video_is_named_and_its_frames_are_kept(predict, images, tmp_path):
    write_video(tmp_path / "a.mp4", map(read_image_rgb, images), 2)
    content = (tmp_path / "a.mp4").read_bytes()
    (tmp_path / "a.mp4").write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(SystemExit, match=r"a\.mp4: is truncated"):
        predict(tmp_path / "a.mp4")
    frame_count = len(list(Video(tmp_path / "out/overlay/a.mp4")))
    assert 0 < frame_count == len(read_files(tmp_path / "out/parts")) < 7


@pytest.mark.skipif(sys.platform != "linux", reason="reads memory as Linux reports it")
def test_twelve_megapixels_with_200_classes_stay_under_3_gb(tmp_path):
    objects = [f"object {i}" for i in range(158)]
    groups = {f"group {i}": objects[i::10] for i in range(10)}
    parts = [f"group {i % 10}/part {i}" for i in range(40)]
    labels = LabelSpace.from_names([*objects, "background"], [*parts, "background"], groups)
    maps = {v: np.uint8(np.tri(32) * labels[v].background) for v in ("parts", "objects")}
    for split in ("train", "val"):
        write_sample(tmp_path / "data", f"{split}/a", np.zeros((32, 32, 3), np.uint8), maps, labels)
    write_classes(tmp_path / "data", labels)
    weights = train(tmp_path / "data", tmp_path / "run", "SOLVER.MAX_ITER", 1)
    Image.effect_noise((40, 30), 80).resize((4000, 3000)).save(tmp_path / "large.jpg")
    script = "from compositor_d2_cli import main; main(); print(open('/proc/self/status').read())"
    arguments = ["predict", "large.jpg", "--output", "out", "--weights", weights, "--device", "cpu"]
    status = subprocess.check_output([sys.executable, "-c", script, *arguments], cwd=tmp_path)
    assert Image.open(tmp_path / "out/objects/large.png").size == (4000, 3000)
    assert int(status.split(b"VmHWM:")[1].split()[0]) * 1024 < 3e9
