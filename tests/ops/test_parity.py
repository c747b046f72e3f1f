"""The real torch-scatter as an oracle, on random valid input."""

import random

import pytest
import torch

from gnnkit import ops
from tests.ops.test_contract import SIGNATURES

pytestmark = [pytest.mark.parity, pytest.mark.usefixtures("numba_only")]
peer = pytest.importorskip("torch_scatter")


def random_call(name, rng, dtype):
    shape, size = [rng.randint(1, 5) for _ in range(rng.randint(1, 3))], rng.randint(1, 5)
    dim, options = rng.randrange(len(shape)), {}
    length = shape[dim]
    leading = [rng.choice([1, n]) for n in shape[:dim]]
    if name.startswith("scatter"):
        options["dim"] = rng.choice([dim, dim - len(shape)])
        index = torch.randint(size, rng.choice([[length], shape, [*leading, length]]))
    elif name.endswith("coo"):
        index = torch.randint(size, [*leading, length]).sort().values
    else:
        index = torch.randint(length + 1, [*leading, size + 1]).sort().values
        index[..., 0], index[..., -1] = 0, length
    result_shape = [*shape[:dim], size, *shape[dim + 1 :]]
    if "gather" in name:
        shape, result_shape = result_shape, shape
    elif "dim_size" in SIGNATURES[name] and rng.random() < 0.5:
        options["dim_size"] = size
    if "reduce" in SIGNATURES[name]:
        options["reduce"] = rng.choice(["sum", "add", "mean", "min", "max"])
    # With out, the peer is wrong for the composites, and for COO when the first group is empty.
    if name.split("_")[-1] not in ("softmax", "std", "logsumexp", "coo") and rng.random() < 0.3:
        options["out"] = (3 * torch.randn(result_shape)).to(dtype)
    return (3 * torch.randn(shape)).to(dtype), index, options


def outcome(module, name, src, index, options):
    src = src.clone().requires_grad_(src.is_floating_point() and "out" not in options)
    options = {key: value.clone() if key == "out" else value for key, value in options.items()}
    if module is peer and name.endswith("coo"):  # its gather cannot broadcast an index
        index = index.expand(*src.shape[: index.dim() - 1], -1)
    result = getattr(module, name)(src, index, **options)
    out = result[0] if isinstance(result, tuple) else result
    return result, torch.autograd.grad(out.sin().sum(), src)[0] if src.requires_grad else None


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64], ids=str)
@pytest.mark.parametrize("name", SIGNATURES)
def test_values_args_and_gradients(name, dtype):
    assert "gnnkit" not in peer.__version__
    if name.endswith(("softmax", "logsumexp", "std")) and dtype is torch.int64:
        dtype = torch.float32
    rng = random.Random(name)
    for _ in range(150):
        call = random_call(name, rng, dtype)
        ours, theirs = outcome(ops, name, *call), outcome(peer, name, *call)
        if name == "scatter_std":  # the peer adds 1e-6 to the count, and has NaN where the gradient is 0
            theirs = theirs[0], theirs[1].nan_to_num()
        tolerance = 1e-4 if name == "scatter_std" or dtype is torch.float32 else 1e-9
        torch.testing.assert_close(
            ours, theirs, rtol=tolerance, atol=tolerance, msg=lambda m, c=call: f"{m}\n{c}"
        )
