# Needs no download and learns the synthetic dataset in a minute on a CPU.
_BASE_: ../base.yaml
MODEL:
  PARTS:
    TIMM:
      NAME: test_resnet
      PRETRAINED: False
      FOLD_NORMS: False
    COMPOSITOR:
      WIDTH: 64
      HEADS: 4
      FFN_WIDTH: 128
      LAYERS: 2
      MASK_WIDTH: 32
    INSTANCE_HEAD:
      WIDTH: 32
      LAYERS: 2
      STRIDE: 8
INPUT:
  CROP:
    SIZE: [128, 128]
  MIN_SIZE_TEST: 128
  MAX_SIZE_TEST: 128
PARTS:
  AUGMENT:
    SCALE: [0.9, 1.3]
    STRETCH: 1.0
    ROTATION: 0.0
    COLOR: 0.0
  TRAIN:
    BACKBONE_RATE: 1.0
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.003
  MAX_ITER: 500
OUTPUT_DIR: output/tiny
