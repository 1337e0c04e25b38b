# A small head on a frozen DINOv2-S with low-rank updates: the recipe of person-s.
_BASE_: ../base.yaml
MODEL:
  PARTS:
    TIMM:
      NAME: vit_small_patch14_dinov2.lvd142m
      FROZEN: True
      LOW_RANK: 16
    COMPOSITOR:
      WIDTH: 192
      HEADS: 6
      FFN_WIDTH: 512
      LAYERS: 3
      MASK_WIDTH: 96
INPUT:
  CROP:
    SIZE: [518, 518]
  MIN_SIZE_TEST: 616
  MAX_SIZE_TEST: 616
PARTS:
  TRAIN:
    BACKBONE_RATE: 1.0
    LAYER_DECAY: 0.8
SOLVER:
  BASE_LR: 0.0012
  MAX_ITER: 3000
OUTPUT_DIR: output/dinov2_s
