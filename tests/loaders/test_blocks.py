"""With a fan-out of -1, every layer and model gives its full-graph outputs and gradients."""

import pickle

import pytest
import torch

import gnnkit as gk
from gnnkit import layers, models
from gnnkit.loaders import GraphStore, LinkNeighborLoader, NeighborLoader
from gnnkit.training import infer
from tests.layers.cases import MAIN, NO_LOOPS, REVERSED, Case, mlp

from .support import NODES, awkward, only

SEEDS = [5, NODES - 1, 2, 9, 2, 17]
gcn, gat = Case("GCNConv", (4, 3)), Case("GATConv", (4, 2, 2))
GCNS = [gcn, gcn.but(improved=True), gcn.but(**NO_LOOPS), gcn.but(normalize=False), gcn.but(aggr="max")]
LAYERS = [
    *(case for case in MAIN if case.name != "ChebConv"),
    *GCNS,
    *(case.but("weight") for case in GCNS),
    gat,
    gat.but("attr", edge_dim=3, residual=True),
    Case("SAGEConv", (4, 3)),
    Case("SAGEConv", (4, 3), {"aggr": "max", "project": True}),
    Case("GINConv", (mlp(4, 3),), {"train_eps": True}),
]
MODELS = {
    "gcn": (lambda: models.GCN(4, 6, 2, 3), {}),
    "weighted gcn": (lambda: models.GCN(4, 6, 3, 3, jk="cat", norm="batch_norm"), {"edge_weight": "weight"}),
    "sage": (lambda: models.GraphSAGE(4, 6, 2, norm="layer_norm", norm_kwargs={"mode": "node"}), {}),
    "gin": (lambda: models.GIN(4, 6, 2, 3, dropout=0.5, jk="lstm"), {}),
    "gine": (lambda: models.GINE(4, 6, 2, 3, edge_dim=3), {"edge_attr": "attr"}),
    "gat": (lambda: models.GAT(4, 6, 2, 3, heads=2, edge_dim=3), {"edge_attr": "attr"}),
    "transformer": (lambda: models.GraphTransformer(4, 6, 2, 3, residual_blocks=True, jk="max"), {}),
    "gcnii": (lambda: models.GCNII(4, 6, 3, 3), {"edge_weight": "weight"}),
    "sgc": (lambda: models.SGC(4, 3, 2), {"edge_weight": "weight"}),
}


def with_gradients(out, *inputs):
    return out, torch.autograd.grad(out.sin().sum(), inputs, materialize_grads=True)


@pytest.mark.parametrize("case", LAYERS, ids=str)
def test_a_layer_is_exact_on_a_block_and_on_a_subgraph(case):
    data, conv = awkward(), case.build().double()
    extra = dict(zip(case.extra, case.edge_data(data.graph.num_edges, torch.float64), strict=True))
    data = gk.Data(data.graph, {"x": data.x.requires_grad_()}, extra)
    inputs, hops = (data.x, *conv.parameters()), getattr(conv, "K", 1)
    expected = with_gradients(case.call(conv, data.x, data.graph, *extra.values())[SEEDS], *inputs)
    merged = only(NeighborLoader(data, SEEDS, [-1] * hops)).subgraph()
    out = case.call(conv, merged.x, merged.graph, *merged.edges.values())[: len(SEEDS)]
    torch.testing.assert_close(with_gradients(out, *inputs), expected)
    sample = only(NeighborLoader(data, SEEDS, [-1]))
    arguments = conv, sample.x, sample.blocks[0], *(rows[0] for rows in sample.edges.values())
    if hops > 1:
        with pytest.raises(gk.InputError, match="takes several hops"):
            case.call(*arguments)
    else:
        torch.testing.assert_close(with_gradients(case.call(*arguments), *inputs), expected)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_exact_on_blocks_and_layer_by_layer(name, sparse):
    data, model, fields = awkward(), MODELS[name][0]().double().eval(), MODELS[name][1]
    whole = model(data.x, data.graph, **{key: data.edges[field] for key, field in fields.items()})
    data.x = data.x.to_sparse() if sparse else data.x
    sample = only(NeighborLoader(data, SEEDS, [-1] * model._depth))
    out = model(sample.x, sample.blocks, **{key: sample.edges[field] for key, field in fields.items()})
    parameters = list(model.parameters())
    torch.testing.assert_close(with_gradients(out, *parameters), with_gradients(whole[SEEDS], *parameters))
    torch.testing.assert_close(infer(model.train(), data, batch_size=7, **fields), whole)
    assert model.training


