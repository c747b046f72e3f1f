"""A small heterogeneous graph, for the tests of everything that takes one."""

import torch

import gnnkit as gk

BUYS, FOLLOWS, SELLS = ("user", "buys", "item"), ("user", "follows", "user"), ("shop", "sells", "item")


def shop(users=7, items=5, shops=3, widths=(4, 3, 2), seed=0, dtype=torch.float32):
    """Nothing leads to the shops until `with_reverses` is called."""
    generator = torch.Generator().manual_seed(seed)
    sizes = {"user": users, "item": items, "shop": shops}

    def pairs(key):
        count = 2 * (sizes[key[0]] + sizes[key[2]]) if sizes[key[0]] and sizes[key[2]] else 0
        return torch.stack([torch.randint(sizes[k] or 1, (count,), generator=generator) for k in key[::2]])

    def values(*shape):
        return torch.randn(shape, generator=generator, dtype=dtype)

    graphs = {key: pairs(key) for key in (BUYS, FOLLOWS, SELLS)}
    nodes = {
        kind: {"x": values(size, width)} for (kind, size), width in zip(sizes.items(), widths, strict=True)
    }
    edges = {key: {"edge_attr": values(own.shape[1], 2)} for key, own in graphs.items()}
    return gk.HeteroData(graphs, nodes, edges, {"y": torch.tensor(float(seed))})
