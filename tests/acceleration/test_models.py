"""An accelerated model is still the same model to torch and to PyG."""

import copy
import gc
import inspect
import io
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gnnkit as gk

from .support import NODES, WIDTH, compare, features, graph, pyg, results

pytestmark = pytest.mark.parity


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = pyg.nn.SAGEConv(WIDTH, WIDTH), pyg.nn.GATConv(WIDTH, 8, 4)
        self.double()

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh(), edge_index)


def statuses(model):
    return [layer.status for layer in gk.acceleration_report(model)]


def test_it_changes_only_this_model_and_can_be_undone():
    model, other, args = Net(), Net(), (features(), graph())
    before, methods = [set(vars(m)) for m in model.modules()], dict(vars(pyg.nn.SAGEConv))
    state, signature = model.state_dict(keep_vars=True), inspect.signature(model.first.forward)
    assert gk.accelerate(gk.accelerate(model), min_size=0) is model
    assert type(model.first) is pyg.nn.SAGEConv and dict(vars(pyg.nn.SAGEConv)) == methods
    assert inspect.signature(model.first.forward) == signature
    assert [(k, id(v)) for k, v in model.state_dict(keep_vars=True).items()] == [
        (k, id(v)) for k, v in state.items()
    ]
    for net, runs in ((model, True), (other, False)):
        with gk.explain() as plan:
            net(*args)
        assert bool(plan.steps) == runs
    gk.accelerate(model, enabled=False)
    assert [set(vars(m)) for m in model.modules()] == before


def test_an_earlier_optimiser_trains_it_as_before():
    plain, x = Net(), features()
    fast, losses = copy.deepcopy(plain), []
    for model in (plain, fast):
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        gk.accelerate(model, enabled=model is fast, min_size=0)
        for _ in range(3):
            optimiser.zero_grad()
            (loss := model(x, graph()).square().mean()).backward()
            optimiser.step()
            losses.append(loss.item())
    assert losses[3:] == pytest.approx(losses[:3]) and losses[2] < losses[0]


