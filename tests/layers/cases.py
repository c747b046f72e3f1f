"""One table of layer configurations, for the tests with and without PyG."""

import copy
import dataclasses
import itertools

import torch
from torch import nn

import gnnkit as gk

WIDTH, EDGE_WIDTH, RELATIONS = 4, 3, 3
REVERSED = {"flow": "target_to_source"}
NO_LOOPS = {"add_self_loops": False}
DEGREES = torch.tensor([3, 2, 4, 0, 1])
AGGREGATORS = ["sum", "mean", "min", "max", "var", "std"]
SCALERS = ["identity", "amplification", "attenuation", "linear", "inverse_linear"]
PNA = (4, 4, AGGREGATORS, SCALERS, DEGREES)


def mlp(*widths):
    steps = [step for pair in itertools.pairwise(widths) for step in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*steps)


@dataclasses.dataclass
class Case:
    """A layer's name, its arguments, and the kinds of per-edge tensors that follow the graph."""

    name: str
    args: tuple
    options: dict = dataclasses.field(default_factory=dict)
    extra: tuple = ()

    def __str__(self):
        options = [f"{key}={value}" for key, value in self.options.items()]
        return "-".join([self.name, *self.extra, *options]).replace("\n", "")

    def but(self, *extra, args=None, **options):
        return Case(self.name, args or self.args, {**self.options, **options}, extra or self.extra)

    def build(self, library=gk.layers):
        return getattr(library, self.name)(*copy.deepcopy(self.args), **copy.deepcopy(self.options))

    def edge_data(self, count, dtype=torch.float32):
        makers = {
            "attr": lambda: torch.randn(count, EDGE_WIDTH, dtype=dtype),
            "wide": lambda: torch.randn(count, WIDTH, dtype=dtype),
            "weight": lambda: torch.rand(count, dtype=dtype) + 0.5,
            "type": lambda: torch.randint(RELATIONS, (count,)),
        }
        return [makers[kind]() for kind in self.extra]

    def call(self, conv, x, graph, *extra, **options):
        if self.name == "GCN2Conv":
            return conv(x, x.to_dense().cos() if torch.is_tensor(x) else x, graph, *extra, **options)
        if self.name == "PointNetConv":
            pos = x.to_dense().cos() if torch.is_tensor(x) else tuple(side.cos() for side in x)
            return conv(x, pos, graph, *extra, **options)
        return conv(x, graph, *extra, **options)


gatv2 = Case("GATv2Conv", (4, 2, 2))
transformer = Case("TransformerConv", (4, 2, 2))
gine = Case("GINEConv", (mlp(4, 4),), {}, ("wide",))
graph_conv = Case("GraphConv", (4, 4))
gated = Case("ResGatedGraphConv", (4, 4))
cg = Case("CGConv", (4,))
edge_conv = Case("EdgeConv", (mlp(8, 4),))
nn_conv = Case("NNConv", (4, 4, mlp(3, 16)), {}, ("attr",))
pna = Case("PNAConv", PNA)
sg = Case("SGConv", (4, 4, 2))
appnp = Case("APPNP", (3, 0.2))
gcn2 = Case("GCN2Conv", (4, 0.2, 0.5, 2))
cheb = Case("ChebConv", (4, 4, 4))
rgcn = Case("RGCNConv", (4, 4, RELATIONS), {}, ("type",))
cf = Case("CFConv", (4, 4, 4, mlp(3, 4), 2.0), {}, ("weight", "attr"))
gen = Case("GENConv", (4, 4), {"norm": "layer"})
gated_graph = Case("GatedGraphConv", (4, 2))
point_net = Case("PointNetConv", (mlp(8, 4), nn.Linear(4, 4)))
lg = Case("LGConv", ())
SEVERAL = ["mean", "max", "std", "sum"]
several = Case("SAGEConv", (4, 4), {"aggr": SEVERAL})

PLAIN = [
    gatv2, transformer, gine, graph_conv, gated, cg, edge_conv, nn_conv, pna, sg, appnp, gcn2, cheb, rgcn, cf,
    gen, gated_graph, point_net, lg,
]  # fmt: skip
WITH_EDGE_DATA = [
    *(case.but("attr", edge_dim=3) for case in (gatv2, transformer, gine, gated, pna, gen)),
    cg.but("attr", dim=3),
    *(case.but("weight") for case in (graph_conv, sg, appnp, gcn2, cheb, gated_graph, lg)),
]
# With enough relations, most pairs of a node and a relation have no edge, which takes another route.
sparse_rgcn = rgcn.but(args=(4, 4, 20))
MAIN = [*PLAIN, *WITH_EDGE_DATA, sparse_rgcn, several]
ONE_NODE_SET = ("PNAConv", "SGConv", "APPNP", "GCN2Conv", "ChebConv", "CFConv", "GatedGraphConv", "LGConv")
