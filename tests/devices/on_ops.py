"""Ops, messages and transforms."""

import pytest
import torch

import gnnkit as gk
from gnnkit import layers, ops, transforms
from gnnkit.kernels import reference
from tests.support import INTEGERS, assert_matches, by_group, grouping

from .device import traffic
from .networks import NETWORKS
from .support import QUIET, assert_same, on_both, step, tensors_in, two_graphs

REDUCTIONS = ["sum", "mean", "mul", "min", "max", "std", "logsumexp", "softmax", "log_softmax"]


@pytest.mark.parametrize("how", REDUCTIONS)
def test_scatter(how, device):
    index, size = grouping("short")
    index, src = index[torch.randperm(len(index))], torch.randn(len(index), 3)

    def results(device):
        given = src.to(device).requires_grad_()
        out = tensors_in(getattr(ops, f"scatter_{how}")(given, index.to(device), 0, dim_size=size))
        return out, torch.autograd.grad(out[0].sin().sum(), given)

    assert_same(results(device), results("cpu"))


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("how", ["min", "max"])
def test_the_least_and_greatest_integers_are_exact(how, dtype, like_mps):
    (index, size), limits = grouping("ragged"), torch.iinfo(dtype)
    near = torch.tensor([limits.min, limits.max - 3, limits.min // 300, limits.max // 2**20, 0])
    src = (near + torch.randint(4, (len(index), 5))).to(dtype)
    src = torch.column_stack([src, src.gather(1, torch.randint(5, (len(index), 1)))])
    best, where = getattr(ops, f"scatter_{how}")(src.to(like_mps), index.to(like_mps), 0, dim_size=size)
    assert_matches(best, by_group(src, index, size, how), dtype)
    assert_matches(where, by_group(src, index, size, f"arg{how}"))


def test_positions_that_need_two_digits(like_mps, monkeypatch):
    monkeypatch.setattr(reference, "_DIGIT", 3)
    (index, size), src = grouping("ragged"), torch.randint(3, (54, 4)).float()
    where = ops.scatter_max(src.to(like_mps), index.to(like_mps), 0, dim_size=size)[1]
    assert_matches(where, by_group(src, index, size, "argmax"))


TWICE = ("GATv2Conv", "GCNConv-weight", "PNAConv", "CGConv", "EdgeConv", "ChebConv-lambda_max", "EGNN")


@pytest.mark.parametrize("network", [own for own in NETWORKS if own.name in TWICE], ids=str)
def test_second_derivatives_leave_the_host_alone(network, like_mps):
    (module, data), (here, own) = on_both(network.build(), network.data())
    with traffic() as counts:
        found = step(module, network.call, data, order=2)
    assert counts == QUIET
    assert_same(found, step(here, network.call, own, order=2), 2e-3)


def test_a_kernels_second_derivative_leaves_the_host_alone(like_cuda):
    def call(lin, data):
        return gk.propagate(data.graph, lambda s, d, e: (2 * s).tanh(), src=lin(data.x), reduce="mean")

    (lin, data), (here, own) = on_both(torch.nn.Linear(4, 4), two_graphs())
    with traffic() as counts:
        found = step(lin, call, data, order=2)
    assert counts == QUIET
    assert_same(found, step(here, call, own, order=2), 2e-3)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("GATConv", torch.float16), ("GATv2Conv", torch.bfloat16), ("TransformerConv", torch.float16)],
)
def test_attention_stays_fused_under_autocast(name, dtype, like_cuda):
    (conv, data), (here, own) = on_both(getattr(layers, name)(4, 2, heads=2), two_graphs())
    with gk.explain() as plan:
        with torch.autocast(like_cuda, dtype):
            out = conv(data.x, data.graph)
        out.float().square().mean().backward()
    assert plan.steps and all(step.fused and "in part" not in step.note for step in plan.steps), plan
    assert_same(out.float(), here(own.x, own.graph), 0.05)


MESSAGES = {
    "sum": lambda s, d, e: (s * d).sum(-1, keepdim=True) * s,
    "exp": lambda s, d, e: (-(s - d).pow(2)).exp(),
    "norm": lambda s, d, e: s / (1 + (s - d).norm(dim=-1, keepdim=True)),
    "layer_norm": lambda s, d, e: torch.nn.functional.layer_norm(s - 2 * d, [4]),
    "softplus": lambda s, d, e: torch.nn.functional.softplus(s + d).log().addcmul(s, d),
}


