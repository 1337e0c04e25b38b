"""Our config keys. They live under `PARTS` and `MODEL.PARTS`, which no other project owns."""

from detectron2.config import CfgNode

from .model_defaults import build_model_defaults

# Keys that Detectron2's own have replaced: key -> (replacement, instructions).
RENAMED_KEYS = {
    "PARTS.TRAIN.SCHEDULE": (
        "SOLVER.LR_SCHEDULER_NAME",
        "poly is WarmupPolyLR, and steps is WarmupMultiStepLR",
    ),
    "PARTS.TRAIN.STEPS": ("SOLVER.STEPS", "it counts iterations, not fractions of the run"),
    "PARTS.TRAIN.WARMUP": ("SOLVER.WARMUP_ITERS", "it counts iterations, not a fraction"),
    "PARTS.TRAIN.CLIP": (
        "SOLVER.CLIP_GRADIENTS.CLIP_VALUE",
        "for no clipping, set SOLVER.CLIP_GRADIENTS.ENABLED False",
    ),
}


def add_compositor_config(cfg: CfgNode) -> None:
    """Add our keys to a Detectron2 config. Calling it again changes nothing."""
    if "PARTS" not in cfg:
        cfg.PARTS = _build_run_defaults()
        cfg.MODEL.PARTS = build_model_defaults()
        for key, (replacement, instructions) in RENAMED_KEYS.items():
            cfg.register_renamed_key(key, replacement, instructions)


def _build_run_defaults() -> CfgNode:
    parts = CfgNode()

    # What `--data` sets: a path or a built-in name, or a list of them, merged by class name.
    # It is registered as DATASETS.TRAIN and DATASETS.TEST.
    parts.DATA = ""
    # With n > 1, hold out every nth training image and evaluate on those instead of val.
    parts.HOLDOUT = 0
    # Evaluate on every nth image only.
    parts.SCORE_EVERY = 1

    # Train instances if the training data has them.
    parts.INSTANCES = True

    # A name in `PART_MAPPER_REGISTRY`. Crops are INPUT.CROP.SIZE, flips INPUT.RANDOM_FLIP.
    parts.MAPPER = "LargeScaleJitterMapper"
    augment = parts.AUGMENT = CfgNode()
    # The range of an image's scale, where 1 just fits inside the crop.
    augment.SCALE = (0.7, 2.0)
    # The largest change of aspect ratio.
    augment.STRETCH = 1.2
    # The largest rotation in degrees. Half of the samples are rotated.
    augment.ROTATION = 14.0
    # The largest relative change of brightness, contrast and saturation.
    augment.COLOR = 0.3
    # The probability of pasting objects from another training image over a sample.
    augment.COPY_PASTE = 0.0

    priors = parts.PRIORS = CfgNode()
    # Contains <channel>/<split>/<stem>.png for MODEL.PARTS.OLAF.GIVEN. By default it is DATA.
    priors.FOLDER = ""
    # An object model is more accurate on its training images than on new ones, so the base model
    # would overfit to it. This fraction of the foreground masks is perturbed in training,
    priors.NOISE = 0.5
    # among those whose IoU with the ground truth is at least this.
    priors.NOISE_FROM = 0.9
    # The directory of the computed priors. The trainer or `prepare_priors` sets this.
    priors.CACHE = ""

    train = parts.TRAIN = CfgNode()
    # "adamw", or "sgd" with SOLVER.MOMENTUM and SOLVER.NESTEROV.
    train.OPTIMIZER = "adamw"
    # The backbone's factor on SOLVER.BASE_LR, and a further factor per layer toward the input.
    train.BACKBONE_RATE = 0.1
    train.LAYER_DECAY = 1.0
    # Split each device's batch into this many micro-batches, to fit it into memory.
    train.ACCUMULATE = 1
    # On a GPU, replay the forward and backward passes as CUDA graphs.
    train.CAPTURE = True
    # On a GPU, use `torch.compile` if at least this many iterations remain; -1 never does.
    train.COMPILE_FROM = -1
    # The result that selects model_best.pth, such as "instances/PQ". By default it is the mIoU.
    train.BEST_METRIC = ""
    # Stop after this many evaluations in a row that do not improve it; 0 never stops early.
    train.EARLY_STOPPING = 0

    # "auto" is bf16 on GPUs that have it, and for training on CPUs that have it; or "fp32".
    # SOLVER.AMP.ENABLED adds fp16 training on the other GPUs.
    parts.PRECISION = "auto"

    # Images are resized by INPUT.MIN_SIZE_TEST and INPUT.MAX_SIZE_TEST; a minimum of 0 keeps them.
    test = parts.TEST = CfgNode()
    # Average the scores at these multiples of that size, and with FLIP of the flipped images.
    test.SCALES = (1.0,)
    test.FLIP = False
    # Cover larger inputs with sliding windows of this side; 0 never does.
    test.TILE = 0
    # Choose each pixel's part and object together, among the pairs that the hierarchy allows.
    test.JOINT = True
    # Erase isolated parts of the label space's `connected` objects.
    test.DROP_ISOLATED = True
    # Predict each small object again from an upsampled crop (FLOAT's zoom refinement).
    test.ZOOM = False
    # The batch size on a GPU.
    test.BATCH = 16
    # The level that stock Detectron2 callers get as `sem_seg`.
    test.SEM_SEG_LEVEL = "parts"
    return parts