def saved(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_accelerated_and_has_its_own_weights(duplicate):
    model, args = gk.accelerate(Net(), min_size=0), (features(), graph())
    expected, twin = model(*args), duplicate(model)
    nn.init.zeros_(model.first.lin_l.weight)
    torch.testing.assert_close(twin(*args), expected)
    assert statuses(twin) == ["fused"] * 2


@pytest.mark.parametrize("duplicate", [copy.copy, lambda layer: layer._replicate_for_data_parallel()])
def test_a_shallow_copy_uses_its_own_attributes(duplicate):
    layer = gk.accelerate(pyg.nn.GCNConv(WIDTH, 4).double(), min_size=0)
    twin, x = duplicate(layer), features()
    twin._parameters = {"bias": layer.bias + 1}
    torch.testing.assert_close(twin(x, graph()), layer(x, graph()) + 1)


def test_small_inputs_go_to_pyg_and_the_report_says_so():
    model, args = Net(), (features(), graph())
    expected = model(*args)
    assert "accelerate" in gk.acceleration_report(model)[0].note
    assert "no call yet" in gk.acceleration_report(gk.accelerate(model))[0].note
    assert torch.equal(model(*args), expected)
    assert "first   SAGEConv  PyG   not fused because of a small input" in str(gk.acceleration_report(model))


def test_large_inputs_fuse_by_default_and_sort_once(monkeypatch):
    model, x, edge_index = gk.accelerate(Net()), features(), graph(edges=70_000)
    model(x, edge_index).sum().backward()
    assert [layer.fused for layer in gk.acceleration_report(model)] == [("sum",), ("max", "sum", "sum")]
    monkeypatch.setattr("gnnkit.structure.End._build_csr", None)
    model(x, edge_index.clone()).sum().backward()


def test_nothing_of_a_step_is_kept():
    model, x = gk.accelerate(Net(), min_size=0), features()
    model(x, graph())
    gc.disable()
    try:
        ref = weakref.ref(h := x * 1)
        model(h, graph()).sum().backward()
        del h
        assert ref() is None
    finally:
        gc.enable()


def test_second_derivatives():
    model, x, found = nn.ModuleList([Net(), pyg.nn.SimpleConv("max")]), features(), []
    for is_fast in (False, True):
        gk.accelerate(model, enabled=is_fast, min_size=0)
        (slope,) = torch.autograd.grad(
            model[1](model[0](x, graph()), graph()).sin().sum(), x, create_graph=True
        )
        found.append(torch.autograd.grad(slope.square().sum(), [x, *model.parameters()]))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("is_reentrant", [True, False])
@pytest.mark.parametrize("inside", [True, False])
def test_checkpoints(is_reentrant, inside):
    class Saving(pyg.nn.MessagePassing):
        def forward(self, x, edge_index):
            w = x[edge_index[0]].tanh()
            step = lambda x, w: self.propagate(edge_index, x=x, w=w)  # noqa: E731
            return checkpoint(step, x, w, use_reentrant=is_reentrant) if inside else step(x, w)

        def message(self, x_j, w):
            return x_j * w

    found = []
    for layer in (Saving(), gk.accelerate(Saving(), min_size=0)):
        torch.manual_seed(0)
        x = features()
        out = layer(x, graph()) if inside else checkpoint(layer, x, graph(), use_reentrant=is_reentrant)
        out.square().sum().backward()
        found.append((out, x.grad))
    torch.testing.assert_close(*found)


def test_autocast():
    model, x = Net().float(), features().detach().float().requires_grad_()
    model.second = pyg.nn.EdgeConv(nn.Linear(2 * WIDTH, WIDTH), "mean")
    exact = results(model, (x, graph()))
    with torch.autocast("cpu"):
        expected, found = (
            results(model, (x, graph())),
            results(gk.accelerate(model, min_size=0), (x, graph())),
        )
    torch.testing.assert_close(found[0], expected[0], rtol=0.05, atol=0.05)
    assert found[0][0].dtype != exact[0][0].dtype and statuses(model) == ["fused"] * 2
    for ours, theirs in zip(found[1], expected[1], strict=True):
        assert (ours - theirs).norm() < 0.03 * theirs.norm()


@pytest.mark.parametrize("fullgraph", [True, False])
def test_compile(fullgraph):
    torch._dynamo.reset()
    model, args = Net(), (features(), graph())
    model.second.add_self_loops = False
    expected = results(model, args)
    compiled = torch.compile(gk.accelerate(model, min_size=0), backend="eager", fullgraph=fullgraph)
    torch.testing.assert_close(results(compiled, args), expected)
    assert statuses(model) == ["PyG" if fullgraph else "fused"] * 2


def test_export_and_transforms_see_pyg():
    layer, x, edge_index = pyg.nn.SAGEConv(WIDTH, 4).double(), features().detach(), graph()
    expected = layer(x, edge_index)
    gk.accelerate(layer, min_size=0)
    torch.testing.assert_close(torch.export.export(layer, (x, edge_index)).module()(x, edge_index), expected)
    torch.testing.assert_close(torch.vmap(lambda one: layer(one, edge_index))(x[None])[0], expected)
    assert "transform" in gk.acceleration_report(layer)[0].note


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_tracing_sees_pyg_and_scripting_is_refused():
    layer, args = gk.accelerate(pyg.nn.SimpleConv(), min_size=0), (features().detach(), graph())
    with pytest.raises(gk.InputError, match="enabled=False"):
        torch.jit.script(layer)
    torch.testing.assert_close(torch.jit.trace(layer, args)(*args), layer(*args))


def test_distributed_data_parallel(tmp_path):
    model, x = Net(), features()
    expected = torch.autograd.grad(model(x, graph()).square().sum(), list(model.parameters()))
    torch.distributed.init_process_group("gloo", (tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        parallel = gk.accelerate(nn.parallel.DistributedDataParallel(model), min_size=0)
        for _ in range(2):
            model.zero_grad()
            parallel(x, graph()).square().sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    torch.testing.assert_close([p.grad for p in model.parameters()], list(expected))
    assert statuses(model) == ["fused"] * 2


@pytest.mark.skipif(pyg.__version__ < "2.7", reason="its to_hetero fails on a current torch")
@pytest.mark.parametrize("first", [True, False])
def test_to_hetero(first):
    model, types = Net(), (["a", "b"], [("a", "to", "b"), ("b", "to", "a")])
    model.second.add_self_loops = False
    model = pyg.nn.to_hetero(gk.accelerate(model, enabled=first, min_size=0), types).double()
    args = (
        {"a": features(), "b": features(20, WIDTH)},
        dict(zip(types[1], (graph(NODES, 20), graph(20)), strict=True)),
    )
    found = results(model if first else gk.accelerate(model, min_size=0), args)
    assert statuses(model) == ["fused"] * 4
    torch.testing.assert_close(found, results(gk.accelerate(model, enabled=False), args))


def test_lazy_layers_and_sequential():
    steps = [(pyg.nn.SAGEConv(-1, WIDTH), "x, e -> x"), nn.ReLU(), (pyg.nn.GCNConv(-1, WIDTH), "x, e -> x")]
    model = gk.accelerate(pyg.nn.Sequential("x, e", steps).double(), min_size=0)
    out = model(x := features(), graph())
    assert statuses(model) == ["fused"] * 2
    torch.testing.assert_close(out, gk.accelerate(model, enabled=False)(x, graph()))


def test_pygs_explainer():
    from torch_geometric.explain import Explainer, GNNExplainer

    model, x, masks = Net().float(), features().detach().float(), []
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    for is_fast in (False, True):
        torch.manual_seed(0)
        gk.accelerate(model, enabled=is_fast, min_size=0)
        explainer = Explainer(model, GNNExplainer(epochs=5), "model", config, "attributes", "object")
        found = explainer(x, graph(), index=5)
        masks.append((found.edge_mask, found.node_mask, model(x, graph())))
    torch.testing.assert_close(*masks, rtol=1e-3, atol=1e-3)
    assert statuses(model) == ["fused"] * 2


def test_a_layer_inside_a_layer():
    class Outer(pyg.nn.MessagePassing):
        def __init__(self):
            super().__init__()
            self.inner = Net()

        def forward(self, x, edge_index):
            w = x[edge_index[1]] * 2
            return self.propagate(edge_index, x=self.inner(x, edge_index), w=w)

        def message(self, x_j, w):
            return x_j * w

    assert [layer.status for layer in compare(Outer(), features(), graph())] == ["fused"] * 3


def test_a_pyg_that_differs_is_refused(monkeypatch):
    model = Net()
    monkeypatch.setattr(pyg.nn.MessagePassing, "edge_updater", lambda self, graph, **given: None)
    with pytest.raises(gk.InputError, match=r"has no edge_updater\(edge_index.*PyG 2.6 to"):
        gk.accelerate(model)
    assert "forward" not in vars(model.first)


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"expected a torch\.nn\.Module"):
        gk.accelerate(pyg.nn.GCNConv)
    with pytest.raises(gk.InputError, match="min_size"):
        gk.accelerate(Net(), min_size=-1)
    with pytest.raises(gk.InputError, match="holds no PyG MessagePassing layer"):
        gk.accelerate(nn.Linear(2, 2))
