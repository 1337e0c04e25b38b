"""Export a trained model as one file: ONNX, or a compact checkpoint."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_backbone

from ..checkpoint.metadata import CheckpointMetadata
from ..checkpoint.serialization import (
    METADATA_KEY,
    compute_checksum,
    read_checkpoint_file,
    resolve_checkpoint_path,
)
from ..errors import UserError
from ..utils.file_io import write_atomically
from ..utils.output_guard import guard_outputs
from .model_loading import get_inference_config, load_model
from .segmenter import Segmenter


def export_model(weights: str | Path, path: Path, **settings: Any) -> None:
    """The suffix of `path` selects the format. `settings` are arguments of `Segmenter`."""
    if path.suffix not in (".onnx", ".pth"):
        raise UserError(f"--output {path}: expected .onnx, or .pth for a compact checkpoint")
    if path.exists() and path.samefile(resolve_checkpoint_path(weights)):
        raise UserError(f"--output {path}: is the checkpoint itself; choose another path")
    if path.suffix == ".pth":
        guard_outputs([path], _is_compact_checkpoint)
        _write_compact_checkpoint(get_inference_config(weights, device="cpu", **settings), path)
        return
    try:
        from .onnx_export import is_exported_onnx, write_onnx
    except ModuleNotFoundError:
        raise UserError("ONNX export needs more packages: pip install onnx onnxscript") from None
    guard_outputs([path], is_exported_onnx)
    segmenter = Segmenter(weights, device="cpu", **settings)
    if base_model := segmenter.cfg.MODEL.PARTS.HOST:
        raise UserError(f"MODEL.PARTS.HOST {base_model} does not export to ONNX; use a .pth file")
    write_onnx(segmenter.model, path)


def _is_compact_checkpoint(path: Path) -> bool:
    """Training never saves weights in half precision."""
    try:
        content = read_checkpoint_file(path)
    except UserError:
        return False
    state = content["model"]
    return (
        content.keys() == {"model"}
        and isinstance(state, dict)
        and METADATA_KEY in state
        and {x.dtype for x in state.values() if _is_matrix(x)} == {torch.float16}
    )


def _is_matrix(value: Any) -> bool:
    return torch.is_tensor(value) and value.is_floating_point() and value.ndim > 1


def _write_compact_checkpoint(cfg: CfgNode, path: Path) -> None:
    """Save half-precision matrices, without the optimizer and the unchanged pretrained tensors."""
    state = {
        name: (x.half() if _is_matrix(x) else x).cpu().contiguous()
        for name, x in load_model(cfg).state_dict().items()
    }
    unchanged = {
        name: state.pop(name)
        for name, x in _load_pretrained_state(cfg).items()
        if x.is_floating_point() and torch.equal(x.half(), state[name].half())
    }
    if unchanged:
        metadata = CheckpointMetadata.from_tensor(state[METADATA_KEY])
        metadata = replace(metadata, backbone_checksum=compute_checksum(unchanged))
        state[METADATA_KEY] = metadata.to_tensor()
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save({"model": state}, file)


def _load_pretrained_state(cfg: CfgNode) -> dict[str, torch.Tensor]:
    """The backbone tensors that building the model restores without the checkpoint."""
    if cfg.MODEL.BACKBONE.NAME != "TimmPartBackbone":  # others start from random weights
        return {}
    try:
        return build_backbone(cfg).state_dict(prefix="backbone.")
    except UserError:  # for example, a network without published weights
        if cfg.MODEL.PARTS.TIMM.FILE:
            raise
        return {}
