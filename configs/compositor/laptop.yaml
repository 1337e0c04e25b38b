# For a CPU: a narrow head on a frozen DINOv2-S, trained on small crops.
_BASE_: ../base.yaml
MODEL:
  SEM_SEG_HEAD:
    NAME: PartCentroidHead
  PARTS:
    TIMM:
      NAME: vit_small_patch14_dinov2.lvd142m
      FROZEN: True
    COMPOSITOR:
      WIDTH: 128
      HEADS: 4
      FFN_WIDTH: 256
      LAYERS: 3
      CONTEXT_LAYERS: 1
      MASK_WIDTH: 32
INPUT:
  CROP:
    SIZE: [224, 224]
  MIN_SIZE_TEST: 448
  MAX_SIZE_TEST: 448
PARTS:
  AUGMENT:
    SCALE: [1.0, 2.2]
    ROTATION: 0.0
    COLOR: 0.0
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.0012
  MAX_ITER: 1700
  CHECKPOINT_PERIOD: 500
OUTPUT_DIR: output/laptop
