"""Time this package against MaskFormer and Mask2Former. See docs/performance.md.

python benchmarks/speed.py [--device cpu] [--data DATA] [--json] [--compiled] [--opts ...]
"""

import argparse
import json
from typing import Any

import torch
from sides import DEFAULT_DATA, PEERS, Measurements, Workload, run_in_subprocess
from tabulate import tabulate

from compositor_d2_cli import report_user_errors

TASKS = {"train": "iteration", "predict": "image", "evaluate": "image"}  # the unit of each


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add("--data", default=DEFAULT_DATA)
    add("--config-file", default="r50", help="our side; the peers always have a ResNet-50")
    add("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    add("--compiled", action="store_true", help="also time our training with torch.compile")
    add("--json", action="store_true", help="print one JSON line for each task")
    add(
        "--opts",
        nargs=argparse.REMAINDER,
        default=[],
        help="config overrides, such as PARTS.INSTANCES True",
    )
    return parser.parse_args()


def measure_sides(args: argparse.Namespace) -> dict[str, dict[str, Measurements]]:
    """Return the measurements by side and task."""
    sides = {"ours": args.tasks} | dict.fromkeys(args.peers, args.tasks)
    if args.compiled:
        sides["ours, compiled"] = ["train"]
    opts = ["MODEL.DEVICE", args.device, "PARTS.DATA", args.data, *args.opts]
    workload = Workload(args.config_file, opts, args.device)
    return {side: run_in_subprocess(side, tasks, workload) for side, tasks in sides.items()}


def compare_sides(task: str, results: dict[str, dict[str, Measurements]]) -> dict[str, Any]:
    """Compare our time with that of the faster peer."""
    measurements = {side: tasks[task] for side, tasks in results.items() if task in tasks}
    line = {"task": task, "ours_ms": measurements["ours"]["ms"]}
    if peers := [side for side in measurements if side in PEERS]:
        peer = min(peers, key=lambda side: measurements[side]["ms"])
        line |= {"peer_ms": measurements[peer]["ms"], "peer": peer}
        line["speedup"] = round(measurements[peer]["ms"] / measurements["ours"]["ms"], 2)
    return line | {"sides": measurements}


def main() -> None:
    args = parse_arguments()
    results = measure_sides(args)
    for task in args.tasks:
        line = compare_sides(task, results)
        if args.json:
            print(json.dumps(line))
            continue
        speedup = f": {line['speedup']} times as fast as {line['peer']}" if args.peers else ""
        rows = [{"": side, **measurements} for side, measurements in line["sides"].items()]
        print(f"\n{task}, ms per {TASKS[task]}{speedup}\n{tabulate(rows, 'keys')}")


if __name__ == "__main__":
    with report_user_errors():
        main()
