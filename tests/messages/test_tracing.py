"""What fuses and what does not, and that a user cannot tell them apart by the result."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import gnnkit as gk
from gnnkit.kernels.cpu import compiler
from tests.messages.oracle import eager, ours
from tests.support import edges, succeeds

pytestmark = pytest.mark.usefixtures("numba_only")


@pytest.fixture
def graph(_same_start):
    return gk.Graph(edges("ragged", "shuffled")[0], 10)


def run(graph, message, x, how="sum", **more):
    """The result, checked against eager torch with its gradient, and the last forward step."""
    results = []
    for function in (eager, ours):
        torch.manual_seed(1)
        with gk.explain() as plan:
            out = function(graph, how, message, src=x, dst=x, **more)
        results.append([out, *(torch.autograd.grad(out.sin().sum(), x) if out.requires_grad else [])])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    return out, plan.steps[-1]


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 1)
    backward = staticmethod(lambda ctx, grad: -grad)


class ReversedDetached(Reversed):
    forward = staticmethod(lambda ctx, x: x.detach())


def straight_through(s, d, e):
    step = s - d
    step.data = step.data.sign()
    return step * s


def hooked(s, d, e):
    if (product := s * d).requires_grad:
        product.register_hook(lambda grad: grad * 0.1)
    return product


def without_gradient(s, d, e):
    with torch.no_grad():
        gate = d.sigmoid()
    return s * gate


def swallowing(s, d, e):
    try:
        return s.cumsum(1)
    except Exception:
        return s


def through_a_view(s, d, e):
    total = s + d
    total.view(-1, 2, 2).mul_(2)
    return total


def editing_a_captured_tensor(s, d, e):
    scale = torch.ones(4)
    return s + scale + scale.add_(1)


WEIGHT = torch.randn(4, 4)
OBSTACLES = {
    "a matrix product": lambda s, d, e: F.linear(s - d, WEIGHT).relu(),
    "cat": lambda s, d, e: torch.cat([s, d], -1),
    "control flow|over all edges": lambda s, d, e: s if s.sum() > 0 else -s,
    "reads a tensor's values": lambda s, d, e: s * s.tolist()[0][0],
    "axis that is not the last": lambda s, d, e: s - s.mean(0),
    "dropout": lambda s, d, e: F.dropout(s, 0.5),
    "cos": lambda s, d, e: s.cos(),
    "autograd.Function": lambda s, d, e: Reversed.apply(s) * d,
    "detach in another": lambda s, d, e: ReversedDetached.apply(s) * d,
    "cosine_similarity": lambda s, d, e: F.cosine_similarity(s, d, dim=-1),
    "autograd state": straight_through,
    "autograd state|hooks": hooked,
    "autograd state|detach_": lambda s, d, e: s * (d * 2).detach_(),
    "grad mode": without_gradient,
    "cumsum": swallowing,
    "shares its memory": through_a_view,
    "that the message edits": editing_a_captured_tensor,
    "a cast": lambda s, d, e: s.half().float(),
    "torch.int64": lambda s, d, e: s * ((s > 0) + (d > 0) * 2),
    "torch.bool": lambda s, d, e: s * ((s > 0) + (d > 0)),
    "rounding_mode": lambda s, d, e: s * torch.div(d, 2, rounding_mode="floor"),
    "of a computed value": lambda s, d, e: (s + d)[:, :2],
    "across the edge axis": lambda s, d, e: s.view(-1).view(-1, 4),
    "more than one way": lambda s, d, e: s.view(-1, 2, 2).sum(-1).sum(-1),
    "depends on no operand": lambda s, d, e: torch.ones(len(s), 2),
    "its length": lambda s, d, e: sum(s / n for n in range(1, 99)),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_what_cannot_fuse_gives_the_same_result_and_says_why(graph, reason):
    _, step = run(graph, OBSTACLES[reason], torch.randn(10, 4, requires_grad=True))
    assert not step.fused
    assert any(words in step.note for words in reason.split("|")), step.note


@pytest.mark.parametrize("how", ["edgewise", "attend"])
def test_edgewise_and_attend_say_why_too(graph, how):
    x = torch.randn(10, 4, requires_grad=True)
    _, step = run(graph, lambda s, d, e: (s * d).cos().sum(-1), x, how, value=x)
    assert "not fused because of cos" in step.note


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.BatchNorm1d(4, momentum=None),
        lambda: nn.Sequential(nn.ReLU(), nn.LazyLinear(3)),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)),
    ],
)
def test_a_module_with_state_runs_once(graph, build):
    modules, x, results = [module := build(), copy.deepcopy(module)], torch.randn(10, 4), []
    for function, module in zip((eager, ours), modules, strict=True):
        torch.manual_seed(1)
        results.append([function(graph, "sum", lambda s, d, e, m=module: m(s), src=x), module.state_dict()])
    torch.testing.assert_close(*results)


def test_hooks_and_kept_tensors_see_real_values(graph):
    x, activation, seen, kept = torch.randn(10, 4), nn.Tanh(), [], []
    activation.register_forward_hook(lambda module, args, out: seen.append(out))
    gk.propagate(graph, lambda s, d, e: activation(s), src=x)
    gk.propagate(graph, lambda s, d, e: kept.append(s.tanh()) or s, src=x)
    assert len(seen) == 1 and torch.equal(seen[0], kept[1])
    with pytest.raises(ValueError, match="kept from a message"):
        kept[0] + 1


def test_a_message_sees_tensors_with_the_real_shape(graph):
    def message(s, d, e):
        assert isinstance(s, torch.Tensor) and e is None
        return s * s.size(0) / math.sqrt(s.shape[-1]) * (s.dtype == torch.float32) * (s.device.type == "cpu")

    assert run(graph, message, torch.randn(10, 4))[1].fused


def test_modules_and_their_parameters_fuse(graph):
    activation, x = (
        nn.Sequential(nn.PReLU(4), nn.Dropout(0.5), nn.SiLU(inplace=True)).eval(),
        torch.randn(10, 4),
    )
    _, step = run(graph, lambda s, d, e: activation(s - d), x.requires_grad_())
    outs = [f(graph, "sum", lambda s, d, e: activation(s - d), src=x, dst=x) for f in (ours, eager)]
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), activation[0].weight) for out in outs))
    assert step.fused


def test_the_users_own_error_is_raised(graph):
    with pytest.raises(RuntimeError, match="must match the size"):
        gk.propagate(graph, lambda s, d, e: s + d, src=torch.ones(10, 4), dst=torch.ones(10, 3))
    with pytest.raises(ZeroDivisionError):
        gk.propagate(graph, lambda s, d, e: s * (1 / 0), src=torch.ones(10, 4))


@pytest.mark.parametrize("choice", ["auto", "numba", "reference"])
@pytest.mark.parametrize("shapes", [([3], []), ([1], []), ([3, 3], [3]), ([5], [])], ids=str)
def test_lining_edges_up_with_features_is_an_error_even_if_they_are_as_many(shapes, choice, monkeypatch):
    monkeypatch.setenv("GNNKIT_BACKEND", choice)
    src, edge = (torch.ones(3, *shape) for shape in shapes)
    for how in ("sum", "edgewise"):
        with pytest.raises(ValueError, match=r"lines the edge axis.*unsqueeze"):
            ours(torch.arange(3).expand(2, -1), how, lambda s, d, e: s * e, src=src, edge=edge)


def test_large_integers_are_compared_exactly(graph):
    ids = 2**40 + torch.arange(10)
    out = gk.edgewise(graph, lambda s, d, e: torch.where(s == d, e, 0), src=ids, dst=ids, edge=torch.ones(54))
    assert torch.equal(out.bool(), torch.eq(*graph.edge_index))


def test_a_number_is_compared_in_the_tensors_own_precision(graph):
    x = torch.full((10, 4), 0.1, dtype=torch.bfloat16)
    assert gk.edgewise(graph, lambda s, d, e: (s == 0.1) * s, src=x).all()
    assert gk.edgewise(graph, lambda s, d, e: (s.masked_fill(s > 0, -1e9) == -1e9) * s, src=x).all()
    assert gk.edgewise(graph, lambda s, d, e: ((s * 9).clamp(max=0.1) >= 0.1) * s, src=x).all()


def test_a_flat_message_has_a_gradient_of_zero_and_a_comparison_none(graph):
    x = torch.randn(10, 4, requires_grad=True)
    assert run(graph, lambda s, d, e: (s - d).sign() + s.floor(), x)[1].fused
    assert not gk.propagate(graph, lambda s, d, e: (s > d).float(), src=x, dst=x).requires_grad


def test_an_inference_tensor_may_be_an_operand_in_training(graph):
    with torch.inference_mode():
        frozen = torch.ones(10, 1)
    x = torch.ones(10, 1, requires_grad=True)
    gk.propagate(graph, lambda s, d, e: s * d, src=x, dst=frozen).sum().backward()
    assert torch.equal(x.grad.flatten(), graph.out_degree().float())


def test_dropout_that_is_off_gives_the_same_tensor_in_inference_mode(graph):
    with torch.inference_mode():
        assert run(graph, lambda s, d, e: F.dropout(s, 0.5, False).add_(d) * s, torch.randn(10, 4))[1].fused


def test_a_new_closure_reuses_the_kernel_and_gets_its_own_values(graph):
    x, counts = torch.randn(10, 4, requires_grad=True), []
    for scale, slope, power in ((2.0, 0.1, 1.5), (-3.0, 0.7, 2.5), (0.25, 0.0, 4.0)):
        shift = torch.randn(4)
        message = lambda s, d, e: F.leaky_relu(s * scale + shift, slope) * d.abs() ** power  # noqa: B023, E731
        assert run(graph, message, x)[1].fused
        counts.append(len(compiler._loaded))
    assert len(set(counts)) == 1


def test_backward_uses_the_values_of_its_own_forward_pass(graph):
    x, scale = torch.ones(10, 1, requires_grad=True), [2.0]
    out = gk.propagate(graph, lambda s, d, e: s * s * scale[0], src=x)
    scale[0] = 100.0
    for create_graph in (False, True):
        (grad,) = torch.autograd.grad(out.sum(), x, retain_graph=True, create_graph=create_graph)
        assert torch.equal(grad.flatten(), 4.0 * graph.out_degree())
    x.detach().add_(1)
    with pytest.raises(RuntimeError, match=r"h = h \+.*modified by an inplace operation"):
        out.sum().backward()


def test_kernels_are_kept_on_disk(tmp_path):
    program = """
