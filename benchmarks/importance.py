"""How well `training.importance` ranks the edges of the planted shape in each test graph of "motifs"."""

import warnings

import numpy
import torch
from sklearn.metrics import roc_auc_score

import gnnkit as gk
from gnnkit import models, training


def scores(fitted, data, graph, method):
    """The AUC, and the shape's share of the top k edges, where it has k. It is on nodes 0 to 4."""
    found = training.importance(fitted, data, graph=graph, method=method)
    is_planted, ranks = (found.data.edge_index < 5).all(0), found.edges.abs()
    top = ranks.topk(int(is_planted.sum())).indices
    return roc_auc_score(is_planted, ranks), is_planted[top].float().mean(), is_planted.float().mean()


def main():
    warnings.simplefilter("ignore")  # that no edge matters to a model's default answer
    data = gk.transforms.split_graphs(gk.datasets.load("motifs"))
    tested = data.test_mask.nonzero().flatten().tolist()
    print("\n| Model | Method | AUC | Precision | Precision by chance |\n|---|---|--:|--:|--:|")
    for kind in models.GCN, models.GIN:
        runs = []
        for seed in range(3):
            torch.manual_seed(seed)
            model = models.GraphPredictor(kind(-1, 32, 3), 3)
            runs.append(training.fit(model, data, epochs=30, batch_size=32, seed=0))
        for method in "mask", "gradients":
            means = numpy.mean([scores(run, data, graph, method) for run in runs for graph in tested], 0)
            print(f"| {kind.__name__} | {method} |", *(f"{mean:.2f} |" for mean in means), flush=True)