def test_a_users_layers_run_layer_by_layer_from_a_store(tmp_path):
    data, first, second = awkward(), layers.GCNConv(4, 5).double(), layers.GATConv(5, 2).double()
    store = GraphStore.create(tmp_path / "store", data)
    out = infer([lambda x, block: first(x, block).relu(), second], store, batch_size=9, prepare=torch.sin)
    torch.testing.assert_close(out, second(first(data.x.sin(), data.graph).relu(), data.graph))
    no_hops = models.SGC(4, 3, 0).double()
    torch.testing.assert_close(infer(no_hops, store, batch_size=9), no_hops(data.x, data.graph))


def test_degrees_are_the_same_however_the_edges_are_cut_into_chunks(monkeypatch):
    monkeypatch.setattr("gnnkit.loaders._source._CHUNK", 3)
    data, model = awkward(), models.GCN(4, 3, 1).double()
    torch.testing.assert_close(
        infer(model, data, edge_weight="weight"), model(data.x, data.graph, data.weight)
    )


def test_edited_weights_reach_the_next_pass():
    data, model = awkward(), models.GCN(4, 3, 1).double()
    loader = NeighborLoader(data, None, [-1])
    for _ in range(2):
        sample = only(loader)
        out = model(sample.x, sample.blocks, sample.edges["weight"])
        torch.testing.assert_close(out, model(data.x, data.graph, data.weight))
        data.weight.numpy()[::2] = 3


def test_weights_of_a_dtype_that_no_kernel_reads():
    data, model = awkward(), models.GCN(4, 3, 1).double()
    data.weight = data.weight > 0.8
    sample = only(NeighborLoader(data, SEEDS, [-1]))
    out = model(sample.x, sample.blocks, [sample.edges["weight"][0].double()])
    torch.testing.assert_close(out, model(data.x, data.graph, data.weight.double())[SEEDS])


def test_weights_may_change_within_a_pass_and_look_like_another_field():
    data, model = awkward(), models.GCN(4, 3, 1).double()
    data.weight[data.graph.edge_index[1] < 3] = 1
    data.edges["valid"] = torch.ones(data.graph.num_edges, dtype=torch.bool)
    for sample in NeighborLoader(data, [0, 1, 5], [-1], 1):
        expected, merged = model(data.x, data.graph, data.weight)[sample.seed_ids], sample.subgraph()
        torch.testing.assert_close(model(sample.x, sample.blocks, sample.edges["weight"]), expected)
        torch.testing.assert_close(model(merged.x, merged.graph, merged.weight)[:1], expected)
        data.weight[data.graph.edge_index[1] >= 3] *= 2


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.int64, torch.uint8], ids=str)
@pytest.mark.parametrize("way", ["numpy", "data", "inference mode"])
@pytest.mark.parametrize("compared", [0, NODES], ids=["small share", "large share"])
def test_an_edit_that_a_tensor_does_not_record_reaches_the_next_sample(way, dtype, compared, monkeypatch):
    monkeypatch.setattr("gnnkit.loaders._source._COMPARED", compared, raising=False)
    data, model = awkward(), models.GCN(4, 3, 2).double()
    with torch.inference_mode(way == "inference mode"):
        data.weight = torch.randint(1, 4, (data.graph.num_edges, 2)).to(dtype)[:, 0]
        edited = {"numpy": data.weight.numpy(), "data": data.weight.data}.get(way, data.weight)
        for sample in NeighborLoader(data, None, [-1, -1], 8):
            out = model(sample.x, sample.blocks, [rows.double() for rows in sample.edges["weight"]])
            expected = model(data.x, data.graph, data.weight.to(torch.float64, copy=True))
            torch.testing.assert_close(out, expected[sample.seed_ids])
            edited[::2] += 3


