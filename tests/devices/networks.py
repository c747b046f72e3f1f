"""Every layer and model: how to build it, how to call it, and on what."""

import dataclasses
from collections.abc import Callable

from torch import nn

from gnnkit import layers, models
from tests.hetero import shop
from tests.layers.cases import MAIN, Case, cheb, mlp, sparse_rgcn

from .support import two_graphs


@dataclasses.dataclass
class Network:
    name: str
    build: Callable
    call: Callable
    data: Callable = two_graphs
    reads_values: bool = False  # it takes ids or positions that no Graph has checked, so the host may wait

    def __str__(self):
        return self.name


class _Fed(nn.Module):
    """A layer behind a linear one, which shows the gradient of its input and gives it autocast's dtype."""

    def __init__(self, layer):
        super().__init__()
        self.first, self.layer = nn.Linear(4, 4), layer


def _layer(name, build, call, **options):
    return Network(name, lambda: _Fed(build()), lambda m, d: call(m.layer, m.first(d.x), d), **options)


def _convolution(case, **options):
    def call(conv, x, data):
        return case.call(conv, x, data.graph, *(data.edges[kind] for kind in case.extra), **options)

    # With few edges for each relation, RGCNConv counts the groups that have any, once for each graph.
    return _layer("-".join([str(case), *options]), case.build, call, reads_values=case is sparse_rgcn)


def _by_graph(name, build, call=lambda layer, x, d: layer(x, d.batch)):
    return _layer(name, build, call, reads_values=True)


def _typed(name, build):
    def data():
        return shop(widths=(4, 4, 4)).with_reverses()

    return Network(name, lambda: build(data().metadata()), lambda m, d: m(d.x_dict, d.graphs), data)


def _model(name, *args, call=lambda m, d: m(d.x, d.graph), reads_values=False, **options):
    label = "-".join([name, *(f"{key}={value}" for key, value in options.items())])
    return Network(label, lambda: getattr(models, name)(*args, **options), call, reads_values=reads_values)


def _atoms(model, data):
    return model(data.z, data.pos, data.batch)


def _with_edges(model, data):
    return model(data.x, data.graph, edge_attr=data.attr)


def _with_batch(model, data):
    return model(data.x, data.graph, batch=data.batch)


def _selecting(pool, x, data):
    return pool(x, data.graph, data.attr, data.batch)


gcn, gat = Case("GCNConv", (4, 4)), Case("GATConv", (4, 2, 2))
_MORE = [gcn, gcn.but("weight"), gat, gat.but("attr", edge_dim=3), Case("GINConv", (mlp(4, 4),))]
_POOLS = [layers.global_add_pool, layers.global_mean_pool, layers.global_max_pool, layers.to_dense_batch]

LAYERS = [
    *map(_convolution, [*MAIN, *_MORE]),
    _convolution(cheb, lambda_max=2.5),
    _typed("HGTConv", lambda metadata: layers.HGTConv(4, 4, metadata, heads=2)),
    _typed("HeteroConv", lambda both: layers.HeteroConv({key: layers.SAGEConv(4, 4) for key in both[1]})),
    _layer("Dropout", lambda: layers.Dropout(1.0), lambda layer, x, d: x + layer(x)),
    _layer("JumpingKnowledge", lambda: layers.JumpingKnowledge("lstm", 4, 2), lambda jk, x, d: jk([x, -x])),
    *(_by_graph(pool.__name__, lambda pool=pool: pool) for pool in _POOLS),
    _by_graph("GraphNorm", lambda: layers.GraphNorm(4)),
    _by_graph("AttentionalAggregation", lambda: layers.AttentionalAggregation(nn.Linear(4, 1))),
    _by_graph("DynamicEdgeConv", lambda: layers.DynamicEdgeConv(mlp(8, 4), 3)),
    _by_graph("TopKPooling", lambda: layers.TopKPooling(4), _selecting),
    _by_graph("SAGPooling", lambda: layers.SAGPooling(4, min_score=0.1), _selecting),
    _by_graph("knn_interpolate", lambda: layers.knn_interpolate, lambda f, x, d: f(x, d.pos, d.pos + 1)),
    *(
        _by_graph(
            f"GPSConv-{kind}",
            lambda kind=kind: layers.GPSConv(4, gcn.build(), 2, attn_type=kind),
            lambda conv, x, d: conv(x, d.graph, d.batch),
        )
        for kind in ("multihead", "performer")
    ),
]
MODELS = [
    _model("GCN", 4, 4, 2, 2, norm="batch_norm", jk="cat"),
    _model("GCN", 4, 4, 2, 2, norm="layer_norm", call=_with_batch, reads_values=True),
    _model("GAT", 4, 4, 2, 4, heads=2, v2=True),
    _model("GCNII", 4, 4, 2, 2),
    _model("GIN", 4, 4, 2, 2, train_eps=True),
    _model("GINE", 4, 4, 2, 2, edge_dim=3, call=_with_edges),
    _model("GraphSAGE", 4, 4, 2, 2, aggr="max"),
    _model("GraphTransformer", 4, 4, 1, 4, heads=2),
    _model("SGC", 4, 4, K=2),
    _model("MLP", [4, 4, 2], call=lambda m, d: m(d.x)),
    _model("RGCN", 4, 4, 2, 2, num_relations=3, call=lambda m, d: m(d.x, d.graph, edge_type=d.type)),
    _model("MeshGraphNet", 4, 4, 1, 2, edge_dim=3, call=_with_edges),
    _model("EGNN", 4, 4, 1, 2, call=lambda m, d: m(d.x, d.pos, d.graph)),
    _model("LightGCN", 12, 4, 2, call=lambda m, d: m.get_embedding(d.graph)),
    _model("PaiNN", 4, 1, 3, cutoff=4.0, call=_atoms, reads_values=True),
    _model("SchNet", 4, 4, 1, 3, 4.0, call=_atoms, reads_values=True),
    _model("SchNet", 4, 4, 1, 3, 4.0, dipole=True, call=_atoms, reads_values=True),
    Network(
        "GraphPredictor",
        lambda: models.GraphPredictor(models.GIN(4, 4, 1), 2),
        _with_batch,
        reads_values=True,
    ),
    _typed("to_hetero", lambda metadata: models.to_hetero(models.GraphSAGE(4, 4, 2, 2), metadata)),
]
NETWORKS = [*LAYERS, *MODELS]
