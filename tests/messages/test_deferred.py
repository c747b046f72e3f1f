"""What fuses and what does not, and that a user cannot tell them apart by the result."""

import contextlib
import copy
import math
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import gnnkit as gk
from gnnkit import fn
from gnnkit.kernels.cpu import compiler
from tests.messages.oracle import eager, ours
from tests.support import edges, succeeds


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


class ReversedInPlace(Reversed):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x


def hooked_late(s, d, e):
    gap = s - d
    early = F.linear(gap.tanh(), WEIGHT) * gap
    if gap.requires_grad:
        gap.register_hook(lambda grad: grad * 0.1)
    return early


def forces(s, d, e):
    with torch.inference_mode(False), torch.enable_grad():
        gap = (s - d).clone()
        energy = F.linear(gap if gap.requires_grad else gap.requires_grad_(), WEIGHT.clone()).tanh().sum()
        return torch.autograd.grad(energy, gap, create_graph=s.requires_grad)[0] * s


def assigned(s, d, e):
    before, total = s * 2, s + d
    earlier = total * 3
    total[:, 1:3] = d[:, :2].sin()
    s.T.mul_(2)
    return before + earlier + total + s


def through_numpy(s, d, e):
    gap = (s - d).detach()
    before = gap * s
    gap.numpy()[:] = 3
    return before + gap


@torch.library.custom_op("mine::gelu", mutates_args=())
def own_gelu(x: torch.Tensor) -> torch.Tensor:
    return x * 3


