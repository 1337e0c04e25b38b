from copy import deepcopy

import pytest
import torch
from torch import nn

from compositor_d2.layers.cpu_linear import convert_linear_layers


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("bias", [False, True])
def test_converted_layers_keep_their_outputs_and_gradients(is_frozen, bias):
    plain = nn.Sequential(nn.Linear(12, 7, bias).requires_grad_(not is_frozen), nn.Linear(7, 3))
    converted = deepcopy(plain)
    convert_linear_layers(converted)
    x = torch.randn(2, 12, 5, 4).permute(0, 2, 3, 1)  # not contiguous
    results = []
    for network in (plain, converted):
        y, trained = network(x), [p for p in network.parameters() if p.requires_grad]
        results.append((y, torch.autograd.grad(y.square().sum(), trained)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
