# For parts; MODEL.PARTS.LEVEL objects trains the object-level model.
_BASE_: r50.yaml
MODEL:
  SEM_SEG_HEAD:
    NAME: PartSegFormerHead
  PARTS:
    TIMM:
      NAME: mit_b2
      OUTPUT_STRIDE: 32
    DENSE:
      WIDTH: 768
SOLVER:
  BASE_LR: 0.0006
  WEIGHT_DECAY: 0.01
  LR_SCHEDULER_NAME: WarmupPolyLR
  STEPS: []
  WARMUP_ITERS: -1
  CLIP_GRADIENTS:
    ENABLED: False
OUTPUT_DIR: output/partimagenet/segformer
