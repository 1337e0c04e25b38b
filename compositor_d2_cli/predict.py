"""`compositor-d2 predict`."""

from argparse import REMAINDER, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from compositor_d2.inference.segmenter import Segmenter


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="images, videos, directories or glob patterns")
    add("--output", type=Path, required=True, metavar="DIR")
    add("--coco", action="store_true", help="also write polygons into DIR/annotations.json")
    add(
        "--min-score",
        type=parse_score,
        default=0.0,
        metavar="SCORE",
        help="drop instances and regions with a lower score, from 0 (default) to 1",
    )
    add_model_arguments(parser)


def add_model_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("model options; defaults come from the checkpoint").add_argument
    add("--weights", default="person-s", help="a pretrained model (person-s) or a checkpoint")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add("--size", type=int, help="the long side of the network input; 0 keeps the image's size")
    add("--scales", type=float, nargs="+", help="average over these multiples of the size")
    add("--flip", action=BooleanOptionalAction, help="average with the horizontally flipped image")
    add("--tile", type=int, help="use sliding windows of this side on larger inputs")
    add("--zoom", action=BooleanOptionalAction, help="refine small objects on upsampled crops")
    add("--backbone", metavar="FILE", help="a pretrained model's backbone, instead of the hub's")
    add("--opts", nargs=REMAINDER, default=[], metavar="KEY VALUE", help="config overrides")


def parse_score(text: str) -> float:
    try:
        if 0 <= (score := float(text)) <= 1:
            return score
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a number from 0 to 1, not {text!r}")


def build_segmenter(args: Namespace) -> "Segmenter":
    from compositor_d2.inference.segmenter import Segmenter

    names = ("device", "size", "scales", "flip", "tile", "zoom", "backbone", "opts")
    return Segmenter(args.weights, **{name: getattr(args, name) for name in names})


def run(args: Namespace) -> None:
    from compositor_d2.inference.predict import predict_files
    from compositor_d2.inference.sources import find_sources

    sources = find_sources(args.inputs, args.output)
    predict_files(build_segmenter(args), sources, args.output, args.coco, args.min_score)
    print(f"Overlays are in {args.output / 'overlay'}; the maps and regions.csv are beside them.")
