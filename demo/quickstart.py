"""`make quickstart`: train on synthetic data, evaluate, and segment a real image."""

import json
from pathlib import Path

from matplotlib import cbook

from compositor_d2.data.datasets.synthetic import get_synthetic_directory
from compositor_d2_cli import main

OUTPUT_DIRECTORY = Path("output/quickstart")

if __name__ == "__main__":
    run_directory, synthetic_output, real_output = (
        str(OUTPUT_DIRECTORY / name) for name in ("training", "synthetic", "person")
    )
    val_images = sorted(map(str, get_synthetic_directory().glob("images/val/*")))[:12]
    real_image = str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    checkpoint = f"{run_directory}/model_final.pth"

    main(["train", "--config-file", "tiny", "--resume", "OUTPUT_DIR", run_directory])
    main(["predict", *val_images, "--weights", checkpoint, "--output", synthetic_output])
    main(["predict", real_image, "--weights", "person-s", "--output", real_output])

    results = json.loads(Path(run_directory, "results.json").read_text())
    print(
        "\nTrained from scratch, and evaluated on synthetic validation images:"
        f"\n  classes:   {results['parts']['mIoU']:.1f} part mIoU, "
        f"{results['objects']['mIoU']:.1f} object mIoU"
        f"\n  instances: {results['instances']['PQ']:.1f} PQ, "
        f"{results['instances']['PartPQ']:.1f} PartPQ"
        f"\n  report:    {run_directory}/report.html"
        f"\n  overlays:  {synthetic_output}/overlay/"
        f"\nperson-s on a real image: {real_output}/overlay/grace_hopper.jpg"
    )
