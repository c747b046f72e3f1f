"""Group typed edges into slots: one for each relation that reaches a node."""

from typing import NamedTuple

import torch
from torch import Tensor

from gnnkit.base import assert_on_device, is_opaque, is_traced, may_synchronise, version_of
from gnnkit.graph import Graph, derived

from ._edge_data import check_ids

# One product over every (node, relation) pair beats one for each relation, until most are empty.
_LEAST_OCCUPANCY = 0.4


class Slots(NamedTuple):
    """`edges` leads from the sources to the slots, in the caller's order.

    Without `owners`, slot `i * R + r` is node i's for relation r. With it, only occupied slots
    exist: relation r has the next `counts[r]` of them, and `owners` joins each to its node.
    """

    edges: Graph
    owners: Graph | None
    counts: list[int]


class _Seen:
    """Edge types, and the slots that were made for them."""

    def __init__(self, edge_type: Tensor, slots: Slots) -> None:
        self.values, self.slots = edge_type.clone(), slots
        self._note(edge_type)

    def _note(self, edge_type: Tensor) -> None:
        # The tensor is held, so that no other can take its place in memory.
        self.given = None if edge_type.is_cpu or edge_type.is_inference() else edge_type
        self.version = version_of(edge_type)

    def matches(self, edge_type: Tensor) -> bool:
        """On a GPU, a tensor that torch has not seen edited is checked without the host waiting."""
        if edge_type is self.given and version_of(edge_type) == self.version:
            advice = "edge_type was edited in a way that torch does not record; pass a new tensor"
            assert_on_device((self.values == edge_type).all(), advice)
        elif torch.equal(self.values, edge_type):
            self._note(edge_type)
        else:
            return False
        return True


def slots_of(graph: Graph, edge_type: Tensor, relations: int) -> Slots:
    """The slots, which stay on the graph for as long as `edge_type` has the same contents."""
    end = graph._end
    if is_traced() or is_opaque(edge_type) or not (end.checked and may_synchronise(edge_type)):
        return _every_slot(graph, check_ids("edge_type", edge_type, relations, "relations"), relations)
    latest: list[_Seen] = end.edges.cached(("slots", end.side, relations), list)
    for seen in latest:
        if seen.matches(edge_type):
            return seen.slots
    check_ids("edge_type", edge_type, relations, "relations")
    with torch.inference_mode(False):
        slots = _fewest_slots(graph, edge_type, relations)
        latest[:] = [_Seen(edge_type, slots)]
    return slots


def _every_slot(graph: Graph, edge_type: Tensor, relations: int) -> Slots:
    src, dst = graph.edge_index
    sizes = graph.num_src, graph.num_dst * relations
    return Slots(derived(torch.stack([src, dst * relations + edge_type]), sizes), None, [])


def _fewest_slots(graph: Graph, edge_type: Tensor, relations: int) -> Slots:
    (src, dst), nodes = graph.edge_index, graph.num_dst
    if not edge_type.is_cpu and graph.num_edges >= _LEAST_OCCUPANCY * nodes * relations:
        return _every_slot(graph, edge_type, relations)  # they are few enough not to wait for a count
    occupied, slot = (edge_type.long() * nodes + dst).unique(return_inverse=True)
    count = len(occupied)
    if count >= _LEAST_OCCUPANCY * nodes * relations:
        return _every_slot(graph, edge_type, relations)
    owners = torch.stack([torch.arange(count, device=graph.device), occupied % nodes])
    return Slots(
        derived(torch.stack([src, slot]), (graph.num_src, count)),
        derived(owners, (count, nodes)),
        (occupied // nodes).bincount(minlength=relations).tolist(),
    )
