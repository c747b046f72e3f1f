"""The table of convolutions against PyG: its weights loaded, its outputs and gradients expected."""

import types

import pytest
import torch
from torch import nn

import gnnkit as gk
from gnnkit import layers
from tests.layers import cases
from tests.layers.cases import MAIN, NO_LOOPS, PLAIN, REVERSED, mlp
from tests.support import edges

pytestmark = pytest.mark.parity
pyg = pytest.importorskip("torch_geometric.nn")
PYG = types.SimpleNamespace(**vars(pyg), CFConv=pyg.models.schnet.CFConv)

OPTIONS = [
    *(case.but(**REVERSED) for case in MAIN if case.name != "CFConv"),
    *(case.but(aggr="mean") for case in PLAIN if case.name not in ("PNAConv", "ChebConv", "CFConv")),
    cases.gatv2.but(concat=False, residual=True, negative_slope=0.7),
    cases.gatv2.but(share_weights=True, bias=False, **NO_LOOPS),
    cases.gatv2.but("attr", edge_dim=3, fill_value=0.5),
    cases.gatv2.but(edge_dim=3),
    cases.transformer.but(beta=True),
    cases.transformer.but(beta=True, concat=False, bias=False),
    cases.transformer.but(root_weight=False),
    cases.transformer.but("attr", edge_dim=3, aggr="max"),
    cases.gine.but(eps=0.3, train_eps=True),
    cases.graph_conv.but("weight", aggr="max", bias=False),
    cases.gated.but(act=nn.Tanh(), root_weight=False, bias=False),
    cases.cg.but(batch_norm=True, bias=False),
    cases.edge_conv.but(args=(nn.Linear(8, 4, bias=False),)),
    cases.edge_conv.but(args=(mlp(8, 4, 4),)),
    cases.edge_conv.but(args=(nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4), nn.Tanh()),)),
    cases.edge_conv.but(args=(nn.Sequential(nn.Tanh(), nn.Linear(8, 4)),)),
    cases.nn_conv.but(root_weight=False, bias=False),
    cases.pna.but(towers=2, post_layers=2, train_norm=True),
    cases.pna.but("attr", edge_dim=3, towers=2, divide_input=True),
    cases.pna.but("attr", edge_dim=3, pre_layers=3, act="leaky_relu", act_kwargs={"negative_slope": 0.3}),
    cases.pna.but(args=(4, 4, ["std"], ["linear"], cases.DEGREES), pre_layers=2, act=nn.PReLU()),
    cases.sg.but(args=(4, 2, 3)),
    cases.sg.but(args=(4, 2, 2), aggr="max"),
    cases.sg.but(args=(4, 2, 0)),
    cases.sg.but(bias=False, **NO_LOOPS),
    cases.appnp.but(**NO_LOOPS),
    cases.appnp.but(normalize=False),
    cases.appnp.but("weight", normalize=False),
    cases.gcn2.but(args=(4, 0.2)),
    cases.gcn2.but(shared_weights=False, **NO_LOOPS),
    cases.gcn2.but("weight", normalize=False),
    cases.gen.but(t=0.3, learn_t=True, msg_norm=True, learn_msg_scale=True, norm="batch"),
    cases.gen.but(aggr="softmax_sg", t=2.0, norm=None, num_layers=3, expansion=1, bias=True),
    cases.gen.but("wide", aggr="power", p=2.5, num_layers=1),
    cases.gen.but(aggr="powermean", learn_p=True, eps=0.1),
    cases.gen.but(aggr="powermean"),
    cases.gen.but(args=(4, 3), aggr=["softmax", "add", "std"], norm="instance"),
    cases.gated_graph.but(args=(6, 3), bias=False),
    cases.point_net.but(args=(None, None), aggr=["max", "mean"], **NO_LOOPS),
    cases.lg.but("weight", normalize=False),
    cases.several.but(project=True, normalize=True, root_weight=False),
    cases.several.but(aggr="var"),
    cases.several.but(aggr=["std"]),
    cases.edge_conv.but(aggr=["max", "mean"]),
    cases.cheb.but(args=(4, 4, 1)),
    *(
        cases.cheb.but(*extra, normalization=kind, bias=False)
        for kind in ("rw", None)
        for extra in ((), ("weight",))
    ),
    *(
        case.but(**options)
        for case in (cases.rgcn, cases.sparse_rgcn)
        for options in (
            {"num_bases": 2},
            {"num_blocks": 2},
            {"aggr": "max"},
            {"root_weight": False, "bias": False},
        )
    ),
]
BIPARTITE = [
    cases.gatv2.but("attr", args=((4, 2), 2, 2), edge_dim=3, residual=True, **NO_LOOPS),
    cases.transformer.but(args=((4, 2), 2, 2), beta=True),
    cases.graph_conv.but("weight", args=((4, 2), 4)),
    cases.gated.but("attr", args=((4, 2), 4), edge_dim=3),
    cases.cg.but("attr", args=((4, 2),), dim=3),
    cases.nn_conv.but(args=((4, 2), 4, mlp(3, 16))),
    cases.rgcn.but(args=((4, 2), 4, 3)),
    cases.rgcn.but(args=((4, 2), 4, 20)),
    cases.gatv2.but(share_weights=True, **NO_LOOPS),
    cases.gine,
    cases.edge_conv,
    cases.gen.but("attr", args=((4, 2), 3), edge_dim=3, msg_norm=True),
    cases.point_net.but(**NO_LOOPS),
    cases.several.but(args=((4, 2), 4)),
]


