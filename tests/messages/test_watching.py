"""Plain torch code that gathers and scatters by its edges, on every back end."""

import pytest
import torch

from gnnkit.messages import Caller, call_watched


def onto(x, index, messages, how):
    spread = index[:, None].expand_as(messages)
    return x.new_zeros(len(x), messages.shape[1]).scatter_reduce(
        0, spread, messages, how, include_self=how == "sum"
    )


def attention(x, source, target):
    scores = (x[source] * x[target]).sum(1, True)
    weights = (scores - onto(x, target, scores.detach(), "amax")[target]).exp()
    return onto(x, target, x[source] * weights / onto(x, target, weights, "sum")[target], "sum")


def ties(x, source, target):
    return onto(x, source, x[target], "amin")


@pytest.mark.parametrize(("code", "fused"), [(attention, ["max", "sum", "sum"]), (ties, ["min"])])
def test_gives_torchs_values_and_gradients(backend, code, fused):
    edge_index, caller = torch.randint(9, (2, 60)), Caller()
    x = torch.randn(10, 4).round().requires_grad_()
    outs = call_watched(edge_index, caller, lambda: code(x, *edge_index)), code(x, *edge_index)
    torch.testing.assert_close(
        *[(out, torch.autograd.grad(out.sin().sum(), x)) for out in outs], atol=1e-4, rtol=1e-4
    )
    assert caller.fused == fused and not caller.reasons
