"""Time each command and `Segmenter` in a new process, start-up included. See docs/performance.md.

python benchmarks/commands.py DATA [--only WORD ...]
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from tabulate import tabulate

from compositor_d2.data.formats.writing import write_classes, write_sample
from compositor_d2.data.readers import open_dataset
from compositor_d2.inference.video import write_video
from compositor_d2.utils.image_io import read_image_rgb
from compositor_d2_cli import report_user_errors

LARGE_SIZE, LARGE_IMAGE_COUNT = (4000, 3000), 8
FRAME_SIZE, FRAME_COUNT = (1920, 1080), 60
TINY = "--weights tiny/model_final.pth"
PREDICT = f"compositor-d2 predict {TINY}"
TRAIN = "compositor-d2 train --config-file tiny SOLVER.MAX_ITER"
OCCLUDE = "compositor-d2 occlude --level 2 --occluders generated --output scratch"
SEGMENT = "python -c 'import sys, compositor_d2; compositor_d2.Segmenter()(sys.argv[1])'"

# Later commands read the outputs of earlier ones.
COMMANDS = {
    "--help": "compositor-d2 --help",
    "import": "python -c 'import compositor_d2'",
    "check, small": "compositor-d2 check small",
    "check, large": "compositor-d2 check large",
    "train tiny, small": f"{TRAIN} 150 PARTS.DATA small OUTPUT_DIR tiny",
    "train tiny, large": f"{TRAIN} 10 PARTS.DATA large OUTPUT_DIR scratch/run",
    "predict tiny, small": f"{PREDICT} small/images/val --output small_predictions",
    "predict tiny, large": f"{PREDICT} large/images/val --output large_predictions",
    "predict tiny, video": f"{PREDICT} clip.mp4 --output scratch",
    "predict person-s, one image": "compositor-d2 predict small/images/val/0.jpg --output scratch",
    "score, small": "compositor-d2 score --data small --predictions small_predictions",
    "score, large": "compositor-d2 score --data large --predictions large_predictions",
    "occlude, small": f"{OCCLUDE} small",
    "occlude, large": f"{OCCLUDE} large",
    "export tiny, ONNX": f"compositor-d2 export {TINY} --output scratch/model.onnx",
    "export person-s, ONNX": "compositor-d2 export --output scratch/model.onnx",
    "Segmenter, one small image": f"{SEGMENT} small/images/val/0.jpg",
    "Segmenter, one large image": f"{SEGMENT} large/images/val/0.jpg",
}


def write_inputs(data: str, directory: Path) -> None:
    """Write `small`, a copy of the data; `large`, a few upsampled images; and a panning video."""
    dataset, rng = open_dataset(data), np.random.default_rng(0)
    open_dataset("generated")  # written on first use
    labels = dataset.labels
    noise = rng.integers(0, 8, (*LARGE_SIZE[::-1], 3), np.uint8)  # for realistic JPEG sizes
    for split in ("train", "val"):
        for index, item in enumerate(dataset.records(split)):
            name, image = f"{split}/{index}", read_image_rgb(item["file_name"])
            maps = item["masks"].read(labels)
            write_sample(directory / "small", name, image, maps, labels)
            if index < LARGE_IMAGE_COUNT:
                large = cv2.add(cv2.resize(image, LARGE_SIZE), noise)
                nearest = cv2.INTER_NEAREST_EXACT
                maps = {
                    k: cv2.resize(x, LARGE_SIZE, interpolation=nearest) for k, x in maps.items()
                }
                write_sample(directory / "large", name, large, maps, labels)
    for size in ("small", "large"):
        write_classes(directory / size, labels)
    wide = cv2.resize(large, (FRAME_SIZE[0] + 4 * FRAME_COUNT, FRAME_SIZE[1]))
    frames = (wide[:, 4 * i : 4 * i + FRAME_SIZE[0]] for i in range(FRAME_COUNT))
    write_video(directory / "clip.mp4", frames, 30)


def time_command(command: str, directory: Path) -> float:
    shutil.rmtree(directory / "scratch", ignore_errors=True)
    start = time.perf_counter()
    result = subprocess.run(shlex.split(command), cwd=directory, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stderr}")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", help="a small dataset with train and val splits")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="run the rows that contain one of these words"
    )
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work here, and reuse its files")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        directory = args.keep or Path(temporary)
        if not (directory / "clip.mp4").exists():
            write_inputs(args.data, directory)
        rows = []
        for name, command in COMMANDS.items():
            if any(word in name for word in args.only):
                rows.append([name, time_command(command, directory)])
                print(f"{name}: {rows[-1][1]:.2f} s", file=sys.stderr)
    print(tabulate(rows, ["", "Seconds"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    with report_user_errors():
        main()