own_gelu.register_autograd(lambda ctx, grad: grad * 3)
WEIGHT = torch.randn(4, 4)
OBSTACLES = {
    "differs from edge to edge": lambda s, d, e: (s[:, None] @ (d[:, None] * WEIGHT)).relu(),
    "a transpose across": lambda s, d, e: s @ (s.T @ d).tanh(),
    "across the edge axis|cat": lambda s, d, e: torch.cat([s[3:], d[:3]]),
    "control flow|over all edges": lambda s, d, e: s if s.sum() > 0 else -s,
    "reads a tensor's values": lambda s, d, e: s * s.tolist()[0][0],
    "reads a tensor's values|numpy": through_numpy,
    "mean over the edge axis": lambda s, d, e: s - s.mean(0),
    "atan": lambda s, d, e: s.atan() * torch.rand(s.shape),
    "mine::gelu|grad mode": lambda s, d, e: own_gelu(s) * d,
    "autograd.Function": lambda s, d, e: Reversed.apply(s) * d,
    "autograd state|detached": lambda s, d, e: ReversedDetached.apply(s) * d,
    "autograd state|dirty": lambda s, d, e: ReversedInPlace.apply(s * d) * d,
    "cosine_similarity": lambda s, d, e: F.cosine_similarity(s, d, dim=-1),
    "autograd state": straight_through,
    "a hook": hooked,
    "a hook|late": hooked_late,
    "over all edges|forces": forces,
    "autograd state|detach_": lambda s, d, e: s * (d * 2).detach_() + torch.detach_(s * d),
    "grad mode": without_gradient,
    "cumsum": swallowing,
    "shares its memory": through_a_view,
    "copy_|assigned": assigned,
    "unsqueeze_": lambda s, d, e: s * d.sum(-1).unsqueeze_(-1),
    "add.out": lambda s, d, e: s * torch.add(s.detach(), 1, out=torch.empty(len(s), 4)),
    "atan|checkpoint": lambda s, d, e: checkpoint(
        lambda a: F.linear(a.tanh(), WEIGHT).atan(), s * d, use_reentrant=False
    ),
    "a cast": lambda s, d, e: s.double().float(),
    "torch.int64": lambda s, d, e: s * ((s > 0) + (d > 0) * 2),
    "torch.bool": lambda s, d, e: s * ((s > 0) + (d > 0)),
    "rounding_mode": lambda s, d, e: s * torch.div(d, 2, rounding_mode="floor"),
    "repeat": lambda s, d, e: s.repeat(1, 20) * d[:, :1],
    "over 48 parts": lambda s, d, e: torch.stack([s.repeat(1, 8), d.repeat(1, 8)], -1) * s[:, :1, None],
    "across the edge axis": lambda s, d, e: s.view(-1).view(-1, 4),
    "its input was already computed": lambda s, d, e: torch.ones(len(s), 2),
    "its length": lambda s, d, e: sum(s / n for n in range(1, 120)),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_what_cannot_fuse_gives_the_same_result_and_says_why(graph, reason):
    calls, x = [], torch.randn(10, 4, requires_grad=True)
    _, step = run(graph, lambda *rows: calls.append(None) or OBSTACLES[reason](*rows), x)
    assert len(calls) == 2  # once by the oracle
    assert "not fused" in step.note and any(words in step.note for words in reason.split("|")), step.note
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            run(graph, OBSTACLES[reason], x)


@pytest.mark.parametrize("how", ["edgewise", "attend"])
def test_edgewise_and_attend_say_why_too(graph, how):
    x = torch.randn(10, 4, requires_grad=True)
    _, step = run(graph, lambda s, d, e: (s * d).atan().sum(-1), x, how, value=x)
    assert "not fused because of atan" in step.note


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


def test_fusion_resumes_after_an_obstacle(graph):
    x = torch.randn(10, 4, requires_grad=True)
    with gk.explain() as plan:
        gk.propagate(graph, lambda s, d, e: (s - d).tanh().cumsum(1) * d + s, src=x, dst=x)
    found = [(step.op, step.fused) for step in plan.steps]
    assert found == [("message", False), ("edgewise", True), ("propagate_sum", True)]


def test_modules_with_hooks_run_once_however_they_are_called(graph):
    class Pair(nn.Module):
        def forward(self, pair):
            return pair[0] * pair[1]

    pair, norm, seen = Pair(), nn.BatchNorm1d(4), []
    pair.register_forward_hook(lambda module, args, out: seen.append(out))
    pair.register_full_backward_hook(lambda *grads: seen.append(None))
    x = torch.randn(10, 4, requires_grad=True)
    gk.propagate(graph, lambda s, d, e: pair((norm(input=s), d)).cos(), src=x, dst=x).sum().backward()
    assert len(seen) == 2 and norm.num_batches_tracked == 1


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_kept_tensor_has_its_values_and_its_gradient(graph, mode):
    x, results = torch.randn(10, 4, requires_grad=True), []
    for function in (eager, ours):
        kept = []
        with mode():
            h = x * 1
            out = function(
                graph, "sum", lambda s, d, e, k=kept: k.append((s - d).tanh()) or k[0] * s, src=h, dst=h
            )
            h += 1
            results.append(
                [
                    out,
                    kept[0] + 0,
                    copy.deepcopy(kept[0].detach()),
                    pickle.loads(pickle.dumps(kept[0].detach())),
                ]
            )
            if out.requires_grad:
                results[-1] += torch.autograd.grad(out.sum() + kept[0].square().sum(), [x, kept[0]])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_captured_tensor_is_read_when_it_is_used(graph, mode):
    def message(s, d, e):
        w = WEIGHT[0] * weight
        first = s + w
        w.mul_(2)
        return first + d * w

    weight, results = torch.randn(4, requires_grad=True), []
    for function in (eager, ours):
        with mode(), gk.explain() as plan:
            out = function(graph, "sum", message, src=WEIGHT.repeat(3, 1)[:10], dst=torch.ones(10, 4))
        results.append([out, *(torch.autograd.grad(out.square().sum(), weight) if out.requires_grad else ())])
    torch.testing.assert_close(*results)
    assert [step.fused for step in plan.steps] == [True]


def test_edge_data_that_is_edited_in_place_is_the_callers(graph):
    x, start, results = torch.randn(10, 4), torch.randn(54, 4, requires_grad=True), []
    for function in (eager, ours):
        edge = start * 1
        out = function(graph, "sum", lambda s, d, e: (s + e) + e.mul_(3), src=x, edge=edge)
        results.append([out, edge, torch.autograd.grad(out.sum() + edge.square().sum(), start)])
    torch.testing.assert_close(*results)


def test_an_operand_that_is_edited_behind_the_message_is_an_error(graph):
    x = torch.randn(10, 4)
    with pytest.raises(ValueError, match="edits an operand"):
        gk.propagate(graph, lambda s, d, e: (x.add_(1), s * 2)[1], src=x)


@pytest.mark.parametrize("saving", ["plain", "checkpoint", "offload"])
@pytest.mark.parametrize("how", ["sum", "edgewise", "attend", "builtin", "linear"])
def test_operands_may_be_edited_before_the_backward_pass(graph, saving, how):
    def block(run, x, edge):
        h, e = x * 1, edge * 1
        if how == "edgewise":
            e += run(graph, how, lambda s, d, e: (s - d + e).tanh(), src=h, dst=h, edge=e)
        elif how == "builtin":
            h += run(graph, "sum", fn.src_mul_edge, src=h, edge=e)
        else:
            message = (
                (lambda s, d, e: F.linear(s * d, WEIGHT).sin() * s)
                if how == "linear"
                else lambda s, d, e: (s - d).tanh()
            )
            h += run(
                graph,
                "sum" if how == "linear" else how,
                message,
                **{"value": h} if how == "attend" else {},
                src=h,
                dst=h,
            )
        return h.square().sum() + e.square().sum()

    inputs = torch.randn(10, 4, requires_grad=True), torch.randn(54, 4, requires_grad=True)
    with torch.autograd.graph.save_on_cpu() if saving == "offload" else contextlib.nullcontext():
        loss = (
            checkpoint(block, ours, *inputs, use_reentrant=False)
            if saving == "checkpoint"
            else block(ours, *inputs)
        )
    expected = torch.autograd.grad(block(eager, *inputs), inputs)
    torch.testing.assert_close(torch.autograd.grad(loss, inputs), expected, atol=1e-3, rtol=1e-4)


def test_wide_edge_data_is_not_copied_so_editing_it_is_an_error(graph):
    x, edge = torch.randn(10, 16, requires_grad=True), torch.randn(54, 16)
    out = gk.propagate(graph, lambda s, d, e: (s + e).tanh(), src=x, edge=edge)
    edge += 1
    with pytest.raises(RuntimeError, match="inplace operation"):
        out.sum().backward()


def test_a_saved_value_that_is_edited_is_an_error_as_in_torch(graph):
    x = torch.randn(10, 4, requires_grad=True)
    out = gk.propagate(graph, lambda s, d, e: s.cos().exp().atan_().atan(), src=x)
    with pytest.raises(RuntimeError, match="inplace operation"):
        out.sum().backward()


def test_reading_memory_gives_the_values_or_an_error(graph):
    x = torch.randn(10, 4)
    run(graph, lambda s, d, e: torch.from_dlpack(torch.utils.dlpack.to_dlpack(s)) * d, x)
    run(graph, lambda s, d, e: torch.from_dlpack(s - d) * d, x)
    export = torch.utils.dlpack.to_dlpack
    run(graph, lambda s, d, e: s.data_ptr() and torch.from_dlpack(export(s)), x)
    with pytest.raises(ValueError, match=r"C code.*data_ptr"):
        gk.propagate(graph, lambda s, d, e: torch.from_dlpack(export(s)), src=x)


@pytest.mark.parametrize("how", ["sum", "mean", "max", "edgewise"])
def test_a_message_may_return_a_tuple(graph, how):
    x = torch.randn(10, 4, requires_grad=True)
    parts = [lambda s, d, e: (s - d).tanh(), lambda s, d, e: (s * d).sum(-1), lambda s, d, e: s.cos()[:, :3]]
    for chosen in (parts[:2], parts):
        with gk.explain() as plan:
            found = ours(graph, how, lambda *rows, c=chosen: tuple(part(*rows) for part in c), src=x, dst=x)
        expected = tuple(eager(graph, how, part, src=x, dst=x) for part in chosen)
        torch.testing.assert_close(found, expected)
        for used in (slice(None), slice(1, 2)):
            losses = [sum(out.sin().sum() for out in outs[used]) for outs in (found, expected)]
            torch.testing.assert_close(*(torch.autograd.grad(loss, x, retain_graph=True) for loss in losses))
        assert len(chosen) == 3 or len(plan.steps) == 1 + (how == "max")


def test_results_at_the_limits_are_torchs(graph):
    x = torch.tensor([[math.inf], [1e-10]], requires_grad=True)
    gk.propagate(torch.arange(2).expand(2, 2), lambda s, d, e: s**-2, src=x).sum().backward()
    torch.testing.assert_close(x.grad, torch.tensor([[0], [-2e30]]))
    x = torch.randn(10, 4)
    assert not gk.edgewise(graph, lambda s, d, e: (-s).tanh() + s.tanh(), src=x).any()
    run(graph, lambda s, d, e: (s < 0).masked_fill(s > 0, 2) * d, x)
    grads = []
    for message in (fn.src_add_dst, lambda s, d, e: s + d):
        out = gk.propagate(graph, message, src=x.requires_grad_(), dst=torch.full((10, 4), 1e9), reduce="max")
        grads += torch.autograd.grad(out.sum(), x)
    assert torch.equal(*grads)


@pytest.mark.parametrize("width", [1, 54])
@pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: torch.compile(f, backend="aot_eager")], ids=["eager", "compiled"]
)
def test_the_edge_axis_error_reaches_past_an_obstacle(graph, width, wrap):
    lin, x, edge = nn.Linear(width, width), torch.ones(10, width), torch.ones(54)
    for message in (
        lambda s, d, e: lin(s) * e,
        lambda s, d, e: s * e.cos(),
        lambda s, d, e: torch.atan2(s, e),
    ):
        torch.compiler.reset()
        with pytest.raises(ValueError, match="lines the edge axis"):
            wrap(lambda m=message: gk.propagate(graph, m, src=x, edge=edge))()
    run(graph, lambda s, d, e: s - s.mean(0) * torch.ones(width), x)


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


def test_kernels_are_kept_on_disk(tmp_path):
    program = """
import sys, torch, gnnkit as gk
x = torch.tensor([1.0, 2])
print(gk.propagate(torch.tensor([[0, 1], [0, 0]]), lambda s, d, e: s * s + {}, src=x)[0].item())
print("gnnkit.kernels.cpu.templates" in sys.modules)
"""
    runs = [succeeds("-c", program.format(n), GNNKIT_CACHE=tmp_path).split() for n in (1, 2)]
    assert runs == [["7.0", "True"], ["9.0", "False"]]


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
