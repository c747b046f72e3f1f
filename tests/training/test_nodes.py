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
    assert [(step.op, step.route, step.backend) for step in plan.steps] == [("spmm_sum", "csr", "numba")] * 3
