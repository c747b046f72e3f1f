"""The objects in files/. Files that a release saved are never made again, so never edit these: add others.

``python -m tests.storage.examples`` writes those that the current format version lacks.
"""

from pathlib import Path

import torch
from torch import nn

from gnnkit import Batch, Data, Graph, HeteroData, models, storage
from gnnkit._saving import save
from gnnkit.storage.container import VERSION
from gnnkit.training import Fitted, fit
from gnnkit.transforms import LinkSplit

FOLDER = Path(__file__).parent / "files"
RING = Graph(torch.tensor([[0, 1, 2, 3, 0], [1, 2, 3, 0, 2]]), 4)
PAIRS = Graph(torch.tensor([[0, 1, 1], [2, 0, 2]]), (2, 3))
X = torch.tensor([[1.0, -2, 0], [0.5, 3, 1], [-1, 0, 2], [2, 1, -0.25]])


def data():
    return Data(
        RING,
        {"x": X, "bag": X.to_sparse(), "name": ["007", "NA", "Zoë", None]},
        {"weight": torch.arange(5, dtype=torch.bfloat16)},
        {"year": 2020, "about": {"scale": (0.5, float("inf"))}},
        [(0, 0), (0, 1), "c", 2**70],
    )


def bipartite():
    return Data(PAIRS, {"x": (X[:2], None)}, {"stars": [5, 3, 4]}, None, (["u", "v"], range(3)))


def batch():
    empty = Graph(torch.empty(2, 0, dtype=torch.int64), 0)
    parts = [
        Data(g, {"x": X[: g.num_nodes]}, globals={"y": y})
        for y, g in enumerate([RING, empty, RING.reverse()])
    ]
    return Batch(parts, {"classes": ["a", "b", "c"]})


def link_split():
    labels = {"pairs": torch.tensor([[0, 1], [3, 3]])}
    return LinkSplit(*(Data(RING, {"x": X + n}, globals=labels) for n in range(3)))


RATES, NEAR = ("user", "rates", "item"), ("tag", "near", "tag")


def hetero_data(**whole):
    nodes = {"tag": {"x": X}, "user": {"name": ["Zoë", None]}}
    return HeteroData(
        {RATES: PAIRS, NEAR: RING}, nodes, {RATES: {"time": torch.arange(3)}}, whole, {"user": ["u", 7]}
    )


def hetero_link_split():
    pairs = {"pairs": torch.tensor([[0, 1], [1, 1]]), "labels": torch.tensor([1.0, 0]), "edge_type": RATES}
    return LinkSplit(*(hetero_data(**pairs, seed_times=torch.tensor([n, 5])) for n in range(3)))


GRAPHS = {
    "graph": lambda: RING,
    "data": data,
    "bipartite": bipartite,
    "batch": batch,
    "heterogeneous": lambda: {("user", "rates", "item"): PAIRS, ("tag", "near", "tag"): RING},
    "link_split": link_split,
    "hetero_data": lambda: hetero_data(year=2020),
    "hetero_batch": lambda: Batch(
        [hetero_data(y=1), HeteroData({}, {"tag": {"x": X[:1]}}, None, {"y": 0})], {"n": 2}
    ),
    "hetero_link_split": hetero_link_split,
}


def filled(model):
    """Weights that depend on no random generator."""
    for number, (name, value) in enumerate(sorted(model.state_dict().items())):
        if value.is_floating_point():
            steps = (torch.arange(value.numel()) * 5 + number * 3) % 13
            value.copy_((steps / 8 + (0.5 if name.endswith("var") else -0.625)).view(value.shape))
    return model.eval()


def own_module():
    return nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))


