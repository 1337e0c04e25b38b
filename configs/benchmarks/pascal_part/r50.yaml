_BASE_: ../base.yaml
MODEL:
  PARTS:
    QUERIES:
      PARTS: 50
      OBJECTS: 20
PARTS:
  DATA: pascal_part_compositor
SOLVER:
  MAX_ITER: 10000
  STEPS: [9000, 9500]
  WARMUP_ITERS: 250
OUTPUT_DIR: output/pascal_part/r50
