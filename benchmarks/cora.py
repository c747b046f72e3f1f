"""200 epochs of a two-layer GCN on Cora: gnnkit's trainer against the usual PyG script."""

import torch
from torch.nn import functional
from torch_geometric.nn import GCNConv

from gnnkit import datasets
from gnnkit.jobs._recipes import recipe_for
from gnnkit.jobs._runs import train_run

from .harness import heading, race


def pyg_script(data, x, edge_index):
    """Dense features, with the normalisation cached and an evaluation after every epoch."""
    first, second = GCNConv(x.shape[1], 16, cached=True), GCNConv(16, 7, cached=True)
    groups = [{"params": first.parameters(), "weight_decay": 5e-4}, {"params": second.parameters()}]
    optimiser = torch.optim.Adam(groups, lr=0.01)

    def model(training):
        hidden = first(functional.dropout(x, 0.5, training), edge_index).relu()
        return second(functional.dropout(hidden, 0.5, training), edge_index)

    best = (0, 0)
    for _ in range(200):
        optimiser.zero_grad()
        functional.cross_entropy(model(True)[data.train_mask], data.y[data.train_mask]).backward()
        optimiser.step()
        with torch.no_grad():
            right = (model(False).argmax(1) == data.y).float()
        if right[data.val_mask].mean() > best[0]:
            best = (right[data.val_mask].mean(), right[data.test_mask].mean())
    assert best[1] > 0.79


def main():
    try:
        data = datasets.load("cora")
    except datasets.DatasetError as error:
        print(f"\nCora is skipped: {error}")
        return
    dense, edge_index = functional.normalize(data.x, p=1), data.graph.edge_index

    def ours():
        assert train_run(data, recipe_for("Planetoid", "gcn", data), 0, data.x.device).test["accuracy"] > 0.79

    heading("Training on Cora")
    race("GCN, 200 epochs", ours, {}, {"PyG": lambda: pyg_script(data, dense, edge_index)}, rounds=3)
