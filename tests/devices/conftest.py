import functools

import pytest

from gnnkit.base import has_float64
from gnnkit.kernels import choice, reference

from .device import NAME, behave_like_mps
from .kernels import Kernels

_kernels = functools.cache(Kernels)


@pytest.fixture
def like_cuda(monkeypatch):
    """The device has float64 and kernels. The CPU, whose results are the oracle, runs plain torch."""
    monkeypatch.setattr(choice, "_automatic", lambda tensor: reference if tensor.is_cpu else _kernels())
    return NAME


@pytest.fixture
def like_mps(monkeypatch):
    """The device has neither."""
    automatic = choice._automatic
    monkeypatch.setattr(choice, "_automatic", lambda t: reference if t.is_cpu else automatic(t))
    behave_like_mps(True)
    has_float64.cache_clear()
    yield NAME
    behave_like_mps(False)
    has_float64.cache_clear()


@pytest.fixture(params=["like_cuda", "like_mps"])
def device(request):
    return request.getfixturevalue(request.param)
