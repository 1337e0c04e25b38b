"""`compositor-d2 score`, on the output directories of `predict` and of other tools."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from compositor_d2.data.datasets.synthetic import write_synthetic_dataset
from compositor_d2.data.readers import open_dataset
from compositor_d2.errors import UserError
from compositor_d2.evaluation import PartEvaluator, guard_evaluation_outputs
from compositor_d2.inference.manifest import PredictionManifest
from compositor_d2.structures.label_space import LEVELS
from compositor_d2.utils.image_io import write_label_map
from compositor_d2_cli import main

STEMS = ["00000", "00001", "00002"]


@pytest.fixture
def data(tmp_path):
    return write_synthetic_dataset(tmp_path / "data", train=3, val=3, size=48)


@pytest.fixture
def saved(data, tmp_path):
    """Another tool's label maps, which equal the ground truth."""
    for level in LEVELS:
        shutil.copytree(data / level / "val", tmp_path / "saved" / level)
    return tmp_path / "saved"


@pytest.fixture
def manifest(data):
    """Describes `saved` as `predict` would."""
    labels = open_dataset(data).labels
    names = {level: list(labels[level].names) for level in LEVELS}
    images = {stem: str((data / "images" / "val" / f"{stem}.jpg").resolve()) for stem in STEMS}
    return PredictionManifest("model.pth", names, {}, False, True, images, {})


def run_score(data, saved, *options):
    main(["score", "--data", str(data), "--predictions", str(saved), *map(str, options)])
    output = options[options.index("--output") + 1] if "--output" in options else saved
    return json.loads((output / "results.json").read_text())


def rewrite_map(path, transform):
    with Image.open(path) as image:
        label_map = np.array(image)
    Image.fromarray(transform(label_map)).save(path)


def evaluate_ground_truth(data, directory):
    """Write a model evaluation's files."""
    dataset = open_dataset(data)
    evaluator = PartEvaluator(dataset, "val", directory)
    for item in dataset.splits["val"]:
        maps = item["masks"].read(dataset.labels)
        evaluator.process([item], [{level: torch.from_numpy(x) for level, x in maps.items()}])
    evaluator.evaluate()


def test_the_ground_truth_scores_100_with_null_for_absent_classes(data, saved):
    results = run_score(data, saved)
    assert results["images"] == 3 and not {"errors", "instances", "calibration"} & set(results)
    assert all(set(results[level].values()) == {100} for level in LEVELS)
    rows = results["classes"]["parts"].values()
    assert all(row["IoU"] == (100 if row["images"] else None) for row in rows)
    assert (saved / "report.html").is_file()


def test_the_command_and_the_evaluator_write_the_same_results(data, saved, tmp_path):
    dataset = open_dataset(data)
    evaluator = PartEvaluator(dataset, "val", tmp_path / "run")
    for item in dataset.splits["val"]:
        maps = {level: np.roll(x, 2, 1) for level, x in item["masks"].read(dataset.labels).items()}
        evaluator.process([item], [{level: torch.from_numpy(x) for level, x in maps.items()}])
        for level, x in maps.items():
            write_label_map(saved / level / f"{item['image_id']}.png", x, dataset.labels[level])
    assert 0 < evaluator.evaluate()["parts"]["mIoU"] < 90
    expected = json.loads((tmp_path / "run" / "results.json").read_text())
    assert run_score(data, saved) == expected | {"source": "saved_predictions"}


def test_predict_then_score_agrees_with_scikit_learn_and_the_run(trained, synthetic_data, tmp_path):
    reference = pytest.importorskip("sklearn.metrics")
    images = synthetic_data / "images" / "val"
    main(["predict", str(images), "--weights", str(trained), "--output", str(tmp_path)])
    results = run_score(synthetic_data, tmp_path)
    for level in LEVELS:
        target, predicted = (
            np.ravel([np.asarray(Image.open(path)) for path in sorted(directory.iterdir())])
            for directory in (synthetic_data / level / "val", tmp_path / level)
        )
        expected = 100 * reference.jaccard_score(target, predicted, average="macro")
        assert results[level]["mIoU"] == pytest.approx(expected)
    expected = json.loads(trained.with_name("results.json").read_text())["instances"]
    assert results["instances"] == pytest.approx(expected, abs=0.1) and expected["PQ"] > 0


@pytest.mark.parametrize(
    "encode",
    [lambda x: x, lambda x: x.astype(np.uint16), lambda x: np.dstack(3 * [x])],
    ids=["gray", "16-bit", "gray as RGB"],
)
def test_the_encodings_of_other_tools(data, saved, encode):
    for path in saved.rglob("*.png"):
        rewrite_map(path, encode)
    assert run_score(data, saved)["parts"]["mIoU"] == 100


