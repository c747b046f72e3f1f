"""`to_hetero` against sums written out by hand, and against PyG."""

import copy
import inspect
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import gnnkit as gk
from gnnkit import layers, models
from gnnkit.models import to_hetero
from tests.hetero import BUYS, FOLLOWS, shop

DATA = shop().with_reverses()
EVEN = shop(5, 5, 5, (4, 4, 4)).with_reverses()


class Net(nn.Module):
    def __init__(self, library=layers):
        super().__init__()
        self.encode = nn.Linear(2, 3)
        self.first = library.SAGEConv((-1, -1), 6)
        self.between = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.ReLU())
        self.convs = nn.ModuleList([library.GATConv(6, 3, heads=2, edge_dim=3, add_self_loops=False)])
        self.spare = nn.Linear(1, 1)

    def forward(self, x, edge_index, edge_attr):
        h = self.between(self.first(x, edge_index))
        left, right = (h + 2 * self.convs[0](h, edge_index, self.encode(edge_attr).tanh())).chunk(2, dim=1)
        return torch.cat([F.elu(left), 1 - right[:, :2]], dim=1)


class Pooling(nn.Module):
    def __init__(self, library=layers):
        super().__init__()
        self.conv = library.GraphConv((-1, -1), 4)
        self.pool, self.head = library.AttentionalAggregation(nn.Linear(4, 1)), nn.Linear(4, 2)

    def forward(self, x, edge_index, batch):
        return self.head(self.pool(self.conv(x, edge_index), batch))


