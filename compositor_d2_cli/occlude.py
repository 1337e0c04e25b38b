"""`compositor-d2 occlude`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="an export, or the name of a benchmark")
    parser.add_argument(
        "--level",
        type=int,
        choices=(1, 2, 3),
        required=True,
        help="covers 20-40%%, 40-60%% or 60-80%% of the objects",
    )
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="a new directory")
    parser.add_argument(
        "--occluders", metavar="DATA", help="the dataset to cut occluders from (default: DATA)"
    )
    parser.add_argument("--split", nargs="+", default=["val"], help="default: val")
    parser.add_argument(
        "--hidden",
        choices=("background", "ignore", "unchanged"),
        default="background",
        help="the label of the pixels under an occluder (default: %(default)s)",
    )
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")


def run(args: Namespace) -> None:
    from compositor_d2.data.occlusion import COVERAGE_FILE, write_occluded
    from compositor_d2.data.readers import open_dataset

    dataset = open_dataset(args.data)
    source = open_dataset(args.occluders) if args.occluders else dataset
    rows = write_occluded(
        dataset, args.output, args.level, source, args.split, args.hidden, args.seed
    )
    print(
        f"{sum(row.in_range for row in rows)} of {len(rows)} images are in the ranges of level "
        f"{args.level}; {args.output / COVERAGE_FILE} lists the coverage of each."
    )
