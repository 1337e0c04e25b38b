# For parts; MODEL.PARTS.LEVEL objects trains the object-level model.
_BASE_: swin_t.yaml
MODEL:
  SEM_SEG_HEAD:
    NAME: PartMaskFormerHead
PARTS:
  TEST:
    DROP_ISOLATED: False
OUTPUT_DIR: output/partimagenet/maskformer_swin_t
