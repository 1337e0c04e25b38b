# The paper's model, on an ImageNet ResNet-50.
_BASE_: ../base.yaml
MODEL:
  BACKBONE:
    FREEZE_AT: 2
  PARTS:
    TIMM:
      NAME: resnet50.tv_in1k
    COMPOSITOR:
      CONTEXT_LAYERS: 2
OUTPUT_DIR: output/r50
