"""Inspection of the autograd graph."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor


def find_leaf_tensors(outputs: Iterable[Tensor]) -> set[Tensor]:
    """Return the leaves that would get a gradient from `outputs`, without a backward pass."""
    pending: list[Any] = [x.grad_fn for x in outputs]
    visited = set()
    while pending:
        if (node := pending.pop()) is not None and node not in visited:
            visited.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return {node.variable for node in visited if hasattr(node, "variable")}
