"""The schedules against hand-computed values and DeepLab's."""

import pytest
import torch
from detectron2.projects.deeplab.lr_scheduler import WarmupPolyLR

from compositor_d2 import UserError, build_lr_scheduler, get_config
from compositor_d2.config.loading import CONFIG_DIRECTORY


def create_optimizer():
    return torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)


def list_rates(scheduler, count):
    rates = []
    for _ in range(count):
        rates.append(scheduler.optimizer.param_groups[0]["lr"])
        scheduler.optimizer.step()
        scheduler.step()
    return rates


def compute_rates(options):
    cfg = get_config("tiny", options.split())
    return list_rates(build_lr_scheduler(cfg, create_optimizer()), cfg.SOLVER.MAX_ITER)


@pytest.mark.parametrize("method", ["linear", "constant"])
def test_the_polynomial_schedule_equals_deeplabs(method):
    expected = list_rates(WarmupPolyLR(create_optimizer(), 70, 0.2, 11, method), 70)
    options = "SOLVER.MAX_ITER 70 SOLVER.WARMUP_FACTOR 0.2 SOLVER.WARMUP_ITERS 11"
    assert compute_rates(f"{options} SOLVER.WARMUP_METHOD {method}") == pytest.approx(expected)


def test_the_step_and_cosine_schedules():
    options = "SOLVER.MAX_ITER 6 SOLVER.WARMUP_FACTOR 0 SOLVER.LR_SCHEDULER_NAME"
    steps = "WarmupMultiStepLR SOLVER.WARMUP_ITERS 2 SOLVER.STEPS 3,5 SOLVER.GAMMA 0.5"
    assert compute_rates(f"{options} {steps}") == pytest.approx([0, 0.5, 1, 0.5, 0.5, 0.25])
    assert compute_rates(f"{options} WarmupCosineLR")[::2] == pytest.approx([1, 0.75, 0.25])


@pytest.mark.parametrize("max_iter", [1, 6, 100, 3000])
def test_the_default_schedule_follows_max_iter(max_iter):
    rates = compute_rates(f"SOLVER.MAX_ITER {max_iter}")
    assert rates.index(max(rates)) == round(0.03 * max_iter) and max(rates) > 0.97
    assert rates[-1] == pytest.approx(max_iter**-0.9)


def test_unordered_steps_get_one_message():
    with pytest.raises(UserError, match=r"SOLVER.STEPS \(9, 3\)"):
        compute_rates("SOLVER.LR_SCHEDULER_NAME WarmupMultiStepLR SOLVER.STEPS 9,3")


def test_every_step_schedule_in_the_configs_decays_within_its_run():
    paths = [path for path in CONFIG_DIRECTORY.rglob("*.yaml") if path.stem != "base"]
    solvers = [get_config(path).SOLVER for path in paths]
    stepped = [solver for solver in solvers if solver.LR_SCHEDULER_NAME == "WarmupMultiStepLR"]
    assert stepped and all((0.9 * x.MAX_ITER, 0.95 * x.MAX_ITER) == x.STEPS for x in stepped)
