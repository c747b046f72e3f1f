"""What a sample or a part knows of the graph that it was cut from."""

from typing import NamedTuple

import torch
from torch import Tensor


class Degrees(NamedTuple):
    """The weights of the edges into some nodes of a whole graph, each ``[nodes]``."""

    others: Tensor  # the sum over edges from other nodes
    loops: Tensor  # the sum over self-loops
    last_loop: Tensor  # the weight of the last self-loop, if there is one


class Parent:
    """A sample's parent gives `degrees`. A part has all of its nodes' edges, and its parent `exchange`s."""

    exchanges = False

    def degrees(self, weight: Tensor | None) -> Degrees:
        """The degrees of the sources, by the edge field of which `weight` holds this graph's rows."""
        raise NotImplementedError

    def exchange(self, rows: Tensor) -> Tensor:
        """``[num_dst, ...]`` for this process's nodes as ``[num_src, ...]``, with those of the others."""
        raise NotImplementedError

    def to(self, device: torch.device) -> "Parent":
        return self
