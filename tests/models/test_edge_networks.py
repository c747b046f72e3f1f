"""EGNN and MeshGraphNet: fused, and equal to their formulas in plain torch."""

import pytest
import torch

import gnnkit as gk
from gnnkit import models
from gnnkit.base import InputError
from gnnkit.training import fit

# Node 5 is isolated, node 4 only sends, 2 -> 2 is a loop, and 0 -> 1 comes twice.
PAIRS = torch.tensor([[0, 0, 1, 2, 3, 4, 2, 1], [1, 1, 0, 2, 1, 3, 0, 3]])
SRC, DST = PAIRS
GRAPH = gk.Graph(PAIRS, 6)


def summed(messages):
    return messages.new_zeros(6, messages.shape[1]).index_add(0, DST, messages)


def plain_egnn(model, x, pos, edge_attr=None):
    h = model.lin_in(x)
    for conv in model.convs:
        step = pos[DST] - pos[SRC]
        extra = [] if edge_attr is None else [edge_attr]
        m = conv.edge_mlp(torch.cat([h[DST], h[SRC], (step * step).sum(1, True), *extra], 1))
        if conv.pos_mlp is not None:
            pos = pos + summed(step * conv.pos_mlp(m)) / torch.tensor([2, 3, 1, 2, 1, 1])[:, None]
        h = h + conv.node_mlp(torch.cat([h, summed(m)], 1))
    return model.lin(h), pos


def plain_mesh(model, x, edge_attr):
    h, e = model.node_encoder(x), model.edge_encoder(edge_attr)
    for conv in model.convs:
        e = e + conv.edge_mlp(torch.cat([h[DST], h[SRC], e], 1))
        h = h + conv.node_mlp(torch.cat([h, summed(e)], 1))
    return model.decoder(h)


def shaken(model):
    """Without the small first moves and the unit norms, which would hide mistakes."""
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return model.double()


def egnn(**options):
    return shaken(models.EGNN(3, 4, 2, 2, **{"edge_dim": 2, **options}))


def mesh(**options):
    return shaken(models.MeshGraphNet(3, 4, 2, 2, edge_dim=2, mlp_hidden_layers=1, **options))


def inputs():
    x, pos, edge_attr = torch.randn(6, 3), torch.randn(6, 3), torch.randn(8, 2)
    pos[1] = pos[0]  # neighbours in one place
    return [tensor.double().requires_grad_() for tensor in (x, pos, edge_attr)]


def assert_fused_and_equal(ours, plain, leaves, order):
    def derivatives(call):
        found = [call()]
        for _ in range(order):
            loss = sum(part.sin().sum() for part in found[-1])
            found.append(torch.autograd.grad(loss, leaves, create_graph=True, materialize_grads=True))
        return found

    with gk.explain() as plan:
        found = derivatives(ours)
    torch.testing.assert_close(found, derivatives(plain))
    assert plan.steps and all(step.op != "message" and step.backend == "numba" for step in plan.steps), plan


def test_egnn_is_its_formula_in_two_derivatives():
    model, (x, pos, e) = egnn(), inputs()
    leaves = [x, pos, e, *model.parameters()]
    assert_fused_and_equal(lambda: model(x, pos, GRAPH, e), lambda: plain_egnn(model, x, pos, e), leaves, 2)


def test_egnn_without_moves_or_edge_features():
    model, (x, pos, _) = egnn(edge_dim=None, update_pos=False, act=torch.tanh), inputs()
    assert_fused_and_equal(lambda: model(x, pos, PAIRS), lambda: plain_egnn(model, x, pos), [], 0)
    assert model(x, pos, PAIRS)[1] is pos


def test_mesh_graph_net_is_its_formula_in_two_derivatives():
    model, (x, _, e) = mesh(), inputs()
    leaves = [x, e, *model.parameters()]
    assert_fused_and_equal(lambda: [model(x, PAIRS, e)], lambda: [plain_mesh(model, x, e)], leaves, 2)


def test_egnn_follows_rotations_reflections_and_translations():
    model, (x, pos, e) = egnn(), inputs()
    turn, shift = torch.linalg.qr(torch.randn(3, 3).double()).Q, torch.randn(3)
    out, moved = model(x, pos, GRAPH, e)
    assert (moved - pos)[[0, 1, 3]].norm(dim=1).min() > 1e-4 and moved[4:].equal(pos[4:])
    for matrix in (turn, -turn):
        torch.testing.assert_close(model(x, pos @ matrix + shift, GRAPH, e), (out, moved @ matrix + shift))


