"""The timed steps. Each prints a row as soon as it has one, and goes on after a contender that fails."""

import copy
import functools
import importlib.util
import os
import traceback
import warnings

import torch

import gnnkit as gk
from gnnkit import fn, ops

from ..edge_mlp import Problem
from ..harness import heading, race, seconds
from ..workloads import adjacency, skewed
from .machine import DEVICE, IS_REHEARSAL, hurry_interpreter

# The rehearsal's messages have just enough elements to be fused.
WIDTH, SKEWED, LARGE = (
    (64, (128, 260), (16, 24)) if IS_REHEARSAL else (128, (20_000, 500_000), (169_343, 2_300_000))
)
WIDTHS, COPIED, ROUNDS = ((4,), 1 << 10, 1) if IS_REHEARSAL else ((64, 1, 7, 256), 1 << 28, 7)
compiled = functools.partial(torch.compile, backend="eager" if IS_REHEARSAL else "inductor")


class Table:
    def __init__(self, title):
        os.environ["GNNKIT_BACKEND"] = "triton"  # never time the fall-back
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        if IS_REHEARSAL:
            hurry_interpreter()
        heading(title)
        self.status = 0

    def row(self, case, ours, peer, theirs, repeats):
        """gnnkit's time, or None if either side fails or they disagree."""
        try:
            return race(case, ours, {peer: theirs}, rounds=ROUNDS, repeats=1 if IS_REHEARSAL else repeats)
        except Exception:
            self.status = 1
            print(f"FAILED {case}, against {peer}\n{traceback.format_exc(-4)}")
            return None

    def steps(self, cases):
        """Each case is our step, the peer's name, its model, and what makes a step of a model."""
        ours = {case: _once_if_slow(_fused(own)) for case, (own, *_) in cases.items()}
        for suffix, prepare in {"": lambda model: model, ", compiled": compiled}.items():
            for case, (_, peer, model, step) in cases.items():
                torch.compiler.reset()  # PyG's layers share code, and would reach the limit on recompiling it
                self.row(case, ours[case], peer + suffix, step(prepare(model)), 3)
        return self.status


def _once_if_slow(call):
    return functools.cache(call) if IS_REHEARSAL else call


def _fused(call):
    """`call`, which fails the first time unless it runs a fused Triton kernel."""
    plans = []

    def checked():
        if plans:
            return call()
        with gk.explain() as plan:
            result = call()
        assert any(step.fused and step.backend == "triton" for step in plan.steps), f"not fused:\n{plan}"
        plans.append(plan)
        return result

    return checked


def _graph(size):
    edge_index, nodes = skewed(*size)
    return edge_index.to(DEVICE), nodes


def _reduction_cases(edge_index, nodes, width):
    """gnnkit's call, the peer's name and call, and the bytes that have to move."""
    edges, graph, index = edge_index.shape[1], gk.Graph(edge_index, nodes), edge_index[1].contiguous()
    src, x, weight = (torch.rand(shape, device=DEVICE) for shape in ((edges, width), (nodes, width), edges))
    shuffled, rows = index[torch.randperm(edges, device=DEVICE)], src.nbytes + x.nbytes
    matrix, ptr = adjacency(edge_index.int(), nodes, weight), ops.index_to_ptr(index, nodes)

    def add(groups):
        return "`index_add_`", lambda: torch.zeros_like(x).index_add_(0, groups, src), rows

    def amax(groups):
        given = 0, groups[:, None].expand_as(src), src, "amax"
        return (
            "`scatter_reduce_`",
            lambda: torch.zeros_like(x).scatter_reduce_(*given, include_self=False),
            rows,
        )

    product = "cuSPARSE", lambda: matrix @ x, 2 * x.nbytes + 8 * edges
    return {
        "CSR sum": (lambda: gk.propagate(graph, fn.copy_edge, edge=src), *add(index)),
        "spmm": (lambda: gk.propagate(graph, fn.src_mul_edge, src=x, edge=weight), *product),
        "CSR sum, checking `indptr`": (lambda: ops.segment_sum_csr(src, ptr), *add(index)),
        "CSR max": (lambda: gk.propagate(graph, fn.copy_edge, edge=src, reduce="max"), *amax(index)),
        "unsorted sum": (lambda: ops.scatter_sum(src, shuffled, 0, dim_size=nodes), *add(shuffled)),
        "unsorted max": (lambda: ops.scatter_max(src, shuffled, 0, dim_size=nodes)[0], *amax(shuffled)),
    }


