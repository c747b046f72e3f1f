"""Messages with an MLP on every edge, against plain torch, torch.compile and the time of the products alone.

``python -m benchmarks.edge_mlp`` takes options; as a suite it runs with the defaults. Each measurement of
memory, and each run under an allocator that keeps its pages, is a process of its own.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys

import torch
from torch import nn

import gnnkit as gk

from .harness import assert_agree, seconds

KEEPS_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


class EGNN(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.edge = nn.Sequential(
            nn.Linear(2 * width + 1, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )
        self.move = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1))
        self.terms = 2 * width**2, 2 * width**2

    def message(self, src, dst, edge):
        step = dst[1] - src[1]
        m = self.edge(torch.cat([dst[0], src[0], step.square().sum(1, True)], 1))
        return m, step * self.move(m)


class MeshGraphNet(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.edge = nn.Sequential(
            nn.Linear(3 * width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(),
            nn.Linear(width, width), nn.LayerNorm(width),
        )  # fmt: skip
        self.terms = 3 * width**2, 2 * width**2

    def message(self, src, dst, edge):
        return (edge + self.edge(torch.cat([dst[0], src[0], edge], 1)),)


class SchNet(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.filter = nn.Sequential(nn.Linear(50, width), nn.Softplus(), nn.Linear(width, width))
        self.centres, self.terms = torch.linspace(0, 5, 50), (width * (50 + width), 0)

    def message(self, src, dst, edge):
        r = ((dst[1] - src[1]).square().sum(1, True) + 1e-6).sqrt()
        filters = self.filter(torch.exp(-4 * (r - self.centres).square().clamp(max=10)))
        return (src[0] * filters * (torch.cos(r * 0.6) + 1),)


BLOCKS = {block.__name__: block for block in (EGNN, MeshGraphNet, SchNet)}


class Problem:
    """A block's `terms` are its multiplications for an edge and a node, with the first map on the nodes."""

    def __init__(self, name, nodes, edges, width):
        torch.manual_seed(0)
        self.block, self.keeps = BLOCKS[name](width), name == "MeshGraphNet"
        self.src, self.dst = torch.randint(nodes, (edges,)), torch.randint(nodes, (edges,)).sort().values
        self.graph = gk.Graph(torch.stack([self.src, self.dst]), nodes)
        self.h, self.pos = (torch.randn(nodes, n, requires_grad=True) for n in (width, 3))
        self.edge = torch.randn(edges, width, requires_grad=True) if self.keeps else None
        self.terms = edges * self.block.terms[0] + nodes * self.block.terms[1]
        self.weights = list(self.block.parameters())

    def ours(self, h, pos, edge):
        both = {"src": (h, pos), "dst": (h, pos), "edge": edge}
        found = gk.propagate(self.graph, self.block.message, **both, return_messages=self.keeps)
        return (*found[0], *found[1]) if self.keeps else found

    def plain(self, h, pos, edge):
        src, dst = ((h.index_select(0, end), pos.index_select(0, end)) for end in (self.src, self.dst))
        messages = self.block.message(src, dst, edge)
        sums = [m.new_zeros(len(h), m.shape[1]).index_add(0, self.dst, m) for m in messages]
        return *sums, *messages * self.keeps

    def step(self, forward):
        """Gradients for the weights and for every input that the block reads."""
        outs = forward(self.h, self.pos, self.edge)
        inputs = [self.h, self.edge if self.keeps else self.pos, *self.weights]
        return torch.autograd.grad(outs, inputs, [out.detach() for out in outs])

    def on_forces(self, forward, h, pos, *weights):
        """The gradient of a loss on the gradient of an energy."""
        energy = sum(out.tanh().sum() for out in forward(h, pos, None))
        (forces,) = torch.autograd.grad(energy, pos, create_graph=True)
        return torch.autograd.grad(forces.square().mean() + 1e-3 * energy, [h, *weights])

    def contender(self, name, on_forces):
        forward = self.ours if name == "gnnkit" else self.plain
        if not on_forces:
            forward = torch.compile(forward) if name == "compiled" else forward
            return lambda: self.step(forward)
        inputs = self.h, self.pos, *self.weights
        if name != "compiled":
            return lambda: self.on_forces(forward, *inputs)
        from torch.fx.experimental.proxy_tensor import make_fx

        # torch.compile has no second derivative, so it is given both backward passes as one traced graph.
        compiled = torch.compile(make_fx(lambda *given: self.on_forces(forward, *given))(*inputs))
        return torch.no_grad()(lambda: compiled(*inputs))


