"""Draw parts and objects on images, a video or a webcam, with the options of Detectron2's demo."""

import argparse
from pathlib import Path

import numpy as np

from compositor_d2 import Segmenter
from compositor_d2.checkpoint.serialization import DEFAULT_MODEL
from compositor_d2.inference.predict import predict_files
from compositor_d2.inference.sources import find_sources
from compositor_d2_cli import report_user_errors


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--input", nargs="+", help="images, directories or glob patterns")
    source.add_argument("--video-input", help="a video file")
    source.add_argument("--webcam", nargs="?", const=0, type=int, metavar="N", help="camera N (0)")
    parser.add_argument("--output", type=Path, default="output/demo", metavar="DIR")
    parser.add_argument("--config-file", help="optional: a checkpoint stores its own config")
    parser.add_argument(
        "--opts", nargs=argparse.REMAINDER, default=[], help="overrides, such as MODEL.WEIGHTS FILE"
    )
    return parser.parse_args()


def show_camera(segmenter: Segmenter, camera_index: int) -> None:
    """Run until the window is closed. Matplotlib draws it, as headless OpenCV has no windows."""
    from matplotlib import pyplot

    figure = pyplot.figure("compositor_d2")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    for result in segmenter.segment_video(camera_index):
        overlay = np.asarray(result.overlay(fixed_size=True))
        if axes.images:
            axes.images[0].set_data(overlay)
        else:
            axes.imshow(overlay)
        pyplot.pause(0.001)
        if not pyplot.fignum_exists("compositor_d2"):
            break


def main() -> None:
    args = parse_arguments()
    weights = dict(zip(args.opts[::2], args.opts[1::2], strict=False)).get("MODEL.WEIGHTS")
    segmenter = Segmenter(args.config_file or weights or DEFAULT_MODEL, opts=args.opts)
    if args.webcam is not None:
        show_camera(segmenter, args.webcam)
        return
    sources = find_sources(args.input or [args.video_input], args.output)
    predict_files(segmenter, sources, args.output)
    print(f"Overlays are in {args.output / 'overlay'}")


if __name__ == "__main__":
    with report_user_errors():
        main()
