"""How much work a call of a PyG layer is, judged by its arguments alone."""

import sys
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.messages import count_edges

# Edges times width, below which recording a layer costs more than fusing it saves.
LEAST_SIZE, LEAST_SIZE_ON_GPU = 1 << 21, 1 << 25
FEW_EDGES = 1 << 13  # too few at any usual width
_LEAST_WIDTH = 16  # torch is no faster on narrower features
MOST_INPUT_WIDTH = 64  # a wider input to `forward` probably goes through a linear layer before it is gathered


def _unpacked(value: Any) -> Any:
    if type(value) is tuple:
        return value
    is_data = isinstance(value, sys.modules["torch_geometric"].data.Data)
    return (value.x, value.edge_index, value.edge_attr) if is_data else (value,)


def measure(args: Any, kwargs: dict[str, Any]) -> tuple[Any, int, int, bool]:
    """The largest edge list among the arguments, its length, the widest features, and whether on a GPU."""
    edges, num_edges, width, is_on_gpu = None, 0, _LEAST_WIDTH, False
    for value in (*args, *kwargs.values()):
        if value is None:
            continue
        for item in (value,) if type(value) is Tensor else _unpacked(value):
            if item is None or (type(item) is not Tensor and nn.parameter.is_lazy(item)):
                continue
            if isinstance(item, Tensor) and item.is_floating_point() and item.layout is torch.strided:
                shape, is_on_gpu = () if item.is_nested else item.shape, not item.is_cpu
                if len(shape) > 1:  # the longest axis is that of the nodes or the edges
                    width = max(width, item.numel() // max(*shape, 1))
            elif (count := count_edges(item)) is not None and count > num_edges:
                edges, num_edges = item, count
    return edges, num_edges, width, is_on_gpu
