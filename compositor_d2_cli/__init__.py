"""The `compositor-d2` command.

Importing `compositor_d2` takes seconds, as it registers everything with Detectron2. So this is a
package of its own, which parses arguments and imports that one only to run a command.
"""

import argparse
import gc
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from . import check, export, occlude, predict, score, train

# Each module has `add_arguments(parser)` and `run(args)`.
COMMANDS = {
    "predict": (predict, "segment images, directories and videos"),
    "train": (train, "train or evaluate a model"),
    "check": (check, "validate a dataset, and print its statistics"),
    "score": (score, "evaluate saved predictions against a dataset"),
    "occlude": (occlude, "make an occluded copy of a dataset"),
    "export": (export, "write a model as one ONNX file, or as a compact checkpoint"),
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("compositor-d2", description="Segment objects and parts.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    with report_user_errors():
        args.run(args)


@contextmanager
def report_user_errors() -> Iterator[None]:
    """Set the process up for a command, and exit with one message instead of a traceback."""
    try:
        _import_library()
        from PIL.Image import DecompressionBombWarning

        from compositor_d2 import UserError
        from compositor_d2.utils.memory import tune_allocator

        tune_allocator()
        # Pillow warns from 89 megapixels, which is below our own limit.
        warnings.filterwarnings("ignore", category=DecompressionBombWarning)
        try:
            yield
        except (UserError, OSError) as error:
            sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _import_library() -> None:
    """Its modules live until exit, so exclude them from garbage collection."""
    if "compositor_d2" not in sys.modules:
        gc.disable()
        try:
            import_module("compositor_d2")
            gc.freeze()
        finally:
            gc.enable()
