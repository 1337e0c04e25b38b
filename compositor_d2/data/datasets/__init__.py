"""The built-in benchmarks, read as downloaded from `$DETECTRON2_DATASETS`."""

from collections.abc import Callable

from ..dataset import PartDataset
from .partimagenet import read_partimagenet, read_partimagenet_ood
from .pascal import PASCAL_SETS, read_pascal

# Each reader takes its name.
BUILTIN_DATASETS: dict[str, Callable[[str], PartDataset]] = {
    "partimagenet": read_partimagenet,
    "partimagenet_ood": read_partimagenet_ood,
    **dict.fromkeys(PASCAL_SETS, read_pascal),
}
