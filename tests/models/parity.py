"""Compare a function or module with PyG's in float64."""

from unittest import mock

import torch
from torch import nn


def random(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def copy_weights(ours, theirs):
    """Give `theirs` random weights, load them into `ours`, and load those back."""
    ours, theirs = ours.double(), theirs.double()
    for parameter in theirs.parameters():
        nn.init.normal_(parameter, std=0.5)
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


def _dropout(x, p=0.5, training=True, inplace=False):
    """PyG's dropout, with the mask that the models draw."""
    return x * (torch.rand_like(x) >= p) / (1 - p) if training and p else x


@mock.patch("torch.nn.functional.dropout", _dropout)
def assert_same(ours, theirs, *args, **kwargs):
    """The same results, the same gradients of inputs and parameters, and the same buffers afterwards."""
    given = [x for arg in (*args, *kwargs.values()) for x in (arg if isinstance(arg, list) else [arg])]
    inputs = [x for x in given if torch.is_tensor(x) and x.requires_grad]
    results = []
    for candidate in (ours, theirs):
        torch.manual_seed(1)  # the same dropout
        result = candidate(*args, **kwargs)
        out = result[0] if isinstance(result, tuple) else result
        module = candidate if isinstance(candidate, nn.Module) else nn.Identity()
        parameters = [parameter for _, parameter in sorted(module.named_parameters(remove_duplicate=False))]
        upstream = torch.arange(out.numel(), dtype=out.dtype).cos().view(out.shape)
        grads = torch.autograd.grad(out, inputs + parameters, upstream, materialize_grads=True)
        results.append((result, grads, dict(module.named_buffers())))
    torch.testing.assert_close(*results, rtol=1e-8, atol=1e-8)
