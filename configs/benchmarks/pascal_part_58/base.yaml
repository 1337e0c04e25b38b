# FLOAT's recipe. --data pascal_part_108 and pascal_part_201 select the other label sets.
_BASE_: ../../baselines/base.yaml
MODEL:
  PARTS:
    TIMM:
      NAME: resnet101.tv_in1k
      FOLD_NORMS: False
INPUT:
  MIN_SIZE_TEST: 770
  MAX_SIZE_TEST: 770
PARTS:
  DATA: pascal_part_58
  INSTANCES: False
  AUGMENT:
    SCALE: [0.67, 2.67] # a 4:3 image's short side is 256 to 1026
    STRETCH: 1.0
    ROTATION: 0.0
    COLOR: 0.0
  TRAIN:
    OPTIMIZER: sgd
  TEST:
    JOINT: False
    DROP_ISOLATED: False
SOLVER:
  IMS_PER_BATCH: 11
  BASE_LR: 0.07 # 0.007 on the backbone
  WEIGHT_DECAY: 0.0001
  MAX_ITER: 45400 # 100 epochs
  WARMUP_ITERS: 0
  CLIP_GRADIENTS:
    ENABLED: False
