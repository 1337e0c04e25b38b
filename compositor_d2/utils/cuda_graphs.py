"""Capture GPU work as CUDA graphs where it has no device synchronization."""

import logging
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

logger = logging.getLogger(__name__)

MAX_GRAPHS = 64


def find_device_sync(function: Callable[[], object]) -> str | None:
    """Call `function`, and describe its first device synchronization, which a graph cannot hold.

    This check precedes a capture, because a failed capture leaves CUDA in an inconsistent state.
    """
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        function()
    except RuntimeError as error:
        if "synchroniz" not in str(error):
            raise
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return f"{frame.filename}:{frame.lineno} synchronizes with the GPU"
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return None


class CudaGraphRunner:
    """Wraps a function of one tensor. An input shape runs eagerly once, and then as a graph."""

    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        self.function = function
        self.seen_shapes: set[torch.Size] = set()
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Any]] = {}
        self.capturable = True

    def __call__(self, x: Tensor) -> Any:
        if not x.is_cuda:
            return self.function(x)
        with torch.cuda.device(x.device):  # graphs belong to the current device
            if x.shape in self.seen_shapes and x.shape not in self.graphs:
                self._capture_graph(x)
            if x.shape not in self.graphs:
                self.seen_shapes.add(x.shape)
                return self.function(x)
            graph, static_input, static_output = self.graphs[x.shape]
            static_input.copy_(x)
            graph.replay()
            return tree_map_only(Tensor, torch.clone, static_output)

    def _capture_graph(self, x: Tensor) -> None:
        if not self.capturable or len(self.graphs) == MAX_GRAPHS:
            return
        if not self.graphs:
            if device_sync := find_device_sync(lambda: self.function(x)):
                logger.info("Inference runs without CUDA graphs: %s", device_sync)
                self.capturable = False
                return
            # Graphs can use one memory pool: they run one at a time, and outputs are cloned.
            self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        graph, static_input = torch.cuda.CUDAGraph(), x.clone()
        # Other threads may pin memory during the capture, which is an error in the default mode.
        with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
            static_output = self.function(static_input)
        self.graphs[x.shape] = graph, static_input, static_output
