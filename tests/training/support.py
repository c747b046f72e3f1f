"""Data and users' models for the tests of sampled and distributed training."""

import torch
from torch import nn

import gnnkit as gk
from gnnkit import layers, transforms

NODES = 60


def network(dtype=torch.float64):
    """A directed graph with repeated edges, loops and isolated nodes, whose classes follow x."""
    generator = torch.Generator().manual_seed(0)
    pairs, x = (
        torch.randint(NODES - 3, (2, 240), generator=generator),
        torch.rand(NODES, 5, generator=generator),
    )
    edges = {"weight": torch.rand(240, generator=generator) + 0.5, "edge_attr": x[pairs[0], :2].to(dtype)}
    data = gk.Data(gk.Graph(pairs, NODES), {"x": x.to(dtype), "y": x[:, :3].argmax(1)}, edges)
    return transforms.split_nodes(data, val=11, test=12)


def small_graphs():
    """Twenty-three graphs, with two labels each of which some are unknown."""
    generator, parts = torch.Generator().manual_seed(0), []
    for n in range(23):
        size = 2 + n % 5
        graph = gk.Graph(torch.randint(size, (2, 2 * size), generator=generator), size)
        x, y = torch.rand(size, 5, generator=generator).double(), torch.tensor([n % 2, n % 3 - 1])
        masks = {"train_mask": n < 13, "val_mask": 13 <= n < 20, "test_mask": n >= 20}
        parts.append(gk.Data(graph, {"x": x}, None, {"y": y, **masks}))
    return gk.Batch(parts)


def springs(offset=-1000.0):
    """Twenty-three clusters with a spring between any two atoms. Some lack an energy, and some forces."""
    generator, parts = torch.Generator().manual_seed(0), []
    for n in range(23):
        z = torch.tensor([1, 8, 1 + 7 * (n % 2), 1, 8])[: 2 + n % 4]
        pos = torch.rand(len(z), 3, generator=generator).double().requires_grad_()
        energy = (torch.pdist(pos) - 0.7).square().sum() + offset * z.sum().double()
        forces = -torch.autograd.grad(energy, pos)[0] + (torch.nan if n % 7 == 3 else 0)
        whole = {"train_mask": n < 13, "val_mask": 13 <= n < 20, "test_mask": n >= 20}
        whole["energy"] = energy.detach() + (torch.nan if n % 7 == 5 else 0)
        graph = gk.Graph(torch.empty(2, 0, dtype=torch.int64), len(z))
        parts.append(gk.Data(graph, {"z": z, "pos": pos.detach(), "forces": forces}, None, whole))
    return gk.Batch(parts)


class Pairs(nn.Module):
    """A polynomial in each pair's distance, which can match `springs` exactly."""

    def __init__(self):
        super().__init__()
        self.lin = nn.Linear(2, 1, bias=False)

    def forward(self, pos, batch, batch_size):
        first, second = (batch[:, None] == batch).triu(1).nonzero().T
        stretch = (pos[first] - pos[second]).norm(dim=1, keepdim=True) - 0.7
        energies = self.lin(torch.cat([stretch, stretch.square()], 1))
        return energies.new_zeros(batch_size, 1).index_add(0, batch[first], energies)


class Whole(nn.Module):
    """Written for whole graphs, with lazy widths and parts that are never used."""

    def __init__(self):
        super().__init__()
        self.first, self.second = layers.GCNConv(-1, 4), layers.GCNConv(-1, 3)
        self.spare, self.lazy_spare = nn.Linear(2, 2), layers.GCNConv(-1, 2)

    def forward(self, x, edge_index, edge_weight=None):
        return self.second(self.first(x, edge_index, edge_weight).tanh(), edge_index, edge_weight)


class OnBlocks(Whole):
    def forward(self, x, blocks, edge_weight=(None, None)):
        return self.second(self.first(x, blocks[0], edge_weight[0]).tanh(), blocks[1], edge_weight[1])


class ByHand(nn.Module):
    """Two hops in plain torch, with degrees that it counts itself."""

    def __init__(self):
        super().__init__()
        self.lin = nn.Linear(5, 3)

    def forward(self, x, edge_index):
        (src, dst), h = edge_index, self.lin(x)
        scale = 1 / (1 + dst.bincount(minlength=len(x)).unsqueeze(1).to(h.dtype))
        for _ in range(2):
            h = h.index_add(0, dst, (h * scale)[src])
        return h


class Recorder(torch.optim.SGD):
    """Keeps the gradients of every step."""

    def __init__(self, model, steps):
        named = {name: p for name, p in model.named_parameters() if not nn.parameter.is_lazy(p)}
        super().__init__(named.values(), lr=0.1, momentum=0.5, weight_decay=0.01)
        self.named, self.steps = named, steps

    def step(self):
        self.steps.append({name: p.grad.clone() for name, p in self.named.items() if p.grad is not None})
        super().step()
