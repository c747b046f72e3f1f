import pytest
import torch
from torch import tensor

from gnnkit import ops
from tests.support import assert_matches, check_derivatives, values

pytestmark = pytest.mark.usefixtures("backend")
INDICES = {"sorted": [0, 0, 0, 2, 3, 3], "shuffled": [3, 0, 2, 0, 3, 0], "full": [[3, 0], [0, 0], [2, 1]] * 2}


def first(result):
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize("order", INDICES)
@pytest.mark.parametrize(
    "how", ["sum", "mean", "mul", "min", "max", "std", "var", "softmax", "log_softmax", "logsumexp", "median"]
)
def test_scatter(how, order):
    function, index = getattr(ops, f"scatter_{how}"), tensor(INDICES[order])
    check_derivatives(lambda x: first(function(x, index, dim=0, dim_size=5)), values(6, 2))


@pytest.mark.parametrize("how", ["sum", "mean", "max", "std", "softmax", "log_softmax", "logsumexp"])
def test_csr_that_leaves_entries_out(how):
    function, ptr = getattr(ops, f"segment_{how}_csr"), tensor([1, 4, 4, 6])
    check_derivatives(lambda x: first(function(x, ptr)).clamp(min=-50), values(7, 2))


def test_gathers_and_topk():
    check_derivatives(lambda x: ops.gather_coo(x, tensor([2, 0, 2])), values(3, 2))
    check_derivatives(lambda x: ops.gather_csr(x, tensor([1, 1, 3, 4])), values(3, 2))
    check_derivatives(lambda x: ops.scatter_topk(x, tensor(INDICES["shuffled"]), 2, 0)[0], values(6, 2))


@pytest.mark.parametrize("how", ["sum", "mean", "mul", "max", "logsumexp"])
def test_into_out(how):
    function, index = getattr(ops, f"scatter_{how}"), tensor(INDICES["shuffled"])
    check_derivatives(lambda x, old: first(function(x, index, 0, old.clone())), values(6, 2), values(4, 2))


@pytest.mark.parametrize("how", ["sum", "mean"])
def test_complex(how):
    src, index = torch.randn(6, dtype=torch.complex128, requires_grad=True), tensor(INDICES["shuffled"])
    assert torch.autograd.gradcheck(lambda x: ops.scatter(x, index, reduce=how), src, nondet_tol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_softmax_gradient_of_half_types_survives_a_large_offset(dtype):
    src, grad = values(8, dtype=dtype).requires_grad_(), (100 + values(8)).to(dtype)
    out = ops.segment_softmax_csr(src, tensor([0, 8]))
    weights = out.detach().double()
    expected = weights * (grad.double() - (weights * grad).sum())
    assert_matches(torch.autograd.grad(out, src, grad)[0], expected.cpu())


def test_third_derivative():
    def third(softmax):
        x = tensor([0.3, -1.0, 0.5], dtype=torch.float64, requires_grad=True)
        y = softmax(x)[0]
        for position in range(3):
            y = torch.autograd.grad(y, x, create_graph=True)[0][position]
        return y

    torch.testing.assert_close(
        third(lambda x: ops.scatter_softmax(x, tensor([0]))), third(lambda x: x.softmax(0))
    )


@pytest.mark.parametrize("how", ["mean", "max", "softmax"])
def test_batched_gradients(how):
    def function(x):
        return first(getattr(ops, f"scatter_{how}")(x, tensor(INDICES["shuffled"])))

    jacobian, src = torch.autograd.functional.jacobian, values(6)
    torch.testing.assert_close(jacobian(function, src, vectorize=True), jacobian(function, src))


def test_editing_the_index_before_backward_is_an_error():
    index = tensor([0, 1])
    out = ops.scatter_mean(torch.ones(2, requires_grad=True), index)
    index[0] = 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()