def test_predictions_may_have_the_class_colors(data, saved):
    colors = np.array(open_dataset(data).labels.parts.colors, np.uint8)
    for path in (saved / "parts").iterdir():
        rewrite_map(path, lambda x: colors[x])
    assert run_score(data, saved)["parts"]["mIoU"] == 100


def test_only_the_saved_levels_are_evaluated(data, saved):
    shutil.rmtree(saved / "parts")
    results = run_score(data, saved)
    assert "parts" not in results and results["objects"]["mIoU"] == 100


def test_two_classes_may_be_stored_as_0_and_255(data, saved):
    (data / "classes.yaml").write_text("objects: [background, x]\nparts: [background, x/all]")
    for directory, value in ((data, 1), (saved, 255)):
        for path in directory.rglob("*.png"):
            rewrite_map(path, lambda x, value=value: np.uint8(value) * (x > 0))
    assert run_score(data, saved)["objects"]["mIoU"] == 100


def test_the_ignore_value_is_accepted_only_where_the_ground_truth_has_it(data, saved):
    def ignore_diagonal(label_map):
        return np.where(np.eye(48), 255, label_map)

    rewrite_map(saved / "parts" / "00001.png", ignore_diagonal)
    with pytest.raises(SystemExit, match=r"00001\.png.*ignore value"):
        run_score(data, saved)
    rewrite_map(data / "parts" / "val" / "00001.png", ignore_diagonal)
    assert run_score(data, saved)["parts"]["mIoU"] == 100


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: path.unlink(), r"is missing \(1 of 3"),
        (lambda path: rewrite_map(path, lambda x: x[:40]), "48 x 40, but its ground truth is 48"),
        (lambda path: rewrite_map(path, lambda x: 0 * x + 99), "99"),
        (lambda path: rewrite_map(path, lambda x: x.astype(np.uint16) + 256), "256"),
        (lambda path: path.write_bytes(path.read_bytes()[:60]), "cannot be"),
    ],
)
def test_an_invalid_prediction_is_named_and_nothing_is_written(data, saved, corrupt, message):
    corrupt(saved / "parts" / "00002.png")
    with pytest.raises(SystemExit, match=rf"parts/00002\.png.*{message}"):
        run_score(data, saved)
    assert not (saved / "results.json").exists()


def test_a_wrong_directory_or_split_says_what_is_expected(data, saved):
    with pytest.raises(SystemExit, match=r"parts/00000\.png"):
        run_score(data, saved / "parts")
    with pytest.raises(SystemExit, match="no split 'test'"):
        run_score(data, saved, "--split", "test")


def test_a_mask_without_its_image_is_not_skipped(data, saved):
    (data / "images" / "val" / "00001.jpg").unlink()
    with pytest.raises(SystemExit, match=r"00001\.png"):
        run_score(data, saved)


def test_predictions_below_the_names_of_the_image_directories_are_found(data, tmp_path):
    for level in LEVELS:
        shutil.copytree(data / level, tmp_path / "saved" / level)
    assert run_score(data, tmp_path / "saved")["parts"]["mIoU"] == 100


def test_of_two_sets_of_predictions_only_a_manifest_selects_one(data, saved, manifest):
    for level in LEVELS:
        for stem in STEMS:
            rewrite_map(saved / level / f"{stem}.png", np.zeros_like)
        shutil.copytree(data / level / "val", saved / level / "val")
    with pytest.raises(SystemExit, match=r"parts/00000\.png and .*parts/val/00000\.png both match"):
        run_score(data, saved)
    replace(manifest, images={f"val/{k}": v for k, v in manifest.images.items()}).write(saved)
    assert run_score(data, saved)["parts"]["mIoU"] == 100


def test_files_of_an_earlier_run_do_not_count(data, saved, manifest):
    replace(manifest, class_names={"objects": manifest.class_names["objects"]}).write(saved)
    assert "parts" not in run_score(data, saved)
    del manifest.images["00002"]
    manifest.write(saved)
    with pytest.raises(SystemExit, match=r"did not include .*00002\.jpg \(1 of 3"):
        run_score(data, saved)


def test_an_interrupted_prediction_is_refused(data, saved, manifest):
    replace(manifest, is_complete=False).write(saved)
    with pytest.raises(SystemExit, match="did not finish"):
        run_score(data, saved)


def test_equal_stems_match_copied_and_moved_images_but_no_others(data, saved, manifest):
    manifest.write(saved)
    with pytest.raises(SystemExit, match=r"did not include .*train/00000\.jpg"):
        run_score(data, saved, "--split", "train")
    assert run_score(shutil.copytree(data, data.with_name("copy")), saved)["parts"]["mIoU"] == 100
    assert run_score(data.rename(data.with_name("moved")), saved)["parts"]["mIoU"] == 100


