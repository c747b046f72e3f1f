import copy

import pytest
import torch

import gnnkit as gk
from benchmarks.pyg_layers import tensors_in

pyg = pytest.importorskip("torch_geometric")
NODES, EDGES, WIDTH = 40, 300, 32


def graph(sources=NODES, targets=NODES, edges=EDGES):
    """Shuffled, with loops and duplicates. Node 3 and the last two have no edges."""
    generator = torch.Generator().manual_seed(sources + edges)
    pairs = torch.stack([torch.randint(n - 2, (edges,), generator=generator) for n in (sources, targets)])
    return pairs.masked_fill(pairs == 3, 4)


def features(*shape):
    return torch.randn(shape or (NODES, WIDTH), dtype=torch.float64, requires_grad=True)


def results(model, args, kwargs=None):
    """The outputs, and the gradients of the inputs and the parameters."""
    torch.manual_seed(1)
    outs = tensors_in(model(*args, **kwargs or {}))
    assert all(type(out) is torch.Tensor for out in outs)
    inputs = [t for t in (*tensors_in([args, kwargs]), *model.parameters()) if t.requires_grad]
    loss = sum((out * torch.randn(out.shape, dtype=out.dtype)).sum() for out in outs)
    return outs, torch.autograd.grad(loss, inputs, allow_unused=True) if loss.requires_grad else ()


def compare(model, *args, tolerance=1e-9, **kwargs):
    """Check an accelerated copy against the model, and give that copy's report."""
    fast = gk.accelerate(copy.deepcopy(model), min_size=0)
    expected = results(model, args, kwargs)
    torch.testing.assert_close(results(fast, args, kwargs), expected, rtol=tolerance, atol=tolerance)
    return gk.acceleration_report(fast)
