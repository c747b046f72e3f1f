"""torch.compile and torch.export."""

import io
import shutil
import sys

import pytest
import torch
from torch import nn

import gnnkit as gk
from gnnkit import fn, layers, ops
from tests.ops.test_contract import SIGNATURES, first

EXTRAS = [
    "scatter_var",
    "scatter_median",
    "segment_std_csr",
    "segment_softmax_csr",
    "segment_log_softmax_csr",
    "segment_logsumexp_csr",
]
needs_compiler = pytest.mark.skipif(
    sys.platform == "win32" and not shutil.which("cl"), reason="Inductor needs MSVC's cl on PATH"
)


@pytest.fixture(autouse=True)
def _compile_once():
    """A second compilation, as for another size, is an error."""
    torch.compiler.reset()
    with torch._dynamo.config.patch(error_on_recompile=True):
        yield


@pytest.fixture
def _plain_cpp():
    """Inductor spends most of a cold start on probing for vector instructions, and on their headers."""
    from torch._inductor import config

    with config.patch({"cpp.vec_isa_ok": False, "compile_threads": 1}):
        yield


def op_problem(name, length, size):
    index = torch.randint(size, (length,))
    index[0] = size - 1
    second = ops.index_to_ptr(index.sort().values) if "csr" in name else index
    return torch.randn(size if "gather" in name else length, 3, requires_grad=True), second


def op_call(name):
    options = {"dim": 0} if name.startswith("scatter") else {}
    return lambda src, index: getattr(ops, name)(src, index, **options)


def assert_same_with_gradients(function, eager, *inputs, parameters=()):
    wanted = [t for t in (*inputs, *parameters) if torch.is_tensor(t) and t.requires_grad]
    results = []
    for candidate in (function, eager):
        out = candidate(*inputs)
        results.append(
            (
                out,
                torch.autograd.grad(
                    first(out).sin().sum(), wanted, allow_unused=True, materialize_grads=True
                ),
            )
        )
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", [*SIGNATURES, *EXTRAS])
def test_ops_compile_whole_with_data_dependent_sizes(name):
    compiled = torch.compile(op_call(name), fullgraph=True, dynamic=True, backend="aot_eager")
    for length, size in ((20, 5), (31, 8)):
        assert_same_with_gradients(compiled, op_call(name), *op_problem(name, length, size))


class Ops(nn.Module):
    def forward(self, src, index, nodes):
        size = nodes.shape[0]
        ptr = ops.index_to_ptr(index.sort().values, size)
        return (
            ops.scatter_mean(src * ops.scatter_softmax(src, index, 0, size), index, 0, nodes.clone())
            + ops.scatter_max(src, index, 0, dim_size=size)[0]
            + ops.scatter_mul(src, index, 0, dim_size=size)
            + ops.scatter_std(src, index, 0, dim_size=size)
            + ops.scatter_topk(src, index, 2, 0, size)[0].sum(1)
            + ops.segment_logsumexp_csr(ops.gather_coo(nodes, ops.ptr_to_index(ptr, src.shape[0])), ptr)
        )


def ops_inputs(length, size):
    return *op_problem("scatter", length, size), torch.randn(size, 3, requires_grad=True)


@needs_compiler
@pytest.mark.usefixtures("_plain_cpp")
def test_ops_under_inductor():
    compiled = torch.compile(Ops(), fullgraph=True, dynamic=True)
    for sizes in ((20, 5), (31, 8)):
        assert_same_with_gradients(compiled, Ops(), *ops_inputs(*sizes))
    src, index, nodes = ops_inputs(20, 5)
    with pytest.raises(RuntimeError, match="out of range"):
        compiled(src, index + 1, nodes)