def test_classes_are_matched_by_name_and_other_classes_are_refused(data, saved, manifest):
    names = manifest.class_names["parts"]
    names.append(names.pop(0))
    for path in (saved / "parts").iterdir():
        rewrite_map(path, lambda x: np.where(x > 0, x, len(names)).astype(np.uint8) - 1)
    manifest.write(saved)
    assert run_score(data, saved)["parts"]["mIoU"] == 100
    expected, names[0] = names[0], "other/part"
    manifest.write(saved)
    with pytest.raises(SystemExit, match=f"predicted: other/part. Only in the dataset: {expected}"):
        run_score(data, saved)


def test_instances_without_scores_have_no_average_precision(data, saved):
    shutil.copytree(data / "instances" / "val", saved / "instances")
    results = run_score(data, saved, "--connected-components")
    assert results["instances"] == {"PQ": 100, "SQ": 100, "RQ": 100, "PartPQ": 100}
    assert "calibration" not in results and results["connected_components"]["PQ"] > 0
    shutil.rmtree(saved / "objects")
    with pytest.raises(SystemExit, match="has instances/ but no objects/"):
        run_score(data, saved)


def test_instance_scores_come_from_the_regions_file(data, saved):
    shutil.copytree(data / "instances" / "val", saved / "instances")
    rows = [f"{stem},objects,{i},0.75" for stem in STEMS for i in range(1, 20)]
    rows = ["stem,level,instance,score", *rows, "00000,parts,1,0.1"]
    (saved / "regions.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    results = run_score(data, saved)
    assert results["instances"]["AP"] == pytest.approx(100)
    assert results["calibration"]["object_instances"]["ECE"] == 25
    for row, message in [("00000,objects,1,75", "line 2: expected"), (rows[1], "has no row for")]:
        (saved / "regions.csv").write_text(f"{rows[0]}\n{row}")
        with pytest.raises(SystemExit, match=rf"regions\.csv.*{message}"):
            run_score(data, saved)


def test_instances_are_skipped_for_a_dataset_without_them(data, saved):
    shutil.move(data / "instances" / "val", saved / "instances")
    shutil.rmtree(data / "instances")
    shutil.rmtree(data / "part_instances")
    assert "instances" not in run_score(data, saved)
    with pytest.raises(SystemExit, match="a dataset with object instances"):
        run_score(data, saved, "--connected-components")


def test_repeated_data_is_merged(data, saved, manifest, tmp_path):
    other = shutil.copytree(data, tmp_path / "other")
    for level in LEVELS:
        shutil.copytree(data / level / "val", saved / level / "other")
    manifest.images.update(
        {f"other/{x}": str((other / "images" / "val" / f"{x}.jpg").resolve()) for x in STEMS}
    )
    manifest.write(saved)
    results = run_score(data, saved, "--data", other)
    assert (results["images"], results["parts"]["mIoU"]) == (6, 100)


@pytest.mark.parametrize("name", ["results.json", "report.html"])
def test_a_file_of_another_program_is_never_replaced(data, saved, name):
    (saved / name).write_text('{"images": 3}')
    with pytest.raises(SystemExit, match=f"{name} exists.*--output"):
        run_score(data, saved)
    with pytest.raises(UserError, match=f"{name} exists.*OUTPUT_DIR"):
        evaluate_ground_truth(data, saved)
    assert (saved / name).read_text() == '{"images": 3}'


@pytest.mark.parametrize("records_source", [True, False])
def test_the_results_of_a_run_are_not_replaced(data, saved, tmp_path, records_source):
    evaluate_ground_truth(data, saved)
    paths = [saved / "results.json", saved / "report.html"]
    if not records_source:  # as version 0.2 wrote them
        (saved / "log.txt").touch()
        for path in paths:
            lines = path.read_text(encoding="utf-8").splitlines(keepends=True)
            path.write_text("".join(x for x in lines if '"source"' not in x), encoding="utf-8")
    expected = [path.read_bytes() for path in paths]
    with pytest.raises(SystemExit, match=r"results\.json \(and 1 more\) exists"):
        run_score(data, saved)
    assert run_score(data, saved, "--output", tmp_path / "scores")["parts"]["mIoU"] == 100
    assert [path.read_bytes() for path in paths] == expected
    guard_evaluation_outputs(saved)  # the run itself may replace them
    with pytest.raises(UserError, match="exists"):
        guard_evaluation_outputs(tmp_path / "scores")
