"""A package from `gnnkit.deploy`, beside eager gnnkit and PyG or plain torch, at inference.

The package is called through libtorch's C++ loader. Compiled packages are kept in gnnkit's cache folder,
under a digest of the source, so only the first run compiles.
"""

import hashlib
import importlib.util
from pathlib import Path

import torch
from torch import nn

import gnnkit as gk
from gnnkit.base import cache_folder

from .harness import race
from .workloads import skewed

WIDTH = 64
GRAPHS = {"20,000 nodes, 500,000 edges": (20_000, 500_000, 1), "30 nodes, 64 edges": (30, 64, 200)}


class TwoLayers(nn.Module):
    def __init__(self, build):
        super().__init__()
        self.first, self.second = build(), build()

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


class EdgeMLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))

    def message(self, src, dst, edge):
        return self.mlp(torch.cat([dst, src], 1))

    def forward(self, x, edge_index):
        return gk.propagate(edge_index, self.message, src=x, dst=x)

    def plain(self, x, edge_index):
        src, dst = edge_index
        return torch.zeros_like(x).index_add_(0, dst, self.message(x[src], x[dst], None))


MODELS = {
    "GCN": lambda layers: TwoLayers(lambda: layers.GCNConv(WIDTH, WIDTH)),
    "GAT": lambda layers: TwoLayers(lambda: layers.GATConv(WIDTH, WIDTH // 4, heads=4)),
    "MLP on each edge": lambda layers: EdgeMLP(),
}


def package_of(name, model):
    digest = hashlib.sha256(f"{name} {torch.__version__}".encode())
    for source in [Path(__file__), *sorted(Path(gk.__file__).parent.rglob("*.py"))]:
        digest.update(source.read_bytes())
    path = cache_folder() / "benchmarks" / f"{digest.hexdigest()[:16]}.pt2"
    if not path.exists():
        edge_index, nodes = skewed(1000, 10_000)
        gk.deploy(model, (torch.randn(nodes, WIDTH), edge_index), path)
    return torch._inductor.aoti_load_package(str(path)).loader


def others(name, model):
    if isinstance(model, EdgeMLP):
        return {"torch": model.plain}
    if not importlib.util.find_spec("torch_geometric"):
        return {}
    theirs = MODELS[name](importlib.import_module("torch_geometric.nn")).eval()
    theirs.load_state_dict(model.state_dict())
    return {"PyG": theirs}


def compare(case, package, model, peers, nodes, edges, repeats):
    """A server sees a new graph at each call, so eager gnnkit is also timed with its layouts to build."""
    edge_index, x = skewed(nodes, edges, by_destination=False)[0], torch.randn(nodes, WIDTH)
    graph = gk.Graph(edge_index, nodes)
    calls = {
        "eager, new graph": lambda: model(x, gk.Graph(edge_index, nodes)),
        "eager, same graph": lambda: model(x, graph),
        **{who: lambda peer=peer: peer(x, edge_index) for who, peer in peers.items()},
    }
    race(case, lambda: package.run([x, edge_index])[0], calls, rounds=5, repeats=repeats)


@torch.no_grad()
def main():
    print(
        "\n### Deployed packages\n\n| Case | Package, ms | Peer | Peer, ms | Ratio |\n|---|--:|---|--:|--:|"
    )
    for name, build in MODELS.items():
        torch.manual_seed(0)
        model = build(gk.layers).eval()
        package, peers = package_of(name, model), others(name, model)
        for label, sizes in GRAPHS.items():
            compare(f"{name}, {label}", package, model, peers, *sizes)
