"""The table of convolutions, without PyG."""

import copy
import math
import pickle

import pytest
import torch
from torch import nn, tensor

import gnnkit as gk
from gnnkit import layers
from gnnkit.runtime import reductions
from tests.layers import cases
from tests.layers.cases import DEGREES, MAIN, ONE_NODE_SET, PLAIN, PNA, WITH_EDGE_DATA, mlp
from tests.support import assert_matches, check_derivatives, edges, values

X = tensor([[1.0], [10], [100]])
PAIR = tensor([[0, 1], [1, 0]])
every_layer = pytest.mark.parametrize("case", PLAIN, ids=str)
every_form = pytest.mark.parametrize("case", MAIN, ids=str)


def problem(case, kind="ragged", dtype=torch.float32):
    edge_index, (nodes, _) = edges(kind, "shuffled")
    return values(nodes, 4, dtype=dtype), edge_index, *case.edge_data(edge_index.shape[1], dtype)


def filled(conv, **by_name):
    """`conv` with every parameter 0, but for those named."""
    with torch.no_grad():
        for name, parameter in conv.named_parameters():
            parameter.copy_(torch.as_tensor(by_name.pop(name.replace(".", "_"), 0)))
    assert not by_name
    return conv


def one_hop(name, **options):
    """A layer that gives ``A x``, as a function of the graph."""
    if name == "SGConv":
        conv = filled(layers.SGConv(1, 1, **options), lin_weight=1)
    elif name == "APPNP":
        conv = layers.APPNP(1, 0.0, **options)
    else:
        gcn2 = filled(layers.GCN2Conv(1, 0.0, **options), weight1=1)
        return lambda *graph, x=X: gcn2(x, x, *graph).flatten()
    return lambda *graph, x=X: conv(x, *graph).flatten()


@pytest.mark.parametrize("name", ["SGConv", "APPNP", "GCN2Conv"])
class TestNormalisedLayers:
    def test_cached_never_goes_stale(self, name):
        hop = one_hop(name, cached=True)
        assert_matches(hop(PAIR), [5.5, 5.5, 100])
        assert_matches(hop(PAIR + 1), [1, 55, 55])
        assert_matches(hop(PAIR + 1, x=2 * X), [2, 110, 110])

    def test_an_existing_loop_in_every_graph_form(self, name):
        edge_index = tensor([[0, 1, 0], [1, 0, 0]])
        by_dst = gk.Graph.from_csr(tensor([0, 2, 3, 3]), tensor([1, 0, 0]), 3, by="dst")
        for graph in (edge_index, edge_index.int(), gk.Graph(edge_index, 3), by_dst, by_dst.reverse()):
            assert_matches(one_hop(name)(graph), [5.5, 5.5, 100])
            assert_matches(one_hop(name)(graph, torch.ones(3)), [5.5, 5.5, 100])

    def test_a_negative_degree_is_an_error(self, name):
        with pytest.raises(ValueError, match=r"degree\[0\] is -1.0.*negative degree"):
            one_hop(name)(PAIR, tensor([-2.0, -2]))


@every_form
def test_an_edge_index_edited_through_numpy(case):
    conv, (x, edge_index, *extra) = case.build(), problem(case)
    before = case.call(conv, x, edge_index, *extra)
    edge_index.numpy()[:] = (edge_index.numpy() * 3 + 1) % 10
    after = case.call(conv, x, edge_index, *extra)
    assert torch.equal(after, case.call(conv, x, gk.Graph(edge_index, 10), *extra))
    assert not torch.allclose(after, before)


def test_bipartite_attention_invents_no_edge():
    conv = filled(layers.GATv2Conv((1, 1), 1), lin_l_weight=1, lin_r_weight=1)
    assert_matches(conv((X[:2], X), tensor([[0], [1]])).flatten(), [0, 1, 0])
    assert_matches(conv((X, X), gk.Graph([[0], [1]], (3, 3))).flatten(), [0, 1, 0])


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("edge_dim", [None, 1])
@pytest.mark.parametrize(("name", "expected"), [("var", 2 / 3), ("std", math.sqrt(2 / 3))])
def test_pna_spread_is_accurate_far_from_zero(name, expected, edge_dim):
    conv = layers.PNAConv(1, 1, [name], ["identity"], DEGREES, edge_dim)
    reads_source = [[0, 1] if edge_dim is None else [0, 1, 0]]
    filled(conv, pre_nns_0_0_weight=reads_source, post_nns_0_0_weight=[[0, 1]], lin_weight=1)
    x = tensor([[10000.0], [10001], [10002]], requires_grad=True)
    out = conv(x, tensor([[0, 1, 2, 0], [0, 0, 0, 1]]), edge_dim and torch.ones(4, 1))
    assert_matches(out.flatten(), [expected, 0, 0])
    slope = 2 / 3 if name == "var" else 1 / (3 * expected)
    assert_matches(torch.autograd.grad(out.sum(), x)[0].flatten(), [-slope, 0, slope])


