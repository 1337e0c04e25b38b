# The Compositor paper's recipe. Where the paper is silent, values follow the authors' code.
_BASE_: ../base.yaml
MODEL:
  PARTS:
    TIMM:
      NAME: resnet50.tv_in1k
      FOLD_NORMS: False
    COMPOSITOR:
      UPDATE: sum
INPUT:
  MIN_SIZE_TEST: 1024
  MAX_SIZE_TEST: 2048
PARTS:
  INSTANCES: False
  AUGMENT:
    SCALE: [1.3, 5.3] # a 4:3 image's short side is 512 to 2048
    STRETCH: 1.0
    ROTATION: 0.0
  TRAIN:
    ACCUMULATE: 8 # 16 images per micro-batch on one GPU; with 8 GPUs, set 1
  TEST:
    JOINT: False
SOLVER:
  IMS_PER_BATCH: 128
  BASE_LR: 0.0002
  LR_SCHEDULER_NAME: WarmupMultiStepLR
  CLIP_GRADIENTS:
    CLIP_VALUE: 0.01
