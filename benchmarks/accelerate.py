"""PyG's layers with `gk.accelerate`, against the same layers as they are and under torch.compile."""

import argparse
import copy
import functools
import statistics
import warnings

import torch

import gnnkit as gk

from .harness import assert_agree, seconds
from .pyg_layers import NAMES, case, tensors_in
from .workloads import WORKLOADS, in_order, skewed

# PyG stores thousands of numbers for each edge in these, so they get a tenth of the graph.
HUGE = ("DNAConv", "FastRGCNConv", "NNConv", "RGATConv", "ViS_MP", "ViS_MP_Vertex")


@functools.lru_cache(maxsize=8)
def seed(shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def stepper(layer, args):
    inputs = [t for t in (*tensors_in(args), *layer.parameters()) if t.requires_grad]

    def step(edge_index=None):
        """Forward and backward, on these edges if they are given."""
        outs = tensors_in(layer(*[edge_index if is_edges(arg, edge_index) else arg for arg in args]))
        grads = (
            torch.autograd.grad(outs, inputs, [seed(out.shape) for out in outs], allow_unused=True)
            if inputs
            else ()
        )
        return *[out.detach() for out in outs], *grads[:1]

    return step


def is_edges(arg, like):
    return like is not None and isinstance(arg, torch.Tensor) and arg.shape == like.shape


def ratios(name, edge_index, nodes, peers, rounds, is_fresh):
    """gnnkit's time, and each peer's as a multiple of that. If it `is_fresh`, each step has other edges."""
    layer, args = case(name, edge_index, nodes, 64)
    models = {"gnnkit": gk.accelerate(copy.deepcopy(layer)), "PyG": layer}
    if "compiled" in peers:
        torch.compiler.reset()
        models["compiled"] = torch.compile(copy.deepcopy(layer))
    steps = {who: stepper(model, args) for who, model in models.items()}
    assert_agree(*[(torch.manual_seed(0), steps[who]())[1] for who in ("gnnkit", "PyG")])
    for who in peers[1:]:
        steps[who]()
    times = {who: [] for who in steps}
    for turn in range(rounds):
        given = edge_index.roll(turn + 1, 1) if is_fresh else None
        for who, step in steps.items():
            times[who].append(seconds(lambda step=step, given=given: step(given)))
    own = times["gnnkit"]
    found = [statistics.median(t / o for t, o in zip(times[who], own, strict=True)) for who in peers]
    return statistics.median(own), found


def main(arguments=()):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerate", description=__doc__)
    parser.add_argument("--layers", nargs="+", choices=NAMES, default=NAMES, metavar="CLASS")
    parser.add_argument("--compile-every", type=int, default=1, metavar="N", help="compiling takes long")
    parser.add_argument("--fresh", action="store_true", help="give each step an edge_index that is new")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore")
    small, columns = WORKLOADS["small"](), ([], [], [])
    print("\n| Class | gnnkit, ms | PyG | PyG, compiled | PyG, small graphs |\n|---|--:|--:|--:|--:|")
    for at, name in enumerate(options.layers, 1):
        edge_index, nodes = skewed(2_000, 50_000) if name in HUGE else skewed()
        peers, given = (
            ["PyG", "compiled"][: 1 + (at % options.compile_every == 0)],
            in_order(edge_index, "shuffled"),
        )
        time, found = ratios(name, given, nodes, peers, options.rounds, options.fresh)
        found = [*found, None][:2] + ratios(name, small[0].long(), small[1], peers[:1], 15, True)[1]
        for column, ratio in zip(columns, found, strict=True):
            column.extend([ratio] if ratio else [])
        cells = [f"{ratio:.2f}" if ratio else "" for ratio in found]
        print(f"| {name} | {1e3 * time:.0f} | {' | '.join(cells)} |", flush=True)
    means = [f"{statistics.geometric_mean(column):.2f}" if column else "" for column in columns]
    print(f"| Geometric mean | | {' | '.join(means)} |")


if __name__ == "__main__":
    main(None)