def test_degree_histogram():
    star, path = gk.Graph([[1, 2, 3], [0, 0, 0]], 4), gk.Graph([[0, 1], [1, 2]], 3)
    for loader in ([star, gk.Data(path)], [path, star]):
        assert layers.PNAConv.get_degree_histogram(loader).tolist() == [4, 2, 0, 1]
    with pytest.raises(TypeError, match="expected a Graph or a Data"):
        layers.PNAConv.get_degree_histogram([PAIR])


STAR = tensor([[0, 1], [2, 2]])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"t": 0.0}, 5.5),
        ({"t": 1e3}, 10),
        ({"t": math.log(2) / 9}, 7),
        ({"aggr": "power", "p": 2.0}, math.sqrt(50.5)),
    ],
    ids=str,
)
def test_gen_lies_between_a_mean_and_a_max(options, expected):
    conv = filled(layers.GENConv(1, 1, num_layers=1, **options), mlp_0_weight=1)
    assert_matches(conv(X, STAR)[2], [100 + expected])


@pytest.mark.usefixtures("numba_only")
@pytest.mark.parametrize("aggr", ["softmax", "softmax_sg", "power"])
def test_gen_is_one_kernel(aggr):
    case = cases.gen.but("wide", aggr=aggr, learn_t=aggr == "softmax", learn_p=True)
    with gk.explain() as plan:
        case.build().double()(*problem(case, dtype=torch.float64))
    assert [step.fused for step in plan.steps] == [True], plan


def test_light_convolution_and_point_net_on_paper():
    assert_matches(
        layers.LGConv()(X, tensor([[0, 1, 2, 2], [2, 2, 0, 1]])).flatten(), [100 / 2**0.5] * 2 + [11 / 2**0.5]
    )
    assert layers.PointNetConv()(-X, X, STAR).tolist() == [[-1, 0], [-10, 0], [-1, 0]]
    assert layers.PointNetConv()(None, (X[:2], X), STAR).tolist() == [[0], [0], [-90]]  # no invented loop


def test_several_aggregates_lie_side_by_side():
    conv = layers.MessagePassing(["mean", "max", "std", "var"])
    for x in (X, X.flatten()):
        assert_matches(conv.propagate(STAR, src=x), [[0] * 4, [0] * 4, [5.5, 10, 4.5, 20.25]])
    conv.message = lambda src, dst, edge: (src, 2 * src)
    with pytest.raises(ValueError, match="tuple"):
        conv.propagate(STAR, src=X)