def product_rate(width):
    """Multiplications a second, by torch.mm on a tile that stays in the cache."""
    a, b, out = torch.randn(2048, width), torch.randn(width, width), torch.empty(2048, width)
    return 2048 * width**2 / min(seconds(lambda: torch.mm(a, b, out=out), 200) for _ in range(5))


def measure_times(problem, width, on_forces, names, rounds):
    calls = {name: problem.contender(name, on_forces) for name in names}
    first, *others = (call() for call in calls.values())
    for other in others:
        assert_agree(tuple(first), tuple(other))
    times = {name: [] for name in [*names, "floor"]}
    for _ in range(rounds):
        for name, call in calls.items():
            times[name].append(seconds(call))
        times["floor"].append(3 * problem.terms / product_rate(width))
    return {name: statistics.median(values) for name, values in times.items()}


def measure_memory(problem, on_forces, name):
    """The growth of peak resident memory in two steps, once the libraries and the kernels are loaded."""
    Problem(type(problem.block).__name__, 2000, 30_000, problem.h.shape[1]).contender(name, on_forces)()
    call, before = problem.contender(name, on_forces), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    call(), call()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def in_process(task, environment=None):
    command = [sys.executable, "-m", "benchmarks.edge_mlp", "--task", json.dumps(task)]
    return json.loads(subprocess.check_output(command, env={**os.environ, **(environment or {})}))


def run_task(kind, name, nodes, edges, width, on_forces, *options):
    problem = Problem(name, nodes, edges, width)
    if kind == "memory":
        return measure_memory(problem, on_forces, *options)
    return measure_times(problem, width, on_forces, *options)


def table(options, on_forces):
    print(f"\n### {'A step on forces' if on_forces else 'Forward plus backward'}\n")
    print("| Block | Width | gnnkit, ms | Time ÷ floor | torch | torch, compiled | Memory, MB | torch, MB |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in (name for name in options.blocks if not (on_forces and name == "MeshGraphNet")):
        for width in options.widths:
            case, names = (
                (name, options.nodes, options.edges, width, on_forces),
                ["gnnkit", "torch", "compiled"],
            )
            runs = [in_process(["time", *case, names, options.rounds], env) for env in (None, KEEPS_PAGES)]
            ratios = [[run[peer] / run["gnnkit"] for run in runs] for peer in names[1:]]
            floor = "" if on_forces else f"{runs[0]['gnnkit'] / runs[0]['floor']:.2f}"
            cells = [f"{1e3 * runs[0]['gnnkit']:.0f}", floor]
            cells += [f"{usual:.1f} ({keeping:.1f})" for usual, keeping in ratios]
            cells += [f"{in_process(['memory', *case, who]):.0f}" for who in names[:2]]
            print(f"| {name} | {width} | {' | '.join(cells)} |", flush=True)


def main(arguments=()):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.edge_mlp", description=__doc__)
    parser.add_argument("--nodes", type=int, default=20_000)
    parser.add_argument("--edges", type=int, default=300_000)
    parser.add_argument("--widths", type=int, nargs="+", default=[64, 128])
    parser.add_argument("--blocks", nargs="+", choices=BLOCKS, default=list(BLOCKS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--task", help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.task:
        print(json.dumps(run_task(*json.loads(options.task))))
        return
    table(options, on_forces=False)
    table(options, on_forces=True)


if __name__ == "__main__":
    main(None)
