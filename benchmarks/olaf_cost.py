"""Time a base model alone and with each component of OLAF, in training and in inference.

python benchmarks/olaf_cost.py [--model deeplabv3plus] [--device cpu] [--data DATA] [--opts ...]
"""

import argparse

import torch
from sides import DEFAULT_DATA, Workload, run_in_subprocess
from tabulate import tabulate

from compositor_d2_cli import report_user_errors

NO_CHANNELS = {"FOREGROUND": False, "EDGES": False}
VARIANTS: dict[str, dict[str, object]] = {  # keys of MODEL.PARTS.OLAF
    "Base model": NO_CHANNELS | {"LDF": False},
    "+ both channels": {"LDF": False},
    "+ LDF at stride 4": NO_CHANNELS | {"LDF_STRIDE": 4},
    "+ LDF at stride 8": NO_CHANNELS | {"LDF_STRIDE": 8},
    "+ LDF at stride 4, width 64": NO_CHANNELS | {"LDF_WIDTH": 64},
    "+ OLAF": {},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="deeplabv3plus", help="a config in configs/olaf/")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add("--data", default=DEFAULT_DATA, help="the priors of its training images are cached first")
    add("--opts", nargs=argparse.REMAINDER, default=[], help="config overrides")
    args = parser.parse_args()

    rows = []
    for title, keys in VARIANTS.items():
        opts = [x for key, value in keys.items() for x in (f"MODEL.PARTS.OLAF.{key}", str(value))]
        opts += ["MODEL.DEVICE", args.device, "PARTS.DATA", args.data, "PARTS.SCORE_EVERY", "1"]
        workload = Workload(f"olaf/{args.model}", [*opts, *args.opts], args.device)
        times = run_in_subprocess(title, ["train", "predict"], workload)
        rows.append([title, times["train"]["ms"], times["predict"]["ms"]])
    print(tabulate(rows, ["", "Iteration (ms)", "Image (ms)"], "pipe", ".1f"))


if __name__ == "__main__":
    with report_user_errors():
        main()
