"""`accelerate`."""

import copy

import pytest
import torch

import gnnkit as gk
from gnnkit.base import has_float64

from .device import traffic
from .support import assert_same, step, two_graphs

pytestmark = pytest.mark.parity
LAYERS = {
    "GCNConv": (4, 32),
    "GATConv": (4, 16, 2),
    "GATv2Conv": (4, 16, 2),
    "SAGEConv": (4, 32, "max"),
}


def call(conv, data):
    return conv(data.x, data.edge_index)


@pytest.fixture(params=LAYERS)
def conv(request):
    return getattr(pytest.importorskip("torch_geometric").nn, request.param)(*LAYERS[request.param])


def accelerated(conv, device):
    return gk.accelerate(copy.deepcopy(conv).to(device), min_size=0)


def test_it_fuses_where_there_are_kernels_and_else_leaves_the_layer_to_pyg(conv, device):
    fast, data = accelerated(conv, device), two_graphs()
    assert_same(step(fast, call, data.to(device)), step(conv, call, data))
    (report,) = gk.acceleration_report(fast)
    assert report.status == ("fused" if has_float64(torch.device(device)) else "PyG"), report


def test_autocast(conv, like_cuda):
    def cast(conv, data):
        with torch.autocast(like_cuda, torch.float16):
            return call(conv, data)

    fast, data = accelerated(conv, like_cuda), two_graphs().to(like_cuda)
    assert_same(step(fast, cast, data), step(conv.to(like_cuda), cast, data), 0.05)
    (report,) = gk.acceleration_report(fast)
    assert report.status == "fused", report


def test_nothing_is_copied_to_the_device(conv, like_cuda):
    fast, data = accelerated(conv, like_cuda), two_graphs().to(like_cuda)
    with traffic() as counts:
        step(fast, call, data)
    assert counts["uploads"] == 0
