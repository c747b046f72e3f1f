import copy
import dataclasses

import numpy
import pytest
import torch
from torch import nn

from gnnkit import layers, models, storage
from gnnkit._saving import load, save
from gnnkit.base import FileError
from gnnkit.base.errors import InputError
from gnnkit.training._fitted import Fitted

from .examples import FITTED, MODELS, RING, X, output, own_module
from .support import assert_same

pytestmark = pytest.mark.filterwarnings("error:this .* is not what its arguments build")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.safetensors"


def again(model, path, /, **options):
    state = torch.get_rng_state()
    save(model, path)
    loaded = load(path, **options)
    assert torch.equal(torch.get_rng_state(), state)
    return loaded


def assert_alike(loaded, model, dtype=torch.float32):
    assert repr(loaded) == repr(model)
    assert_same(dict(loaded.state_dict()), dict(model.state_dict()))
    assert [m.training for m in loaded.modules()] == [m.training for m in model.modules()]
    assert [p.requires_grad for p in loaded.parameters()] == [p.requires_grad for p in model.parameters()]
    assert_same(output(loaded.eval(), dtype), output(model.eval(), dtype))


@pytest.mark.parametrize("name", MODELS)
def test_every_model_is_rebuilt_and_saves_again(path, name):
    model = MODELS[name]()
    output(model).sum().backward()
    assert_alike(again(again(model, path), path), model)


@pytest.mark.parametrize(
    "make",
    [
        lambda: models.GCN(numpy.int64(3), 4, torch.tensor(2), dropout=numpy.float32(0.1), jk="lstm"),
        lambda: models.MLP(range(3, 6), bias=(True, False), dropout=[0.5, 0], norm=None),
        lambda: models.GCN(3, 4, 3, act=models.MLP([4, 4]), norm=models.MLP([4, 4])),
        lambda: models.GIN(3, 4, 2, norm="layer_norm", norm_kwargs={"mode": "node"}),
        lambda: copy.deepcopy(MODELS["GraphPredictor"]()),
    ],
)
def test_forms_of_arguments(path, make):
    model = make()
    assert_alike(again(model, path), model)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("name", ["MLP", "own"])
def test_dtype_modes_and_frozen_weights(path, name, dtype):
    model = MODELS.get(name, own_module)().to(dtype)
    list(model.modules())[-1].eval()
    next(model.parameters()).requires_grad_(False)
    assert_alike(again(model, path, model=own_module() if name == "own" else None), model, dtype)


@pytest.mark.parametrize("name", ["GCN", "GAT", "GIN", "GraphSAGE", "GraphTransformer", "GCNII", "SGC"])
def test_lazy_layers_before_and_after_they_run(path, name):
    model = getattr(models, name)(*((-1, 4, 2) if name == "SGC" else (-1, 4, 2, 2))).double()
    waiting = again(model, path)
    for each in (model, waiting):
        torch.manual_seed(0)
        output(each, torch.float64)
    assert_alike(waiting, model, torch.float64)
    assert_alike(again(model, path), model, torch.float64)


class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.calls = layers.GCNConv(-1, 3), nn.LazyBatchNorm1d(), []
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)
        self.register_buffer("scale", torch.eye(3), persistent=False)
        self.register_buffer("mix", torch.rand(4, 4).to_sparse())

    def get_extra_state(self):
        return self.calls

    def set_extra_state(self, state):
        self.calls = state

    def forward(self, x, graph):
        self.calls.append(len(x))
        return self.mix @ self.second(self.first(self.norm(self.conv(x, graph)))) @ self.scale


def test_a_users_module_goes_into_an_instance(path):
    model, instance = Mine().double(), Mine()
    model.second.weight = model.first.weight
    assert output(again(model, path, model=Mine()), torch.float64).dtype == torch.float64
    output(model, torch.float64)
    weight = instance.first.weight
    assert again(model, path, model=instance) is instance
    assert instance.first.weight is instance.second.weight is weight
    assert_same(dict(instance.state_dict()), dict(model.state_dict()))
    assert_same(output(instance, torch.float64), output(model, torch.float64))


def test_weights_tied_after_construction_stay_tied(path):
    model = models.MLP([3, 3, 3])
    model.lins[1].weight = model.lins[0].weight
    loaded = again(model, path)
    assert loaded.lins[1].weight is loaded.lins[0].weight
    assert_alike(loaded, model)


def test_compile_wrappers_are_unwrapped(path):
    model = MODELS["GCN"]().eval()
    assert_alike(again(torch.compile(model, backend="eager"), path), model)
    wrapper = torch.compile(MODELS["GCN"](), backend="eager")
    assert load(path, model=wrapper) is wrapper and not wrapper.training
    assert_alike(wrapper._orig_mod, model)
    inside = copy.deepcopy(model)
    inside.convs[0] = torch.compile(inside.convs[0], backend="eager")
    assert_alike(again(inside, path), model)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (own_module, "its class"),
        (lambda: type("GCN", (models.GCN,), {})(3, 4, 2), "its class"),
        (lambda: models.GCN(3, 4, 2, act=torch.tanh), "its argument act"),
        (lambda: models.GCN(3, 4, 2, norm=nn.LayerNorm(4)), "its argument norm"),
        (lambda: models.GCN(3, 4, 2, act=models.MLP([4, 4, 4], act=nn.ELU())), "its argument act"),
    ],
)
def test_what_a_file_cannot_describe_needs_an_instance(path, make, reason):
    model = make()
    assert_alike(again(model, path, model=make()), model)
    with pytest.raises(InputError, match=f"only the weights.*{reason}.*model=an_instance"):
        load(path)


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: setattr(model, "act", nn.Tanh()),
        lambda model: setattr(model, "act_first", True),
        lambda model: setattr(model.dropout, "p", 0.9),
        lambda model: setattr(model.convs[0], "aggr", "max"),
        lambda model: setattr(model.convs[0], "bias", None),
        lambda model: setattr(model.convs[1], "forward", lambda x, graph: x),
        lambda model: model.convs.__setitem__(1, layers.GCNConv(4, 9)),
        lambda model: model.convs.__delitem__(1),
        lambda model: model.norms.append(nn.Identity()),
        lambda model: model.register_forward_hook(lambda module, args, out: -out),
    ],
)
def test_an_edited_model_never_loads_as_another(path, edit):
    model, instance = models.GCN(3, 4, 2), models.GCN(3, 4, 2)
    edit(model)
    edit(instance)
    with pytest.warns(UserWarning, match="only its weights") as caught:
        save(model, path)
    assert caught[0].filename == __file__
    with pytest.raises(InputError, match="changed after it was built"):
        load(path)
    assert_alike(load(path, model=instance), model)


