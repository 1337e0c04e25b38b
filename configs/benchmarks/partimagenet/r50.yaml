_BASE_: ../base.yaml
MODEL:
  PARTS:
    QUERIES:
      PARTS: 30
      OBJECTS: 5
PARTS:
  DATA: partimagenet
SOLVER:
  MAX_ITER: 50000
  STEPS: [45000, 47500]
  WARMUP_ITERS: 1250
OUTPUT_DIR: output/partimagenet/r50