@pytest.mark.parametrize("name", MESSAGES)
def test_a_users_message_is_fused_under_autocast_and_has_its_dtype(name, like_cuda):
    data, message = two_graphs().to(like_cuda), MESSAGES[name]
    x, (src, dst) = data.x.half(), data.graph.edge_index
    with torch.autocast(like_cuda, torch.float16):
        with gk.explain() as plan:
            out = gk.propagate(data.graph, message, src=x, dst=x)
        each = message(x[src], x[dst], None)
    assert [(step.fused, "in part" in step.note) for step in plan.steps] == [(True, False)], plan
    assert each.dtype is torch.float32
    assert_same(out, each.new_zeros(12, 4).index_add(0, dst, each), 0.02)


def test_a_lookup_in_a_message_leaves_the_host_alone(device):
    def call(table, data):
        return gk.propagate(data.graph, lambda s, d, e: s * table(e), src=data.x, edge=data.type)

    (table, data), (here, own) = on_both(torch.nn.Embedding(3, 4), two_graphs())
    with traffic() as counts:
        found = step(table, call, data)
    assert counts == QUIET
    assert_same(found, step(here, call, own))


@pytest.mark.parametrize("relations", [3, 50])
def test_edge_types_are_read_once_and_an_edit_is_noticed(relations, like_cuda):
    (conv, data), (here, own) = on_both(layers.RGCNConv(4, 4, relations), two_graphs())
    conv(data.x, data.graph, data.type)
    with traffic() as counts:
        conv(data.x, data.graph, data.type)
    assert counts == QUIET
    data.type[:20] = own.type[:20] = 1
    assert_same(conv(data.x, data.graph, data.type), here(own.x, own.graph, own.type))
    data.type.data[:20] = 2
    with pytest.raises(RuntimeError, match="edge_type was edited"):
        conv(data.x, data.graph, data.type)


TRANSFORMS = {
    "coalesce": lambda data: transforms.coalesce(data, reduce="max"),
    "to_undirected": lambda data: transforms.to_undirected(data, reduce="min"),
    "add_self_loops": lambda data: transforms.add_self_loops(data, fill=1.0),
    "remove_self_loops": transforms.remove_self_loops,
    "sort_edges": transforms.sort_edges,
    "subgraph": lambda data: transforms.subgraph(data, data.z > 1),
    "k_hop_subgraph": lambda data: transforms.k_hop_subgraph(data, [0], 1),
    "split_nodes": lambda data: transforms.split_nodes(gk.Data(data.graph, {"y": data.z}), val=2, test=2),
    "split_links": lambda data: transforms.split_links(gk.Data(data.graph), val=0.1, test=0.1).train,
    "random walks": lambda data: transforms.add_random_walk_pe(data, 2),
    "eigenvectors": lambda data: transforms.add_laplacian_eigenvector_pe(
        transforms.to_undirected(gk.Data(data.graph)), 2
    ),
}


SEARCHES = {
    "radius": lambda pos, cell: transforms.radius_graph(pos, 0.5),
    "knn": lambda pos, cell: transforms.knn_graph(pos, 3),
    "periodic": lambda pos, cell: transforms.periodic_radius_graph(pos, 0.5, cell),
    "fps": lambda pos, cell: transforms.fps(pos, random_start=False),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_graphs_from_positions(name, like_mps):
    pos, cell = torch.rand(20, 3), torch.eye(3)
    found = tensors_in(SEARCHES[name](pos.to(like_mps), cell.to(like_mps)))
    assert_same(found, tensors_in(SEARCHES[name](pos, cell)))
    assert not any(tensor.is_cpu for tensor in found)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name, like_mps):
    def results(device):
        torch.manual_seed(0)
        data = TRANSFORMS[name](two_graphs()[0].to(device))
        return tensors_in([data.graph, dict(data.nodes), dict(data.edges)])

    assert_same(found := results(like_mps), results("cpu"))
    assert not any(tensor.is_cpu for tensor in found)