@pytest.mark.parametrize("options", [{}, NO_LOOPS], ids=str)
def test_a_sampled_gcn_is_unbiased(options):
    data, conv = awkward(), layers.GCNConv(4, 3, **options).double()
    pairs = data.graph.edge_index
    data = gk.Data(gk.Graph(pairs[:, pairs[0] != pairs[1]], NODES), {"x": data.x.abs()})
    outs = torch.stack([conv(s.x, s.blocks[0])[0] for s in NeighborLoader(data, [5] * 300, [4], 1)])
    expected, error = conv(data.x, data.graph)[5], outs.std(0) / 300**0.5
    assert ((outs.mean(0) - expected).abs() < 4 * error).all() and error.norm() < expected.norm() / 20


SUMS = [
    Case("GINConv", (mlp(4, 3),)),
    Case("SAGEConv", (4, 3), {"aggr": "sum"}),
    gcn.but(normalize=False),
    gcn.but("weight", normalize=False),
    *(
        case
        for case in MAIN
        if case.name in ("GINEConv", "GraphConv", "ResGatedGraphConv", "CGConv", "CFConv", "SAGEConv")
    ),
    *(case.but(aggr="sum") for case in MAIN if case.name in ("EdgeConv", "NNConv", "RGCNConv", "GENConv")),
    Case("PNAConv", (4, 3, ["sum", "mean"], ["amplification", "linear"], torch.tensor([0, 3, 2, 1]))),
]


@pytest.mark.parametrize("case", SUMS, ids=str)
def test_a_sum_over_some_of_many_equal_edges_is_that_over_all(case):
    pairs = torch.tensor([[1, 2, 0], [0, 1, 2]]).repeat_interleave(torch.tensor([9, 2, 5]), 1)
    extra = {k: v[pairs[1]] for k, v in zip(case.extra, case.edge_data(3, torch.float64), strict=True)}
    data, conv = gk.Data(gk.Graph(pairs, 4), {"x": torch.randn(4, 4).double()}, extra), case.build().double()
    expected = case.call(conv, data.x, data.graph, *extra.values())
    fresh = only(NeighborLoader(data, None, [3]))
    for sample in (pickle.loads(pickle.dumps(fresh)), fresh):
        merged, rows = sample.subgraph(), (rows[0] for rows in sample.edges.values())
        torch.testing.assert_close(case.call(conv, sample.x, sample.blocks[0], *rows), expected)
        torch.testing.assert_close(case.call(conv, merged.x, merged.graph, *merged.edges.values()), expected)


def test_a_sum_is_not_scaled_up_for_hidden_edges_or_with_weights_made_on_the_sample():
    pairs = torch.tensor([[1, 2], [0, 0]]).repeat_interleave(6, 1)
    data, conv = gk.Data(gk.Graph(pairs, 3), {"x": torch.randn(3, 4)}), layers.GraphConv(4, 3)
    sample = only(LinkNeighborLoader(data, pairs[:, :1], [2], negatives=0))
    torch.testing.assert_close(conv(sample.x, sample.blocks[0]), conv(data.x, pairs[:, 6:])[:2])
    mean = conv(sample.x, sample.blocks[0], torch.full((2,), 0.5))
    torch.testing.assert_close(mean, conv(data.x, pairs[:, -1:])[:2])


def test_several_aggregates_of_a_weighted_sample_are_those_of_each_alone():
    data = awkward()
    sample = only(NeighborLoader(data, SEEDS, [2], weights="weight"))
    names, block = ["max", "sum", "std"], sample.blocks[0]
    parts = [layers.SAGEConv(4, 4, aggr)._aggregate(block, sample.x) for aggr in (names, *names)]
    torch.testing.assert_close(parts[0], torch.cat(parts[1:], 1))
    with pytest.raises(gk.InputError, match="add_self_loops=False"):
        layers.PointNetConv(aggr="sum")(None, sample.x, block)


