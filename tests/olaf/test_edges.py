"""The edge detectors against independent implementations."""

import cv2
import numpy as np
import torch
from matplotlib.cbook import get_sample_data
from torch.nn import functional as F

from compositor_d2.olaf.edges import HED, Canny, read_hed_weights
from compositor_d2.utils.image_io import read_image_rgb


def test_canny_agrees_with_opencv():
    image = read_image_rgb(get_sample_data("grace_hopper.jpg", asfileobj=False))
    actual = Canny()(torch.from_numpy(image).permute(2, 0, 1)[None])[0].numpy()
    gray = image @ np.float32([0.299, 0.587, 0.114])
    gray = cv2.GaussianBlur(gray, (5, 5), 0, borderType=cv2.BORDER_REPLICATE)
    dx, dy = (
        np.rint(16 * cv2.Sobel(gray, -1, *axis)).astype(np.int16) for axis in [(1, 0), (0, 1)]
    )
    expected = cv2.Canny(dx, dy, 16 * 50, 16 * 100, L2gradient=True) > 0
    assert (actual & expected).sum() / actual.sum() > 0.99 and (
        actual & expected
    ).sum() / expected.sum() > 0.85


@torch.no_grad()
def test_hed_reads_the_documented_keys_and_averages_its_side_outputs(hed_file):
    state, network = torch.load(hed_file), HED()
    network.load_state_dict(read_hed_weights(str(hed_file)))
    assert len(state) == 37 and sum(x.numel() for x in state.values()) == 14_716_168
    images = torch.randint(256, (1, 3, 40, 50), generator=torch.Generator().manual_seed(0))
    x, total = images - state["norm"], 0
    for block, depth in enumerate([2, 2, 3, 3, 3], 1):
        x = F.max_pool2d(x, 2, 2) if block > 1 else x
        for i in range(depth):
            x = F.conv2d(
                x, *(state[f"block{block}.convs.{i}.{k}"] for k in ("weight", "bias")), padding=1
            ).relu()
        side = F.conv2d(x, *(state[f"block{block}.projection.{k}"] for k in ("weight", "bias")))
        total = total + F.interpolate(side, (40, 50), mode="bilinear")
    expected = (total[:, 0] / 5).sigmoid() > 0.5
    assert 0 < expected.float().mean() < 1 and torch.equal(network(images), expected)
