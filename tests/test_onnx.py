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
