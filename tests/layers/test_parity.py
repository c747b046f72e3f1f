"""With PyG's weights loaded, the layers give PyG's outputs and gradients."""

import copy

import pytest
import torch
from torch import nn

import gnnkit as gk
from gnnkit import datasets, layers
from tests.support import edges

pytestmark = pytest.mark.parity
pyg = pytest.importorskip("torch_geometric.nn")
GRAPHS = [("ragged", "sorted"), ("ragged", "shuffled"), ("hubs", "shuffled"), ("empty", "sorted")]
REVERSED = {"flow": "target_to_source"}


def random(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def compare(name, args, options, x, edge_index, *extra, graph=None, **call):
    theirs, ours = (getattr(m, name)(*copy.deepcopy(args), **options).double() for m in (pyg, layers))
    for parameter in theirs.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    inputs = [t for t in (*(x if isinstance(x, tuple) else [x]), *extra) if t is not None and t.requires_grad]
    results = []
    for conv, structure in ((ours, graph or edge_index), (theirs, edge_index)):
        out = conv(x, structure, *extra, **call)
        out, weights = out if isinstance(out, tuple) else (out, None)
        parameters = [p for _, p in sorted(conv.named_parameters())]
        upstream = torch.arange(out.numel(), dtype=out.dtype).cos().view(out.shape)
        grads = torch.autograd.grad(out, inputs + parameters, upstream, materialize_grads=True)
        results.append((out, weights, grads))
    torch.testing.assert_close(*results, rtol=1e-8, atol=1e-8)


def one_loop_at_most(edge_index):
    """PyG gives a gradient to the weights of repeated self-loops that it has discarded."""
    is_loop = edge_index[0] == edge_index[1]
    return torch.cat([edge_index[:, is_loop].unique(dim=1), edge_index[:, ~is_loop]], 1)


@pytest.mark.parametrize(("kind", "order"), GRAPHS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"improved": True},
        {"add_self_loops": False},
        {"normalize": False},
        {"bias": False},
        {"aggr": "mean"},
        REVERSED,
    ],
    ids=str,
)
def test_gcn(options, kind, order):
    edge_index, (nodes, _) = edges(kind, order)
    x = random(nodes, 3)
    if "improved" not in options:  # without weights, PyG ignores that flag
        compare("GCNConv", (3, 4), options, x, edge_index, graph=gk.Graph(edge_index, nodes))
    compare("GCNConv", (3, 4), options, x, edge_index, torch.rand(edge_index.shape[1]).double() + 0.1)
    edge_index = one_loop_at_most(edge_index)
    weight = (torch.rand(edge_index.shape[1]).double() + 0.1).requires_grad_("add_self_loops" not in options)
    compare("GCNConv", (3, 4), options, x, edge_index, weight)


@pytest.mark.parametrize(("kind", "order"), GRAPHS)
@pytest.mark.parametrize(
    "options",
    [{"aggr": a} for a in ("sum", "mean", "max", "min")]
    + [{"normalize": True}, {"root_weight": False}, {"project": True, "bias": False}, REVERSED],
    ids=str,
)
def test_sage(options, kind, order):
    edge_index, (nodes, _) = edges(kind, order)
    compare("SAGEConv", (3, 4), options, random(nodes, 3), edge_index)


@pytest.mark.parametrize(("kind", "order"), GRAPHS)
@pytest.mark.parametrize("options", [{}, {"eps": 0.3}, {"train_eps": True}, {"aggr": "mean"}], ids=str)
def test_gin(options, kind, order):
    edge_index, (nodes, _) = edges(kind, order)
    compare("GINConv", (nn.Sequential(nn.Linear(3, 4), nn.Tanh()),), options, random(nodes, 3), edge_index)


@pytest.mark.parametrize(("kind", "order"), GRAPHS)
@pytest.mark.parametrize("weights", [None, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"concat": False, "residual": True},
        {"negative_slope": 0.7, "bias": False},
        {"add_self_loops": False},
        REVERSED,
        {"edge_dim": 2, **REVERSED},
    ]
    + [
        {"edge_dim": 2, "fill_value": fill}
        for fill in ("mean", "add", "max", "mul", 0.5, torch.tensor([1.0, 2]).double())
    ],
    ids=str,
)
def test_gat(options, weights, kind, order):
    edge_index, (nodes, _) = edges(kind, order)
    extra = [random(edge_index.shape[1], 2)] if "edge_dim" in options else []
    compare(
        "GATConv", (3, 4, 3), options, random(nodes, 3), edge_index, *extra, return_attention_weights=weights
    )


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("has_dst", [True, False])
@pytest.mark.parametrize(
    ("name", "args", "options", "dst_width"),
    [
        ("SAGEConv", ((3, 5), 4), {}, 5),
        ("GINConv", (nn.Linear(3, 4),), {}, 3),
        ("GATConv", ((3, 5), 4, 3), {"add_self_loops": False, "residual": True}, 5),
        ("GATConv", (3, 4, 3), {"add_self_loops": False}, 3),
    ],
)
def test_bipartite(name, args, options, dst_width, has_dst, order):
    edge_index, sizes = edges("bipartite", order)
    x = random(sizes[0], 3), random(sizes[1], dst_width) if has_dst else None
    compare(name, args, options, x, edge_index, size=sizes)
    compare(name, args, options, x, edge_index, size=sizes, graph=gk.Graph(edge_index, sizes))


@pytest.mark.parametrize(
    ("name", "args"), [("GCNConv", (3, 4)), ("SAGEConv", (3, 4)), ("GINConv", (nn.Linear(3, 4),))]
)
def test_leading_batch_axes(name, args):
    compare(name, args, {}, random(10, 10, 3), edges("ragged")[0])


@pytest.mark.parametrize("name", ["cora", "citeseer"])
def test_planetoid_is_read_as_pyg_reads_it(name, public_data):
    from torch_geometric.io import read_planetoid_data

    ours, theirs = datasets.load(name), read_planetoid_data(str(public_data / "planetoid"), name)
    assert torch.equal(ours.graph.edge_index.unique(dim=1), theirs.edge_index.unique(dim=1))
    assert torch.equal(ours.y.clamp(min=0), theirs.y)
    for field in ("x", "train_mask", "val_mask", "test_mask"):
        assert torch.equal(ours.nodes[field], theirs[field])
