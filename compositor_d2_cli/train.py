"""`compositor-d2 train`, which is also `train_net.py`."""

import re
from argparse import REMAINDER, ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--config-file", metavar="CONFIG", help="a YAML file, or a built-in name such as r50")
    add(
        "--data",
        action="append",
        help="a dataset's path or a built-in name; repeat it to merge (default: synthetic data)",
    )
    add("--split", metavar="NAME", help="the split to evaluate (default: val)")
    add("--resume", action="store_true", help="resume from the last checkpoint in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="evaluate MODEL.WEIGHTS without training")
    add("--num-gpus", type=int, default=1, help="GPUs on each machine")
    add("--num-machines", type=int, default=1, help="run this command on each of them")
    add("--machine-rank", type=int, default=0, help="this machine's rank, from 0")
    add("--dist-url", default="auto", help="with several machines: tcp://<first machine>:<port>")
    add("opts", nargs=REMAINDER, metavar="KEY VALUE", help="config overrides, after all options")


def run(args: Namespace) -> None:
    from compositor_d2.engine.launch import launch_run
    from compositor_d2.errors import UserError

    if min(args.num_gpus, args.num_machines) < 1:
        raise UserError("--num-gpus and --num-machines must be at least 1, also on a CPU")
    if not 0 <= args.machine_rank < args.num_machines:
        raise UserError(
            f"--machine-rank is {args.machine_rank}, but --num-machines is {args.num_machines}; "
            "number the machines from 0"
        )
    if args.num_machines > 1 and not re.fullmatch(r"tcp://.+:\d+|file://.+|env://", args.dist_url):
        raise UserError(
            f"--num-machines {args.num_machines} needs the same --dist-url on each: "
            "tcp://<address of machine 0>:<a free port>"
        )
    launch_run(args)