class TestHetero:
    first, second = ("a", "first", "b"), ("a", "second", "b")

    def build(self, aggr, root=0):
        def sender():
            return filled(layers.GraphConv(1, 1), lin_rel_weight=1, lin_root_weight=root)

        return layers.HeteroConv({self.first: sender(), self.second: sender()}, aggr)

    def inputs(self, sent=-3.0):
        """Node 0 hears from one relation, node 1 from both and node 2 from neither."""
        graphs = {self.first: tensor([[0, 0], [0, 1]]), self.second: gk.Graph([[1], [1]], (2, 3))}
        return {"a": tensor([[sent], [2 * sent]]), "b": X}, graphs

    @pytest.mark.parametrize(("aggr", "sent"), [("max", -3.0), ("min", 3.0)])
    def test_an_empty_relation_does_not_compete(self, aggr, sent):
        assert self.build(aggr)(*self.inputs(sent))["b"].flatten().tolist() == [sent, sent, 0]
        x, graphs = self.inputs(sent)
        out = self.build(aggr, root=1)(x, edge_index_dict=graphs)["b"]
        assert out.flatten().tolist() == [1 + sent, 10 + sent, 100]

    def test_an_added_loop_counts_as_an_edge(self):
        looped, plain = ("a", "looped", "a"), ("a", "plain", "a")
        convs = {
            looped: filled(layers.GCNConv(1, 1), lin_weight=1),
            plain: filled(layers.GraphConv(1, 1, flow="target_to_source"), lin_rel_weight=1),
        }
        graphs = {looped: PAIR[:, :0], plain: tensor([[0, 2], [1, 1]])}
        assert layers.HeteroConv(convs, "max")({"a": -X}, graphs)["a"].flatten().tolist() == [-1, -10, -10]

    def test_a_missing_argument_keeps_the_later_ones_in_place(self):
        x, graphs = self.inputs()
        out = self.build("cat")({"a": x["a"]}, graphs, {self.second: tensor([2.0])}, {self.first: (2, 3)})
        assert out["b"].tolist() == [[-3, 0], [-3, -12], [0, 0]]

    def test_lazy_widths_autocast_reset_and_compile(self):
        conv = layers.HeteroConv({key: layers.SAGEConv(-1, 4) for key in (self.first, self.second)}, "max")
        with torch.autocast("cpu", torch.bfloat16):
            assert conv(*self.inputs())["b"].dtype == torch.bfloat16
        filled(conv).reset_parameters()
        assert conv.convs[self.first].lin_l.weight.all()
        compiled = torch.compile(conv, fullgraph=True, backend="eager")
        torch.testing.assert_close(compiled(*self.inputs()), conv(*self.inputs()))

    def test_bad_input(self):
        conv, (x, graphs) = self.build("sum"), self.inputs()
        wide = layers.HeteroConv({self.first: layers.GraphConv(1, 1), self.second: layers.GraphConv(1, 2)})
        for call, message in [
            (lambda: conv(x, {("a", "frist", "b"): PAIR}), "'frist'.*has no layer"),
            (lambda: conv(x, graphs, edge_weight={}), "edge_weight_dict"),
            (lambda: conv(X, graphs), "argument 1 is .* expected a dict"),
            (lambda: conv(x, {self.first: PAIR + 5}), "in the relation .*'first'.*out of range"),
            (lambda: conv({"a": X, "b": X}, {self.first: gk.Graph(PAIR, 3)}), "pair of node counts"),
            (lambda: wide(x, graphs), r"shapes \[\[3, 1\], \[3, 2\]\]"),
            (lambda: layers.HeteroConv({"ab": conv}), "key 'ab'"),
            (lambda: layers.HeteroConv({("a.", "r", "b"): conv, ("a#", "r", "b"): conv}), "rename one"),
            (lambda: layers.HeteroConv({}, "mul"), "aggr is 'mul'"),
        ]:
            with pytest.raises(ValueError, match=message):
                call()


@pytest.mark.parametrize("case", [cases.rgcn, cases.sparse_rgcn], ids=["dense", "sparse"])
def test_rgcn_groups_edges_once_and_notices_new_types(case, monkeypatch):
    conv, (x, edge_index, edge_type) = case.build(), problem(case)
    with torch.inference_mode():
        before = conv(x, edge_index, edge_type)
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "unique", None)
        conv(x.requires_grad_(), edge_index, edge_type.clone()).sum().backward()
    edge_type.numpy()[:] = (edge_type.numpy() + 1) % 3
    after = conv(x, edge_index, edge_type)
    assert torch.equal(after, conv(x, edge_index.clone(), edge_type))
    assert not torch.allclose(after, before)


def test_rgcn_runs_two_kernels_however_many_relations_there_are():
    conv, (x, edge_index, edge_type) = layers.RGCNConv(4, 4, 500), problem(cases.rgcn)
    with gk.explain() as plan:
        conv(x, edge_index, edge_type)
    assert [step.op for step in plan.steps] == ["spmm_mean", "spmm_sum"]


def test_cheb_without_a_largest_eigenvalue_stays_finite():
    conv = filled(layers.ChebConv(1, 1, 2, None), lins_1_weight=1)
    assert_matches(conv(X, PAIR[:, :0]), -X)


@pytest.mark.usefixtures("numba_only")
@pytest.mark.parametrize("case", [case for case in MAIN if case.name != "NNConv"], ids=str)
def test_no_message_is_stored(case, monkeypatch):
    conv, inputs = case.build().double(), problem(case, dtype=torch.float64)
    gathered, gather = [], reductions._Gather.forward

    def spy(self, groups, tensors, numbers):
        gathered.append(tensors[0].shape[-1])
        return gather(self, groups, tensors, numbers)

    monkeypatch.setattr(reductions._Gather, "forward", spy)
    with gk.explain() as plan:
        case.call(conv, *inputs)
    assert plan.steps[-1].fused, plan
    assert cases.WIDTH not in gathered, plan


