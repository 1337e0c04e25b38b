from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="compositor_d2",
    version="0.3.0",
    description="Segment objects and their parts together: Compositor and OLAF for Detectron2",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=[*find_packages(include=["compositor_d2*"]), "compositor_d2.configs"],
    package_dir={"compositor_d2.configs": "configs"},
    package_data={"": ["**/*.yaml", "**/*.json", "**/*.html", "**/*.pth"]},
    # Detectron2 is not on PyPI. OpenCV has several conflicting distributions there, so the one in
    # Detectron2's environment is left in place. `torch.compiler.is_exporting` needs torch 2.7.
    install_requires=["torch>=2.7", "timm>=1.0.20", "scipy", "av>=17"],
    extras_require={
        "opencv": ["opencv-python-headless"],
        "heif": ["pillow-heif"],
        "export": ["onnx", "onnxscript"],
        "benchmark": ["transformers"],
    },
    entry_points={"console_scripts": ["compositor-d2 = compositor_d2_cli:main"]},
)
