"""The layers' linear maps of many rows, by gnnkit's kernel and by torch's, whatever this processor picks."""

import pytest
import torch
from torch.autograd import forward_ad

import gnnkit as gk
from gnnkit import layers
from gnnkit.kernels.cpu import products
from gnnkit.runtime import product

pytestmark = pytest.mark.usefixtures("numba_only")


@pytest.fixture(autouse=True, params=[True, False], ids=["own", "torch"])
def _take_every_product(request, monkeypatch):
    monkeypatch.setattr(products, "beats_torch", lambda: request.param)
    for name in ("_LEAST_ROWS", "_LEAST_TERMS", "LEAST_POOLED"):
        monkeypatch.setattr(products, name, 1)


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return torch.randint(-4, 5, shape).float().requires_grad_()


def plain(x, weight, start):
    return x @ weight.T if start is None else x @ weight.T + start


@pytest.mark.parametrize("start", [None, "bias", "rows"])
@pytest.mark.parametrize("shape", [(1, 2, 7), (97, 7, 100), (3203, 100, 64), (600, 64, 130)], ids=str)
def test_the_result_and_its_gradients_are_exact(shape, start):
    rows, columns, width = shape
    x, weight = whole_numbers(rows, 2 * columns)[:, ::2], whole_numbers(width, columns)
    start = {None: None, "bias": whole_numbers(width), "rows": whole_numbers(rows, width)}[start]
    inputs, grad = [t for t in (x, weight, start) if t is not None], whole_numbers(width, rows).detach().T

    def results(function):
        out = function(x, weight, start).mul_(2)
        return out, torch.autograd.grad(out, inputs, grad)

    torch.testing.assert_close(results(product), results(plain), rtol=0, atol=0)


def test_nan_and_infinity_stay_in_their_rows():
    x, weight = torch.randn(100, 64), torch.randn(64, 64)
    x[3, 5], x[99, 0] = torch.nan, torch.inf
    torch.testing.assert_close(product(x, weight, None), x @ weight.T, equal_nan=True)


def test_the_backward_pass_can_be_differentiated_and_batched():
    inputs, seeds = (whole_numbers(50, 7), whole_numbers(7, 7), whole_numbers(7)), whole_numbers(2, 50, 7)

    def results(function):
        out = function(*inputs)
        batched = torch.autograd.grad(out, inputs, seeds.detach(), is_grads_batched=True, retain_graph=True)
        first = torch.autograd.grad(out.square().sum(), inputs, create_graph=True)
        return batched, torch.autograd.grad(sum(grad.sum() for grad in first), inputs)

    torch.testing.assert_close(results(product), results(plain))


@pytest.mark.parametrize("start", [None, (7,), (50, 7)], ids=str)
def test_a_compiled_program_calls_it_and_a_saved_one_does_not(start, monkeypatch):
    monkeypatch.setattr("gnnkit.kernels.cpu.beats_torch", lambda: True)
    torch.compiler.reset()
    inputs = whole_numbers(50, 5), whole_numbers(7, 5), start and whole_numbers(*start)
    compiled = torch.compile(product, fullgraph=True, dynamic=True, backend="aot_eager")
    outs, wanted = [compiled(*inputs), plain(*inputs)], [t for t in inputs if t is not None]
    results = [(out, torch.autograd.grad(out.square().sum(), wanted)) for out in outs]
    torch.testing.assert_close(*results, rtol=0, atol=0)
    program = torch.export.export(layers.GCNConv(5, 7).lin, inputs[:1], strict=True)
    assert "gnnkit" not in program.graph_module.code


def test_every_other_call_is_left_to_torch():
    x, weight = torch.randn(50, 7), torch.randn(7, 7)
    assert product(x, weight, None) is not None
    for context in (torch.autocast("cpu"), forward_ad.dual_level()):
        with context:
            assert product(x, weight, None) is None
    for call in [
        (x.double(), weight.double(), None),
        (x, weight.double(), None),
        (x, weight[:, 1:], None),
        (x, weight.to_sparse(), None),
        (x, weight, torch.ones(1)),
        (x, weight, torch.ones(7).half()),
        (x[None], weight, None),
        (x[:0], weight, None),
    ]:
        assert product(*call) is None


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv"])
def test_a_large_layer_gives_what_plain_torch_does(name, monkeypatch):
    graph, x = (
        gk.Graph(torch.randint(17_000, (2, 30_000)), 17_000),
        torch.randn(17_000, 64, requires_grad=True),
    )
    layer = getattr(layers, name)(64, 64)

    def results():
        out = layer(x, graph).mul_(2)
        return out, torch.autograd.grad(out.square().mean(1).sum(), (x, *layer.parameters()))

    found = results()
    monkeypatch.setenv("GNNKIT_BACKEND", "reference")
    torch.testing.assert_close(found, results(), rtol=1e-4, atol=1e-3)
