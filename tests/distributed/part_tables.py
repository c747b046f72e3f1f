"""What the ranks of test_part_ranks.py compute, each on its part and on the whole graph."""

import copy
import functools

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gnnkit as gk
from gnnkit import fn, layers, models
from tests.layers import cases
from tests.layers.cases import NO_LOOPS, Case, mlp

NODES, EDGES = 41, 160


def whole_graph(nodes=NODES, edges=EDGES):
    """Directed and unsorted, with loops, repeats and a hub. The last five nodes have no incoming edge."""
    generator = torch.Generator().manual_seed(1)

    def draw(*shape):
        return torch.randn(*shape, generator=generator, dtype=torch.float64)

    pairs = torch.stack(
        [torch.randint(high, (edges,), generator=generator) for high in (nodes - 1, nodes - 5)]
    )
    pairs[1, 20:40] = 3
    pairs[:, :6] = torch.tensor([[2, 2, 7, 9, 9, 0], [2, 2, 7, 30, 30, 1]])
    on_nodes = {"x": draw(nodes, 4), "probe": draw(nodes, 4), "id": torch.arange(nodes) % 4}
    on_edges = {
        "attr": draw(edges, 3),
        "wide": draw(edges, 4),
        "weight": draw(edges).abs() + 0.5,
        "type": torch.randint(3, (edges,), generator=generator),
    }
    return gk.Data(gk.Graph(pairs, nodes), on_nodes, on_edges)


class Own(layers.MessagePassing):
    """A user's layer, which knows nothing of parts."""

    def __init__(self):
        super().__init__("max")
        self.lin = nn.Linear(4, 4)

    def message(self, src, dst, edge):
        return (src[0] * src[2] - dst).sin() * src[1]

    def forward(self, x, graph):
        h = self.lin(x) / graph.out_degree().clamp(min=1).unsqueeze(1)
        assert len(h) == graph.num_nodes
        return self.propagate(graph, src=(h, x, h, None), dst=x)


class Lambda(nn.Module):
    def __init__(self, function, *inner):
        super().__init__()
        self.function, self.inner, self.lin = function, nn.ModuleList(inner), nn.Linear(4, 4)

    def forward(self, data):
        return self.function(self.lin(data.x), data, *self.inner)


def layer(case, prepare=lambda x: x):
    def run(h, data, conv):
        return case.call(conv, prepare(h), data.graph, *(data.edges[name] for name in case.extra))

    return lambda: Lambda(run, case.build())


def module(build, *names):
    return lambda: Lambda(
        lambda h, data, m: m(h, data.graph, **{k: data.edges[v] for k, v in names}), build()
    )


def function(run, *builders):
    return lambda: Lambda(run, *(build() for build in builders))


def _in_dtype(dtype):
    def run(h, data):
        rows = ((h > 0) if dtype is torch.bool else (3 * h).round().abs().to(dtype)).detach()
        found = gk.edgewise(data.graph, fn.copy_src, src=rows)
        assert found.dtype is dtype
        return gk.propagate(data.graph, fn.copy_edge, edge=found.to(torch.complex128).real) * h

    return function(run)


def _returned_weights(h, data, conv):
    out, ((src, dst), alpha) = conv(h, data.graph, return_attention_weights=True)
    ids = torch.cat([data.global_ids, data.halo_ids]) if hasattr(data, "halo_ids") else torch.arange(len(h))
    return out.index_add(0, dst, (alpha * ids[src, None]).repeat(1, 2))


def _checkpointed(h, data, conv, norm):
    return checkpoint(lambda rows: norm(conv(rows, data.graph)), h, use_reentrant=False)


def _flat_message(h, data):
    """Fused, its gradient is a constant. Unfused, that has a derivative, which is 0."""
    energy = gk.propagate(data.graph, lambda s, d, e: (s + d).relu(), src=h, dst=h).sum()
    return h * torch.autograd.grad(energy, h, create_graph=True)[0]


