"""torch.func, meta tensors, inference mode and TorchScript."""

import inspect
import io
import itertools

import pytest
import torch
from torch import func
from torch.autograd import forward_ad

import gnnkit as gk
from gnnkit import fn, layers, ops
from tests.ops.test_contract import SIGNATURES, first
from tests.support import needs_torchscript
from tests.test_compile import EXTRAS, Network, network_inputs, op_call, op_problem

every_op = pytest.mark.parametrize("name", [*SIGNATURES, *EXTRAS])


def check_transforms(function, x):
    x = x.detach()
    jacobian = torch.autograd.functional.jacobian(function, x)
    for transform in (func.jacrev, func.jacfwd):
        torch.testing.assert_close(transform(function)(x), jacobian)

    def loss(x):
        return function(x).sin().sum()

    batch = torch.stack([x, 2 * x, x.flip(0)], 1)
    for mapped in (function, func.grad(loss)):
        torch.testing.assert_close(
            func.vmap(mapped, 1)(batch), torch.stack([mapped(x) for x in batch.unbind(1)])
        )
    hessian = torch.autograd.functional.hessian(loss, x)
    for outer, inner in itertools.product((func.jacfwd, func.jacrev), repeat=2):
        torch.testing.assert_close(outer(inner(loss))(x), hessian)


@every_op
def test_ops_under_grad_vmap_and_jvp(name):
    src, index = op_problem(name, 7, 4)
    check_transforms(lambda x: first(op_call(name)(x, index)), src[:, :2].double())


@pytest.mark.parametrize("as_graph", [True, False])
def test_layers_under_grad_vmap_and_jvp(as_graph):
    network, (x, edge_index, weight) = Network().double(), network_inputs(5, 9, 1)
    graph, x, weight = gk.Graph(edge_index, 5) if as_graph else edge_index, x.double(), weight.double()
    check_transforms(lambda x: network(x, graph, weight), x)
    check_transforms(lambda weight: network(x, graph, weight), weight)


def test_an_ensemble_of_layers():
    convs, (x, edge_index, _) = [layers.GCNConv(4, 2) for _ in range(3)], network_inputs(5, 9, 1)
    out = func.vmap(lambda state: func.functional_call(convs[0], state, (x, edge_index)))(
        func.stack_module_state(convs)
    )
    torch.testing.assert_close(out, torch.stack([conv(x, edge_index) for conv in convs]))


def test_vmap_over_the_structure():
    src, pairs = torch.randn(3, 6, 2), torch.randint(6, (3, 2, 6))
    functions = [
        lambda x, p: ops.scatter_mean(x, p[0], 0, dim_size=6),
        lambda x, p: ops.scatter_softmax(x, p[0], 0, dim_size=6),
        lambda x, p: ops.segment_max_csr(x, p[0].sort().values)[1],
        layers.GATConv(2, 2),
        lambda x, p: gk.propagate(p, fn.copy_src, src=x, reduce="max"),
    ]
    for function in functions:
        torch.testing.assert_close(
            func.vmap(function)(src, pairs), torch.stack(list(map(function, src, pairs)))
        )
    with pytest.raises(IndexError, match="out of range"):
        func.vmap(functions[0])(src, pairs + 1 + 5)


@every_op
def test_meta_tensors(name):
    src, index = op_problem(name, 7, 4)
    expected = first(op_call(name)(src, index))
    options = {"dim": 0} if name.startswith("scatter") else {}
    if name == "gather_csr":
        options["out"] = torch.empty(7, 3, device="meta")
    elif "csr" not in name and name != "gather_coo":
        with pytest.raises(ValueError, match="pass dim_size"):
            op_call(name)(src.to("meta"), index.to("meta"))
        options["dim_size"] = 4
    out = first(getattr(ops, name)(src.to("meta"), index.to("meta"), **options))
    assert (out.shape, out.dtype, out.is_meta) == (expected.shape, expected.dtype, True)


@every_op
def test_inference_mode_and_autocast_change_nothing(name):
    src, index = op_problem(name, 7, 4)
    expected = op_call(name)(src, index)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(op_call(name)(src.clone(), index.clone()), expected, atol=0, rtol=0)


def reloaded(program):
    saved = io.BytesIO()
    torch.jit.save(program, saved)
    saved.seek(0)
    return torch.jit.load(saved)


@needs_torchscript
@every_op
def test_torchscript_gives_the_same_bits(name):
    function = getattr(ops, name)
    scripted, traced = torch.jit.script(function), torch.jit.trace(op_call(name), op_problem(name, 7, 4))
    src, index = op_problem(name, 12, 6)
    # A saved function has no default arguments.
    defaults = [p.default for p in list(inspect.signature(function).parameters.values())[2:]]
    expected, extra = (
        op_call(name)(src, index),
        [0, *defaults[1:]] if name.startswith("scatter") else defaults,
    )
    for _ in range(3):  # the third call runs an optimised graph
        for out in (
            scripted(src, index, *extra),
            reloaded(scripted)(src, index, *extra),
            reloaded(traced)(src, index),
        ):
            torch.testing.assert_close(out, expected, atol=0, rtol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(first(r).sin().sum(), src) for r in (out, expected)), atol=0, rtol=0
    )


@needs_torchscript
def test_scripted_and_traced_callers_keep_out_and_dynamic_sizes():
    def caller(src: torch.Tensor, index: torch.Tensor, nodes: torch.Tensor):
        total = nodes.clone()
        ops.scatter(src, index, dim=0, out=total)
        return total + ops.scatter_max(src, index, dim=0, dim_size=nodes.size(0))[0]

    inputs = (*op_problem("scatter", 12, 6), torch.randn(9, 3))
    for program in (
        torch.jit.script(caller),
        torch.jit.trace(caller, (*op_problem("scatter", 7, 4), torch.randn(4, 3))),
    ):
        for _ in range(3):
            assert torch.equal(reloaded(program)(*inputs), caller(*inputs))


def test_a_tangent_of_another_dtype():
    edge_index, x, weight = (
        torch.tensor([[0, 1], [1, 0]]),
        torch.ones(2, 3).double(),
        torch.tensor([2.0, 3]).double(),
    )

    def function(x):
        return gk.propagate(edge_index, fn.src_mul_edge, src=x, edge=weight)

    with forward_ad.dual_level():
        eager = forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.float()))).tangent
    for tangent in (eager, func.jvp(function, (x,), (x.float(),))[1]):
        assert tangent[:, 0].tolist() == [3, 2]


def test_vmap_over_an_index_needs_the_size():
    with pytest.raises(ValueError, match="pass dim_size"):
        func.vmap(ops.scatter_sum)(torch.ones(2, 3), torch.zeros(2, 3).long())


@needs_torchscript
def test_tracing_or_scripting_a_layer_is_refused():
    with pytest.raises(RuntimeError, match=r"torch\.export"):
        torch.jit.script(layers.GCNConv(4, 4))
    with pytest.raises(RuntimeError, match=r"torch\.export"):
        torch.jit.trace(layers.SAGEConv(4, 4), network_inputs(5, 9, 1)[:2])


def test_make_fx_records_the_kernel_and_not_its_output():
    from torch.fx.experimental.proxy_tensor import make_fx

    function = op_call("segment_mean_csr")
    program, inputs = make_fx(function)(*op_problem("csr", 7, 4)), op_problem("csr", 7, 4)
    assert torch.equal(program(*inputs), function(*inputs))
