"""What a sample or a part knows of the graph that it was cut from."""

from typing import NamedTuple

import torch
from torch import Tensor

from gnnkit.base import InputError


class Degrees(NamedTuple):
    """The weights of the edges into some nodes of a whole graph, each ``[nodes]``."""

    others: Tensor  # the sum over edges from other nodes
    loops: Tensor  # the sum over self-loops
    last_loop: Tensor  # the weight of the last self-loop, if there is one


class Parent:
    """Answers questions about the whole graph. These are the answers of a graph that is all here.

    A sample's parent adds `degrees`. A part's `exchanges` rows with other processes for each answer.
    """

    exchanges = False

    def degrees(self, weight: Tensor | None) -> Degrees:
        """The degrees of the sources, by the edge field of which `weight` holds this graph's rows."""
        raise NotImplementedError

    def exchange(self, rows: Tensor) -> Tensor:
        """The source rows that a caller gives, as ``[num_src, ...]``."""
        return rows

    def collect(self, rows: Tensor) -> Tensor:
        """The transpose of `exchange`. It completes a sum over each node's outgoing edges."""
        return rows

    def total(self, value: Tensor) -> Tensor:
        """A sum over the nodes or edges at hand, as the sum over all of them."""
        return value

    def max(self, rows: Tensor) -> Tensor:
        """The greatest of all nodes' or edges' rows, or -inf if there is none. Ties share the gradient."""
        return rows.amax(0) if rows.shape[0] else rows.new_full(rows.shape[1:], -torch.inf)

    def node_ids(self, count: int, device: torch.device) -> Tensor:
        """The ids for which an ``x`` of None stands."""
        return torch.arange(count, device=device)

    def check_layouts(self, *features: Tensor | None) -> None:
        """Refuse features that are sparse for only some of the nodes."""

    def to(self, device: torch.device) -> "Parent":
        return self


def check_all_here(graph: object, user: str) -> None:
    """For what reads a graph's edges itself, and so would miss the rows that other processes hold."""
    if whole(graph).exchanges:
        raise InputError(f"graph is one part of a partition, but {user} needs a whole graph")


def whole(graph: object) -> Parent:
    """What answers for the whole of any `Graph` or ``edge_index``."""
    return getattr(graph, "_parent", None) or Parent()