def reductions():
    table, (block, target) = Table("Reductions, forward, float32"), torch.zeros(2, COPIED, device=DEVICE)
    rate = 2 * block.nbytes / min(seconds(lambda: target.copy_(block), 10) for _ in range(5))
    large, nodes = _graph(LARGE)
    star = large.clone()
    star[1, : star.shape[1] // 2] = 0
    graphs = {"large": (large, nodes), "star": (star, nodes), "skewed": _graph(SKEWED)}
    for width in WIDTHS:
        for name, graph in graphs.items():
            for kind, (ours, peer, theirs, moved) in _reduction_cases(*graph, width).items():
                case, floor = f"{name}, width {width}: {kind}", moved / rate
                if time := table.row(case, _once_if_slow(ours), peer, theirs, 10):
                    cells = f"{1e3 * time:.3g} | copy at {rate / 1e9:.0f} GB/s | {1e3 * floor:.3g}"
                    print(f"| {case} | {cells} | {floor / time:.2f} |")
    return table.status


def _against_pyg(pairs, is_prepared=True):
    """Cases from pairs of layers. If it `is_prepared`, ours is given a `Graph`."""
    from ..layers import step

    edge_index, nodes = _graph(SKEWED)
    given = gk.Graph(edge_index, nodes) if is_prepared else edge_index
    x = torch.randn(nodes, WIDTH, device=DEVICE, requires_grad=True)
    peer_step = functools.partial(step, x=x, graph=edge_index)
    return {
        case: (step(ours.to(DEVICE), x, given), "PyG", theirs.to(DEVICE), peer_step)
        for case, (ours, theirs) in pairs.items()
    }


def attention():
    from ..layers import twins

    table = Table(f"Attention, forward plus backward, width {WIDTH}, 4 heads")
    names = "GATConv", "GATv2Conv", "TransformerConv"
    return table.steps(_against_pyg({name: twins(name, WIDTH, WIDTH // 4, 4) for name in names}))


def edge_mlps():
    table, cases = Table(f"An MLP on every edge, forward plus backward, width {WIDTH}"), {}
    if importlib.util.find_spec("torch_geometric"):
        from torch_geometric.nn import EdgeConv

        from ..pyg_layers import mlp

        theirs, ours = (
            EdgeConv(mlp(2 * WIDTH, WIDTH), "mean"),
            gk.layers.EdgeConv(mlp(2 * WIDTH, WIDTH), "mean"),
        )
        ours.load_state_dict(theirs.state_dict())
        cases |= _against_pyg({"EdgeConv": (ours, theirs)})
    with torch.device(DEVICE):
        problem = Problem("MeshGraphNet", *SKEWED, WIDTH)

    def step(forward):
        return functools.partial(problem.step, forward)

    return table.steps({**cases, "MeshGraphNet": (step(problem.ours), "torch", problem.plain, step)})


def accelerate():
    from ..pyg_layers import case

    table = Table(f"PyG's layers with `accelerate(min_size=0)`, forward plus backward, width {WIDTH}")
    layers = {name: case(name, *skewed(4, 4), WIDTH)[0] for name in ("GATv2Conv", "ResGatedGraphConv")}
    # This graph is just under the size at which `accelerate` starts to fuse on a GPU.
    pairs = {name: (gk.accelerate(copy.deepcopy(layer), min_size=0), layer) for name, layer in layers.items()}
    return table.steps(_against_pyg(pairs, is_prepared=False))
