"""Group typed edges into slots: one for each relation that reaches a node."""

from typing import NamedTuple

import torch
from torch import Tensor

from gnnkit.base import is_opaque, is_traced, may_synchronise
from gnnkit.graph import Graph

from ._edge_data import check_ids

# One product over every (node, relation) pair beats one for each relation, until most are empty.
_LEAST_OCCUPANCY = 0.4


class Slots(NamedTuple):
    """`edges` leads from the sources to the slots, in the caller's order.

    Without `owners`, slot ``i * R + r`` is node i's for relation r. With it, only occupied slots
    exist: relation r has the next ``counts[r]`` of them, and `owners` joins each to its node.
    """

    edges: Graph
    owners: Graph | None
    counts: list[int]


def slots_of(graph: Graph, edge_type: Tensor, relations: int) -> Slots:
    """The slots, which stay on the graph for as long as `edge_type` has the same contents."""
    end = graph._end
    if is_traced() or is_opaque(edge_type) or not (end.checked and may_synchronise(edge_type)):
        check_ids("edge_type", edge_type, relations, "relations")
        return _every_slot(graph, edge_type, relations)
    latest: list[tuple[Tensor, Slots]] = end.edges.cached(("slots", end.side, relations), list)
    for seen, slots in latest:
        if torch.equal(seen, edge_type):
            return slots
    check_ids("edge_type", edge_type, relations, "relations")
    with torch.inference_mode(False):
        slots = _fewest_slots(graph, edge_type, relations)
        latest[:] = [(edge_type.clone(), slots)]
    return slots


def _every_slot(graph: Graph, edge_type: Tensor, relations: int) -> Slots:
    src, dst = graph.edge_index
    sizes = graph.num_src, graph.num_dst * relations
    return Slots(Graph(torch.stack([src, dst * relations + edge_type]), sizes), None, [])


def _fewest_slots(graph: Graph, edge_type: Tensor, relations: int) -> Slots:
    (src, dst), nodes = graph.edge_index, graph.num_dst
    occupied, slot = (edge_type.long() * nodes + dst).unique(return_inverse=True)
    count = len(occupied)
    if count >= _LEAST_OCCUPANCY * nodes * relations:
        return _every_slot(graph, edge_type, relations)
    owners = torch.stack([torch.arange(count, device=graph.device), occupied % nodes])
    return Slots(
        Graph(torch.stack([src, slot]), (graph.num_src, count)),
        Graph(owners, (count, nodes)),
        (occupied // nodes).bincount(minlength=relations).tolist(),
    )