def test_rescaled_sums_compile():
    data, conv = awkward(dtype=torch.float32), layers.GraphConv(4, 3)
    sample = only(LinkNeighborLoader(data, None, [2]))
    compiled = torch.compile(conv, backend="aot_eager", fullgraph=True)
    for weight in (None, sample.edges["weight"][0]):
        arguments = sample.x, sample.blocks[0], weight
        torch.testing.assert_close(compiled(*arguments), conv(*arguments))


def test_blocks_take_the_csr_route():
    data, model = awkward(dtype=torch.float32), models.GraphSAGE(4, 3, 2)
    sample = only(NeighborLoader(data, SEEDS, [3, 3]))
    with gk.explain() as plan:
        model(sample.x, sample.blocks)
    assert [step.route for step in plan.steps] == ["csr"] * 2


@pytest.mark.parametrize("name", ["GCN", "GCN with weights", "GCN drawn by weight", "GraphSAGE", "GAT"])
def test_a_model_on_blocks_compiles_whole_and_serves_every_sample(name):
    torch.compiler.reset()
    data, model = awkward(), getattr(models, name.split()[0])(4, 3, 2).double()
    compiled, parameters = torch.compile(model, backend="aot_eager", fullgraph=True), list(model.parameters())
    options = {"weights": "weight"} if "drawn" in name else {}
    loader = NeighborLoader(data, None, [3, 3], 20, seed=0, **options)
    first, second = loader
    for sample in (first, second, pickle.loads(pickle.dumps(first))):
        arguments = sample.x, sample.blocks, *([sample.edges["weight"]] if "with" in name else [])
        found, expected = (with_gradients(run(*arguments), *parameters) for run in (compiled, model))
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("case", [gcn.but("weight"), gat.but("attr", edge_dim=3)], ids=str)
def test_a_samples_self_loops_cause_no_recompilation(case):
    torch.compiler.reset()
    data, conv, graphs, loops = awkward(), case.build().double(), [], set()
    compiled = torch.compile(
        conv, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True, dynamic=True
    )
    for sample in NeighborLoader(data, None, [-1], 8):
        arguments = sample.x, sample.blocks[0], sample.edges[case.extra[0]][0]
        torch.testing.assert_close(compiled(*arguments), conv(*arguments))
        loops.add(bool(sample.blocks[0]._end.edges.num_loops))
    assert loops == {False, True} and len(graphs) == 1


def test_what_cannot_be_exact_is_refused(tmp_path):
    data = awkward(dtype=torch.float32)
    sample, conv = only(NeighborLoader(data, SEEDS, [2, 2])), layers.GCNConv(4, 3)
    x, blocks, block, weight = sample.x, sample.blocks, sample.blocks[0], sample.edges["weight"][0]
    for call, message in [
        (lambda: conv(x, blocks[1]), "Blocks go to the layers in order"),
        (lambda: conv(x, blocks), r"sample.subgraph\(\)"),
        (lambda: conv(x, block, 2 * weight), "not this block's rows of any edge field"),
        (lambda: conv(x, block, weight.clone().requires_grad_()), "cannot be learned"),
        (lambda: layers.SAGEConv(4, 3, **REVERSED)(x, block), "Reverse the whole graph first"),
        (lambda: layers.ChebConv(4, 3, 2)(x, sample.subgraph().graph), "Laplacian of the whole graph"),
        (lambda: models.GCN(4, 3, 3)(x, blocks), "takes 3 hops, but there are 2 blocks"),
        (lambda: models.GCN(4, 3, 2)(x, block), "pass all of sample.blocks"),
        (lambda: models.GCN(4, 3, 2)(x, blocks, weight), "a list with a tensor for each"),
        (lambda: models.GCN(4, 3, 2, norm="graph_norm")(x, blocks), "statistics over a whole graph"),
        (lambda: block.num_nodes, "a block has two node counts"),
        (lambda: gk.Data(block), "sampled block"),
        (lambda: gk.save(block, tmp_path / "block"), "cannot be saved alone"),
        (lambda: NeighborLoader(sample.subgraph()), "itself a sample"),
        (lambda: infer(torch.nn.Linear(4, 3), data), "pass a list of functions"),
        (lambda: infer([conv, torch.nn.ReLU()], data), "layer 1 is of type ReLU"),
        (lambda: infer([lambda x, block: x[:1]], data), "layer 0 gave"),
        (lambda: infer(models.GCN(4, 3, 2), data, edge_weight="cost"), "must name one of the edge fields"),
    ]:
        with pytest.raises(gk.InputError, match=message):
            call()