@pytest.fixture(autouse=True)
def _float64():
    """Some of PyG's layers start their sums from zeros of the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def random(*shape):
    return torch.randn(shape, requires_grad=True)


def leaves(value):
    if isinstance(value, (dict, list, tuple)):
        return [
            leaf for part in (value.values() if isinstance(value, dict) else value) for leaf in leaves(part)
        ]
    return [value] if torch.is_tensor(value) and value.requires_grad else []


def assert_same(ours, theirs, run, inputs):
    """`run` gives the same results, gradients and buffers for both, once they share weights."""
    ours, theirs = ours.double(), theirs.double()
    for parameter in theirs.parameters():
        nn.init.normal_(parameter, std=0.5)
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())
    results = []
    for conv in (ours, theirs):
        result = run(conv)
        loss = sum((out * torch.arange(out.numel()).cos().view(out.shape)).sum() for out in leaves(result))
        wanted = leaves(inputs) + [p for _, p in sorted(conv.named_parameters()) if p.requires_grad]
        results.append((result, torch.autograd.grad(loss, wanted, materialize_grads=True), conv.state_dict()))
    torch.testing.assert_close(*results, rtol=1e-8, atol=1e-8)


def compare(case, x, edge_index, graph=None, **call):
    if case.name in ("SGConv", "APPNP", "GCN2Conv") and case.extra:
        # PyG gives a gradient to the weights of repeated self-loops that it has discarded.
        is_loop = edge_index[0] == edge_index[1]
        repeats = is_loop & (edge_index[0, :, None] == edge_index[0]).logical_and(is_loop).tril(-1).any(1)
        edge_index = edge_index[:, ~repeats]
    extra = case.edge_data(edge_index.shape[1], torch.float64)
    # Without a loop a degree can be 0, where the gradient of PyG's normalisation is NaN.
    is_fixed = case.name == "ChebConv" and case.options.get("normalization", "sym") is not None
    is_fixed = is_fixed or (case.name == "LGConv" and case.options.get("normalize", True))
    extra = [data.requires_grad_(data.is_floating_point() and not is_fixed) for data in extra]
    ours = case.build()

    def run(conv):
        return case.call(conv, x, graph if graph and conv is ours else edge_index, *extra, **call)

    assert_same(ours, case.build(PYG), run, [x, extra, call])


@pytest.mark.usefixtures("numba_only")
@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("case", MAIN, ids=str)
def test_on_the_kernels(case, order):
    edge_index, (nodes, _) = edges("ragged", order)
    compare(case, random(nodes, 4), edge_index)


@pytest.mark.parametrize("case", MAIN, ids=str)
def test_without_edges(case):
    edge_index, (nodes, _) = edges("empty")
    compare(case, random(nodes, 4), edge_index)


@pytest.mark.filterwarnings("ignore:input's size at dim=0")  # of PyG's instance norm
@pytest.mark.parametrize("case", OPTIONS, ids=str)
def test_options(case):
    edge_index, (nodes, _) = edges("ragged", "shuffled")
    compare(case, random(nodes, 4), edge_index)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("case", BIPARTITE, ids=str)
def test_bipartite(case, order):
    edge_index, sizes = edges("bipartite", order)
    x = random(sizes[0], 4), random(sizes[1], 2 if isinstance(case.args[0], tuple) else 4)
    compare(case, x, edge_index, gk.Graph(edge_index, sizes) if order == "sorted" else None)


@pytest.mark.parametrize("case", [cases.gine, cases.graph_conv, cases.nn_conv, cases.gen], ids=str)
def test_bipartite_without_destination_features(case):
    edge_index, sizes = edges("bipartite", "shuffled")
    compare(case, (random(sizes[0], 4), None), edge_index, size=sizes)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize(
    "case", [case for case in MAIN if case.name in ("GATv2Conv", "TransformerConv")], ids=str
)
def test_returned_attention_weights(case, order):
    compare(case, random(10, 4), edges("ragged", order)[0], return_attention_weights=True)


@pytest.mark.parametrize(
    "case",
    [cases.graph_conv, cases.sg, cases.appnp, cases.cheb.but("weight"), cases.lg, cases.several],
    ids=str,
)
def test_leading_batch_axes(case):
    compare(case, random(10, 10, 4), edges("ragged")[0])


@pytest.mark.parametrize("normalization", ["sym", "rw", None])
def test_cheb_with_a_given_lambda_max(normalization):
    case, edge_index = cases.cheb.but(normalization=normalization), edges("ragged", "shuffled")[0]
    compare(case, random(10, 4), edge_index, lambda_max=3.0)
    batch, largest = torch.arange(10) // 4, torch.tensor([1.5, 2, 7], requires_grad=True)
    compare(case, random(10, 4), edge_index, batch=batch, lambda_max=largest)


@pytest.mark.parametrize("normalization", ["sym", "rw"])
def test_cheb_gradients_of_edge_weights(normalization):
    ring = torch.stack([torch.arange(10), torch.arange(10).roll(1)])  # so that no degree is 0
    edge_index = torch.cat([edges("ragged", "shuffled")[0], ring], 1)
    case, x, weight = cases.cheb.but(normalization=normalization), random(10, 4), torch.rand(64) + 0.5
    assert_same(
        case.build(), case.build(PYG), lambda conv: conv(x, edge_index, weight), [weight.requires_grad_()]
    )


@pytest.mark.parametrize("relations", [3, 20])
@pytest.mark.parametrize("options", [{}, {"num_bases": 2, "aggr": "sum"}], ids=str)
def test_rgcn_without_features(options, relations):
    case, edge_index = cases.rgcn.but(args=(10, 4, relations), **options), edges("ragged", "shuffled")[0]
    for x in (None, torch.randint(10, (12,)), (None, torch.randint(10, (11,)))):
        compare(case, x, edge_index)


def test_pna_starts_from_the_same_average_degrees():
    ours, theirs = (cases.pna.build(library).aggr_module.state_dict() for library in (layers, PYG))
    torch.testing.assert_close(dict(ours), dict(theirs), rtol=1e-6, atol=0)


@pytest.mark.parametrize("case", MAIN, ids=str)
def test_initial_weights_have_pygs_spread(case):
    """Each parameter's largest draw is near the same bound."""
    bounds = []
    for library in (layers, PYG):
        conv, largest = case.build(library), {}
        for _ in range(20):
            conv.reset_parameters()
            for name, parameter in conv.named_parameters():
                largest[name] = max(largest.get(name, 0.0), parameter.abs().max().item())
        bounds.append(largest)
    own = [
        {name: bound for name, bound in found.items() if "nn." not in name.replace("rnn.", "")}
        for found in bounds
    ]
    torch.testing.assert_close(*own, rtol=0.12, atol=0)


