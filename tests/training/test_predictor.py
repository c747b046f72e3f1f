"""`predictor` against `predict`, also after export."""

import pytest
import torch

import gnnkit as gk
from gnnkit import models, training, transforms

from .support import network, small_graphs


def regression():
    data = network(torch.float32)
    data.nodes["y"] = 1000 + 5 * data.x[:, 0]
    model = models.GCN(5, 4, 2, 1)
    return data, training.fit(model, data, epochs=2, normalize_features=True, standardize_targets=True)


def test_an_exported_predictor_scales_features_and_targets_as_predict_does():
    data, fitted = regression()
    inputs, expected = (data.x, data.edge_index, data.weight), training.predict(fitted, data)
    assert expected.min() > 900
    predictor, ANY = training.predictor(fitted), torch.export.Dim.DYNAMIC
    torch.testing.assert_close(predictor(*inputs), expected)
    torch.testing.assert_close(predictor(x=data.x, edge_index=data.graph, edge_weight=data.weight), expected)
    shapes = {"x": {0: ANY}, "edge_index": {1: ANY}, "edge_weight": {0: ANY}}
    program = torch.export.export(predictor, inputs, dynamic_shapes=shapes)
    assert list(program.graph_signature.user_inputs) == list(shapes)
    fewer = transforms.subgraph(data, range(40))
    torch.testing.assert_close(
        program.module()(fewer.x, fewer.edge_index, fewer.weight), training.predict(fitted, fewer)
    )


def test_the_weights_that_it_was_trained_with_are_required():
    data, fitted = regression()
    with pytest.raises(gk.InputError, match="trained with edge_weight"):
        training.predictor(fitted)(data.x, data.edge_index)


def test_graphs_get_probabilities():
    graphs = small_graphs()
    fitted = training.fit(models.GraphPredictor(models.GCN(5, 4, 2), 2).double(), graphs, epochs=1)
    found = training.predictor(fitted)(graphs.x, graphs.graph, graphs.batch)
    torch.testing.assert_close(found, training.predict(fitted, graphs))


def test_what_it_cannot_wrap_is_refused():
    split = transforms.split_links(gk.datasets.load("karate"))
    fitted = training.fit(models.GCN(34, 4, 2), split, epochs=1)
    with pytest.raises(gk.InputError, match="predicts for nodes or graphs"):
        training.predictor(fitted)
    with pytest.raises(gk.InputError, match=r"the result of training\.fit"):
        training.predictor(fitted.model)


def test_infer_gives_a_store_of_float64_the_models_dtype(tmp_path):
    data, model = network(), models.GraphSAGE(5, 4, 2, 3).eval()
    store = gk.loaders.GraphStore.create(tmp_path / "graph.store", data)
    torch.testing.assert_close(training.infer(model, store), model(data.x.float(), data.graph))
