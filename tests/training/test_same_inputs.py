"""A trained model is refused, not run, when it would get less than in training."""

import pytest
import torch
from torch import nn

import gnnkit as gk
from gnnkit import layers, models, training

from .support import network, springs


def without(data, name):
    return gk.Data(data.graph, data.nodes, {key: data.edges[key] for key in data.edges if key != name})


def attention(**options):
    data = without(network(torch.float32), "weight")
    return data, training.fit(models.GAT(5, 4, 2, 3, edge_dim=2), data, epochs=1, **options)


def reloaded(thing, folder):
    gk.save(thing, folder / "model.safetensors")
    return gk.load(folder / "model.safetensors")


@pytest.mark.parametrize("fanout", [None, [3, 3]])
@pytest.mark.parametrize("use", [training.predict, training.evaluate, training.infer])
def test_edge_features_are_required(use, fanout, tmp_path):
    data, fitted = attention(fanout=fanout)
    for model in (fitted, fitted.model, reloaded(fitted, tmp_path), reloaded(fitted.model, tmp_path)):
        use(model, data)
        with pytest.raises(gk.InputError, match="trained with edge_attr"):
            use(model, without(data, "edge_attr"))


def test_an_export_needs_them_too():
    data, fitted = attention()
    predictor, inputs = training.predictor(fitted), (data.x, data.edge_index)
    with pytest.raises(gk.InputError, match="trained with edge_attr"):
        torch.export.export(predictor, inputs)
    program = torch.export.export(predictor, inputs, {"edge_attr": data.edge_attr}).module()
    torch.testing.assert_close(program(*inputs, edge_attr=data.edge_attr), training.predict(fitted, data))


def test_a_function_may_leave_them_out_on_purpose():
    data, fitted = attention()
    bare = without(data, "edge_attr")
    found = training.predict(fitted, bare, forward=lambda model, data: model(data.x, data.graph))
    torch.testing.assert_close(found, fitted.model(data.x, data.graph).softmax(1))


def test_a_field_that_the_model_did_not_get_is_not_required():
    data = network(torch.float32)
    fitted = training.fit(models.GCN(5, 4, 2, 3), data, epochs=1)
    assert torch.equal(training.predict(fitted, without(data, "edge_attr")), training.predict(fitted, data))


class TakesData(nn.Module):
    def __init__(self, reads):
        super().__init__()
        self.conv, self.reads = layers.GATConv(5, 3, edge_dim=2), reads

    def forward(self, data):
        return self.conv(data.x, data.edge_index, data.edge_attr if self.reads else None)


def test_a_model_of_the_whole_data_fails_only_if_it_reads_the_field():
    data = without(network(torch.float32), "weight")
    reads, ignores = (training.fit(TakesData(choice), data, epochs=1) for choice in (True, False))
    with pytest.raises(AttributeError, match="no field 'edge_attr'"):
        training.predict(reads, without(data, "edge_attr"))
    assert torch.equal(training.predict(ignores, without(data, "edge_attr")), training.predict(ignores, data))


def test_typed_edge_features_are_required():
    class Typed(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = layers.GATConv(5, 3, edge_dim=2)

        def forward(self, x_dict, graphs, edge_attr_dict=None):
            return self.conv(x_dict["a"], graphs[key], edge_attr_dict and edge_attr_dict[key])

    plain, key = network(torch.float32), ("a", "to", "a")
    parts = {key: plain.graph}, {"a": dict(plain.nodes)}
    fitted = training.fit(Typed(), gk.HeteroData(*parts, {key: {"edge_attr": plain.edge_attr}}), epochs=1)
    with pytest.raises(gk.InputError, match="trained with edge_attr"):
        training.predict(fitted, gk.HeteroData(*parts))


def test_the_forward_function_is_required(tmp_path):
    def call(model, data):
        return model(5 * data.x, data.graph)

    data = without(network(torch.float32), "weight")
    fitted = training.fit(models.GraphSAGE(5, 4, 2, 3), data, epochs=1, forward=call)
    expected = call(fitted.model, data)
    for model in (fitted, fitted.model, reloaded(fitted, tmp_path)):
        torch.testing.assert_close(training.predict(model, data, forward=call), expected.softmax(1))
        torch.testing.assert_close(training.infer(model, data, prepare=lambda x: 5 * x), expected)
        for use in (training.predict, training.evaluate, training.infer):
            with pytest.raises(gk.InputError, match="forward= function"):
                use(model, data)
    with pytest.raises(gk.InputError, match="forward= function"):
        training.predictor(fitted)


@pytest.mark.parametrize("task", [None, "forces"])
def test_energies_named_y_are_not_dropped(task):
    data, model = springs(0.0), models.SchNet(4, 4, 1, 3).double()
    data.globals["y"] = data.globals.pop("energy")
    with pytest.raises(gk.InputError, match="name it energy"):
        training.fit(model, data, task=task, epochs=1)
    assert training.fit(model, data, task="regression", epochs=1).task == "regression"