@every_form
def test_autocast_gives_its_dtype(case):
    conv, (x, *rest) = case.build(), problem(case, "short")
    expected = case.call(conv, x.requires_grad_(), *rest)
    for features in (x, x.bfloat16()):
        with torch.autocast("cpu", torch.bfloat16):
            out = case.call(conv, features, *rest)
        out.sum().backward()
        assert out.dtype == torch.bfloat16
        torch.testing.assert_close(out.float(), expected, atol=0.06, rtol=0.03)


@every_form
def test_derivatives(case):
    conv, (x, edge_index, *extra) = case.build().double(), problem(case, "short", torch.float64)
    real, ids = ([data for data in extra if data.is_floating_point() is flag] for flag in (True, False))
    check_derivatives(lambda x, *real: case.call(conv, x, edge_index, *real, *ids), x, *real)


@every_form
def test_a_graph_without_nodes(case):
    x = values(0, 4).requires_grad_()
    out = case.call(case.build(), x, PAIR[:, :0], *case.edge_data(0))
    out.sum().backward()
    assert out.shape == x.grad.shape == (0, 4)


@every_form
def test_sparse_features_give_the_dense_result(case):
    conv, (x, *rest) = case.build(), problem(case)
    x = x * (torch.rand(10, 4) < 0.5)
    torch.testing.assert_close(case.call(conv, x.to_sparse(), *rest), case.call(conv, x, *rest))


@pytest.mark.parametrize(
    "case",
    [
        *PLAIN,
        *(case.but(bias=False) for case in (cases.gatv2, cases.gated)),
        cases.transformer.but(root_weight=False),
    ],
    ids=str,
)
def test_an_in_place_activation_may_follow(case):
    if case.name == "GINEConv":  # its result is that of nn
        case = case.but(args=(nn.Linear(4, 4),))
    conv, (x, *rest) = case.build(), problem(case)
    found, expected = (
        torch.autograd.grad(act(case.call(conv, x.requires_grad_(), *rest)).sum(), x)
        for act in (torch.relu_, torch.relu)
    )
    assert torch.equal(found[0], expected[0])


LAZY = [
    *(
        case.but(args=(-1, *case.args[1:]))
        for case in MAIN
        if case.args[:1] == (4,) and case.name != "GatedGraphConv"
    ),
    *(case.but(edge_dim=-1) for case in WITH_EDGE_DATA if "edge_dim" in case.options),
    cases.cg.but("attr", args=(-1,), dim=-1, batch_norm=True),
    cases.pna.but("attr", args=(-1, *PNA[1:]), edge_dim=3, towers=2, divide_input=True, pre_layers=2),
    cases.gatv2.but(args=(-1, 2, 2), share_weights=True, residual=True),
    cases.transformer.but(args=(-1, 2, 2), root_weight=False),
    cases.gcn2.but(args=(-1, 0.2), shared_weights=False),
    cases.rgcn.but(args=(-1, 4, 3), num_blocks=2),
    cases.rgcn.but(args=(-1, 4, 3), num_bases=2),
    cases.gine.but("attr", args=(nn.LazyLinear(4),), edge_dim=3),
    cases.edge_conv.but(args=(nn.LazyLinear(4),)),
]


@pytest.mark.parametrize("case", LAZY, ids=str)
def test_width_is_inferred_and_weights_load_before_the_first_call(case):
    inputs, trained, fresh = problem(case), case.build(), case.build()
    trained.reset_parameters()
    fresh.load_state_dict(trained.state_dict())
    known = {id(parameter) for parameter in trained.parameters()}  # as an optimiser would hold them
    expected = case.call(trained, *inputs)
    assert {id(p) for p in trained.parameters() if p.isfinite().all()} == known
    fresh.load_state_dict(trained.state_dict())
    torch.testing.assert_close(case.call(fresh, *inputs), expected)


def test_a_users_layer_may_call_or_inherit_reset_parameters():
    own = layers.MessagePassing()
    own.lin = torch.nn.Linear(2, 2)
    torch.nn.init.zeros_(own.lin.weight)
    own.reset_parameters()
    assert not own.lin.weight.any()
    layers.HeteroConv({("a", "to", "a"): own}).reset_parameters()
    assert own.lin.weight.all()


