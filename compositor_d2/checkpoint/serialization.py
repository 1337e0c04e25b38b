"""Read checkpoints without running code from them, and load them strictly."""

import hashlib
import pickle
import zipfile
from collections.abc import Collection, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import torch
from detectron2.utils.file_io import PathHandler, PathManager
from torch import Tensor, nn

from ..errors import UserError
from .metadata import CheckpointMetadata

METADATA_KEY = "description"
DEFAULT_MODEL = "person-s"
PRETRAINED_MODELS = {
    path.stem: path for path in sorted(Path(__file__).parent.with_name("weights").glob("*.pth"))
}
_SCHEME = "compositor-d2://"
# What pickled NumPy arrays refer to. Any other global could run code.
_ARRAY_GLOBALS = {
    ("_codecs", "encode"),
    ("collections", "OrderedDict"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    *product(("numpy.core.multiarray", "numpy._core.multiarray"), ("_reconstruct", "scalar")),
    *product(("numpy.core.numeric", "numpy._core.numeric"), ("_frombuffer",)),
}


def resolve_checkpoint_path(weights: str | Path) -> Path:
    """Return the file of a pretrained model's name, a path, or a URL that Detectron2 can fetch."""
    if not weights:
        raise UserError("no weights: name a checkpoint or a pretrained model in MODEL.WEIGHTS")
    name = str(weights).removeprefix(_SCHEME)
    local_name = PathManager.get_local_path(name) if "://" in name else name
    path = PRETRAINED_MODELS.get(name) or Path(local_name)
    if not path.is_file():
        raise UserError(
            f"{weights}: no such checkpoint; pretrained models are {', '.join(PRETRAINED_MODELS)}"
        )
    return path


def read_checkpoint_file(weights: str | Path) -> dict[str, Any]:
    """Return tensors and plain values, with the weights under "model"."""
    path = resolve_checkpoint_path(weights)
    is_pickle = path.suffix.lower() == ".pkl"
    try:
        if is_pickle:
            content = _read_model_zoo_pickle(path)
        else:  # memory-mapped, so unused tensors are free; PyTorch's legacy format cannot be
            content = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        return dict(content) if isinstance(content.get("model"), Mapping) else {"model": content}
    except Exception as error:  # an unpickler raises almost any type on invalid bytes
        kind = ".pkl file of arrays" if is_pickle else ".pth file of tensors"
        raise UserError(
            f"{weights}: not a complete {kind} and plain values; copy it again, "
            "or name the model_final.pth of a run"
        ) from error


def read_checkpoint(weights: str | Path) -> tuple[dict[str, Tensor], CheckpointMetadata]:
    state = read_checkpoint_file(weights)["model"]
    if METADATA_KEY not in state:
        raise UserError(
            f"{weights}: has no label space and no part head, so it is a backbone or another "
            "project's model; name the model_final.pth of a run, or a pretrained model"
        )
    return state, CheckpointMetadata.from_tensor(state[METADATA_KEY])


def load_state_dict_strict(
    model: nn.Module,
    state: Mapping[str, Tensor],
    source: str | Path,
    optional_keys: Collection[str] = (),
) -> None:
    """Raise on missing, unexpected and misshapen tensors, of which Detectron2 only warns."""
    try:
        missing, unexpected = model.load_state_dict(state, strict=False)
    except RuntimeError as error:
        errors = [line.strip() for line in str(error).splitlines()[1:4]]
    else:
        missing = [key for key in missing if key not in optional_keys]
        groups = {"Missing": missing, "Unexpected": unexpected}
        errors = [f"{kind} keys: {', '.join(keys)}" for kind, keys in groups.items() if keys]
    if errors:
        lines = "".join(f"\n  {line[:200]}" for line in errors)
        raise UserError(
            f"{source} does not fit this model; use the config that it was trained with:{lines}"
        )


def compute_checksum(state: Mapping[str, Tensor]) -> str:
    """Return the SHA-256 of the tensors in half precision, so that an fp16 copy matches."""
    digest = hashlib.sha256()
    for key in sorted(state):
        digest.update(state[key].half().contiguous().cpu().numpy().data)
    return digest.hexdigest()


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ARRAY_GLOBALS:
            raise pickle.UnpicklingError(f"{module}.{name} is not an array or a plain value")
        return super().find_class(module, name)


def _read_model_zoo_pickle(path: Path) -> dict[str, Any]:
    """Read the Detectron2 and Caffe2 layouts that `DetectionCheckpointer` reads."""
    with path.open("rb") as file:
        content = _ArrayUnpickler(file, encoding="latin1").load()
    if "model" in content:
        return content
    blobs = content.get("blobs", content)
    state = {name: blob for name, blob in blobs.items() if not name.endswith("_momentum")}
    return {"model": state, "__author__": "Caffe2"}


class _PretrainedModelHandler(PathHandler):
    """Lets stock Detectron2 code open `compositor-d2://person-s`."""

    def _get_supported_prefixes(self) -> list[str]:
        return [_SCHEME]

    def _get_local_path(self, path: str, **kwargs: Any) -> str:
        return str(resolve_checkpoint_path(path))


PathManager.register_handler(_PretrainedModelHandler())
