"""DGL needs an older torch, so it runs in a process of its own, which waits while others are timed.

This file is also that process. DGL_PYTHON names its interpreter.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch


class Peer:
    def __init__(self, process, folder):
        self.process, self.file = process, Path(folder) / "exchange.pt"

    def _ask(self, command):
        print(command, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def set_up(self, *arguments):
        """Prepare one of the cases below, and return its result if it has one to compare."""
        torch.save(arguments, self.file)
        self._ask(self.file)
        return torch.load(self.file)

    def run(self):
        return self._ask("run")


@contextlib.contextmanager
def connect():
    if "DGL_PYTHON" not in os.environ:
        yield None
        return
    command, pipes = (
        [os.environ["DGL_PYTHON"], "-P", __file__],
        {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE},
    )
    environment = {**os.environ, "DGLBACKEND": "pytorch"}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, text=True, env=environment, **pipes) as process,
    ):
        yield Peer(process, folder)


def sampling(case, threads, fanout, batch, edge_index, nodes, weights, seeds):
    import dgl

    torch.set_num_threads(threads)
    dgl.utils.set_num_threads(threads)
    graph = dgl.graph(tuple(edge_index), num_nodes=nodes)
    graph.create_formats_()
    graph.edata["weight"] = weights
    sampler = dgl.dataloading.NeighborSampler(fanout[::-1], prob="weight" if case == "weighted" else None)
    if case == "links":
        negatives = dgl.dataloading.negative_sampler.GlobalUniform(1)
        sampler = dgl.dataloading.as_edge_prediction_sampler(sampler, "self", negative_sampler=negatives)
        seeds = torch.arange(len(seeds))

    def rate():
        start = time.perf_counter()
        edges = sum(b.num_edges() for ids in seeds.split(batch) for b in sampler.sample(graph, ids)[-1])
        return edges / (time.perf_counter() - start) / 1e6

    return rate, None


def attention(name, weights, x, edge_index):
    """One step of a layer with 4 heads and PyG's weights."""
    import dgl

    width, heads = x.shape[1], 4
    graph, shape = dgl.graph(tuple(edge_index), num_nodes=len(x)), (len(x), heads, width // heads)
    if name == "Transformer":  # DGL has no such layer, so this is written on its fused kernels
        conv = torch.nn.ModuleDict(
            {f"lin_{n}": torch.nn.Linear(width, width) for n in ("query", "key", "value", "skip")}
        )
        conv.load_state_dict(weights)

        def forward():
            query, key, value = (conv[f"lin_{n}"](x).view(shape) for n in ("query", "key", "value"))
            alpha = dgl.ops.edge_softmax(graph, dgl.ops.u_dot_v(graph, key, query) * shape[2] ** -0.5)
            return dgl.ops.u_mul_e_sum(graph, value, alpha).flatten(1) + conv["lin_skip"](x)

    else:
        graph, conv = (
            graph.remove_self_loop().add_self_loop(),
            getattr(dgl.nn, name + "Conv")(width, shape[2], heads),
        )
        names = {
            "lin": "fc",
            "att_src": "attn_l",
            "att_dst": "attn_r",
            "lin_l": "fc_src",
            "lin_r": "fc_dst",
            "att": "attn",
        }
        renamed = {
            ".".join(names.get(part, part) for part in key.split(".")): value
            for key, value in weights.items()
        }
        conv.load_state_dict({key: renamed[key] for key in conv.state_dict()})

        def forward():
            return conv(graph, x).flatten(1)

    graph.create_formats_()

    def step():
        x.grad = None
        conv.zero_grad()
        out = forward()
        out.square().sum().backward()
        return out.detach(), x.grad

    def run():
        step()
        return 0

    return run, step()


if __name__ == "__main__":
    for line in sys.stdin:
        if line.strip() == "run":
            print(call(), flush=True)  # noqa: F821 (a case is set up first)
        else:
            name, *arguments = torch.load(line.strip())
            call, result = globals()[name](*arguments)
            torch.save(result, line.strip())
            print(0, flush=True)
