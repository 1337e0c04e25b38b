name: compositor_d2
channels: [conda-forge, nodefaults]
dependencies:
  - python>=3.11
  - detectron2
  - timm
  - scipy
  - py-opencv=*=headless*
  - av>=17
  - pip
  # ONNX export
  - onnx
  - onnxscript
  - onnxruntime
  # The peers of benchmarks/speed.py
  - transformers
  # Tests and checks
  - pytest
  - pytest-xdist
  - scikit-learn
  - ruff
  - mypy
  # HEIC images. Later versions would replace conda's Pillow.
  - pip: ["pillow-heif<1.4"]
