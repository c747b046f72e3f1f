"""`HGTConv` against its formula, one node at a time, and against PyG."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import gnnkit as gk
from gnnkit import layers
from gnnkit.layers import _hgt
from tests.hetero import BUYS, FOLLOWS, shop


def shaken(conv, data):
    conv.double()(data.x_dict, data.edge_index_dict)
    for parameter in conv.parameters():
        parameter.data.normal_(std=0.5)
    return conv


def by_formula(conv, x, graphs, kind, node):
    def mapped(kind, row):
        return conv.kqv_lin.lins[kind](x[kind][row]).view(3, conv.heads, -1)

    query, scores, values = mapped(kind, node)[1], [], []
    for key, graph in graphs.items():
        heads = torch.arange(conv.heads) * len(conv.edge_types) + conv.edge_types.index(key)
        for source in graph.edge_index[0][graph.edge_index[1] == node] if key[2] == kind else ():
            k, _, v = mapped(key[0], source)
            score = torch.einsum("hd,hde,he->h", k, conv.k_rel.weight[heads], query)
            scores.append(score * conv.p_rel["__".join(key)][0] / query.shape[1] ** 0.5)
            values.append(torch.einsum("hd,hde->he", v, conv.v_rel.weight[heads]))
    heard = (torch.stack(scores).softmax(0)[..., None] * torch.stack(values)).sum(0) if scores else 0 * query
    out, gate = conv.out_lin.lins[kind](F.gelu(heard.flatten())), conv.skip[kind].sigmoid()
    return gate * out + (1 - gate) * x[kind][node] if x[kind].shape[1] == len(out) else out


@pytest.mark.parametrize("sizes", [(7, 5, 3), (4, 3, 0)])
def test_the_formula_holds_for_any_subset_of_relations(sizes):
    data = shop(*sizes, dtype=torch.float64)
    conv = shaken(layers.HGTConv(-1, 4, data.metadata(), heads=2), data)
    flipped = {**data.graphs, FOLLOWS: data.graphs[FOLLOWS].reverse()}
    for graphs in (data.graphs, flipped, {BUYS: data.graphs[BUYS]}, {}):
        expected = {
            kind: torch.stack([by_formula(conv, data.x_dict, graphs, kind, i) for i in range(count)])
            for kind, count in zip(("user", "item"), sizes, strict=False)
        }
        assert_close(conv(data.x_dict, graphs), expected)


def test_it_is_fused_and_joins_the_same_graphs_once(monkeypatch):
    data, calls, join = shop(400, 300, 20).with_reverses(), [], _hgt._side_by_side
    monkeypatch.setattr(_hgt, "_side_by_side", lambda *args: calls.append(1) or join(*args))
    conv, saved = layers.HGTConv(-1, 16, data.metadata(), heads=2), []
    with torch.inference_mode():
        conv(data.x_dict, data.graphs)
    counting = torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t, lambda t: t)
    with counting, gk.explain() as plan:
        out = conv(data.x_dict, data.graphs)
    out["user"].sum().backward()
    assert len(calls) == 1 and plan.steps[0].fused and max(saved) < data.num_edges * 16 / 2


def test_bad_input_is_named():
    data = shop()
    conv, x = layers.HGTConv({"user": 4, "item": 3, "shop": 2}, 4, data.metadata()), data.x_dict
    for call, message in [
        (lambda: layers.HGTConv(4, 5, data.metadata(), heads=2), "multiple of 2"),
        (lambda: layers.HGTConv({"user": 4}, 4, data.metadata()), "a width for each"),
        (lambda: conv(x, [data.graphs]), "its own block"),
        (lambda: conv({**x, "tag": x["user"]}, data.graphs), "'tag', which the metadata lacks"),
        (lambda: conv(conv(x, data.graphs), data.graphs), "no 'shop'.*with_reverses"),
        (lambda: conv({**x, "item": x["item"][:2]}, data.graphs), "'buys'.*2 destinations"),
        (lambda: conv({**x, "item": x["item"][:, :2]}, data.graphs), "for 'item'.*3 features"),
    ]:
        with pytest.raises(gk.InputError, match=message):
            call()


@pytest.mark.parity
@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("sizes", [(7, 5, 3), (400, 300, 20)])
def test_pygs_weights_give_pygs_values_and_gradients(heads, sizes):
    pyg = pytest.importorskip("torch_geometric.nn")
    data = shop(*sizes, dtype=torch.float64).with_reverses()
    theirs = shaken(pyg.HGTConv({"user": 4, "item": 3, "shop": 2}, 4, data.metadata(), heads), data)
    ours, results = layers.HGTConv(-1, 4, data.metadata(), heads).double(), []
    ours.load_state_dict(theirs.state_dict())
    for conv in (ours, theirs):
        x = {kind: own.clone().requires_grad_() for kind, own in data.x_dict.items()}
        out = conv(x, data.edge_index_dict)
        sum(h.sin().sum() for h in out.values()).backward()
        results.append((out, {name: own.grad for name, own in (*x.items(), *conv.named_parameters())}))
    assert_close(*results)
