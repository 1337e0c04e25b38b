"""`compositor-d2 score`."""

import logging
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        required=True,
        action="append",
        help="a dataset's path or a benchmark's name; repeat it to merge datasets by class name",
    )
    parser.add_argument("--split", default="val", help="default: %(default)s")
    parser.add_argument(
        "--predictions",
        type=Path,
        required=True,
        metavar="DIR",
        help="contains parts/<stem>.png, objects/<stem>.png or both, and optionally instances/",
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="receives results.json and report.html (default: the --predictions directory)",
    )
    parser.add_argument(
        "--connected-components",
        action="store_true",
        help="also evaluate the connected components of the object maps as instances",
    )


def run(args: Namespace) -> None:
    from compositor_d2.data.readers import open_dataset
    from compositor_d2.evaluation import evaluate_saved_predictions

    logging.basicConfig(level=logging.INFO, format="%(message)s", stream=sys.stdout)
    evaluate_saved_predictions(
        open_dataset(*args.data),
        args.split,
        args.predictions,
        args.output,
        args.connected_components,
    )