class Dropping(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.scale = layers.SAGEConv(-1, 16), nn.Parameter(torch.tensor(2.0))

    def forward(self, x, graph, shift=None):
        h = F.dropout(self.conv(x, graph), 0.5, self.training) * self.scale
        return h / self.conv.out_channels if shift is None else h + shift


@pytest.mark.parametrize("form", ["graphs", "edge_index_dict"])
def test_relations_into_a_type_are_added_up(form):
    model, x = to_hetero(models.GraphSAGE(-1, 4, 1), DATA.metadata()), DATA.x_dict
    out, expected = model(x, getattr(DATA, form)), {}
    for key, graph in DATA.graphs.items():
        part = model.convs[0][key](x[key[0]] if key[0] == key[2] else (x[key[0]], x[key[2]]), graph)
        expected[key[2]] = expected.get(key[2], 0) + part
    assert_close(out, expected)


def test_the_signature_mode_and_copies_follow_the_model():
    original = Dropping()
    model = to_hetero(original, DATA.metadata())
    assert list(inspect.signature(model.forward).parameters) == ["x", "graph", "shift"]
    assert (model(DATA.x_dict, DATA.graphs)["user"] == 0).any()
    out = model.eval()(graph=DATA.graphs, x=DATA.x_dict)
    assert (out["user"] != 0).all() and original.training and type(original.conv) is layers.SAGEConv
    assert_close(model(DATA.x_dict, DATA.graphs, {"shop": 1.0}), {"shop": out["shop"] * 16 + 1})
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(other(DATA.x_dict, DATA.graphs), out)
        assert other.double().scale.dtype != model.scale.dtype


STACKS = {
    "sage": lambda: models.GraphSAGE(
        -1, 4, 2, 2, dropout=0.2, norm="batch_norm", jk="cat", input_dropout=0.1
    ),
    "gat": lambda: models.GAT(-1, 4, 2, 2, heads=2, edge_dim=2),
    "gin": lambda: models.GIN(-1, 4, 2, 2, norm="batch_norm"),
    "transformer": lambda: models.GraphTransformer(-1, 4, 2, 2, norm="batch_norm", residual_blocks=True),
}


@pytest.mark.parametrize("name", STACKS)
@pytest.mark.filterwarnings("error")
def test_stacks_train_on_awkward_graphs_and_are_saved_whole(name, tmp_path):
    model = to_hetero(STACKS[name](), EVEN.metadata(), "mean")
    for sizes in [(4, 1, 0), (5, 5, 5)]:
        data = shop(*sizes, (4, 4, 4)).with_reverses()
        given = {"edge_attr": data.edge_attr_dict} if name == "gat" else {}
        out = model(data.x_dict, data.graphs, **given)
        assert {kind: len(h) for kind, h in out.items()} == data.num_nodes_dict
        sum(h.square().sum() for h in out.values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())
    gk.save(model.eval(), tmp_path / "model")
    assert_close(
        gk.load(tmp_path / "model")(data.x_dict, data.graphs, **given),
        model(data.x_dict, data.graphs, **given),
    )


def test_a_users_model_is_saved_as_weights(tmp_path):
    model, inputs = to_hetero(Net(), DATA.metadata()).eval(), (DATA.x_dict, DATA.graphs, DATA.edge_attr_dict)
    out = model(*inputs)
    gk.save(model, tmp_path / "model")
    assert_close(gk.load(tmp_path / "model", model=to_hetero(Net(), DATA.metadata()))(*inputs), out)
    with pytest.raises(gk.InputError, match="only the weights"):
        gk.load(tmp_path / "model")


@pytest.mark.parametrize("norm", [None, "graph_norm"])
def test_a_graph_predictor_gives_each_graph_what_it_gets_alone(norm):
    batch = gk.Batch([shop(widths=(4, 4, 4), shops=n, seed=n) for n in (3, 2, 0)]).with_reverses()
    model = to_hetero(models.GraphPredictor(models.GIN(4, 4, 2, norm=norm), 2), batch.metadata()).eval()
    alone = [model(part.x_dict, part.graphs, part.batch_dict) for part in (batch[[i]] for i in range(3))]
    assert_close(model(batch.x_dict, batch.graphs, batch.batch_dict), torch.cat(alone), atol=1e-4, rtol=1e-4)


def test_a_type_that_hears_nothing_is_left_out_or_refused():
    data = shop()
    out = to_hetero(models.GraphSAGE(-1, 4, 1), data.metadata())(data.x_dict, data.graphs)
    assert set(out) == {"user", "item"}
    with pytest.raises(gk.InputError, match=r"features for 'shop'.*with_reverses"):
        to_hetero(models.GraphSAGE(-1, 4, 2), data.metadata())


@pytest.mark.parametrize("name", ["GAT", "RGCN", "GraphTransformer"])
def test_types_may_differ_in_width(name, tmp_path):
    model = to_hetero(getattr(models, name)((-1, -1), 4, 2), DATA.metadata())
    out = model(DATA.x_dict, DATA.edge_index_dict)
    gk.save(model, tmp_path / "model")
    assert_close(gk.load(tmp_path / "model")(DATA.x_dict, DATA.graphs), out)


@pytest.mark.parametrize(("name", "mend"), [("GAT", r"in_channels=\(-1, -1\)"), ("GIN", "a linear layer")])
def test_a_layer_that_needs_one_width_says_what_to_do(name, mend):
    with pytest.raises(gk.InputError, match=mend):
        to_hetero(getattr(models, name)(-1, 4, 2), DATA.metadata())(DATA.x_dict, DATA.graphs)


class Gathering(nn.Module):
    def forward(self, x, edge_index):
        return x[edge_index[0]]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (layers.SAGEConv(2, 2), {}, "HeteroConv"),
        (models.SGC(2, 2), {}, "one node set"),
        (nn.ModuleList([layers.TopKPooling(2)]), {}, "0 is a TopKPooling"),
        (Gathering(), {}, "outside a layer"),
        (Net, {}, "expected an instance"),
        (Dropping(), {"aggr": "cat"}, "aggr"),
        (Dropping(), {"input_map": {"e": "edge"}}, "input_map"),
        (Dropping(), {"metadata": DATA}, r"data.metadata\(\)"),
        (Dropping(), {"metadata": (["user"], [BUYS])}, "both ends"),
        (Dropping(), {"metadata": (["a"], [("a", "r 1", "a"), ("a", "r-1", "a")])}, "share a state_dict key"),
    ],
)
def test_what_cannot_be_converted_is_refused(model, options, message):
    with pytest.raises(gk.InputError, match=message):
        to_hetero(model, **{"metadata": DATA.metadata(), **options})


def test_bad_inputs_are_named():
    model = to_hetero(Dropping(), DATA.metadata())
    for x, graphs, message in [
        (DATA["user"].x, DATA.graphs, "x is .* expected a dict by node type"),
        (DATA.x_dict, {**DATA.graphs, ("a", "b", "c"): None}, "add it to the metadata"),
        ({"user": DATA["user"].x}, DATA.graphs, "features for 'item'"),
        (DATA.x_dict, {BUYS: DATA.graphs[FOLLOWS]}, "pair of node counts"),
    ]:
        with pytest.raises(gk.InputError, match=message):
            model(x, graphs)


def test_a_type_may_have_the_name_of_a_method():
    key = ("items", "a.b", "items")
    model = to_hetero(Net(), (["items"], [key]))
    out = model({"items": DATA["user"].x}, {key: DATA.graphs[FOLLOWS]}, {key: DATA[FOLLOWS].edge_attr})
    assert out["items"].shape == (7, 5) and "between.0.<items>.weight" in model.state_dict()


