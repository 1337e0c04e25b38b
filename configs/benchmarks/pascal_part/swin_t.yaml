_BASE_: r50.yaml
MODEL:
  PARTS:
    TIMM:
      NAME: swin_tiny_patch4_window7_224.ms_in1k
OUTPUT_DIR: output/pascal_part/swin_t
