import pytest
import torch
from torch import nn

import gnnkit as gk
from gnnkit import layers, ops
from tests.test_compile import ANY, NETWORK_SHAPES, Network, network_inputs, ops_inputs

pytest.importorskip("onnxscript")
onnxruntime = pytest.importorskip("onnxruntime")


def assert_exports(module, example, shapes, other):
    program = torch.onnx.export(module.eval(), example, dynamic_shapes=shapes, dynamo=True, verbose=False)
    assert {node.domain for node in program.model_proto.graph.node} == {""}
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    feeds = {slot.name: t.detach().numpy() for slot, t in zip(session.get_inputs(), other, strict=True)}
    found, expected = [torch.from_numpy(array) for array in session.run(None, feeds)], module(*other)
    torch.testing.assert_close(
        found, list(expected) if isinstance(expected, tuple) else [expected], atol=1e-4, rtol=1e-4
    )


def test_layers_run_in_onnxruntime_on_another_graph():
    assert_exports(Network(), network_inputs(9, 30, 2), NETWORK_SHAPES, network_inputs(14, 41, 5))


class Reductions(nn.Module):
    def forward(self, src, index, nodes):
        size = nodes.shape[0]
        ptr = ops.index_to_ptr(index.sort().values, size)
        hows = ("sum", "mean", "mul", "std", "softmax", "log_softmax", "logsumexp")
        return (
            *(getattr(ops, f"scatter_{how}")(src, index, dim=0, dim_size=size) for how in hows),
            *ops.scatter_min(src, index, 0),
            *ops.segment_max_csr(src, ptr),
            ops.gather_csr(nodes, ptr),
            ops.gather_coo(nodes, index),
        )


def test_ops_run_in_onnxruntime_on_another_size():
    assert_exports(Reductions(), ops_inputs(20, 5), [{0: ANY}] * 3, ops_inputs(31, 18))


def test_the_tracing_exporter_is_refused():
    with pytest.raises(RuntimeError, match="dynamo=True"):
        torch.onnx.export(layers.GCNConv(4, 4), network_inputs(9, 30, 2)[:2], "unused.onnx", dynamo=False)


def test_a_graph_that_the_model_holds_is_exported_and_left_intact():
    class Holder(nn.Module):
        def __init__(self):
            super().__init__()
            self.graph, self.convs = (
                gk.Graph(edge_index, 9),
                nn.ModuleList([layers.SAGEConv(4, 4), layers.GCNConv(4, 4)]),
            )

        def forward(self, x):
            return tuple(conv(x, self.graph) for conv in self.convs)

    x, edge_index, _ = network_inputs(9, 30, 2)
    assert_exports(Holder(), (x,), None, (2 * x,))


class ById(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, ids):
        return self.function(x, ids)


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (layers.GCNConv(2, 2), [[0, 1], [1, 2]], [[[0, -1], [1, 2]], [[0, 1], [1, 3]]]),
        (lambda x, ids: ops.scatter_sum(x, ids, 0, dim_size=2), [0, 1, 1], [[0, 1, 2], [0, -1, 1]]),
        (lambda x, ids: ops.gather_coo(x, ids), [0, 1, 2], [[0, 1, 3], [-1, 1, 2]]),
        (lambda x, ids: ops.segment_csr(x, ids), [0, 1, 3], [[0, 1, 4], [0, 2, 1], [-1, 1, 3]]),
        (lambda x, ids: ops.index_to_ptr(ids, 3) + x[0, 0], [0, 1, 1], [[1, 0, 1]]),
        (lambda x, ids: x[ops.ptr_to_index(ids, 3)], [0, 1, 3], [[0, 1, 2]]),
    ],
    ids=["edges", "scatter", "gather", "pointers", "to pointers", "to an index"],
)
def test_an_exported_graph_refuses_ids_that_are_out_of_range(function, good, bad):
    module, x = ById(function).eval(), torch.randn(3, 2)
    program = torch.onnx.export(module, (x, torch.tensor(good)), dynamo=True, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())

    def run(ids):
        return torch.from_numpy(session.run(None, {"x": x.numpy(), "ids": torch.tensor(ids).numpy()})[0])

    torch.testing.assert_close(run(good), module(x, torch.tensor(good)))
    for ids in bad:
        with pytest.raises(Exception, match="out of data bounds"):
            run(ids)


class Side(nn.Module):
    """Functions side by side, each with ids of its own, so that one export serves them all."""

    def __init__(self, cases):
        super().__init__()
        self.cases = nn.ModuleList(ById(function) for function, _, _ in cases.values())

    def forward(self, x, ids):
        return [case(x, own) for case, own in zip(self.cases, ids, strict=True)]


class Calling(nn.Module):
    def __init__(self, module, call):
        super().__init__()
        self.module, self.call = module, call

    def forward(self, x, ids):
        return self.call(self.module, x, ids)


def edges(function):
    bad = [[[0, -1, 2], [1, 2, 2]], [[0, 3, 2], [1, 2, 2]], [[0, 1, 2], [1, -1, 2]], [[0, 1, 2], [1, 3, 2]]]
    loops = [[[0, 1, wrong], [1, 2, wrong]] for wrong in (-1, 3, 2**32)]  # a layer may drop its self-loops
    return function, [[0, 1, 2], [1, 2, 2]], bad + loops


