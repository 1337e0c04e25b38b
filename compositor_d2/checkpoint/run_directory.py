"""The checkpoints in an OUTPUT_DIR."""

from pathlib import Path
from typing import Any

from ..errors import UserError
from .serialization import METADATA_KEY, read_checkpoint_file

LAST_CHECKPOINT_FILE = "last_checkpoint"
FINAL_CHECKPOINT_FILE = "model_final.pth"
BEST_CHECKPOINT_FILE = "model_best.pth"
OBJECT_MODEL_DIRECTORY = "object_model"


def has_checkpoints(output_directory: Path) -> bool:
    return any(
        (directory / LAST_CHECKPOINT_FILE).exists() or any(directory.glob("model_*.pth"))
        for directory in (output_directory, output_directory / OBJECT_MODEL_DIRECTORY)
    )


def find_last_checkpoint(output_directory: Path) -> Path | None:
    """Return the file that `last_checkpoint` names, or else the one with the highest iteration."""
    pointer = output_directory / LAST_CHECKPOINT_FILE
    if pointer.is_file() and (path := output_directory / pointer.read_text().strip()).is_file():
        return path
    # In a tie, the last name wins, which is model_final.pth.
    paths = sorted(output_directory.glob("model_*.pth"), reverse=True)
    return max(paths, key=lambda x: read_checkpoint_file(x).get("iteration", -1), default=None)


def find_resume_checkpoint(output_directory: Path) -> Path | None:
    """Return the checkpoint to resume from, or None if the directory has no checkpoint."""
    last, final = find_last_checkpoint(output_directory), output_directory / FINAL_CHECKPOINT_FILE
    for path in (last, final):  # the run would replace the final one
        if path and path.exists() and not _is_resumable(read_checkpoint_file(path)):
            raise UserError(
                f"{path} has no optimizer state of this trainer, so --resume cannot continue it; "
                "fine-tune from it with MODEL.WEIGHTS and another OUTPUT_DIR"
            )
    return last


def _is_resumable(content: dict[str, Any]) -> bool:
    return {"optimizer", "iteration"} <= content.keys() and METADATA_KEY in content["model"]
