"""`gnnkit.ops` against torch-scatter and torch, on the skewed graph. Input checks are on."""

import torch
import torch_scatter

import gnnkit as gk
from gnnkit import fn, ops

from .harness import heading, race
from .workloads import adjacency, skewed


def versus(case, name, *args, floors=None, **options):
    repeats = 10 if args[0].dim() == 1 else 1  # calls of under a millisecond
    ours, theirs = getattr(ops, name), getattr(torch_scatter, name)
    race(
        case,
        lambda: ours(*args, **options),
        {"torch-scatter": lambda: theirs(*args, **options)},
        floors,
        repeats=repeats,
    )


def with_gradient(function, src, index):
    def step():
        src.grad = None
        function(src, index, dim=0, dim_size=16).sum().backward()
        return src.grad

    return step


def main():
    torch.manual_seed(0)
    edge_index, nodes = skewed()
    ordered, shuffled = edge_index[1].contiguous(), skewed(by_destination=False)[0][1]
    edges, ptr = len(ordered), ops.index_to_ptr(ordered, nodes)
    src, along_rows = torch.randn(edges, 64), {"dim": 0, "dim_size": nodes}

    heading("Ops, forward, width 64")
    versus("CSR sum", "segment_sum_csr", src, ptr, floors={"`src.sum()`": src.sum})
    versus("CSR max with arg", "segment_max_csr", src, ptr)
    versus("Sorted COO sum", "segment_sum_coo", src, ordered, dim_size=nodes)
    versus("Unsorted scatter sum", "scatter_sum", src, shuffled, **along_rows)
    versus("Unsorted scatter max with arg", "scatter_max", src, shuffled, **along_rows)
    heads = torch.randn(edges, 8)
    versus("Sorted softmax, 8 heads", "scatter_softmax", heads, ordered, **along_rows)
    versus("Unsorted softmax, 8 heads", "scatter_softmax", heads, shuffled, **along_rows)
    versus("CSR gather", "gather_csr", src[:nodes], ptr)

    heading("Weighted neighbour sum, forward")
    graph, weight = gk.Graph(edge_index, nodes), torch.rand(edges)
    matrix, sources, starts = adjacency(edge_index.int(), nodes, weight), edge_index[0].int(), ptr.int()
    for width in (16, 64, 256):
        x = torch.randn(nodes, width)
        peers = {
            "`embedding_bag`": lambda x=x: torch.nn.functional.embedding_bag(
                sources, x, starts, mode="sum", per_sample_weights=weight, include_last_offset=True
            ),
            "torch CSR product": lambda x=x: matrix @ x,
        }
        ours = lambda x=x: gk.propagate(graph, fn.src_mul_edge, src=x, edge=weight)  # noqa: E731
        race(f"Width {width}", ours, peers, rounds=41, repeats=3)

    heading("Other layouts, forward")
    flat, columns = torch.randn(edges), torch.randn(16, edges)
    for order, index in (("sorted", ordered), ("unsorted", shuffled)):
        for how in ("sum", "mean", "max"):
            versus(f"1-D {order} {how}", f"scatter_{how}", flat, index)
        for how in ("sum", "max"):
            versus(f"`[16, E]`, `dim=-1`, {order} {how}", f"scatter_{how}", columns, index)
    versus("1-D CSR sum", "segment_sum_csr", flat, ptr)
    versus("1-D CSR gather", "gather_csr", flat[:nodes], ptr)
    versus("`[16, E]`, full-rank index, sum", "scatter_sum", columns, torch.randint(nodes, columns.shape))

    heading("64 rows of width 64, forward plus backward")
    small, index = torch.randn(64, 64, requires_grad=True), torch.randint(16, (64,))
    for order, groups in (("Sorted", index.sort().values), ("Unsorted", index)):
        theirs = {"torch-scatter": with_gradient(torch_scatter.scatter_sum, small, groups)}
        race(
            f"{order} `scatter_sum`",
            with_gradient(ops.scatter_sum, small, groups),
            theirs,
            rounds=41,
            repeats=100,
        )
