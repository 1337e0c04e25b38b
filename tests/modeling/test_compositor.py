"""The method's equations, against plain loops."""

import math

import pytest
import torch

from compositor_d2.modeling.heads.compositor.clustering import EMPTY_CLUSTER, Clustering
from compositor_d2.modeling.heads.compositor.decoder import (
    FILTERS,
    CompositorDecoder,
    CompositorLayer,
    find_parent_classes,
)

WIDTH, HEADS = 12, 3


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def cluster_by_loops(module, centers, members):
    """Eq. 4 and 5 as the paper writes them, one member and one head at a time."""
    depth = WIDTH // HEADS
    update = torch.zeros(len(centers), HEADS, depth)
    totals = torch.zeros(len(centers), HEADS, 1)
    for head in range(HEADS):
        queries = [module.query(center).view(HEADS, depth)[head] for center in centers]
        for member in members:
            key, value = module.key[head] @ member, module.value[head] @ member
            weights = [math.exp(query @ key / math.sqrt(depth)) for query in queries]
            for a, weight in enumerate(weights):
                update[a, head] += weight / sum(weights) * value
                totals[a, head] += weight / sum(weights)
    if module.mean:
        update /= totals + EMPTY_CLUSTER
    return module.norm(centers + module.out(update.flatten(1)))


@pytest.mark.parametrize("mean", [False, True])
@torch.no_grad()
def test_clustering_is_equation_4(mean):
    module = Clustering(WIDTH, HEADS, mean)
    parts, pixels = torch.randn(2, 5, WIDTH), torch.randn(2, 30, WIDTH)
    result, assignment = module(parts, pixels)
    for i in range(2):
        torch.testing.assert_close(result[i], cluster_by_loops(module, parts[i], pixels[i]))
    torch.testing.assert_close(assignment.sum(3), torch.ones(2, 30, HEADS))


@pytest.mark.parametrize("mean", [False, True])
@torch.no_grad()
def test_compositing_is_equation_5_over_the_detected_parts(mean):
    module = Clustering(WIDTH, HEADS, mean)
    objects, parts = torch.randn(2, 3, WIDTH), torch.randn(2, 6, WIDTH)
    detected = torch.tensor([[1, 0, 1, 1, 0, 0], [0, 0, 0, 0, 0, 0]]).bool()
    result, _ = module(objects, parts, detected.float())
    for i in range(2):
        expected = cluster_by_loops(module, objects[i], parts[i][detected[i]])
        torch.testing.assert_close(result[i], expected)


def test_the_filters():
    logits = torch.tensor([[0.5, 0.2, 0.3], [0.3, 0.3, 0.4]]).log()
    assert FILTERS["hard"](logits).tolist() == [1, 0]
    assert FILTERS["soft"](logits).tolist() == pytest.approx([0.7, 0.6])
    assert FILTERS["none"](logits).tolist() == [1, 1]


@torch.no_grad()
def test_with_the_hard_filter_an_undetected_part_changes_no_object(make_model):
    head = make_model().head
    layer, width = head.decoder.layers[0], head.decoder.queries["parts"].embedding_dim
    head.readers["parts"].classifier.bias[-1] += 0.3  # so that both kinds occur
    pool = torch.randn(500, width)
    detected = head._compute_part_weights(pool).bool()
    kept, dropped = pool[detected], pool[~detected]
    objects = torch.randn(1, 4, width)

    def compose(*parts):
        parts = torch.cat(parts)[None]
        return layer.compose(objects, parts, head._compute_part_weights(parts))[0]

    assert len(kept) > 5 and len(dropped) > 5
    assert torch.equal(compose(kept[:3], dropped[:3]), compose(kept[:3], dropped[3:6]))
    assert not torch.allclose(compose(kept[:3], dropped[:3]), compose(kept[3:6], dropped[:3]))


def test_objects_depend_on_pixels_only_through_parts():
    layers = [CompositorLayer(WIDTH, HEADS, 16, mean=True) for _ in range(3)]
    queries = {"parts": torch.nn.Embedding(5, WIDTH), "objects": torch.nn.Embedding(3, WIDTH)}
    decoder = CompositorDecoder(torch.nn.ModuleDict(queries), layers)
    pixels = [torch.randn(1, n, WIDTH, requires_grad=True) for n in (4, 16)]

    def compute_gradients():
        objects = decoder(pixels, FILTERS["none"])[0]["objects"]
        loss = (objects * torch.randn_like(objects)).sum()
        return torch.autograd.grad(loss, pixels, allow_unused=True)

    assert all(gradient.any() for gradient in compute_gradients())
    for layer in layers:
        layer.part_ffn.register_forward_hook(lambda module, inputs, parts: parts.detach())
    assert compute_gradients() == (None, None)


def test_a_part_belongs_to_the_allowed_object_that_takes_most_of_it():
    # Part 0 fits both objects, and part 1 only the first. Class 2 is no-object.
    allowed = torch.tensor([[1, 1, 0], [1, 0, 0], [0, 0, 0]]).bool()
    parts, objects = torch.tensor([[0, 1, 2]]), torch.tensor([[1, 2, 0]])
    assignment = torch.tensor([0.3, 0.6, 0.1]).expand(1, 3, 1, 3)
    assert find_parent_classes(assignment, parts, objects, allowed).tolist() == [[1, 0, -1]]