gcn, sage, gat = Case("GCNConv", (4, 4)), Case("SAGEConv", (4, 4)), Case("GATConv", (4, 2, 2))
gin = Case("GINConv", (mlp(4, 4),), {"train_eps": True})
_LAYERS = [
    *(
        gcn,
        gcn.but("weight"),
        gcn.but("weight", improved=True),
        gcn.but(**NO_LOOPS),
        gcn.but(normalize=False),
    ),
    *(sage, sage.but(aggr="max"), sage.but(project=True), gin),
    *(gat, gat.but("attr", edge_dim=3), gat.but(**NO_LOOPS), gat.but(aggr="max")),
    *cases.PLAIN,
    *cases.WITH_EDGE_DATA,
    *(cases.cheb.but("weight", normalization=kind) for kind in ("rw", None)),
    cases.cheb.but(normalization=None),
    cases.cg.but(batch_norm=True),
    cases.pna.but(towers=2, pre_layers=2),
]
WEIGHTS = ("edge_weight", "weight")
MODELS = {
    **{str(case): layer(case) for case in _LAYERS},
    **{f"{case.name}-sparse": layer(case, torch.Tensor.to_sparse) for case in (sage, gin, cases.edge_conv)},
    "RGCNConv-few-slots": layer(cases.sparse_rgcn),
    "RGCNConv-ids": function(lambda h, d, m: h * m(d.id, d.graph, d.type), cases.rgcn.build),
    "SAGEConv-pair": function(lambda h, d, m: m((h, d.x), d.graph), sage.build),
    "GCNConv-3-axes": function(lambda h, d, m: m(torch.stack([h, d.x]), d.graph).sum(0), gcn.build),
    "GATConv-weights": function(_returned_weights, gat.build),
    "HeteroConv": function(
        lambda h, d, m: m({"a": h}, {("a", "to", "a"): d.graph})["a"],
        lambda: layers.HeteroConv({("a", "to", "a"): gcn.build()}),
    ),
    "EdgeConv-batch-norm": module(lambda: layers.EdgeConv(nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4)))),
    "own-layer": module(Own),
    "attend": function(lambda h, d: gk.attend(d.graph, fn.src_dot_dst, h, src=h, dst=d.x)),
    "attend-value-only": function(lambda h, d: gk.attend(d.graph, fn.copy_edge, h, edge=d.weight)),
    "flat-message": function(_flat_message),
    "checkpoint": function(_checkpointed, gcn.build, lambda: nn.BatchNorm1d(4, track_running_stats=False)),
    "GraphNorm": function(lambda h, d, m: m(h), lambda: layers.GraphNorm(4)),
    "batch-norm-3-axes": function(
        lambda h, d, m: m(h.view(-1, 2, 2)).flatten(1), lambda: nn.BatchNorm1d(2, momentum=None, affine=False)
    ),
    **{str(t): _in_dtype(t) for t in (torch.bool, torch.int16, torch.int64, torch.bfloat16, torch.complex64)},
    "GCN": module(lambda: models.GCN(4, 4, 3, 2), WEIGHTS),
    "GraphSAGE": module(lambda: models.GraphSAGE(4, 4, 3, 2, jk="cat")),
    "GAT": module(lambda: models.GAT(4, 4, 3, 2, heads=2)),
    "GCNII": module(lambda: models.GCNII(4, 4, 3, 2)),
    "SGC": module(lambda: models.SGC(4, 2, 3)),
    "GraphTransformer": module(lambda: models.GraphTransformer(4, 4, 2, 2, heads=2)),
    **{
        f"GIN-{norm}": module(functools.partial(models.GIN, 4, 4, 2, 2, act="tanh", norm=norm))
        for norm in ("batch_norm", "layer_norm")
    },
}
# For parts without edges or nodes: each way of reaching another rank, and each branch on a size.
AWKWARD = [
    *map(str, (gcn, gcn.but("weight"), sage, gin, gat.but("attr", edge_dim=3), cases.transformer)),
    *map(
        str, (cases.edge_conv, cases.pna, cases.cheb.but("weight"), cases.rgcn, cases.cg.but(batch_norm=True))
    ),
    *("SAGEConv-sparse", "RGCNConv-few-slots", "RGCNConv-ids", "own-layer", "GraphNorm", "torch.bool"),
]
# On a graph where one rank has enough edges to fuse a message, and the other has not.
ON_LARGE = ["GAT", "flat-message", "own-layer"]


def build(name):
    model = MODELS[name]().double()
    torch.manual_seed(0)
    for parameter in model.parameters():
        nn.init.uniform_(parameter, -0.7, 0.7)
    return model


def derivatives(model, data):
    """Named results, each with the level of its rows: first and second derivatives, and the buffers."""
    data = data._with(data.graph, *map(copy.deepcopy, map(dict, (data.nodes, data.edges))), {})
    leaves = {("nodes", "x"): data.x, **{("edges", k): data.edges[k] for k in ("attr", "wide", "weight")}}
    leaves.update({("sum", name): value for name, value in model.named_parameters()})
    inputs = [leaf.requires_grad_() for leaf in leaves.values()]

    def grad(value, **options):
        return torch.autograd.grad(value, inputs, materialize_grads=True, **options)

    out = model(data)
    loss = (out.sin() * data.probe[:, : out.shape[1]]).sum()
    found = {("nodes", "out"): out, **dict(zip(leaves, grad(loss, retain_graph=True), strict=True))}
    second = grad(grad(loss, create_graph=True)[0].square().sum())
    found.update({(level, f"second {name}"): g for (level, name), g in zip(leaves, second, strict=True)})
    found.update({("same", name): buffer for name, buffer in model.named_buffers()})
    return {
        key: tensor.detach().clone(memory_format=torch.contiguous_format) for key, tensor in found.items()
    }