def test_a_new_or_reset_egnn_barely_moves_its_points():
    model, (x, pos, e) = models.EGNN(3, 4, 2, edge_dim=2).double(), inputs()
    assert (model(x, pos, GRAPH, e)[1] - pos).abs().max() < 0.2
    shaken(model).reset_parameters()
    assert model.convs[0].pos_mlp[-1].weight.abs().max() <= 0.005


@pytest.mark.parametrize("make", [egnn, mesh])
def test_reset_parameters_reaches_every_weight(make):
    model = make(act="prelu")
    before = [parameter.clone() for parameter in model.parameters()]
    model.reset_parameters()
    assert not any(map(torch.equal, before, model.parameters()))


def test_graphs_without_edges():
    (x, pos, e), none = inputs(), PAIRS[:, :0]
    assert egnn()(x, pos, none, e[:0])[1].equal(pos)
    assert mesh()(x, none, e[:0]).isfinite().all() and mesh()(x[:0], none, e[:0]).shape == (0, 2)


def test_both_compile_whole():
    first, second, (x, pos, e) = egnn(), mesh(), inputs()

    def both(x, pos, e):
        return *first(x, pos, GRAPH, e), second(x, PAIRS, e)

    with torch.no_grad():
        torch.testing.assert_close(
            torch.compile(both, backend="eager", fullgraph=True)(x, pos, e), both(x, pos, e)
        )
    torch.compiler.reset()


def test_fit_trains_both():
    x, pos, e = (tensor.detach() for tensor in inputs())
    masks = {"train_mask": torch.arange(6) < 4, "val_mask": torch.arange(6) >= 4}
    data = gk.Data(GRAPH, {"x": x, "pos": pos, "y": x[:, :2] / 3, **masks}, {"edge_attr": e})
    inferring = models.MeshGraphNet(-1, 4, 2, 2, mlp_hidden_layers=1).double()
    for model, forward in (inferring, None), (egnn(), lambda m, d: m(d.x, d.pos, d.graph, d.edge_attr)[0]):
        history = fit(model, data, epochs=20, forward=forward, seed=0).history
        assert history[-1]["train_loss"] < history[0]["train_loss"]


def block():
    return next(iter(gk.loaders.NeighborLoader(gk.Data(GRAPH), torch.tensor([1]), [2]))).blocks[0]


X, E = torch.zeros(6, 3).double(), torch.zeros(8, 2).double()
BAD = {
    "num_layers is 0": lambda: models.EGNN(3, 4, 0),
    "edge_dim is -1": lambda: models.EGNN(3, 4, 1, edge_dim=-1),
    "mlp_hidden_layers is 0": lambda: models.MeshGraphNet(3, 4, 1, mlp_hidden_layers=0),
    "act is 'step'": lambda: mesh(act="step"),
    "pos must be a torch.Tensor": lambda: egnn()(X, GRAPH, X, E),
    "pos is torch.float32": lambda: egnn()(X, X.float(), GRAPH, E),
    r"expected \[N, D\]": lambda: egnn()(X, X[:, 0], GRAPH, E),
    r"pos has shape \[5, 3\]": lambda: egnn()(X, X[:5], PAIRS, E),
    "edge_attr is None, but this EGNN needs edge features": lambda: egnn()(X, X, GRAPH),
    "does not use edge features": lambda: egnn(edge_dim=None)(X, X, GRAPH, E),
    r"floating point \[E, 2\]": lambda: mesh()(X, GRAPH, E[:, 0]),
    "has 8 edges": lambda: mesh()(X, GRAPH, E[:7]),
    "has 6 nodes": lambda: mesh()(X[:5], GRAPH, E),
    r"takes \[N, F\]": lambda: mesh()(X[None], GRAPH, E),
    "bipartite": lambda: mesh()(X, gk.Graph(PAIRS, (6, 6)), E),
    "use sample.subgraph": lambda: mesh()(X, block(), E),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named(message):
    with pytest.raises(InputError, match=message):
        BAD[message]()
