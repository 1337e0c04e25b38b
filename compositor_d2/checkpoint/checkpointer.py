"""Detectron2's checkpointer, with atomic saves and strict loads."""

import logging
import os
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from torch import nn

from ..errors import UserError
from ..utils.file_io import write_atomically
from .fine_tuning import describe_mismatch, list_changed_keys, load_for_fine_tuning
from .metadata import CheckpointMetadata
from .run_directory import LAST_CHECKPOINT_FILE, find_last_checkpoint
from .serialization import METADATA_KEY, load_state_dict_strict, read_checkpoint_file

logger = logging.getLogger(__name__)

# The names of the optimizer's parameters, in the order of its state's indices.
PARAMETER_NAMES_KEY = "optimizer_parameter_names"


class SafeCheckpointer(DetectionCheckpointer):
    """The stock one saves in place, and only warns of a file that does not fit the model."""

    def save(self, name: str, **extras: Any) -> None:
        if not self.save_to_disk:
            return
        content = {key: part.state_dict() for key, part in self.checkpointables.items()}
        if optimizer := self.checkpointables.get("optimizer"):
            content[PARAMETER_NAMES_KEY] = list_parameter_names(self.model, optimizer.param_groups)
        self.save_weights(Path(self.save_dir, f"{name}.pth"), **content | extras)
        with write_atomically(Path(self.save_dir, LAST_CHECKPOINT_FILE)) as temporary_path:
            temporary_path.write_text(f"{name}.pth")

    def save_weights(self, path: Path, **extras: Any) -> None:
        """Save the model and `extras` alone, and leave `last_checkpoint` unchanged."""
        state = self.model.state_dict()
        if not torch.stack([x.isfinite().all() for x in state.values()]).all():
            raise UserError(f"{path}: not saved, as weights are not finite; lower SOLVER.BASE_LR")
        logger.info("Saving %s", path)
        try:
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                torch.save({"model": state, **extras}, file)
                file.flush()
                os.fsync(file.fileno())
        except (OSError, RuntimeError) as error:  # PyTorch reports a full disk as the latter
            raise UserError(
                f"{path}: not saved ({error}); free disk space, then --resume"
            ) from error

    def has_checkpoint(self) -> bool:
        return bool(self.get_checkpoint_file())

    def get_checkpoint_file(self) -> str:
        return str(find_last_checkpoint(Path(self.save_dir)) or "")

    def load_run_weights(self, path: Path) -> None:
        """Load the weights of a checkpoint of this very model."""
        state = read_checkpoint_file(path)["model"]
        saved = CheckpointMetadata.from_tensor(state[METADATA_KEY])
        if differences := saved.labels.list_differences(self.model.labels):
            raise UserError(
                f"{path} has other classes than the data ({differences[0]}); "
                "fine-tune from it with MODEL.WEIGHTS and another OUTPUT_DIR"
            )
        if changed_keys := list_changed_keys(self.model, saved):
            raise UserError(describe_mismatch(path, saved, changed_keys))
        load_state_dict_strict(self.model, state, path)

    def load_training_state(self, path: Path, default_names: Sequence[str]) -> dict[str, Any]:
        """Restore the checkpointables, and return the file's content.

        The optimizer keeps its groups and hyperparameters. Its state is matched by parameter name,
        with `default_names` for a file that stores no names.
        """
        content = read_checkpoint_file(path)
        optimizer, saved = self.checkpointables["optimizer"], content["optimizer"]
        names = list_parameter_names(self.model, optimizer.param_groups)
        saved_names = content.get(PARAMETER_NAMES_KEY, default_names)
        saved_count = sum(len(group["params"]) for group in saved["param_groups"])
        if (
            sorted(names) != sorted(saved_names)
            or len(names) != saved_count
            or ("betas" in optimizer.defaults) != ("betas" in saved["param_groups"][0])
        ):
            raise UserError(
                f"{path} trained other parameters or used another optimizer; resume with the "
                "run's config.yaml, or fine-tune from it with MODEL.WEIGHTS and another OUTPUT_DIR"
            )
        indices = {name: index for index, name in enumerate(names)}
        # Copied, as the file is memory-mapped.
        state = {indices[saved_names[i]]: deepcopy(x) for i, x in saved["state"].items()}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        for key in (self.checkpointables.keys() & content.keys()) - {"optimizer"}:
            self.checkpointables[key].load_state_dict(deepcopy(content[key]))
        return content

    def load_initial_weights(self, weights: str) -> None:
        """Load `MODEL.WEIGHTS` for a new run: one of our checkpoints, or a backbone's weights."""
        content = read_checkpoint_file(weights)
        if METADATA_KEY in content["model"]:
            load_for_fine_tuning(self.model, content["model"], weights)
            return
        errors = self._load_model(content | {"matching_heuristics": True})
        unloaded = [*errors.missing_keys, *(shape[0] for shape in errors.incorrect_shapes)]
        if missing := [key for key in unloaded if key.startswith("backbone.")]:
            raise UserError(
                f"{weights} lacks {len(missing)} tensors of this backbone, such as {missing[0]}; "
                "name one of our checkpoints, or for a timm backbone use MODEL.PARTS.TIMM.FILE"
            )

    def _load_file(self, filename: str) -> dict[str, Any]:
        return read_checkpoint_file(filename)


def list_parameter_names(model: nn.Module, groups: Sequence[dict[str, Any]]) -> list[str]:
    """Return the names of an optimizer's parameters. One outside `model` is named by its index."""
    names = {parameter: name for name, parameter in model.named_parameters()}
    parameters = (parameter for group in groups for parameter in group["params"])
    return [names.get(parameter, str(index)) for index, parameter in enumerate(parameters)]
