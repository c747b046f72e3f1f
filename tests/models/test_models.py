"""What the models do beyond PyG's, and what they refuse."""

import copy

import pytest
import torch
from torch import nn

import gnnkit as gk
from gnnkit import layers, models
from tests.support import edges, values

STACKS = [models.GCN, models.GraphSAGE, models.GIN, models.GAT, models.GraphTransformer]
every_stack = pytest.mark.parametrize("stack", STACKS)
BLOCKS = {"residual_blocks": True, "norm": "layer_norm", "norm_kwargs": {"mode": "node"}}


def problem():
    return values(10, 4), gk.Graph(edges("ragged", "shuffled")[0], 10)


def randomised(model):
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.5)
    return model


def layer_norm(x, norm):
    return nn.functional.layer_norm(x, [4], norm.weight, norm.bias)


@pytest.mark.parametrize("stack", [models.GraphSAGE, models.GAT])
@pytest.mark.parametrize("jk", [None, "cat"])
def test_residual_blocks_follow_their_formula(stack, jk):
    model, (x, graph) = randomised(stack(4, 4, 2, 3, 0.5, "gelu", jk=jk, **BLOCKS)).eval(), problem()
    gelu = nn.functional.gelu
    h, read = gelu(model.lin_in(x)), []
    for conv, norm, feed in zip(model.convs, model.norms, model.feed_forwards, strict=True):
        change = conv(layer_norm(h, norm), graph)
        h = h + (feed.lins[1](gelu(feed.lins[0](change))) if stack is models.GAT else feed(gelu(change)))
        read.append(layer_norm(h, model.norm_out))
    torch.testing.assert_close(model(x, graph), model.lin(torch.cat(read, 1) if jk else read[-1]))


def test_a_graph_transformer_joins_hidden_heads_and_averages_the_last():
    model, (x, graph) = models.GraphTransformer(4, 4, 2, 2, heads=2, beta=True, edge_dim=4), problem()
    first = layers.TransformerConv(4, 2, heads=2, beta=True, edge_dim=4)
    last = layers.TransformerConv(4, 2, heads=2, concat=False, beta=True, edge_dim=4)
    nn.ModuleList([first, last]).load_state_dict(model.convs.state_dict())
    edge = values(graph.num_edges, 4)
    expected = last(first(x, graph, edge).relu(), graph, edge)
    torch.testing.assert_close(model(x, graph, edge_attr=edge), expected)


@pytest.mark.parametrize("stack", [models.GAT, models.GraphTransformer])
def test_output_heads_and_attention_dropout_are_separate_choices(stack):
    model = stack(4, 8, 2, 3, 0.5, heads=4, output_heads=2, attention_dropout=0.0)
    assert [(conv.heads, conv.out_channels, conv.dropout) for conv in model.convs] == [(4, 2, 0), (2, 3, 0)]


@every_stack
@pytest.mark.parametrize("options", [{"norm": "batch_norm", "jk": "lstm"}, BLOCKS], ids=["plain", "blocks"])
def test_every_parameter_is_inferred_trained_and_reset(stack, options):
    model, (x, graph) = stack(-1, 4, 2, 3, **options), problem()
    model.reset_parameters()
    model(x, graph).square().sum().backward()
    assert [name for name, parameter in model.named_parameters() if parameter.grad is None] == []
    for parameter in model.parameters():
        nn.init.constant_(parameter, torch.nan)
    model.reset_parameters()
    assert model(x, graph).isfinite().all()


@pytest.mark.parametrize(
    ("stack", "options"),
    [
        *[(stack, {}) for stack in STACKS],
        (models.GIN, {"eps": 0.5, "train_eps": True, "norm": "layer_norm", "flow": "target_to_source"}),
        (models.GCN, BLOCKS),
    ],
)
def test_sparse_features_stay_sparse_and_give_the_dense_result(stack, options, monkeypatch):
    model, (x, graph) = stack(-1, 4, 2, **options), problem()
    x = x * (torch.rand(10, 4) < 0.4)
    monkeypatch.setattr(torch.Tensor, "to_dense", None)
    outs = [model(features, graph) for features in (x.to_sparse(), x)]
    torch.testing.assert_close(
        *[(out, *torch.autograd.grad(out.sin().sum(), model.parameters())) for out in outs]
    )