def test_a_note_on_a_model_is_no_edit(path):
    model = MODELS["GCN"]()
    model.author = "me"
    assert_alike(again(model, path), model)


def _tied():
    model = models.MLP([3, 3, 3], norm=None)
    model.lins[1].weight = model.lins[0].weight
    return model


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: models.MLP([3, 3, 5], norm=None), r"lins.1.weight is .*\[5, 3\] in the model"),
        (lambda: models.MLP([3, 3], norm=None), "the file has lins.1"),
        (lambda: models.MLP([3, 3, 3]), "the model has norms.0"),
        (_tied, "one tensor in the model"),
    ],
)
def test_the_wrong_instance_is_refused_and_untouched(path, make, message):
    save(models.MLP([3, 3, 3], norm=None).double(), path)
    instance = make()
    before = copy.deepcopy(instance)
    with pytest.raises(InputError, match=message):
        load(path, model=instance)
    assert_alike(instance, before)


def test_saving_leaves_a_backward_pass_intact_and_inference_mode_leaves_no_mark(path):
    model = MODELS["GCN"]()
    loss = model(X, RING).square().sum()
    with torch.inference_mode():
        loaded = again(model, path)
    loss.backward()
    loaded(X, RING).square().sum().backward()
    assert_same([p.grad for p in loaded.parameters()], [p.grad for p in model.parameters()])


@pytest.mark.parametrize("name", ["GAT", "own"])
def test_fitted(path, name):
    fitted = Fitted(MODELS.get(name, own_module)().eval(), **FITTED)
    options = {"model": own_module()} if name == "own" else {}
    loaded = again(fitted, path, **options)
    assert_alike(loaded.model, fitted.model)
    for field in dataclasses.fields(Fitted)[1:]:
        assert_same(getattr(loaded, field.name), getattr(fitted, field.name))
    assert all(p.is_meta for p in load(path, device="meta", **options).model.parameters())


def test_only_real_weights_vouch_for_a_configuration(path):
    save(models.MLP(3, hidden_channels=3, out_channels=3, num_layers=2), path)
    kind, tree = storage.read(path)
    storage.write(path, kind, {**tree, "lazy": range(10**12)})
    with pytest.raises(FileError, match="lazy is of type range"):
        load(path)


def _nested(depth):
    norm = _nested(depth - 1) if depth else None
    return {"model": "MLP", "arguments": {"channel_list": [4] * 9, "norm": norm}}


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("GCN", {"hidden_channels": 10**8}, "in the model"),
        ("GCN", {"num_layers": 10**12}, "num_layers is above"),
        ("GCN", {"num_layers": numpy.int64(10**12)}, "an argument"),
        ("GCN", {"norm": _nested(12)}, "far larger"),
        ("GCN", {"unheard_of": 1}, "unheard_of"),
        ("GIN", {"act_kwargs": {"dict": {"num_parameters": 10**15, "device": "cpu"}}}, "in the model"),
        ("SGC", {"K": 10**12}, "K is above"),
        ("MLP", {"channel_list": [3] * 100_000}, "far larger"),
        ("MLP", {"channel_list": range(1, 10**12)}, "an argument"),
        ("MLP", {"act": {"model": "os.system", "arguments": {}}}, "'os.system'.*upgrade"),
        ("MLP", {"act": {"model": "_mlp", "arguments": {}}}, "'_mlp'.*upgrade"),
    ],
    ids=range(11),
)
def test_a_configuration_is_not_trusted(path, name, arguments, message):
    save(MODELS[name](), path)
    kind, tree = storage.read(path)
    tree["configuration"]["arguments"].update(arguments)
    storage.write(path, kind, tree)
    with pytest.raises(FileError, match=message):
        load(path)


@pytest.mark.parametrize("norm", ["graph_norm", "layer_norm"])
def test_a_gin_predicts_as_it_did_when_it_was_saved(norm, tmp_path):
    path, x, batch = tmp_path / "gin", torch.randn(6, 3), torch.tensor([0, 0, 0, 1, 1, 1])
    pairs = torch.tensor([[0, 1, 3], [1, 2, 4]])
    for options in ({}, {"norm_per_graph": False}):
        model = models.GIN(3, 4, 2, norm=norm, **options).eval()
        save(model, path)
        if options:  # the first release has no such argument
            kind, tree = storage.read(path)
            del tree["configuration"]["arguments"]["norm_per_graph"]
            storage.write(path, kind, tree)
        for loaded in (load(path), load(path, model=models.GIN(3, 4, 2, norm=norm))):
            assert torch.equal(loaded(x, pairs, batch=batch), model(x, pairs, batch=batch))
            save(loaded, tmp_path / "again")
            assert torch.equal(load(tmp_path / "again")(x, pairs, batch=batch), model(x, pairs, batch=batch))
