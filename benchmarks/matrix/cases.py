"""Each case gives gnnkit's function of one tensor, the peers' functions, and the bytes that must move."""

from typing import Any, NamedTuple

import torch
import torch_geometric
import torch_scatter
from torch.nn.functional import embedding_bag

import gnnkit as gk
from gnnkit import fn, ops

from ..layers import twins


class Setting:
    """One graph in one order, with every layout that any contender may prepare in advance."""

    def __init__(self, edge_index, nodes):
        self.edge_index, self.nodes, self.edges = edge_index, nodes, edge_index.shape[1]
        self.graph, self.index = gk.Graph(edge_index, nodes), edge_index[1].contiguous()
        self.is_sorted, self.order = self.graph.is_sorted, self.index.argsort(stable=True)
        self.by_destination = edge_index[:, self.order]
        self.ptr = ops.index_to_ptr(self.by_destination[1], nodes)
        self.narrow_ptr, self.sources = self.ptr.int(), self.by_destination[0].int()
        self.wide = self.ptr.long(), self.sources.long()
        self.positions = torch.arange(self.edges, dtype=torch.int32)

    def bag(self, ids, table, mode, weights=None):
        options = {"per_sample_weights": weights, "include_last_offset": True}
        return embedding_bag(ids, table, self.narrow_ptr, mode=mode, **options)

    def matrix(self, values, is_wide=False):
        indices = self.wide if is_wide else (self.narrow_ptr, self.sources)
        return torch.sparse_csr_tensor(*indices, values, (self.nodes, self.nodes), check_invariants=False)

    def overflows(self):
        """With int32 indices, the gradient of torch's CSR reductions is wrong beyond 46,340 nodes."""
        return self.nodes**2 >= 2**31 and torch.is_grad_enabled()

    def in_rows(self, edge_data):
        return edge_data if self.is_sorted else edge_data[self.order]


class Case(NamedTuple):
    reads: str  # the input has a row for each of the "nodes" or the "edges"
    ours: Any
    peers: dict
    moved: int  # elements that the forward pass must read or write, besides one index for each edge
    has_ties: bool = False  # peers share a tied gradient in other ways


def reduction(how):
    def case(s, width, dtype):
        def with_torch(src):
            out, index = src.new_zeros(s.nodes, width), s.index[:, None].expand_as(src)
            if how == "sum":
                return out.scatter_add_(0, index, src)
            return out.scatter_reduce_(0, index, src, how.replace("max", "amax"), include_self=False)

        def by(library):
            if s.is_sorted:
                return lambda src: library.segment_csr(src, s.ptr, reduce=how)
            return lambda src: library.scatter(src, s.index, 0, dim_size=s.nodes, reduce=how)

        peers = {"torch": with_torch, "torch-scatter": by(torch_scatter)}
        if s.is_sorted:
            peers["embedding_bag"] = lambda src: s.bag(s.positions, src, how)
        return Case("edges", by(ops), peers, (s.edges + s.nodes) * width, how == "max")

    return case


def softmax(s, width, dtype):
    def by(library):
        return lambda src: library.scatter_softmax(src, s.index, 0, dim_size=s.nodes)

    peers = {"PyG": lambda src: torch_geometric.utils.softmax(src, s.index, num_nodes=s.nodes)}
    if s.is_sorted:
        peers["PyG, pointers"] = lambda src: torch_geometric.utils.softmax(src, ptr=s.ptr)
    return Case("edges", by(ops), {**peers, "torch-scatter": by(torch_scatter)}, 2 * s.edges * width)


def gather(s, width, dtype):
    peers = {"torch": lambda x: x.index_select(0, s.index)}
    if s.is_sorted:
        peers["torch-scatter"] = lambda x: torch_scatter.gather_csr(x, s.ptr)
    return Case("nodes", lambda x: ops.gather_coo(x, s.index), peers, (s.edges + s.nodes) * width)


def weighted_sum(s, width, dtype):
    weight = torch.rand(s.edges).to(dtype)
    peers = {
        "embedding_bag": lambda x: s.bag(s.sources, x, "sum", s.in_rows(weight)),
        "torch CSR": lambda x: torch.sparse.mm(s.matrix(s.in_rows(weight), s.overflows()), x, "sum"),
    }
    if dtype is torch.float32:
        peers["torch CSR, MKL"] = lambda x: s.matrix(s.in_rows(weight)) @ x
    ours = lambda x: gk.propagate(s.graph, fn.src_mul_edge, src=x, edge=weight)  # noqa: E731
    return Case("nodes", ours, peers, 2 * s.nodes * width + s.edges)


def neighbours(how):
    def case(s, width, dtype):
        matrices = [s.matrix(torch.ones(s.edges, dtype=dtype), is_wide) for is_wide in (False, True)]
        peers = {
            "embedding_bag": lambda x: s.bag(s.sources, x, how),
            "torch CSR": lambda x: torch.sparse.mm(matrices[s.overflows()], x, how.replace("max", "amax")),
        }
        ours = lambda x: gk.propagate(s.graph, fn.copy_src, src=x, reduce=how)  # noqa: E731
        return Case("nodes", ours, peers, 2 * s.nodes * width, how == "max")

    return case


def edge_dot(s, width, dtype):
    other, (src, dst) = torch.randn(s.nodes, width).to(dtype), s.edge_index.contiguous()
    peers = {"torch": lambda x: (x.index_select(0, src) * other.index_select(0, dst)).sum(1)}
    if dtype is torch.float32:
        matrix, back = s.matrix(torch.zeros(s.edges)), s.order.argsort()

        def sampled(x):
            values = torch.sparse.sampled_addmm(matrix, other, x.T, beta=0).values()
            return values if s.is_sorted else values[back]

        peers["torch CSR"] = sampled
    ours = lambda x: gk.edgewise(s.graph, fn.src_dot_dst, src=x, dst=other)  # noqa: E731
    return Case("nodes", ours, peers, 2 * s.nodes * width + s.edges)


def layer(name, **options):
    def case(s, width, dtype):
        is_attention = "GAT" in name
        heads = 4 if is_attention and width % 4 == 0 else 1
        arguments = {**options, "heads": heads} if is_attention else options
        ours, theirs = (conv.to(dtype) for conv in twins(name, width, width // heads, **arguments))
        peers = {"PyG": lambda x: theirs(x, s.edge_index)}
        if not is_attention:  # there PyG turns an adjacency back into an edge_index
            matrices = [s.matrix(torch.ones(s.edges, dtype=dtype), is_wide) for is_wide in (False, True)]
            peers["PyG, CSR"] = lambda x: theirs(x, matrices[s.overflows()])
        return Case("nodes", lambda x: ours(x, s.graph), peers, 2 * s.nodes * width)

    return case


OPS = {
    "sum": reduction("sum"),
    "mean": reduction("mean"),
    "max": reduction("max"),
    "softmax": softmax,
    "gather": gather,
    "weighted sum": weighted_sum,
    "neighbour mean": neighbours("mean"),
    "neighbour max": neighbours("max"),
    "edge dot": edge_dot,
}
LAYERS = {"GCN": layer("GCNConv", normalize=False), "SAGE": layer("SAGEConv"), "GAT": layer("GATConv")}
CASES = {**OPS, **LAYERS}