TYPED = {RATES: PAIRS, ("item", "rated by", "user"): PAIRS.reverse()}
OWNED = [RATES, ("item", "rev_rates", "user")]
MODELS = {
    "EGNN": lambda: models.EGNN(3, 4, 2, 2),
    "GAT": lambda: models.GAT(3, 4, 2, 2, heads=2, v2=True),
    "GCN": lambda: models.GCN(3, 4, 2, 2, norm="batch_norm", jk="cat"),
    "GCNII": lambda: models.GCNII(3, 4, 2, 2, alpha=0.2),
    "GIN": lambda: models.GIN(3, 4, 2, 2, act="prelu", train_eps=True),
    "GINE": lambda: models.GINE(3, 4, 2, 2, edge_dim=2),
    "GraphPredictor": lambda: models.GraphPredictor(models.GIN(3, 4, 1), 2, "mean", node_categories=[2, 3]),
    "GraphSAGE": lambda: models.GraphSAGE(3, 4, 2, 2, aggr="max", norm="graph_norm"),
    "GraphTransformer": lambda: models.GraphTransformer(3, 4, 1, 2, norm="layer_norm", residual_blocks=True),
    "LightGCN": lambda: models.LightGCN(4, 2, 3, alpha=torch.tensor([0.5, 0.25, 0.125, 0.125])),
    "MeshGraphNet": lambda: models.MeshGraphNet(3, 4, 1, 2, edge_dim=2, mlp_hidden_layers=1),
    "MLP": lambda: models.MLP([3, 4, 2], act="leaky_relu", act_kwargs={"negative_slope": 0.25}),
    "PaiNN": lambda: models.PaiNN(2, 2, 3, cutoff=4.0),
    "RGCN": lambda: models.RGCN(3, 4, 2, 2, num_relations=2),
    "SGC": lambda: models.SGC(3, 2, K=3),
    "SchNet": lambda: models.SchNet(4, 4, 2, 3, 4.0, mean=0.5, std=2.0, atomref=torch.arange(100) / 8),
    "TableGNN": lambda: models.TableGNN({"user": 3, "item": 3}, OWNED, 4, 1, 2, 0.0, 9.0, {"item": [[1, 2]]}),
    "to_hetero": lambda: models.to_hetero(models.GraphSAGE(3, 4, 2, 2), (["user", "item"], [*TYPED]), "mean"),
}


def output(model, dtype=torch.float32):
    name = type(model).__name__
    if name == "GraphPredictor":
        return model(torch.tensor([[0, 2], [1, 0], [1, 1], [0, 0]]), RING)
    if name == "HeteroModel":
        return model({"user": X[:2].to(dtype), "item": X[1:].to(dtype)}, TYPED)["item"]
    if name == "TableGNN":
        x, now = (
            {"user": X[:2], "item": X[1:]},
            {"user": torch.full((2,), 4.0), "item": torch.full((3,), 4.0)},
        )
        block = dict(zip(OWNED, (PAIRS, PAIRS.reverse()), strict=True))
        return model(x, [block], now, {"user": torch.tensor([1.0, 3])}, {"item": 2 * X[1:, :1] + 3})["item"]
    if name == "LightGCN":
        return model.get_embedding(RING)
    if name == "EGNN":
        return torch.cat(model(X.to(dtype), X.to(dtype).flip(0) / 4, RING), 1)
    if name in ("GINE", "MeshGraphNet"):
        return model(X.to(dtype), RING, edge_attr=torch.arange(10, dtype=dtype).view(5, 2) / 8)
    if name in ("PaiNN", "SchNet"):
        return model(torch.tensor([1, 6, 8, 1]), X.to(dtype) / 2, torch.tensor([0, 0, 1, 1]))
    if name == "RGCN":
        return model(X.to(dtype), RING, torch.arange(5, dtype=dtype) - 1, edge_type=torch.arange(5) % 2)
    return model(X.to(dtype)) if name in ("MLP", "Sequential") else model(X.to(dtype), RING)


FITTED = {
    "task": "regression",
    "metric": "mae",
    "best_epoch": 2,
    "history": [{"epoch": 1, "train_loss": float("nan")}, {"epoch": 2, "train_loss": 0.1, "val_mae": 0.3}],
    "classes": ["a", 7],
    "encoder": {"columns": [{"name": "âge", "mean": 31.5}]},
    "normalize_features": True,
    "target_scale": [[1.5, 2.0], [0.25, 4.0]],
}


def checkpoint():
    return {"epoch": 3, "state": {0: {"step": torch.tensor(3.0), "exp_avg": X}}, "betas": (0.9, 0.999)}


def training_run(epochs, **options):
    model = filled(models.GCN(3, 4, 2, 2, dropout=0.5))
    masks = {"train_mask": torch.arange(4) < 2, "val_mask": torch.arange(4) >= 2}
    return fit(
        model, Data(RING, {"x": X, "y": torch.arange(4) % 2, **masks}), epochs=epochs, seed=0, **options
    )


def main():
    import json

    if not (run := FOLDER / f"v{VERSION}" / "run.checkpoint").exists():
        training_run(3, checkpoint=run)

    modules = {name: filled(make()) for name, make in {**MODELS, "own": own_module}.items()}
    objects = {name: make() for name, make in GRAPHS.items()}
    objects |= {**modules, "fitted": Fitted(modules["GCN"], **FITTED), "checkpoint": checkpoint()}
    folder = FOLDER / f"v{VERSION}"
    for name, obj in objects.items():
        if (path := folder / f"{name}.safetensors").exists():
            continue
        if name == "checkpoint":
            storage.write(path, "checkpoint", obj)
        else:
            save(obj, path)
        if name in modules:
            path.with_suffix(".json").write_text(json.dumps(output(obj).tolist()) + "\n")


if __name__ == "__main__":
    main()
