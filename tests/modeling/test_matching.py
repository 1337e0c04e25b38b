import os
import subprocess
import sys
from itertools import permutations
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

from compositor_d2.modeling.losses.matching import can_run_triton, match


def check_against_scipy(solve, device, shapes):
    generator = torch.Generator().manual_seed(0)
    for problems, rows, columns in shapes:
        costs = torch.randn(problems, rows, columns, generator=generator)
        costs[::2] = costs[::2].round()  # ties
        counts = torch.randint(rows + 1, (problems,), generator=generator)
        counts[:2] = torch.tensor([rows, 0])
        results = solve(costs.to(device), counts.to(device)).cpu()
        for cost, count, targets in zip(costs.numpy(), counts, results.numpy(), strict=True):
            queries = np.flatnonzero(targets >= 0)
            assert sorted(targets[queries]) == list(range(count))
            best = cost[linear_sum_assignment(cost[:count])].sum()
            assert cost[targets[queries], queries].sum() == pytest.approx(best, abs=1e-4)


def test_matching_beats_the_greedy_choice():
    costs = torch.tensor([[[1.0, 2.0, 9.0], [2.0, 9.0, 9.0], [0.0, 0.0, 0.0]]])
    assert match(costs, torch.tensor([2])).tolist() == [[1, 0, -1]]


def test_matching_is_optimal(device):
    check_against_scipy(match, device, [(40, 7, 16), (20, 5, 5), (20, 50, 60), (4, 1, 1)])


@pytest.mark.parametrize("seed", range(8))
def test_matching_has_the_minimum_cost_of_all_assignments(seed):
    rng = np.random.default_rng(seed)
    costs, counts = rng.integers(-3, 4, (6, 4, 5)), rng.integers(5, size=6)
    results = match(torch.from_numpy(costs).float(), torch.from_numpy(counts)).tolist()
    for cost, count, targets in zip(costs, counts.tolist(), results, strict=True):
        best = min(cost[range(count), list(p)].sum() for p in permutations(range(5), count))
        assert sorted(t for t in targets if t >= 0) == list(range(count))
        assert sum(cost[t, query] for query, t in enumerate(targets) if t >= 0) == best


@pytest.mark.parametrize(
    ("capability", "cause"), [((6, 1), "compute capability (6, 1)"), ((9, 0), "C compiler")]
)
def test_matching_falls_back_to_scipy_and_logs_once(device, capability, cause, monkeypatch):
    def launch_without_compiler(costs, counts):
        raise RuntimeError("Failed to find C compiler. Please specify via CC.")

    kernel_module = SimpleNamespace(match_on_device=launch_without_compiler)
    monkeypatch.setitem(sys.modules, "compositor_d2.modeling.losses.matching_kernel", kernel_module)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr("compositor_d2.modeling.losses.matching.logger", logger := Mock())
    can_run_triton.cache_clear()
    try:
        check_against_scipy(match, device, [(4, 3, 5), (4, 2, 2)])
    finally:
        can_run_triton.cache_clear()
    assert logger.warning.call_count == 1 and cause in logger.warning.call_args.args[1]


def test_matching_terminates_on_non_finite_costs(device):
    costs = torch.tensor([[[torch.nan, torch.inf], [-torch.inf, torch.nan]]], device=device)
    assert sorted(match(costs, torch.tensor([2], device=device))[0].tolist()) == [0, 1]


def test_kernel_is_optimal_in_the_triton_interpreter():
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "1"}  # read when Triton is imported
    subprocess.run([sys.executable, __file__], env=environment, check=True)


if __name__ == "__main__":
    from compositor_d2.modeling.losses.matching_kernel import match_on_device

    check_against_scipy(match_on_device, "cpu", [(8, 7, 12), (4, 5, 5)])
