# OLAF's best model has a ViT-H. These weights and this optimizer are our choice.
_BASE_: float_olaf.yaml
MODEL:
  PARTS:
    TIMM:
      NAME: vit_huge_patch14_224.mae
PARTS:
  TRAIN:
    OPTIMIZER: adamw
    LAYER_DECAY: 0.9
SOLVER:
  BASE_LR: 0.0004
  WEIGHT_DECAY: 0.05
  CLIP_GRADIENTS:
    ENABLED: True
OUTPUT_DIR: output/pascal_part_58/float_olaf_vit_h
