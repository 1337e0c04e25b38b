"""`compositor-d2 export`."""

import logging
import warnings
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--weights", default="person-s", help="person-s (default), person-b or a checkpoint")
    add("--output", type=Path, required=True, help="a .onnx file, or .pth for a compact checkpoint")
    add("--size", type=int, help="the test size of the exported model (default: the model's)")
    add("--backbone", metavar="FILE", help="a local file of the pretrained backbone")


def run(args: Namespace) -> None:
    from compositor_d2.inference.export import export_model

    for logger_name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    print(f"Exporting {args.weights} ...", flush=True)
    # The exporter also prints notes about its graph rewrites.
    with warnings.catch_warnings(action="ignore", category=FutureWarning), redirect_stdout(None):
        export_model(args.weights, args.output, size=args.size, backbone=args.backbone)
    print(f"Wrote {args.output} ({args.output.stat().st_size / 1e6:.1f} MB).")
