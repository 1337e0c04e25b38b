# For parts; MODEL.PARTS.LEVEL objects trains the object-level model.
_BASE_: r50.yaml
MODEL:
  SEM_SEG_HEAD:
    NAME: PartDeepLabV3PlusHead
  PARTS:
    TIMM:
      OUTPUT_STRIDE: 16
OUTPUT_DIR: output/partimagenet/deeplabv3plus
