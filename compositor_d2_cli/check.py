"""`compositor-d2 check DATA`."""

import argparse
import sys
from pathlib import Path

SHEET_COMMENT = b"compositor-d2 check"  # in the JPEG header, to recognize this command's output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        nargs="+",
        help="an export or the name of a benchmark; several are merged, as in training",
    )
    parser.add_argument(
        "--output",
        metavar="DIR",
        type=Path,
        default=Path("output/check"),
        help="the directory for the sheet of samples (default: %(default)s)",
    )
    parser.add_argument("--verbose", action="store_true", help="name every skipped file")


def run(args: argparse.Namespace) -> None:
    from compositor_d2.data.datasets.downloads import MissingDownloadError
    from compositor_d2.data.readers import open_dataset
    from compositor_d2.data.summary import describe_dataset, format_class_table, render_sample_sheet
    from compositor_d2.errors import UserError
    from compositor_d2.structures.label_space import LEVELS
    from compositor_d2.utils.file_io import write_atomically
    from compositor_d2.utils.output_guard import guard_outputs

    try:
        dataset = open_dataset(*args.data)
    except MissingDownloadError as error:
        for level in LEVELS:
            print(format_class_table(error.labels, level, {}), end="\n\n")
        raise
    sheet_path = args.output / f"{dataset.name}.jpg"
    guard_outputs([sheet_path], _is_sample_sheet)

    print(describe_dataset(dataset))
    for note in dataset.format_notes(sys.maxsize) if args.verbose else dataset.format_notes():
        print(f"Note: {note}")
    errors = [error for split in dataset.splits for error in dataset.get_statistics(split).errors]
    verdict = "No errors."
    if "train" not in dataset.splits:
        verdict = "There is no train split: this dataset can be evaluated, but not trained on."
    print("\n" + ("\n".join(errors) or verdict))
    if sheet := render_sample_sheet(dataset):
        with write_atomically(sheet_path) as temporary_path:
            sheet.save(temporary_path, quality=90, comment=SHEET_COMMENT)
        print(f"Samples: {sheet_path}")
    if errors:
        raise UserError(f"{dataset.name} has the errors listed above ({len(errors)}); correct them")


def _is_sample_sheet(path: Path) -> bool:
    with path.open("rb") as file:
        return SHEET_COMMENT in file.read(100)
