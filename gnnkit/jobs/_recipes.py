"""The settings with which the command line builds and trains each model."""

import dataclasses
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit import models
from gnnkit.base import InputError
from gnnkit.distributed import join
from gnnkit.graph import Batch, Data
from gnnkit.training import about, weight_field

_STACKS: dict[str, tuple[Any, dict[str, Any]]] = {
    "gcn": (models.GCN, {}),
    "sage": (models.GraphSAGE, {}),
    "rgcn": (models.RGCN, {}),
    "gin": (models.GIN, {}),
    "gat": (models.GAT, {"heads": 8}),
    "gatv2": (models.GAT, {"heads": 8, "v2": True}),
    "transformer": (models.GraphTransformer, {"heads": 8}),
}
MODELS = (*_STACKS, "sgc", "gcnii", "gae", "mlp")
_BASES = 16  # beyond so many relations, they share this many matrices
WEIGHTED = ("gcn", "rgcn", "sgc", "gcnii")
_ATTENTION = ("gat", "gatv2", "transformer")
FEATURED = ("rgcn", "gin", *_ATTENTION)  # those that can read edge features
FOR_GRAPHS = tuple(_STACKS)


@dataclasses.dataclass(frozen=True)
class Recipe:
    model: str
    hidden: int = 64
    layers: int = 2
    dropout: float = 0.5
    lr: float = 0.01
    epochs: int = 300
    patience: int | None = 50
    metric: str | None = None
    batch_size: int | None = None
    fanout: tuple[int, ...] | None = None
    weight_decays: tuple[float, ...] = (5e-4,)  # of several, the one that validates best is taken
    # The decay of parameters whose names start so, in place of that. The first match counts.
    own_decays: tuple[tuple[str, float], ...] = ()
    normalize_features: bool = False
    use_weights: bool = False
    edge_dim: int | None = None  # the width of the edge features, if the model is to read them
    balance_classes: bool | None = None
    drops_input: bool = False
    pool: str = "sum"
    options: tuple[tuple[str, Any], ...] = ()  # for the model's constructor

    def build(self, data: Data, outputs: int) -> nn.Module:
        sides = data.x if isinstance(data.x, tuple) else [data.x]  # each side has columns of its own
        options, width = dict(self.options), sum(x.shape[1] for x in sides)
        if self.model == "rgcn":
            options |= {
                "num_relations": (count := relations_of(data)),
                "num_bases": _BASES if count > _BASES else None,
            }
        if self.model in _ATTENTION and self.hidden % 8:
            raise InputError(
                f"the hidden width is {self.hidden}, which {self.model}'s 8 heads cannot share equally; "
                "use a multiple of 8"
            )
        if self.edge_dim and self.model in FEATURED:
            options["edge_dim"] = self.edge_dim
        if isinstance(data, Batch):
            return self._for_graphs(data, outputs, options)
        options["input_dropout"] = self.dropout if self.drops_input else 0.0
        if self.model == "sgc":
            return models.SGC(width, outputs, self.layers)
        if self.model == "mlp":
            widths = [width, *[self.hidden] * (self.layers - 1), outputs]
            return models.MLP(widths, dropout=self.dropout, norm=None, input_dropout=options["input_dropout"])
        if self.model == "gae":
            return models.GCN(
                width, self.hidden, self.layers, max(1, self.hidden // 2), self.dropout, bias=False
            )
        kind, own = (models.GCNII, {}) if self.model == "gcnii" else self._stack()
        return kind(width, self.hidden, self.layers, outputs, self.dropout, **own, **options)

    def _stack(self) -> tuple[Any, dict[str, Any]]:
        return (models.GINE, {}) if self.model == "gin" and self.edge_dim else _STACKS[self.model]

    def _for_graphs(self, data: Batch, outputs: int, options: dict[str, Any]) -> nn.Module:
        (kind, own), atoms, bonds = self._stack(), *map(data.info.get, ("node_categories", "edge_categories"))
        if bonds and self.model in ("gin", *_ATTENTION):
            kind, options["edge_dim"] = models.GINE if self.model == "gin" else kind, 16
        else:
            bonds = None
        encoder = kind(self.hidden if atoms else data.x.shape[1], self.hidden, self.layers, **own, **options)
        categories = {"node_categories": atoms, "edge_categories": bonds}
        return models.GraphPredictor(encoder, outputs, self.pool, self.dropout, **categories)

    def optimiser(self, model: nn.Module, decay: float) -> torch.optim.Optimizer:
        groups: dict[float, list[nn.Parameter]] = {}
        for name, parameter in model.named_parameters():
            own = next((value for prefix, value in self.own_decays if name.startswith(prefix)), decay)
            groups.setdefault(own, []).append(parameter)
        settings = [{"params": members, "weight_decay": value} for value, members in groups.items()]
        return torch.optim.Adam(settings, self.lr, fused=parameter.device.type in ("cpu", "cuda"))


def _options(**options: Any) -> tuple[tuple[str, Any], ...]:
    return tuple(options.items())


_GAT = {
    "dropout": 0.6,
    "lr": 0.005,
    "epochs": 1000,
    "patience": 100,
    "options": _options(act="elu", output_heads=1),
}
# The authors' own: Kipf and Welling (2017) for GCN and (2016) for GAE, Veličković et al. (2018),
# Wu et al. (2019) and Chen et al. (2020).
_PUBLISHED: dict[str, dict[str, Any]] = {
    "gcn": {"hidden": 16, "epochs": 200, "patience": None, "own_decays": (("convs.0.", 5e-4), ("", 0.0))},
    "gat": _GAT,
    "gatv2": _GAT,
    "sgc": {
        "lr": 0.2, "epochs": 100, "patience": None, "metric": "loss",
        "weight_decays": (1e-6, 3e-6, 1e-5, 3e-5, 1e-4),
    },
    "gcnii": {
        "layers": 64, "dropout": 0.6, "epochs": 1500, "patience": 100, "metric": "loss",
        "own_decays": (("convs", 0.01),),
    },
}  # fmt: skip
_GAE = Recipe("gae", 32, dropout=0.0, epochs=200, patience=None, weight_decays=(0.0,))
_BLOCKS = {"residual_blocks": True, "act": "gelu", "norm": "layer_norm", "norm_kwargs": {"mode": "node"}}


def relations_of(data: Data) -> int:
    """How many kinds of edge there are."""
    types = data.edges.get("edge_type", data.edges.get("relation"))
    if not isinstance(types, Tensor) or types.dim() != 1 or types.is_floating_point():
        return 1
    own = max(len(about(data).get("relations") or ()), int(types.max()) + 1 if len(types) else 1)
    return max(join().gather(own))  # a part may lack some


def edge_width(data: Data) -> int | None:
    """How many features an edge has, if they are numbers and not categories."""
    features: Any = data.edges.get("edge_attr")
    is_usable = isinstance(features, Tensor) and features.dim() == 2 and features.is_floating_point()
    return (features.shape[1] or None) if is_usable else None


def recipe_for(family: str, model: str | None, data: Data, metric: str | None = None) -> Recipe:
    """`family` is that of a data set, or "tables". `metric` is that of its publisher, if it has one."""
    width = edge_width(data) if family == "tables" else None
    if family == "tables" and (weight_field(data) or relations_of(data) > 1):
        model = model or "rgcn"
    recipe = _usual(family, model or ("rgcn" if width and not isinstance(data, Batch) else None), data)
    recipe = dataclasses.replace(recipe, edge_dim=width if recipe.model in FEATURED else None)
    if metric is None or recipe.model == "gae":
        is_weighted = weight_field(data) == "weight" and recipe.model in WEIGHTED
        return dataclasses.replace(recipe, use_weights=is_weighted)
    # A public set is trained and scored as its publisher does, so that the scores can be compared.
    return dataclasses.replace(recipe, metric=recipe.metric or metric, balance_classes=False)


def _usual(family: str, model: str | None, data: Data) -> Recipe:
    if isinstance(data, Batch):
        model = model or "gin"
        if model not in _STACKS:
            raise InputError(f"{model} does not predict for whole graphs; choose one of {', '.join(_STACKS)}")
        recipe = Recipe(model, 32, 5, lr=0.003, epochs=100, patience=30, weight_decays=(0.0,))
        if "node_categories" not in data.info:
            return dataclasses.replace(recipe, options=_options(norm="batch_norm", jk="cat"))
        options = _options(norm="batch_norm", jk="cat", dropout=0.2)
        return dataclasses.replace(
            recipe, hidden=64, layers=4, dropout=0.2, lr=0.001, pool="mean", options=options
        )
    model = model or ("sage" if family in ("tables", "heterophilous") else "gcn")
    if model == "gae":
        return _GAE
    if family == "heterophilous" and model in _STACKS:
        # The form of Platonov et al. (2023), at a sixteenth of their width, which allows a higher rate.
        options = _options(**_BLOCKS, **({"attention_dropout": 0.0} if model in _ATTENTION else {}))
        return Recipe(model, 32, 5, 0.2, 0.01, 300, None, weight_decays=(0.0,), options=options)
    own: dict[str, Any] = {"options": _options(jk="last")} if model == "gin" else {}
    if family in ("Planetoid", "built-in"):
        return Recipe(
            model, normalize_features=True, drops_input=True, **{**own, **_PUBLISHED.get(model, {})}
        )
    return Recipe(model, layers=8 if model == "gcnii" else 2, **own)