def test_gin_does_not_move_its_first_map_before_a_max():
    model, (x, graph) = models.GIN(4, 4, 1, aggr="max"), problem()
    torch.testing.assert_close(model(x.to_sparse(), graph), model(x, graph))


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("kind", ["mlp", "stack"])
def test_input_dropout_applies_in_training_only(kind, is_sparse):
    x, graph = problem()
    model = models.MLP([4, 4], input_dropout=1.0) if kind == "mlp" else models.GCN(4, 4, 1, input_dropout=1.0)
    rest, given = [] if kind == "mlp" else [graph], x.to_sparse() if is_sparse else x
    torch.testing.assert_close(model(given, *rest), model(0 * x, *rest))
    assert not torch.allclose(model.eval()(given, *rest), model(0 * x, *rest))


@pytest.mark.parametrize("norm", ["layer_norm", "graph_norm", layers.GraphNorm(4)], ids=str)
@pytest.mark.parametrize(
    ("stack", "blocks"), [(models.GraphSAGE, False), (models.GraphSAGE, True), (models.GIN, True)]
)
def test_norms_keep_the_graphs_of_a_batch_apart(stack, blocks, norm):
    model, (x, graph) = stack(4, 4, 2, norm=norm, residual_blocks=blocks), problem()
    pair, batch = torch.cat([graph.edge_index, graph.edge_index + 10], 1), torch.arange(20) // 10
    together = model(torch.cat([x, 5 * values(10, 4)]), pair, batch=batch)
    torch.testing.assert_close(together[:10], model(x, graph, batch=batch[:10]))


def test_a_norm_module_is_copied_for_each_place():
    norm = nn.LayerNorm(4)
    for model in (models.GCN(4, 4, 3, norm=norm), models.MLP([4, 4, 4, 4], norm=norm)):
        assert len({id(module.weight) for module in (norm, *model.norms)}) == 3


def test_layer_norm_of_a_constant_graph_has_finite_gradients():
    model, x = models.MLP([4, 4, 4], norm="layer_norm", bias=False), torch.zeros(3, 4, requires_grad=True)
    assert torch.autograd.grad(model(x).sum(), x)[0].isfinite().all()


@pytest.mark.parametrize(
    "options", [{"norm": "graph_norm", "jk": "lstm"}, {"norm": "layer_norm"}, {"norm": "batch_norm"}, BLOCKS]
)
def test_autocast_gives_its_dtype(options):
    model, (x, graph) = models.GraphSAGE(4, 4, 2, **options), problem()
    with torch.autocast("cpu", torch.bfloat16):
        out = model(x, graph)
    assert out.dtype == torch.bfloat16
    torch.testing.assert_close(out.float(), model(x, graph), atol=0.1, rtol=0)