def ids(function, count=2):
    """Three ids in ``range(count)``. With a count of None, only a negative one is wrong."""
    return function, [0, 1, 1], [[-1, 1, 1], [0, 1, -1], *([[0, count, 1], [0, 1, count]] if count else [])]


def pointers(function):
    return function, [0, 1, 3], [[-1, 1, 3], [0, 1, 4], [0, 3, 2], [0, -2, 3]]


def id_cases():
    def ring():
        return torch.tensor([[0, 1, 2], [1, 2, 0]])

    def message(function):
        return lambda m, x, ids: gk.propagate(ring(), lambda s, d, e: s * function(m, e), src=x, edge=ids)

    encoder = gk.models.GIN(2, 2, 1)
    return {
        "self-loops": edges(layers.GATConv(2, 2)),
        "reversed": edges(layers.GCNConv(2, 2, flow="target_to_source")),
        "a maximum": edges(layers.SAGEConv(2, 2, "max")),
        "sources alone": edges(lambda x, ids: gk.edgewise(ids, lambda s, d, e: s.tanh(), src=x)),
        "destinations alone": edges(lambda x, ids: gk.edgewise(ids, gk.fn.copy_dst, dst=x)),
        "neither end": edges(lambda x, ids: gk.propagate(ids, gk.fn.copy_edge, edge=x, num_nodes=3)),
        "degrees": edges(lambda x, ids: gk.Graph(ids, x.shape[0]).in_degree()),
        "edge softmax": edges(lambda x, ids: gk.edge_softmax(ids, x, num_nodes=3)),
        "bipartite": (
            lambda x, ids: gk.propagate(ids, gk.fn.copy_src, src=x, num_nodes=(3, 2)),
            [[0, 2], [1, 1]],
            [[[0, 2], [1, 2]], [[0, 3], [1, 1]]],
        ),
        "batch": ids(lambda x, ids: layers.global_mean_pool(x, ids, 2)),
        "batch of unknown size": ids(layers.global_max_pool, None),
        "norm": ids(Calling(layers.GraphNorm(2), lambda m, x, ids: m(x, ids, 2))),
        "lambda_max": ids(
            Calling(layers.ChebConv(2, 2, 2), lambda m, x, ids: m(x, ring(), None, ids, x[0].exp()))
        ),
        "edge types": (
            Calling(layers.RGCNConv(2, 2, 2), lambda m, x, ids: m(x, ring(), ids)),
            [0, 1, 1],
            [[-1, 1, 1], [2, 1, 1], [0, 1, 2]],  # each would land in another node's slot
        ),
        "node ids": ids(Calling(layers.RGCNConv(2, 2, 2), lambda m, x, ids: m(ids, ring(), ring()[0] % 2))),
        "categories": ids(
            Calling(
                gk.models.GraphPredictor(encoder, 1, node_categories=[2, 2]),
                lambda m, x, ids: m(torch.stack([ids, ids * 0], 1), ring()),
            )
        ),
        "embedding in a message": ids(Calling(nn.Embedding(2, 2), message(lambda m, e: m(e)))),
        "index_select in a message": ids(
            Calling(nn.Embedding(2, 2), message(lambda m, e: m.weight.index_select(dim=0, index=e)))
        ),
        "one_hot in a message": ids(Calling(None, message(lambda m, e: nn.functional.one_hot(e, 2)))),
        "softmax": ids(lambda x, ids: ops.scatter_softmax(x, ids, 0, 2)),
        "sorted index": ids(lambda x, ids: ops.segment_coo(x, ids, dim_size=2, reduce="max")),
        "gather by pointers": (ops.gather_csr, [0, 1, 1, 3], [[-1, 1, 1, 3], [0, 2, 1, 3]]),
        "pooling by pointers": pointers(
            Calling(layers.AttentionalAggregation(nn.Linear(2, 1)), lambda m, x, ids: m(x, ptr=ids))
        ),
        "compressed rows": pointers(
            lambda x, ids: gk.Graph.from_csr(ids, ring()[0], (3, 2), by="dst").out_degree()
        ),
        "negative degree": (
            Calling(layers.GCNConv(2, 2), lambda m, x, weights: m(x, ring(), weights.float())),
            [1, 2, 3],
            [[1, -5, 3]],
        ),
    }


@pytest.mark.parametrize("share", range(5))  # the exporter's time grows faster than the graph
def test_every_kind_of_id_is_checked_after_onnxruntime_has_optimised_the_graph(share):
    cases, x = dict(list(id_cases().items())[share::5]), torch.randn(3, 2)
    module, good = Side(cases).eval(), [torch.tensor(case[1]) for case in cases.values()]
    program = torch.onnx.export(module, (x, good), dynamo=True, verbose=False)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)

    def run(ids):
        feeds = {slot.name: t.numpy() for slot, t in zip(session.get_inputs(), [x, *ids], strict=True)}
        return [torch.from_numpy(array) for array in session.run(None, feeds)]

    torch.testing.assert_close(run(good), module(x, good))
    accepted = []
    for slot, (name, (_, _, bad)) in enumerate(cases.items()):
        for wrong in bad:
            try:
                run([*good[:slot], torch.tensor(wrong), *good[slot + 1 :]])
                accepted.append((name, wrong))
            except Exception as error:
                assert "out of data bounds" in str(error), name
    assert accepted == []