@pytest.mark.parametrize("fanout", [1, -1])
def test_a_nan_among_the_weights_is_named(fanout):
    weight = torch.tensor([1, torch.nan, 2])
    data = gk.Data(gk.Graph([[1, 2, 3], [0, 0, 0]], 4), {"x": torch.ones(4, 1)}, {"weight": weight})
    sample = only(NeighborLoader(data, fanout=[fanout]))
    with pytest.raises(gk.InputError, match=r"edges\['weight'\] has a NaN"):
        layers.GCNConv(1, 1)(sample.x, sample.blocks[0], sample.edges["weight"][0])


def unevenly_weighted(seed=0):
    generator = torch.Generator().manual_seed(seed)
    pairs = torch.stack([torch.arange(1, 13), torch.zeros(12, dtype=torch.int64)])
    weight = torch.rand(12, generator=generator, dtype=torch.float64) ** 4
    x = torch.cat([torch.ones(1), 1.1 - weight])[:, None]  # so a heavy edge is no typical one
    return gk.Data(gk.Graph(pairs, 13), {"x": x}, {"weight": weight})


@pytest.mark.parametrize("fanout", [1, 3, 11, 12, -1])
@pytest.mark.parametrize("layer", [layers.GraphConv, layers.GCNConv], ids=lambda layer: layer.__name__)
def test_a_weighted_sum_over_edges_drawn_by_weight_is_unbiased(layer, fanout):
    data, conv = unevenly_weighted(), layer(1, 1, bias=False).double()
    samples = NeighborLoader(data, [0] * 400, [fanout], 1, weights="weight", seed=0)
    outs = torch.cat([conv(s.x, s.blocks[0], s.edges["weight"][0]) for s in samples])
    expected = conv(data.x, data.graph, data.weight)[0]
    assert (outs.mean() - expected).abs() < 4 * outs.std() / 400**0.5 + 1e-4 * expected.abs()


@pytest.mark.parametrize("fanout", [[1], [3, 2], [40, -1]], ids=str)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("loader", [NeighborLoader, LinkNeighborLoader])
def test_edges_drawn_by_weight_stand_for_the_whole_weight_or_degree(loader, is_weighted, fanout):
    pairs, weight = torch.randint(50, (2, 3000)), torch.rand(3000) ** 4 + 1e-6
    data, conv = (
        gk.Data(gk.Graph(pairs, 50), {"x": torch.ones(50, 1)}, {"weight": weight}),
        layers.GraphConv(1, 1),
    )

    def sums(fanout):
        sample = next(iter(loader(data, fanout=fanout, batch_size=10, weights="weight", seed=0)))
        part, block = sample.subgraph(), sample.blocks[-1]
        on_part = conv(part.x, part.graph, part.weight if is_weighted else None)[: block.num_dst]
        on_block = conv(sample.x[: block.num_src], block, sample.edges["weight"][-1] if is_weighted else None)
        return torch.stack([on_part, on_block])

    torch.testing.assert_close(sums(fanout), sums([-1]), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("case", [*SUMS[:4], gcn], ids=str)
def test_equal_sampling_weights_count_as_uniform_draws_do(case):
    pairs = torch.tensor([[1], [0]]).repeat(1, 9)
    data = gk.Data(gk.Graph(pairs, 2), {"x": torch.randn(2, 4)}, {"weight": torch.ones(9)})
    sample, conv = only(NeighborLoader(data, [0], [3], weights="weight")), case.build()
    found = case.call(conv, sample.x, sample.blocks[0], *sample.edges["weight"][: len(case.extra)])
    torch.testing.assert_close(
        found,
        case.call(conv, data.x, data.graph, *[data.weight][: len(case.extra)])[:1],
        rtol=1e-3,
        atol=1e-3,
    )
