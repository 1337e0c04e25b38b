"""Read the config.yaml of a run directory that version 0.2.0 wrote."""

from typing import Any

from .defaults import RENAMED_KEYS

# That version dumped every key, but read only these of their nodes.
_NODES = ("SOLVER.", "DATALOADER.", "TEST.", "INPUT.")
_READ_KEYS = (
    *(f"SOLVER.{key}" for key in ("BASE_LR", "MOMENTUM", "WEIGHT_DECAY", "MAX_ITER")),
    *(f"SOLVER.{key}" for key in ("IMS_PER_BATCH", "CHECKPOINT_PERIOD", "REFERENCE_WORLD_SIZE")),
    *(f"INPUT.{key}" for key in ("CROP.SIZE", "FORMAT", "RANDOM_FLIP")),
    *(f"INPUT.{key}" for key in ("MIN_SIZE_TEST", "MAX_SIZE_TEST")),
    "DATALOADER.NUM_WORKERS",
    "TEST.EVAL_PERIOD",
    "TEST.EXPECTED_RESULTS",
)


def migrate_run_config(values: dict[str, Any]) -> dict[str, Any]:
    """Translate such a dump, by dotted key, to the current keys. Return other configs unchanged."""
    if not {"GLOBAL.HACK", *RENAMED_KEYS} <= values.keys():
        return values
    schedule, steps, warmup, clip = (values[key] for key in RENAMED_KEYS)
    max_iter = values["SOLVER.MAX_ITER"]
    migrated = {
        key: value
        for key, value in values.items()
        if key not in RENAMED_KEYS and (key in _READ_KEYS or not key.startswith(_NODES))
    }
    if schedule == "steps":
        milestones = {round(fraction * max_iter) for fraction in steps} - {0, max_iter}
        migrated["SOLVER.LR_SCHEDULER_NAME"] = "WarmupMultiStepLR"
        migrated["SOLVER.STEPS"] = tuple(sorted(milestones))
    if values["PARTS.TRAIN.COMPILE_FROM"] == 30000:  # the default of that version
        del migrated["PARTS.TRAIN.COMPILE_FROM"]
    return migrated | {
        "SOLVER.WARMUP_ITERS": round(warmup * max_iter),
        "SOLVER.CLIP_GRADIENTS.ENABLED": clip > 0,
        "SOLVER.CLIP_GRADIENTS.CLIP_VALUE": clip or 1.0,
        "PARTS.INSTANCES": False,
    }
