# The paper's model, on an ImageNet Swin-T.
_BASE_: r50.yaml
MODEL:
  BACKBONE:
    FREEZE_AT: 0
  PARTS:
    TIMM:
      NAME: swin_tiny_patch4_window7_224.ms_in1k
OUTPUT_DIR: output/swin_t