class Network(nn.Module):
    """Every layer, and every kind of message."""

    def __init__(self):
        super().__init__()
        self.gcn, self.gin = layers.GCNConv(4, 4), layers.GINConv(nn.Linear(4, 4))
        self.mean, self.max = layers.SAGEConv(4, 4), layers.SAGEConv(4, 4, "max")
        self.gat, self.edge_gat = layers.GATConv(4, 2, heads=2), layers.GATConv(4, 4, edge_dim=1)

    def forward(self, x, graph, weight):
        outs = [conv(x, graph) for conv in (self.gcn, self.gin, self.mean, self.max, self.gat)]
        outs += [conv(x, graph, weight) for conv in (self.gcn, self.edge_gat)]
        outs.append(gk.propagate(graph, fn.src_mul_edge, src=x, edge=weight, reduce="min"))
        outs.append(gk.propagate(graph, lambda s, d, e: (s - d).tanh(), src=x, dst=x, reduce="mean"))
        outs.append(gk.attend(graph, fn.src_dot_dst, x, src=x, dst=x))
        return torch.stack(outs).sum(0)


def network_inputs(nodes, edges, loops):
    edge_index = torch.randint(nodes, (2, edges))
    edge_index[0] = (edge_index[1] + torch.randint(1, nodes, (edges,))) % nodes
    edge_index[0, :loops] = edge_index[1, :loops]
    return torch.randn(nodes, 4, requires_grad=True), edge_index, (torch.rand(edges) + 0.5).requires_grad_()


@pytest.mark.usefixtures("_plain_cpp")
@pytest.mark.parametrize(
    ("compiler", "as_graph"), [("aot_eager", True), pytest.param("inductor", False, marks=needs_compiler)]
)
def test_layers_compile_whole_with_dynamic_shapes(compiler, as_graph):
    network = Network()
    compiled = torch.compile(network, fullgraph=True, dynamic=True, backend=compiler)
    for nodes, edges, loops in ((9, 30, 2), (14, 41, 5)):
        x, edge_index, weight = network_inputs(nodes, edges, loops)
        graph = gk.Graph(edge_index, nodes) if as_graph else edge_index
        assert_same_with_gradients(compiled, network, x, graph, weight, parameters=network.parameters())


@pytest.mark.parametrize("as_graph", [True, False])
def test_a_compiled_model_keeps_the_csr_route_and_sorts_once(as_graph, monkeypatch):
    conv, (x, edge_index, _) = layers.GCNConv(4, 4), network_inputs(9, 30, 2)
    edge_index = edge_index[:, edge_index[1].argsort()]
    graph = gk.Graph(edge_index, 9) if as_graph else edge_index
    compiled = torch.compile(conv, fullgraph=True, backend="aot_eager")
    compiled(x, graph).sum().backward()
    monkeypatch.setattr("gnnkit.kernels.cpu.sort", None)
    with gk.explain() as plan:
        out = compiled(x, graph)
    out.sum().backward()
    assert {(step.route, step.backend) for step in plan.steps} == {("csr", "numba")}


@pytest.mark.parametrize("as_graph", [True, False])
def test_attention_weights_under_compile(as_graph):
    conv, (x, edge_index, _) = layers.GATConv(4, 2, heads=2), network_inputs(9, 30, 2)
    graph = gk.Graph(edge_index, 9) if as_graph else edge_index

    def function(x):
        return conv(x, graph, return_attention_weights=True)

    assert_same_with_gradients(torch.compile(function, fullgraph=True, backend="aot_eager"), function, x)


def test_a_graph_may_be_built_inside_a_compiled_function():
    def function(x, edge_index):
        graph = gk.Graph(edge_index, x.shape[0])
        return gk.propagate(graph.reverse(), fn.copy_src, src=x) * graph.in_degree()[:, None]

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_with_gradients(compiled, function, *network_inputs(9, 30, 2)[:2])


def test_sparse_features_run_outside_the_compiled_graph():
    model, (x, edge_index, _) = gk.models.GCN(4, 4, 2), network_inputs(9, 30, 2)
    with torch._dynamo.config.patch(error_on_recompile=False):
        compiled = torch.compile(model, backend="aot_eager")
        assert_same_with_gradients(
            compiled, model, x.detach().to_sparse(), edge_index, parameters=model.parameters()
        )


