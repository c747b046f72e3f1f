"""Run the same thing on the second device and on the CPU."""

import copy

import torch
from torch.utils._pytree import tree_leaves

import gnnkit as gk

from .device import NAME

QUIET = {"waits": 0, "uploads": 0}


def assert_same(found, expected, tolerance=2e-4):
    torch.testing.assert_close(found, expected, check_device=False, rtol=tolerance, atol=tolerance)


def tensors_in(value):
    leaves = [leaf.edge_index if isinstance(leaf, gk.Graph) else leaf for leaf in tree_leaves(value)]
    return [leaf for leaf in leaves if torch.is_tensor(leaf)]


def two_graphs():
    """With loops, repeated edges and isolated nodes, and every field that a layer or a model may read."""
    generator = torch.Generator().manual_seed(0)

    def part(nodes, edges):
        def values(*shape):
            return torch.randn(shape, generator=generator)

        pairs = torch.randint(nodes - 1, (2, edges), generator=generator)
        own = {"x": values(nodes, 4), "pos": values(nodes, 3), "z": torch.arange(nodes) % 3 + 1}
        fields = {"attr": values(edges, 3), "wide": values(edges, 4), "weight": values(edges).abs() + 0.5}
        return gk.Data(gk.Graph(pairs, nodes), own, {**fields, "type": torch.arange(edges) % 3})

    return gk.Batch([part(7, 40), part(5, 20)])


def step(module, call, data, order=1):
    """The outputs, and the derivatives of that order by the parameters."""
    outs = tensors_in(call(module, data))
    found, inputs = [out for out in outs if out.requires_grad], list(module.parameters())
    for remaining in reversed(range(order)):
        loss = sum(value.float().sin().sum() for value in found)
        found = torch.autograd.grad(loss, inputs, create_graph=bool(remaining), materialize_grads=True)
    return outs, found


def on_both(module, data):
    """A module and its data on the device, and as they were."""
    return (copy.deepcopy(module).to(NAME), data.to(NAME)), (module, data)


def with_float64_times(data):
    """The times become seconds so late that float32 would tell none of them apart."""
    for fields in (*data.nodes.values(), *data.edges.values()):
        if "time" in fields:
            fields["time"] = 1.7e9 + fields["time"].double() / 64
    return data
