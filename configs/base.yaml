# The base of every config. compositor_d2/config/ documents the PARTS keys.
VERSION: 2
SEED: 0
MODEL:
  META_ARCHITECTURE: PartSegmentor
  BACKBONE:
    NAME: TimmPartBackbone
    FREEZE_AT: 0
  SEM_SEG_HEAD:
    NAME: PartCompositorHead
  PIXEL_MEAN: [] # empty: the backbone's own normalization
  PIXEL_STD: []
  RESNETS: # for BACKBONE.NAME build_resnet_backbone, with torchvision's weights
    STRIDE_IN_1X1: False
    OUT_FEATURES: [res2, res3, res4, res5]
INPUT:
  FORMAT: RGB
  CROP:
    ENABLED: True
    TYPE: absolute
    SIZE: [512, 512]
  MIN_SIZE_TEST: 512 # equal limits set the long side
  MAX_SIZE_TEST: 512
DATASETS:
  TEST: [compositor_d2/model] # until --data replaces it, where stock visualizers find our classes
DATALOADER:
  NUM_WORKERS: 12 # this default is capped by the spare cores, and is 0 on a CPU
  ASPECT_RATIO_GROUPING: False
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.0004
  WEIGHT_DECAY: 0.05
  WEIGHT_DECAY_BIAS: 0.0
  MAX_ITER: 10000
  LR_SCHEDULER_NAME: WarmupPolyLR
  STEPS: [] # for WarmupMultiStepLR
  WARMUP_ITERS: -1 # 3% of MAX_ITER
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_TYPE: full_model
    CLIP_VALUE: 1.0
  CHECKPOINT_PERIOD: 2500