def test_a_model_compiles_whole_and_survives_a_copy():
    model, (x, graph) = models.GIN(4, 4, 1, norm="layer_norm", jk="max"), problem()
    batch = {"batch": torch.arange(10) // 4, "batch_size": 3}
    torch.compiler.reset()
    compiled = torch.compile(copy.deepcopy(model), fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(x, graph.edge_index, **batch), model(x, graph, **batch))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"in_channels": 0}, "in_channels is 0"),
        ({"in_channels": (4, 4, 4)}, r"in_channels is \(4, 4, 4\); expected one width"),
        ({"hidden_channels": -1}, "hidden_channels is -1"),
        ({"num_layers": 0}, "num_layers is 0"),
        ({"out_channels": 0}, "out_channels is 0"),
        ({"dropout": 2}, "^dropout is 2"),
        ({"input_dropout": 2}, "input_dropout is 2"),
        ({"attention_dropout": 2}, "attention_dropout is 2"),
        ({"act": "softmax"}, "act is 'softmax'; expected one of relu"),
        ({"act": nn.ReLU}, "a module instance"),
        ({"act": None, "act_kwargs": {"inplace": True}}, "leave act_kwargs out"),
        ({"norm": "instance_norm", "num_layers": 1}, "norm is 'instance_norm'; expected batch_norm"),
        ({"norm": nn.LayerNorm}, "a module instance"),
        ({"norm_kwargs": {"eps": 1}}, "leave norm_kwargs out"),
        ({"norm": "layer_norm", "norm_kwargs": {"mode": "edge"}}, "mode is 'edge'"),
        ({"jk": "sum"}, "jk is 'sum'; expected one of last"),
        ({"residual_blocks": True, "act_first": True}, "act_first is True"),
        ({"heads": 3}, "hidden_channels is 4; 3 heads cannot share it"),
        ({"heads": 0}, "heads is 0"),
        ({"output_heads": 1}, "there is no output layer"),
        ({"output_heads": 0, "out_channels": 2}, "output_heads is 0"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        models.GAT(**{"in_channels": 4, "hidden_channels": 4, "num_layers": 2, **options})


@every_stack
def test_an_unknown_option_raises(stack):
    with pytest.raises(TypeError, match="decomposed_layers"):
        stack(4, 4, 2, decomposed_layers=2)


X, EDGE, ONE = torch.ones(4, 4), torch.tensor([[0], [1]]), torch.ones(1, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.GCN(4, 4, 1)(X, EDGE, edge_attr=ONE), "does not use edge_attr; it takes edge_weight"),
        (lambda: models.GAT(4, 4, 1, edge_dim=1)(X, EDGE, ONE), "not use edge_weight; it takes edge_attr"),
        (lambda: models.GAT(4, 4, 1)(X, EDGE, edge_attr=ONE), "edge_dim"),
        (lambda: models.GraphSAGE(4, 4, 1)(X, EDGE, ONE), "does not use edge_weight; leave it out"),
        (lambda: models.GIN(4, 4, 1)(X, EDGE, edge_attr=ONE), "does not use edge_attr; leave it out"),
        (lambda: models.GraphSAGE(4, 4, 1)((X, X), EDGE), "x is of type tuple"),
        (lambda: models.GraphSAGE(4, 4, 1)(X[0], EDGE), r"x has shape \[4\]"),
        (lambda: models.GraphSAGE(4, 4, 1)(X, gk.Graph(EDGE, (4, 4))), "needs one node set"),
        (lambda: models.MLP([4, 4, 4])(X.expand(2, 4, 4)), r"batch_norm takes \[N, F\]"),
        (lambda: models.MLP([4, 4, 4], norm="layer")(X.expand(2, 4, 4)), r"mode='graph' takes \[N, F\]"),
        (lambda: models.MLP([4]), "at least the input and output widths"),
        (lambda: models.MLP([4, -1]), r"channel_list\[1\] is -1"),
        (lambda: models.MLP([4, 4], num_layers=3), "gives every width"),
        (lambda: models.MLP(4, in_channels=4), "given twice"),
        (lambda: models.MLP(4, out_channels=4), "num_layers is None"),
        (lambda: models.MLP(4, out_channels=4, num_layers=2), "hidden_channels is None"),
        (lambda: models.MLP([4, 4], dropout=[0.1, 0.1]), "one for each of the 1 layers"),
        (lambda: models.MLP([4, 4], dropout=2.0), "dropout is 2.0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("stack", [*STACKS, models.GINE])
@pytest.mark.parametrize("norm", ["graph_norm", "layer_norm"])
@pytest.mark.parametrize("layout", [torch.Tensor.to_dense, torch.Tensor.to_sparse], ids=["dense", "sparse"])
def test_a_graph_gives_the_same_output_alone_and_in_a_batch(stack, norm, layout):
    graph, options = problem()[1], {"edge_dim": 4} if stack is models.GINE else {}
    fields = [({"x": torch.randn(10, 4) * n + n}, {"e": torch.randn(graph.num_edges, 4)}) for n in (1, 5)]
    graphs = gk.Batch([gk.Data(graph, *own) for own in fields])
    model = randomised(stack(4, 4, 2, norm=norm, **options))

    def run(part):
        return model(layout(part.x), part.graph, edge_attr=part.e if options else None, batch=part.batch)

    torch.testing.assert_close(run(graphs), torch.cat([run(graphs[:1]), run(graphs[1:])]), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "build",
    [
        *(lambda stack=stack: stack(-1, 4, 2, 2) for stack in STACKS),
        lambda: models.GCN(-1, 4, 2, 2, residual_blocks=True),
        lambda: models.GCN(-1, 4, 2, 2, norm=nn.LazyBatchNorm1d(track_running_stats=False)),
        lambda: models.GCNII(-1, 4, 2, 2),
        lambda: models.SGC(-1, 2),
    ],
)
def test_a_model_first_called_in_inference_mode_learns(build):
    x, graph = problem()
    data = gk.Data(graph, {"x": x.detach(), "y": torch.arange(10) % 2, "train_mask": torch.ones(10).bool()})
    results = []
    for mode in (torch.inference_mode, torch.no_grad):
        torch.manual_seed(1)
        model = build()
        with mode():
            model(data.x, graph)
        results.append(gk.training.fit(model, data, epochs=3, seed=0).model.state_dict())
    torch.testing.assert_close(*results)