def test_compiled_autocast_and_inference_mode():
    conv, (x, edge_index, _) = layers.GATConv(4, 2, heads=2), network_inputs(9, 30, 2)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        out = torch.compile(conv, fullgraph=True, backend="aot_eager")(x, edge_index)
        torch.testing.assert_close(out, conv(x, edge_index))


def exported(module, inputs, shapes, strict):
    saved = io.BytesIO()
    torch.export.save(torch.export.export(module, inputs, dynamic_shapes=shapes, strict=strict), saved)
    saved.seek(0)
    return torch.export.load(saved).module()


ANY = torch.export.Dim.DYNAMIC
NETWORK_SHAPES = ({0: ANY}, {1: ANY}, {0: ANY})


@pytest.mark.parametrize("strict", [True, False])
def test_export_runs_on_another_size(strict):
    program = exported(Ops(), ops_inputs(20, 5), [{0: ANY}] * 3, strict)
    assert_same_with_gradients(program, Ops(), *ops_inputs(31, 8))
    network = Network()
    program = exported(network, network_inputs(9, 30, 2), NETWORK_SHAPES, strict)
    assert_same_with_gradients(program, network, *network_inputs(14, 41, 0))


def test_forward_mode_through_a_recorded_program_is_not_zero():
    src, index = op_problem("scatter", 20, 5)

    def function(x):
        return ops.scatter_softmax(x, index, 0, 5)

    def slope(x):
        return torch.func.jvp(function, (x,), (x,))[1]

    src = src.detach()
    torch.testing.assert_close(torch.compile(slope, fullgraph=True, backend="aot_eager")(src), slope(src))
    inputs = tuple(t.detach() for t in ops_inputs(20, 5))
    program = torch.export.export(Ops(), inputs).module()
    slopes = [
        torch.func.jvp(lambda x, m=m: m(x, *inputs[1:]), inputs[:1], inputs[:1])[1] for m in (program, Ops())
    ]
    torch.testing.assert_close(*slopes, atol=1e-4, rtol=1e-4)


def test_per_sample_gradients_compile():
    src, index = torch.randn(4, 20, 3), torch.randint(5, (20,))
    function = torch.func.vmap(
        torch.func.grad(lambda x: ops.scatter_max(x, index, 0, dim_size=5)[0].square().sum())
    )
    torch.testing.assert_close(
        torch.compile(function, fullgraph=True, backend="aot_eager")(src), function(src)
    )


def _operator_samples():
    index, pairs = torch.tensor([2, 0, 2, 1]).view(1, 4, 1), torch.tensor([[0, 1, 2, 2], [1, 1, 0, 2]])
    groupings = [(index, "index", [3]), (torch.tensor([[1, 1, 3, 4]]), "ptr", [4])]
    graph, looped = (pairs, "edges 1 -1", [3, 3, 4]), (pairs, "edges 1 1", [3, 3, 7])

    def new(*shape, grad=True):
        return torch.randn(shape, requires_grad=grad)

    for groups in [*groupings, graph]:
        yield from [(*groups, job, [], []) for job in ("count", "item_index")]
        yield *groups, "gather mean", [new(2, 3, 2)], []
        yield from [(*groups, job, [new(4, 2)], []) for job in ("reduce mean", "reduce mul", "select nanmax")]
        yield from [(*groups, f"softmax {mode}", [new(2, 4, 2)], [0.0]) for mode in ("softmax", "logsumexp")]
    yield *groupings[0], "cofactors mul", [new(2, 4, 2, grad=False)], []
    yield *graph, "softmax softmax_backward", [new(4, 2, grad=False), new(4, 2, grad=False)], [0.0]
    yield *looped, "origin", [], []


@pytest.mark.parametrize("args", list(_operator_samples()), ids=lambda args: f"{args[3]}-{args[1]}")
def test_opcheck(args):
    assert set(torch.library.opcheck(torch.ops.gnnkit.run.default, args).values()) == {"SUCCESS"}