@every_form
def test_reset_parameters_and_pickling(case):
    conv, inputs = case.build(), problem(case)
    for value in conv.state_dict().values():
        value.fill_(math.nan)
    conv.reset_parameters()
    out = case.call(conv, *inputs)
    assert out.isfinite().all()
    assert torch.equal(case.call(pickle.loads(pickle.dumps(conv)), *inputs), out)


SPLIT = [case for case in MAIN if case.name in ("ResGatedGraphConv", "CGConv", "EdgeConv", "PNAConv")]


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        *((case, nn.Linear) for case in (*SPLIT, cases.transformer, cases.sg.but(args=(4, 2)))),
        *((case, nn.Sequential) for case in (cases.edge_conv, cases.pna)),
        (cases.edge_conv, nn.Tanh),
    ],
    ids=str,
)
def test_no_hook_is_bypassed(case, kind):
    plain, inputs, called = case.build(), problem(case), set()
    hooked = copy.deepcopy(plain)
    modules = {module for module in hooked.modules() if isinstance(module, kind)}
    for module in modules:
        module.register_forward_hook(lambda module, args, out: called.add(module) if out.numel() else None)
    torch.testing.assert_close(case.call(hooked, *inputs), case.call(plain, *inputs))
    assert called == modules


GLOBAL_HOOKS = ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]
SHORTCUTS = [cases.Case("SAGEConv", (4, 3)), cases.Case("GATConv", (4, 2, 2)).but("attr", edge_dim=3)]


@pytest.mark.filterwarnings("ignore:.*backward hook")
@pytest.mark.parametrize(
    ("case", "kind"),
    [
        *((case, GLOBAL_HOOKS[0]) for case in (*MAIN, *SHORTCUTS)),
        *((SHORTCUTS[0], k) for k in GLOBAL_HOOKS[1:]),
    ],
    ids=str,
)
def test_a_global_hook_sees_every_linear_layer(case, kind):
    conv, (x, *rest), called = case.build(), problem(case), set()
    expected = case.call(conv, x.requires_grad_(), *rest)

    def hook(module, tensors, *others):
        if isinstance(module, nn.Linear) and len(tensors[0]):
            called.add(module)

    with getattr(nn.modules.module, f"register_module_{kind}")(hook):
        out = case.call(conv, x, *rest)
        out.sum().backward()
    torch.testing.assert_close(out, expected)
    assert called >= {module for module in conv.modules() if isinstance(module, nn.Linear)}


def test_gnnkits_own_global_hooks_cost_no_fusion():
    with gk.training._infer._evaluating_whatever_runs():
        assert not gk.base.has_hooks(nn.Linear(2, 2))


@pytest.mark.parametrize(
    "case", [case for case in MAIN if case.name in ("GATv2Conv", "TransformerConv")], ids=str
)
def test_attention_dropout_applies_only_in_training(case):
    conv, inputs = case.but(dropout=0.5).build(), problem(case)
    assert not torch.equal(conv(*inputs), conv(*inputs))
    dropped, (_, alpha) = conv(*inputs, return_attention_weights=True)
    assert bool((alpha == 0).any()) == (case.name == "GATv2Conv")
    out, _ = conv.eval()(*inputs, return_attention_weights=True)
    torch.testing.assert_close(out, conv(*inputs, return_attention_weights=False))
    assert not torch.allclose(out, dropped)


@pytest.mark.parametrize("normalize", [True, False])
def test_appnp_drops_edges_afresh_at_each_step(normalize):
    conv, x, loops = (
        layers.APPNP(2, 0.0, 0.5, normalize=normalize),
        torch.ones(4000, 1),
        torch.arange(4000).expand(2, -1),
    )
    out = conv(x, loops)
    assert out.unique().tolist() == [0, 4]
    assert 0.9 < out.mean() < 1.1
    assert torch.equal(conv.eval()(x, loops), x)


