"""Slow, obvious oracles, and the awkward inputs that the tables run on."""

import importlib.util
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import torch

ROOT = Path(__file__).parent.parent
# The length beyond which kernels split a row. Triton's interpreter is slow, and its is shorter.
_BLOCK = 128 if os.environ.get("TRITON_INTERPRET") == "1" else 1024
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
# One unit in the last place for half types, which must round only once.
_TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 2**-10, torch.bfloat16: 2**-7}
needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="torch has no TorchScript")


def assert_matches(actual, expected, dtype=None):
    """Compare with a float64 or int64 oracle, to the precision of the result's dtype."""
    expected = torch.as_tensor(
        expected, device="cpu", dtype=None if torch.is_tensor(expected) else torch.float64
    )
    assert dtype is None or actual.dtype == dtype
    actual = actual.detach().cpu()
    if not actual.is_floating_point():
        torch.testing.assert_close(actual.long(), expected.long(), rtol=0, atol=0)
        return
    finite = expected[expected.isfinite()]
    scale = max(1.0, float(finite.abs().max())) if finite.numel() else 1.0
    absolute = scale * min(_TOLERANCE[actual.dtype], 2e-5)
    torch.testing.assert_close(
        actual.double(), expected.double(), rtol=_TOLERANCE[actual.dtype], atol=absolute, equal_nan=True
    )


def values(*shape, dtype=torch.float32):
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=torch.float64).to(dtype)
    return torch.randint(0 if dtype == torch.uint8 else -5, 6, shape).to(dtype)


def _numbers(tensor):
    tensor = tensor.detach().cpu()
    return (tensor.double() if tensor.is_floating_point() else tensor.long()).numpy()


def _logsumexp(members):
    return numpy.logaddexp.reduce(members, axis=0)


_RULES = {
    "sum": lambda members: members.sum(0),
    "mul": lambda members: members.prod(0),
    "mean": lambda members: members.mean(0),
    "min": lambda members: members.min(0),
    "max": lambda members: members.max(0),
    "var": lambda members: members.var(0, ddof=1) if len(members) > 1 else 0 * members[0],
    "std": lambda members: members.std(0, ddof=1) if len(members) > 1 else 0 * members[0],
    "logsumexp": _logsumexp,
    "median": lambda members: numpy.sort(members, 0)[(len(members) - 1) // 2],
}


def by_group(src, index, size, how):
    """Reduce the rows of `src`, one group of a 1-D index at a time."""
    src, index = _numbers(src), _numbers(index)
    if how in ("softmax", "log_softmax"):
        out = numpy.full(src.shape, -math.inf)
        for group in range(size):
            if (index == group).any():
                out[index == group] = src[index == group] - _logsumexp(src[index == group])
        return torch.from_numpy(numpy.exp(out) if how == "softmax" else out)
    if how in ("argmin", "argmax"):
        out = numpy.full((size, *src.shape[1:]), len(src))
    else:
        is_exact = how in ("sum", "mul", "min", "max", "median")
        out = numpy.full((size, *src.shape[1:]), int(how == "mul"), src.dtype if is_exact else float)
    for group in range(size):
        (members,) = (index == group).nonzero()
        if len(members):
            found = src[members]
            out[group] = members[getattr(found, how)(0)] if how.startswith("arg") else _RULES[how](found)
    return torch.from_numpy(out)


def by_element(src, index, dim, size, how):
    """`by_group` along any axis, for an index as large as `src`."""
    src, index = src.cpu().movedim(dim, -1), index.cpu().movedim(dim, -1)
    rows = math.prod(src.shape[:-1])
    pairs = zip(src.reshape(rows, src.shape[-1]), index.reshape(rows, src.shape[-1]), strict=True)
    lines = [by_group(line, groups, size, how) for line, groups in pairs]
    length = src.shape[-1] if "softmax" in how else size
    out = torch.stack(lines) if lines else torch.empty(0, length, device="cpu")
    return out.reshape(*src.shape[:-1], length).movedim(-1, dim)


def grouping(kind):
    """A sorted index and its number of groups."""
    sizes = {
        "ragged": [0, 3, 1, 0, 0, 7, 2, 40, 1, 0],
        "hubs": [2, 2 * _BLOCK + 50, 0, _BLOCK + 1, _BLOCK, 1],  # long rows next to each other
        "short": [0, 3, 1, 0, 0, 2, 2, 4, 1, 0],  # for checks that make very many calls
        "single": [1],
        "empty": [0, 0, 0],
    }[kind]
    return torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)), len(sizes)


def edges(kind, order="sorted"):
    """An edge_index with duplicates, self-loops and isolated nodes, and its node counts."""
    dst, num_dst = grouping("ragged" if kind == "bipartite" else kind)
    num_src = 6 if kind == "bipartite" else num_dst
    src = torch.randint(max(1, num_src - 1), dst.shape)
    edge_index = torch.stack([src, dst])
    if order == "shuffled":
        edge_index = edge_index[:, torch.randperm(len(dst))]
    return edge_index, (num_src, num_dst)


def check_derivatives(function, *inputs):
    """First and second derivatives, in reverse and forward mode, against finite differences."""
    inputs = [x.double().requires_grad_() for x in inputs]
    options = {"fast_mode": True, "nondet_tol": 0 if inputs[0].is_cpu else 1e-12}
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, **options)


def run_python(*args, timeout=600, **environment):
    return subprocess.run(
        [sys.executable, *map(str, args)],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=ROOT,
    )


def succeeds(*args, **environment):
    result = run_python(*args, **environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def with_peers(path):
    """A page or notebook as a parameter. One whose code imports PyG runs with the parity tests."""
    if not re.search(r'^( *")?from torch_geometric', path.read_text(encoding="utf-8"), re.MULTILINE):
        return path
    skip = pytest.mark.skipif(not importlib.util.find_spec("torch_geometric"), reason="needs PyG")
    return pytest.param(path, marks=[pytest.mark.parity, skip])