@pytest.mark.filterwarnings("ignore:There exist node types")
@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("aggr", ["sum", "mean", "max", "min", "cat", None])
def test_hetero(aggr, order, numba_only):
    follows, buys, rates, sold = (
        ("a", "to", "a"),
        ("a", "buys", "b.c"),
        ("a", "rates", "b.c"),
        ("b.c", "by", "a"),
    )
    convs = {
        follows: cases.Case("GCNConv", (4, 4)),
        buys: cases.graph_conv,
        rates: cases.gatv2.but(edge_dim=3, **NO_LOOPS),
        sold: cases.transformer,
        ("b.c", "absent", "b.c"): cases.graph_conv,
    }
    x, graphs = {"a": random(6, 4), "b.c": random(10, 4)}, {}
    for relation in (follows, buys, rates, sold):
        sources, targets = len(x[relation[0]]), len(x[relation[2]])
        dst = torch.arange(3 * targets) // 3  # no node is left out, which is where max and min differ
        graphs[relation] = torch.stack([torch.randint(sources, dst.shape), dst])
        if order == "shuffled":
            graphs[relation] = graphs[relation][:, torch.randperm(len(dst))]
    named = {"edge_weight_dict": {buys: random(30)}, "edge_attr_dict": {rates: random(30, 3)}}
    ours, theirs = (
        library.HeteroConv({relation: case.build(library) for relation, case in convs.items()}, aggr)
        for library in (layers, PYG)
    )
    assert_same(ours, theirs, lambda conv: conv(x, graphs, **named), [x, named])
