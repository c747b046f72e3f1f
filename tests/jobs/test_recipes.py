import dataclasses

import pytest
import torch

import gnnkit as gk
from gnnkit import datasets
from gnnkit.jobs._recipes import MODELS, recipe_for
from gnnkit.jobs._runs import train_run

CPU = torch.device("cpu")


def short(family, model, data, epochs):
    recipe = recipe_for(family, model, data)
    return dataclasses.replace(recipe, epochs=epochs, layers=min(recipe.layers, 3))


@pytest.mark.parametrize("model", sorted(set(MODELS) - {"gae", "mlp"}))
def test_every_model_learns_karate_repeatably(model):
    data = datasets.load("karate")
    first, second = (train_run(data, short("built-in", model, data, 40), 0, CPU) for _ in range(2))
    assert first.fitted.history == second.fitted.history
    assert first.test["accuracy"] > 0.8


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ("gcn", 35 * 16 + 17 * 7),
        ("gat", 37 * 64 + 67 * 7),
        ("sgc", 35 * 7),
        ("gcnii", 35 * 64 + 64**3 + 65 * 7),
        ("gae", 34 * 32 + 32 * 16),
    ],
)
def test_published_recipes_build_networks_of_the_published_size(model, parameters):
    data = datasets.load("karate")
    network = recipe_for("Planetoid", model, data).build(data, 7)
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters


def test_the_gat_recipe_is_the_published_network():
    data = datasets.load("karate")
    model = recipe_for("Planetoid", "gat", data).build(data, 7)
    layers = [(conv.heads, conv.out_channels, conv.dropout) for conv in model.convs]
    assert layers == [(8, 8, 0.6), (1, 7, 0.6)]
    assert isinstance(model.act, torch.nn.ELU) and model.input_dropout.p == model.dropout.p == 0.6


@pytest.mark.parametrize("model", ["gcn", "sgc"])
def test_test_labels_choose_neither_the_epoch_nor_the_weight_decay(model):
    data = gk.transforms.split_nodes(datasets.load("karate"))
    honest = train_run(data, short("built-in", model, data, 20), 0, CPU)
    data.y = torch.where(data.test_mask, 1 - data.y, data.y)
    flipped = train_run(data, short("built-in", model, data, 20), 0, CPU)
    assert (flipped.fitted.history, flipped.weight_decay) == (honest.fitted.history, honest.weight_decay)
    assert flipped.test["accuracy"] == pytest.approx(1 - honest.test["accuracy"])


@pytest.mark.usefixtures("public_data")
def test_gcn_on_cora_runs_on_the_numba_csr_route():
    data = datasets.load("cora")
    fitted = train_run(data, short("Planetoid", "gcn", data, 1), 0, CPU).fitted
    with gk.explain() as plan:
        gk.training.predict(fitted, data)
    # The sparse features, and two layers.
    assert [(step.op, step.route, step.backend) for step in plan.steps] == [("spmm_sum", "csr", "numba")] * 3


@pytest.mark.usefixtures("public_data")
@pytest.mark.parametrize("model", ["gin", "gcn", "transformer"])
def test_molecules_train_with_or_without_their_bonds(model):
    molecules = datasets.load("ogbg-molesol")[::6]
    run = train_run(molecules, short("OGB", model, molecules, 4), 0, CPU)
    assert run.metric == "rmse" and (run.fitted.model.edges is None) == (model == "gcn")
    assert run.fitted.history[-1]["train_loss"] < run.fitted.history[0]["train_loss"]


def test_gcn_decays_its_first_layer_alone_at_any_depth():
    data = datasets.load("karate")
    recipe = dataclasses.replace(recipe_for("Planetoid", "gcn", data), layers=3)
    model = recipe.build(data, 2)
    groups = recipe.optimiser(model, *recipe.weight_decays).param_groups
    decayed = {parameter for group in groups if group["weight_decay"] for parameter in group["params"]}
    assert decayed == set(model.convs[0].parameters())
