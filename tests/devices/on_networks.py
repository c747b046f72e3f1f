"""Layers and models give the CPU's results, and on a `Graph` leave the host alone."""

import pytest
import torch

import gnnkit as gk

from .device import traffic
from .networks import NETWORKS
from .support import QUIET, assert_same, on_both, step


def test_the_table_has_every_layer_and_model():
    named = {network.name.partition("-")[0] for network in NETWORKS} | {"MessagePassing", "TableGNN"}
    assert named == {*gk.layers.__all__, *gk.models.__all__}  # TableGNN is in on_times.py


@pytest.mark.parametrize("network", NETWORKS, ids=str)
def test_results_and_gradients(network, device):
    (module, data), (here, own) = on_both(network.build(), network.data())
    with traffic() as counts:
        found = step(module, network.call, data)
    assert {tensor.device.type for part in found for tensor in part} == {device}
    assert_same(found, step(here, network.call, own))
    assert network.reads_values or counts == QUIET


def kinds_of_step(plan):
    """With no kernels every plan is run by torch, but a message that made no plan shows as another step."""
    return {(step.op, step.note) for step in plan.steps}


@pytest.mark.parametrize("network", NETWORKS, ids=str)
def test_autocast(network, like_mps):
    (module, data), (here, own) = on_both(network.build(), network.data())
    with gk.explain() as plain:
        network.call(module, own.to(like_mps))  # a Graph of its own, as some layers keep results on one

    def cast(module, data):
        with torch.autocast(like_mps, torch.float16), gk.explain() as plan:
            out = network.call(module, data)
        assert kinds_of_step(plan) == kinds_of_step(plain)
        return out

    with traffic() as counts:
        outs, gradients = step(module, cast, data)
    assert_same([out.float() for out in outs], [t.float() for t in step(here, network.call, own)[0]], 0.03)
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert network.reads_values or counts == QUIET
