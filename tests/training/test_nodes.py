import dataclasses

import pytest
import torch

import gnnkit as gk
from gnnkit import datasets
from gnnkit.training import nodes
from gnnkit.training.recipes import RECIPES


def test_the_split_is_seeded_stratified_and_labelled():
    labels = torch.tensor([0] * 10 + [1] * 20 + [-1] * 10)
    parts = nodes.stratified_split(labels, seed=3)
    assert [labels[ids].bincount().tolist() for ids in parts] == [[6, 12], [2, 4], [2, 4]]
    assert sorted(torch.cat(parts).tolist()) == list(range(30))
    assert torch.equal(nodes.stratified_split(labels, seed=3)[0], parts[0])
    assert not torch.equal(nodes.stratified_split(labels, seed=4)[0], parts[0])


@pytest.mark.parametrize("model", RECIPES)
def test_every_model_learns_karate_repeatably(model):
    data, recipe = datasets.load("karate"), dataclasses.replace(RECIPES[model], epochs=60)
    first, second = (nodes.train(data, nodes.prepare_features(data.x), recipe, seed=0) for _ in range(2))
    assert first == second
    assert first.test > 0.8


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ("gcn", 101 * 16 + 17 * 7),
        ("sage", 201 * 64 + 129 * 7),
        ("gin", 101 * 64 + 2 * 65 * 64 + 65 * 7),
        ("gat", 103 * 64 + 67 * 7),
    ],
)
def test_recipes_keep_the_size_that_their_accuracies_were_measured_at(model, parameters):
    assert sum(parameter.numel() for parameter in RECIPES[model].build(100, 7).parameters()) == parameters


def test_the_gat_recipe_is_the_published_network():
    model = RECIPES["gat"].build(100, 7)
    layers = [(conv.heads, conv.out_channels, conv.dropout) for conv in model.convs]
    assert layers == [(8, 8, 0.6), (1, 7, 0.6)]
    assert isinstance(model.act, torch.nn.ELU) and model.input_dropout.p == model.dropout.p == 0.6


def test_test_labels_do_not_choose_the_epoch():
    data, recipe = datasets.load("karate"), dataclasses.replace(RECIPES["gcn"], epochs=40)
    for position, part in enumerate(("train", "val", "test")):
        data.nodes[f"{part}_mask"] = torch.arange(34) % 3 == position
    honest = nodes.train(data, data.x, recipe, seed=0)
    data.y = torch.where(data.test_mask, 1 - data.y, data.y)
    flipped = nodes.train(data, data.x, recipe, seed=0)
    assert (flipped.best_epoch, flipped.test) == (honest.best_epoch, pytest.approx(1 - honest.test))


@pytest.mark.usefixtures("public_data")
def test_gcn_on_cora_runs_on_the_numba_csr_route():
    data = datasets.load("cora")
    x = nodes.prepare_features(data.x)
    with gk.explain() as plan:
        RECIPES["gcn"].build(1433, 7)(x, data.graph)
    assert x.is_sparse
    ops = ["spmm_sum", "sddmm", "spmm_sum", "spmm_sum"]  # the features, the normalisation, two layers
    assert [(step.op, step.route, step.backend) for step in plan.steps] == [
        (op, "csr", "numba") for op in ops
    ]