def test_every_layer_compiles_whole_with_dynamic_shapes():
    convs = [case.build() for case in MAIN]
    x, edge_index = problem(cases.cg)[:2]
    extras = [case.edge_data(edge_index.shape[1]) for case in MAIN]

    def run(x, edge_index):
        return [
            case.call(conv, x, edge_index, *extra)
            for case, conv, extra in zip(MAIN, convs, extras, strict=True)
        ]

    torch.compiler.reset()
    results = []
    for function in (torch.compile(run, fullgraph=True, dynamic=True, backend="eager"), run):
        outs = function(x.requires_grad_(), edge_index)
        results.append((outs, torch.autograd.grad(torch.stack(outs).sin().sum(), x)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@every_layer
@pytest.mark.parametrize(
    ("x", "graph", "message"),
    [
        (torch.ones(3, 4), tensor([[0, 1], [1, 2], [2, 0]]), "Pass edge_index.T"),
        (torch.ones(3, 4), PAIR.float(), "expected integers"),
        (torch.ones(3, 4), PAIR - 1, "is -1"),
        (torch.ones(3, 4), PAIR + 2, "is 3, which is out of range: there are 3 nodes"),
        (torch.ones(3, 4), gk.Graph(PAIR, (3, 3)), "bipartite"),
        (torch.ones(3), PAIR, r"expected a tensor \[N, F\]"),
    ],
    ids=["transposed", "float", "negative", "beyond", "bipartite", "flat"],
)
def test_a_bad_graph_is_named_before_any_kernel_runs(case, x, graph, message):
    with gk.explain() as plan, pytest.raises(ValueError, match=message):
        case.call(case.build(), x, graph, *case.edge_data(2))
    assert not plan.steps


@pytest.mark.parametrize("case", [case for case in MAIN if case.name not in ("APPNP", "LGConv")], ids=str)
def test_features_that_do_not_fit_the_weights(case):
    conv, extra = case.build(), case.edge_data(2)
    with pytest.raises(ValueError, match=r"takes \d+ features|x has 5 features"):
        case.call(conv, torch.ones(3, 5), PAIR, *extra)
    if case.name != "GINEConv":  # which leaves that to nn
        with pytest.raises(ValueError, match="float64"):
            case.call(conv, torch.ones(3, 4).double(), PAIR, *extra)


@pytest.mark.parametrize("case", [case for case in PLAIN if not case.extra], ids=str)
def test_unused_edge_features_are_an_error(case):
    with pytest.raises((ValueError, TypeError), match=r"edge features|takes \d positional"):
        case.call(case.build(), values(3, 4), PAIR, values(2, 3))


@pytest.mark.parametrize("case", [case for case in MAIN if case.extra], ids=str)
def test_edge_data_of_another_length_is_an_error(case):
    with pytest.raises(ValueError, match=r"edge_\w+ has shape \[5.*the graph has 2 edges"):
        case.call(case.build(), values(3, 4), PAIR, *case.edge_data(5))


@pytest.mark.parametrize("case", [case for case in PLAIN if case.name in ONE_NODE_SET], ids=str)
def test_a_pair_of_features_is_refused_on_one_node_set(case):
    with pytest.raises(ValueError, match=f"{case.name} needs one node set"):
        case.call(case.build(), (values(3, 4), values(3, 4)), PAIR, *case.edge_data(2))


ONES, TYPES = torch.ones(3, 4), tensor([0, 1])


class OwnMessage(layers.PNAConv):
    def message(self, src, dst, edge):
        return src


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layers.GATv2Conv((3, 4), 2, share_weights=True), "needs one width"),
        (lambda: layers.GATv2Conv((3, 4, 5), 2), r"one width or \(source, destination\)"),
        (lambda: layers.GATv2Conv(4, 2, 0), "heads is 0"),
        (lambda: layers.GATv2Conv(4, 2)((ONES, None), PAIR), "needs the destinations' features"),
        (lambda: layers.GATv2Conv(4, 2)(ONES[None], PAIR), r"takes \[N, F\]"),
        (lambda: layers.GATv2Conv(4, 2, edge_dim=3)(ONES, PAIR, ONES[:2]), r"floating point \[E, 3\]"),
        (lambda: layers.TransformerConv(4, 2, beta=True, root_weight=False), "needs root_weight=True"),
        (lambda: layers.TransformerConv(4, 2, edge_dim=3)(ONES, PAIR), "edge_attr is None"),
        (lambda: layers.TransformerConv(4, 2, dropout=2), "dropout is 2"),
        (lambda: layers.GINEConv(mlp(4, 4))(ONES, PAIR), "edge_attr is None"),
        (lambda: layers.GINEConv(mlp(4, 4))(ONES, PAIR, ONES[:2, :3]), "edge_dim=3"),
        (lambda: layers.GINEConv(mlp(4, 4))((ONES, X), PAIR, ONES[:2]), r"widths are \(4, 1\)"),
        (lambda: layers.GraphConv(4, 4, ["sum", "max"]), "aggr is"),
        (lambda: layers.ResGatedGraphConv(4, 4, act=None), "act is None"),
        (lambda: layers.ResGatedGraphConv(4, 4, edge_dim=0), "edge_dim is 0"),
        (lambda: layers.CGConv(4)(ONES, PAIR, ONES[:2]), r"build it with dim=\.\.\."),
        (lambda: layers.CGConv((1, 4))((ONES, X), PAIR), "takes 4 features"),
        (lambda: layers.CGConv(4, -2), "dim is -2"),
        (lambda: layers.EdgeConv(mlp(8, 4))((ONES, X), PAIR), r"widths are \(4, 1\)"),
        (lambda: OwnMessage(*PNA)(ONES, PAIR), "message would never be called"),
        (lambda: layers.NNConv(4, 4, mlp(4, 8))(ONES, PAIR, ONES[:2]), r"must return \[E, 16\]"),
        (lambda: layers.NNConv(4, 4, mlp(4, 16))(ONES, PAIR), "edge_attr must be a torch.Tensor"),
        (lambda: layers.PNAConv(4, 4, ["median"], ["linear"], DEGREES), r"aggregators\[0\] is 'median'"),
        (lambda: layers.PNAConv(4, 4, ["sum"], "linear", DEGREES), "scalers is 'linear'; expected a list"),
        (lambda: layers.PNAConv(*PNA[:4], tensor([5])), "at least one edge"),
        (lambda: layers.PNAConv(*PNA, towers=3), "out_channels is 4.*towers"),
        (lambda: layers.PNAConv(3, *PNA[1:], towers=2, divide_input=True), "in_channels is 3.*towers"),
        (lambda: layers.PNAConv(*PNA, act="rellu"), "act is 'rellu'"),
        (lambda: layers.PNAConv(*PNA, act=torch.nn.ReLU), "a function, a module instance"),
        (lambda: layers.PNAConv(*PNA, act=nn.ELU(), act_kwargs={"alpha": 2}), "act_kwargs is"),
        (lambda: layers.SGConv(4, 4, -1), "K is -1"),
        (lambda: layers.APPNP(2, 1.5), "alpha is 1.5"),
        (lambda: layers.APPNP(2, 0.1, add_self_loops=True, normalize=False), "needs normalize=True"),
        (lambda: layers.APPNP(2, 0.1)(ONES.long(), PAIR), r"x.float\(\)"),
        (lambda: layers.GCN2Conv(4, 0.1, theta=0.5), "give both or neither"),
        (lambda: layers.GCN2Conv(4, 0.1)(ONES, ONES[:2], PAIR), "x_0 is"),
        (lambda: layers.ChebConv(4, 4, 0), "K is 0"),
        (lambda: layers.ChebConv(4, 4, 2, "left"), "normalization is 'left'"),
        (lambda: layers.ChebConv(4, 4, 2, aggr="max"), "aggr is 'max'"),
        (lambda: layers.ChebConv(4, 4, 2)(ONES, PAIR, -torch.ones(2)), "negative degree"),
        (lambda: layers.ChebConv(4, 4, 2)(ONES, PAIR, lambda_max=0), "lambda_max is 0"),
        (lambda: layers.ChebConv(4, 4, 2)(ONES, PAIR, lambda_max=torch.ones(2)), "batch as well"),
        (
            lambda: layers.ChebConv(4, 4, 2)(ONES, PAIR, None, tensor([0, 1, 2]), torch.ones(2)),
            r"batch\[2\] is 2",
        ),
        (lambda: layers.RGCNConv(4, 4, 2, 2, 2), "at most one"),
        (lambda: layers.RGCNConv(4, 4, 2, num_blocks=3), "multiples of num_blocks"),
        (lambda: layers.RGCNConv(4, 4, 2)(ONES, PAIR), "edge_type must be a torch.Tensor"),
        (lambda: layers.RGCNConv(4, 4, 2)(ONES, PAIR, TYPES.float()), "expected integers"),
        (lambda: layers.RGCNConv(4, 4, 2)(ONES, PAIR, PAIR), r"edge_type has shape \[2, 2\]"),
        (lambda: layers.RGCNConv(4, 4, 2)(ONES, PAIR, TYPES + 1), r"edge_type\[1\] is 2.*2 relations"),
        (lambda: layers.RGCNConv(4, 4, 2)(ONES, PAIR, TYPES - 1), r"edge_type\[0\] is -1"),
        (lambda: layers.RGCNConv(4, 4, 2)(tensor([0, 4]), PAIR, TYPES), r"x\[1\] is 4"),
        (lambda: layers.RGCNConv(4, 4, 2)(ONES.long(), PAIR, TYPES), r"expected ids \[N\]"),
        (lambda: layers.RGCNConv(-1, 4, 2)(None, PAIR, TYPES), "number of ids"),
        (lambda: layers.RGCNConv(4, 4, 2, num_blocks=2)(None, PAIR, TYPES), "floating-point features"),
        (lambda: layers.SAGEConv(4, 4, []), "expected a list of some of"),
        (lambda: layers.SAGEConv(4, 4, ["max", "lstm"]), r"aggr\[1\] is 'lstm'"),
        (lambda: layers.GraphConv(4, 4, "std"), "aggr is 'std'"),
        (lambda: layers.GENConv(4, 4, "softmax_sg", learn_t=True), "needs aggr='softmax'"),
        (lambda: layers.GENConv(4, 4, "power", p=0), "p is 0"),
        (lambda: layers.GENConv(4, 4, ["softmax", "max"], t=2), "takes no t"),
        (lambda: layers.GENConv(4, 4, norm="graph"), "norm is 'graph'"),
        (lambda: layers.GENConv(4, 4, msg_norm=True)((ONES, None), PAIR), "msg_norm=True needs"),
        (lambda: layers.GatedGraphConv(4, 0), "num_layers is 0"),
        (lambda: layers.LGConv()(ONES.long(), PAIR), r"x.float\(\)"),
        (lambda: layers.PointNetConv("mlp"), "local_nn is of type str"),
        (lambda: layers.PointNetConv()(ONES, None, PAIR), "pos is None"),
        (lambda: layers.PointNetConv()(ONES[:2], ONES, PAIR), r"x has shape \[2, 4\]"),
        (lambda: layers.PointNetConv()(None, (ONES, X), PAIR), r"pos\[1\] has 1"),
        (lambda: layers.CFConv(4, 4, 4, mlp(4, 4), 0), "cutoff is 0"),
        (lambda: layers.CFConv(4, 4, 4, mlp(4, 4), 1)(ONES, PAIR, None, ONES[:2]), "length of each edge"),
        (lambda: layers.CFConv(4, 4, 4, mlp(4, 1), 1)(ONES, PAIR, X[:2], ONES[:2]), r"\(num_filters\)"),
    ],
)
def test_errors_name_the_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(("offset", "autocast", "tolerance"), [(1e4, False, 1e-5), (10, True, 1e-2)])
def test_edge_conv_keeps_the_offsets_of_points_far_from_the_origin(offset, autocast, tolerance):
    conv, pairs = layers.EdgeConv(torch.nn.Linear(6, 3, bias=False), "sum"), torch.arange(8).view(2, 4)
    conv.nn.weight.data = torch.cat([torch.zeros(3, 3), torch.randn(3, 3)], 1)
    points = offset + 0.1 * torch.rand(8, 3)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        out = conv(points, pairs)
    expected = (points[:4] - points[4:]) @ conv.nn.weight[:, 3:].T
    assert (out[4:] - expected).abs().max() < tolerance * expected.abs().max()


def test_edge_conv_keeps_the_offsets_of_a_cloud_that_is_batched_with_a_distant_one():
    conv, pairs = layers.EdgeConv(torch.nn.Linear(6, 3), "sum"), torch.arange(8).view(2, 4)
    near = 0.01 * torch.rand(8, 3)
    expected = conv.nn(torch.cat([near[4:], near[:4] - near[4:]], 1))
    out = conv(torch.cat([near, near + 5e6]), torch.cat([pairs, pairs + 8], 1))
    torch.testing.assert_close(out[4:8], expected)


def test_cf_conv_sends_nothing_along_an_edge_beyond_its_cutoff():
    conv, x, attr = layers.CFConv(4, 4, 4, mlp(3, 4), 2.0), torch.randn(4, 4), torch.randn(3, 3)
    pairs, lengths = tensor([[1, 2, 3], [0, 0, 0]]), tensor([1.0, 3.0, 4.0], requires_grad=True)
    out = conv(x, pairs, lengths, attr)
    torch.testing.assert_close(out, conv(x, pairs[:, :1], lengths[:1], attr[:1]))
    assert torch.autograd.grad(out.sum(), lengths)[0][1:].tolist() == [0, 0]
