import json
import pickle
import sys

import pytest
import torch
import torch.distributed as dist

from compositor_d2.errors import UserError
from compositor_d2.evaluation.calibration import bin_pixel_confidences, sample_confidence
from compositor_d2.evaluation.error_analysis import count_outcomes
from compositor_d2.evaluation.metrics import count_confusions
from compositor_d2.structures.predictions import Proposals
from tests.evaluation.helpers import (
    BG,
    LABELS,
    build_batch,
    compute_results,
    generate_scenes,
    run_evaluator,
)


def test_no_images_give_no_metrics():
    assert run_evaluator([], []).evaluate() == {}


@pytest.mark.parametrize("seed", range(3))
def test_order_and_batch_size_change_nothing(seed):
    inputs, outputs = generate_scenes(seed, 20)
    runs = (inputs, outputs, LABELS), (inputs[::-1], outputs[::-1], LABELS)
    assert compute_results(*runs[0], batch_size=1) == compute_results(*runs[1], batch_size=7)
    first, second = ([x.dataset_dict for x in run_evaluator(*run).state.worst] for run in runs)
    assert first == second


def test_evaluate_can_be_repeated_and_returns_floats():
    evaluator = run_evaluator(*generate_scenes(0))
    results = evaluator.evaluate()
    assert list(results) == ["parts", "objects", "instances", "calibration"]
    assert {type(x) for metrics in results.values() for x in metrics.values()} == {float}
    assert json.dumps(evaluator.evaluate()) == json.dumps(results)


def test_the_state_grows_only_by_one_row_for_each_predicted_instance():
    inputs, outputs = generate_scenes(0, 8)
    small, large = (run_evaluator(n * inputs, n * outputs).state for n in (8, 16))
    instance_count = 8 * sum(len(output["instance_sets"]["objects"]) for output in outputs)
    assert len(pickle.dumps(large)) - len(pickle.dumps(small)) < 32 * instance_count


def test_a_prediction_of_another_size_names_the_image():
    with pytest.raises(UserError, match=r"0\.jpg"):
        compute_results(*build_batch([[[BG, BG]]], [[[BG], [BG]]]))


def evaluate_as_rank(rank, directory, inputs, outputs):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (directory / "store").as_uri(), rank=rank, world_size=2)
    results = run_evaluator(inputs[rank::2], outputs[rank::2]).evaluate()
    (directory / f"{rank}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_two_processes_give_the_numbers_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    inputs, outputs = generate_scenes(0)
    arguments = tmp_path, inputs, outputs
    torch.multiprocessing.start_processes(evaluate_as_rank, arguments, 2, start_method="fork")
    results = [(tmp_path / f"{rank}.json").read_text() for rank in range(2)]
    assert results == [json.dumps(run_evaluator(inputs, outputs).evaluate()), "{}"]


def test_pixel_counting_never_synchronizes_the_device():
    """Tensors on the meta device have no values, so any operation that reads one raises."""
    with torch.device("meta"):
        maps = [torch.empty(30, 40, dtype=torch.uint8), torch.empty(20, 50, dtype=torch.uint8)]
        proposal = Proposals(torch.empty(8, 6), torch.empty(8, 5, 7).bool(), torch.empty(8))
    confusions = count_confusions(maps, maps, 5)
    assert count_outcomes(maps, 2 * [proposal], confusions.sum(2), LABELS.parts).shape == (4, 5)
    samples = [(x, x, sample_confidence({"parts": x.float()}, "parts")) for x in maps]
    assert bin_pixel_confidences(samples, 5).shape == (3, 10)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_numbers_of_the_cpu():
    inputs, outputs = generate_scenes(0)
    proposals = Proposals(torch.rand(8, 6), torch.rand(8, 1, 1) < 0.5, torch.zeros(8))

    def move(output, device):
        return output | {
            "parts": output["parts"].to(device),
            "objects": output["objects"].to(device),
            "confidence": {level: x.to(device) for level, x in output["confidence"].items()},
            "proposals": Proposals(*(x.to(device) for x in proposals)),
        }

    on_gpu, on_cpu = ([move(x, device) for x in outputs] for device in ("cuda", "cpu"))
    assert compute_results(inputs, on_gpu) == compute_results(inputs, on_cpu)
