"""The Hungarian method in Triton, by shortest augmenting paths (Jonker and Volgenant, 1987).

One program solves one problem, with all of its state in vectors over the columns (queries).
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor


def match_on_device(costs: Tensor, counts: Tensor) -> Tensor:
    """Solve the problems of `matching.match`. `costs` must be finite."""
    problems, rows, columns = costs.shape
    targets = counts.new_empty(problems, columns)
    block = triton.next_power_of_2(columns)
    _solve[(problems,)](
        costs.contiguous(), counts.contiguous(), targets, rows, columns, block, num_warps=1
    )
    return targets


@triton.jit
def _solve(
    costs: "Any", counts: "Any", targets: "Any", rows: "Any", columns: "Any", BLOCK: tl.constexpr
) -> None:
    problem = tl.program_id(0)
    index = tl.arange(0, BLOCK)
    is_valid = index < columns
    assigned_row = tl.full([BLOCK], -1, tl.int32)  # of each column
    dual = tl.zeros([BLOCK], tl.float32)  # the columns' dual variables
    count = tl.minimum(tl.load(counts + problem), rows).to(tl.int32)

    new_row = 0
    while new_row < count:
        # Dijkstra from the new row, over reduced costs, until it reaches a free column.
        distance = tl.full([BLOCK], float("inf"), tl.float32)
        previous = tl.full([BLOCK], -1, tl.int32)
        unvisited = is_valid
        row = new_row
        column = -1
        min_distance = 0.0
        while row >= 0:
            cost = tl.load(costs + (problem * rows + row) * columns + index, is_valid, 0.0) - dual
            candidate = min_distance + cost - tl.sum(tl.where(index == column, cost, 0.0))
            is_shorter = unvisited & (candidate < distance)
            distance = tl.where(is_shorter, candidate, distance)
            previous = tl.where(is_shorter, column, previous)
            frontier = tl.where(unvisited, distance, float("inf"))
            min_distance = tl.min(frontier, 0)
            column = tl.argmin(frontier, 0).to(tl.int32)
            unvisited = unvisited & (index != column)
            row = tl.sum(tl.where(index == column, assigned_row, 0))
        dual += tl.where(is_valid & ~unvisited, distance - min_distance, 0.0)

        # Augment: each row on the path moves to its next column.
        while column >= 0:
            source = tl.sum(tl.where(index == column, previous, 0))
            moved_row = tl.where(
                source < 0, new_row, tl.sum(tl.where(index == source, assigned_row, 0))
            )
            assigned_row = tl.where(index == column, moved_row, assigned_row)
            column = source
        new_row += 1

    tl.store(targets + problem * columns + index, assigned_row, is_valid)
