"""`train_net.py` with the outputs of a frozen backbone cached on disk, for comparing heads.

    python benchmarks/cached_features.py CACHE_DIRECTORY --config-file laptop --data DATA [...]

Runs with the same data, augmentation and seed see the same crops, so only the first one runs the
backbone. Later runs read its features in half precision: 0.8 MB for a crop of `laptop`.
"""

import hashlib
import sys
from pathlib import Path

import torch
from torch import Tensor

from compositor_d2 import UserError
from compositor_d2.checkpoint.serialization import compute_checksum
from compositor_d2.modeling import TimmPartBackbone
from compositor_d2.utils.file_io import write_atomically
from compositor_d2_cli import main


def install_cache(directory: Path) -> None:
    forward, checksums = TimmPartBackbone.forward, dict[TimmPartBackbone, str]()

    def forward_with_cache(backbone: TimmPartBackbone, images: Tensor) -> dict[str, Tensor]:
        if any(x.requires_grad for x in (images, *backbone.parameters())):
            raise UserError("caching features needs MODEL.PARTS.TIMM.FROZEN True and LOW_RANK 0")
        if backbone not in checksums:
            checksums[backbone] = compute_checksum(backbone.state_dict())
        digest = hashlib.sha1(
            repr((checksums[backbone], backbone.output_shape(), images.shape)).encode()
        )
        digest.update(images.permute(0, 2, 3, 1).contiguous().cpu().numpy().data)
        path = directory / f"{digest.hexdigest()}.pth"
        if path.exists():
            features = torch.load(path, images.device, weights_only=True)
            return {name: x.float() for name, x in features.items()}
        features = forward(backbone, images)
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            torch.save({name: x.half() for name, x in features.items()}, file)
        return features

    TimmPartBackbone.forward = forward_with_cache  # type: ignore[assignment]


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    install_cache(Path(sys.argv[1]))
    main(["train", *sys.argv[2:], "PARTS.TRAIN.CAPTURE", "False"])