def assert_same_as_pyg(ours, theirs, data, inputs, aggr="sum"):
    theirs = pytest.importorskip("torch_geometric.nn").to_hetero(theirs, data.metadata(), aggr).eval()
    expected = theirs(*inputs)
    ours = to_hetero(ours, data.metadata(), aggr).eval()
    ours.load_state_dict(theirs.state_dict())
    assert_close(ours(*inputs), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parity
@pytest.mark.parametrize("aggr", ["sum", "mean", "max", "min", "mul"])
def test_pygs_checkpoint_gives_pygs_values(aggr):
    pyg = pytest.importorskip("torch_geometric.nn")
    inputs = DATA.x_dict, DATA.edge_index_dict, DATA.edge_attr_dict
    for library in (layers, pyg):
        assert_same_as_pyg(Net(library), Net(pyg), DATA, inputs, aggr)
    batch = gk.Batch([shop(seed=n).with_reverses() for n in range(3)])
    inputs = batch.x_dict, batch.edge_index_dict, batch.batch_dict
    assert_same_as_pyg(Pooling(), Pooling(pyg), batch, inputs, aggr)


@pytest.mark.parity
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GraphSAGE", {"norm": "batch_norm", "jk": "cat"}),
        ("GAT", {"heads": 2, "add_self_loops": False}),
        ("GIN", {"act": "prelu"}),
    ],
)
def test_stacks_match_pygs(name, options):
    pyg = pytest.importorskip("torch_geometric.nn")
    ours, theirs = (getattr(library, name)(4, 4, 2, 2, **options) for library in (models, pyg))
    assert_same_as_pyg(ours, theirs, EVEN, (EVEN.x_dict, EVEN.edge_index_dict))


@pytest.mark.parity
def test_pygs_layers_take_graphs_and_may_not_add_loops():
    pyg = pytest.importorskip("torch_geometric.nn")
    ours, theirs = (library.GAT((-1, -1), 4, 2, add_self_loops=False) for library in (models, pyg))
    assert_same_as_pyg(ours, theirs, DATA, (DATA.x_dict, DATA.edge_index_dict))
    model = to_hetero(pyg.GraphSAGE(-1, 4, 2), DATA.metadata())
    assert_close(model(DATA.x_dict, DATA.graphs), model(DATA.x_dict, DATA.edge_index_dict))
    with pytest.raises(gk.InputError, match="add_self_loops=False"):
        to_hetero(pyg.GAT((-1, -1), 4, 2), DATA.metadata())


class Holding(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)


@pytest.mark.parity
def test_pygs_own_to_hetero_refuses_every_layer_and_model():
    from tests.storage.examples import MODELS

    pyg = pytest.importorskip("torch_geometric.nn")
    kinds = [kind for name in layers.__all__ if isinstance(kind := getattr(layers, name), type)]
    by_node = (layers.Dropout, layers.GraphNorm, layers.JumpingKnowledge)
    assert [kind for kind in kinds if not issubclass(kind, (layers.Guarded, *by_node))] == []
    whole = [make() for name, make in MODELS.items() if name != "MLP"]
    for model in [*whole, *map(Holding, [*whole, layers.SAGEConv(4, 4), Holding(layers.GATConv(4, 4))])]:
        for convert, extra in ((pyg.to_hetero, ()), (pyg.to_hetero_with_bases, (2,))):
            with pytest.raises(gk.InputError, match=r"gnnkit\.models\.to_hetero"):
                convert(model, EVEN.metadata(), *extra)


@pytest.mark.parametrize("in_channels", [-1, (-1, -1)], ids=str)
def test_rgcn_reads_edge_features_between_two_node_types(in_channels):
    buys, edge_index = ("user", "buys", "item"), torch.tensor([[0, 1, 1], [0, 0, 2]])
    x, edge_attr = {"user": torch.randn(2, 5), "item": torch.randn(3, 7)}, torch.randn(3, 2)
    model = models.to_hetero(models.RGCN(in_channels, 4, 1, edge_dim=2), (list(x), [buys]))
    out = model(x, {buys: edge_index}, edge_attr={buys: edge_attr})["item"]

    conv, src = model.convs[0][buys], edge_index[0]
    term, share = conv.edge_term, torch.tensor([[0.5, 0.5, 0], [0, 0, 0], [0, 0, 1]])
    messages = (term.lin_src(x["user"])[src] + term.lin_edge(edge_attr)).relu()
    plain = share @ x["user"][src] @ conv.weight[0] + x["item"] @ conv.root + conv.bias
    torch.testing.assert_close(out, plain + term.lin_out(share @ messages))