import sys, torch, gnnkit as gk
x = torch.tensor([1.0, 2])
print(gk.propagate(torch.tensor([[0, 1], [0, 0]]), lambda s, d, e: s * s + {}, src=x)[0].item())
print("gnnkit.kernels.cpu.templates" in sys.modules)
"""
    runs = [succeeds("-c", program.format(n), GNNKIT_CACHE=tmp_path).split() for n in (1, 2)]
    assert runs == [["7.0", "True"], ["9.0", "False"]]


def test_only_tiny_inputs_skip_the_kernel(graph, monkeypatch):
    monkeypatch.delenv("GNNKIT_BACKEND")
    steps = [run(graph, lambda s, d, e: s * d, torch.randn(10, width))[1] for width in (4, 512)]
    assert [step.fused for step in steps] == [False, True] and "tiny" in steps[0].note


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_grad_modes_and_autocast(graph, mode):
    x, weight = torch.randn(10, 4, requires_grad=True), torch.randn(2, 2, requires_grad=True)
    with mode():
        assert run(graph, lambda s, d, e: (s.square().reshape(-1, 2, 2) * weight).flatten(1), x)[1].fused


def test_checkpointing_and_batched_gradients(graph):
    x, weight = torch.randn(10, 4, requires_grad=True), torch.randn(4, requires_grad=True)

    def function(x, run=ours):
        return run(graph, "sum", lambda s, d, e: (s * weight.exp()).tanh(), src=x)

    expected = torch.autograd.functional.jacobian(lambda x: function(x, eager), x)
    torch.testing.assert_close(torch.autograd.functional.jacobian(function, x, vectorize=True), expected)
    with gk.explain() as plan:
        (grad,) = torch.autograd.grad(checkpoint(function, x, use_reentrant=False).sum(), x)
    assert all(step.fused for step in plan.steps)
    torch.testing.assert_close(grad, expected.sum((0, 1)))


@pytest.mark.parametrize("fullgraph", [False, True])
def test_torch_compile_keeps_the_kernel_unless_it_needs_one_graph(graph, fullgraph):
    torch.compiler.reset()
    conv, x = gk.layers.GATv2Conv(4, 2, heads=2), torch.randn(10, 4, requires_grad=True)
    results = []
    for function in (conv, torch.compile(conv, fullgraph=fullgraph, backend="aot_eager")):
        with gk.explain() as plan:
            out = function(x, graph.edge_index)
        results.append([out, torch.autograd.grad(out.sin().sum(), [x, conv.att])])
    torch.testing.assert_close(*results)
    assert ("attend" in [step.op for step in plan.steps]) != fullgraph
