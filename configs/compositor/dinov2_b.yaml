# The same on DINOv2-B: the recipe of person-b.
_BASE_: dinov2_s.yaml
MODEL:
  PARTS:
    TIMM:
      NAME: vit_base_patch14_dinov2.lvd142m
      LOW_RANK: 24
INPUT:
  MIN_SIZE_TEST: 672
  MAX_SIZE_TEST: 672
SOLVER:
  BASE_LR: 0.0005
  MAX_ITER: 2200
OUTPUT_DIR: output/dinov2_b
