"""`fit`, `evaluate` and `predict` on energies and forces."""

import copy
import math

import pytest
import torch
from torch import nn

import gnnkit as gk
from gnnkit import models, transforms
from gnnkit.training import evaluate, fit, predict, splits_of
from tests.models.test_atoms import CELL, SIZES, run

from .support import Pairs, springs


def quickly(model=None, data=None, **options):
    return fit(model or Pairs(), data or springs(), **{"epochs": 2, "batch_size": 4, "seed": 0, **options})


@pytest.mark.parametrize("standardize", [False, True])
def test_a_float32_model_gives_huge_energies_beyond_float32s_precision(standardize):
    data, model = springs(-1e5), Pairs()
    with torch.no_grad():
        model.lin.weight.copy_(torch.tensor([[0.3, 0.5]]))
    fitted = quickly(model, data, epochs=40, lr=0.02, standardize_targets=standardize)
    energy, forces = predict(fitted, data)
    assert (energy.dtype, forces.dtype) == (torch.float64, torch.float32)
    assert (forces - data.forces).abs().nanmean() < 0.02
    assert (energy - data.energy).abs().nanmean() < 0.005  # float32 has steps of 0.125 here
    assert fitted.reference_energies == pytest.approx({1: -1e5, 8: -8e5}, abs=0.005)


def test_the_scores_are_those_of_the_predictions():
    data = springs()
    fitted = quickly(Pairs().double(), energy_weight=3)
    (energy, forces), scores = predict(fitted, data), evaluate(fitted, data, "val", batch_size=2)
    atoms = data.val_mask[data.batch]
    by_graph, by_atom = energy - data.energy, (forces - data.forces)[atoms]
    loss = by_atom.norm(dim=1).nansum() + 3 * by_graph[data.val_mask].abs().nansum()
    expected = {
        "loss": loss / atoms.sum(),
        "constant_force_rmse": data.forces[atoms].square().nanmean().sqrt(),
    }
    for name, errors in (("energy", by_graph[data.val_mask]), ("force", by_atom)):
        expected |= {f"{name}_mae": errors.abs().nanmean(), f"{name}_rmse": errors.square().nanmean().sqrt()}
    assert {name: scores[name] for name in expected} == pytest.approx(
        {k: v.item() for k, v in expected.items()}
    )
    assert scores["force_mae"] == pytest.approx(min(row["val_force_mae"] for row in fitted.history))
    assert splits_of(fitted, data)[-4:] == ["val", "test", "test", "test"]
    assert set(splits_of(fitted, changed("nodes", pos=2 * data.pos))) == {"unknown"}


def test_only_training_labels_shape_the_model():
    other, model = springs(), Pairs()
    other.energy[13:] += 50
    other.forces[other.ptr[13] :] *= -3
    one, two = (
        quickly(copy.deepcopy(model), d, epochs=1, standardize_targets=True) for d in (springs(), other)
    )
    assert (one.reference_energies, one.target_scale) == (two.reference_energies, two.target_scale)
    assert one.model.lin.weight.equal(two.model.lin.weight)


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    model, keeping = Pairs(), {"checkpoint": tmp_path / "run", "resume": True}
    whole = quickly(copy.deepcopy(model), epochs=5)
    quickly(model, **keeping)
    again = quickly(epochs=5, **keeping)  # from other first weights
    assert (again.history, again.reference_energies) == (whole.history, whole.reference_energies)
    assert again.model.lin.weight.equal(whole.model.lin.weight)
    other = springs()
    other.forces[0, 0] += 1
    changes = {"data set": {"data": other}, "energy_weight": {"energy_weight": 2}}
    for name, change in {**changes, "average_weights": {"average_weights": False}}.items():
        with pytest.raises(gk.InputError, match=f"another {name}"):
            quickly(epochs=6, **keeping, **change)


def test_the_average_is_kept_but_does_not_steer_the_training():
    model = Pairs()
    mean, last = (quickly(copy.deepcopy(model), epochs=3, average_weights=choice) for choice in (None, False))
    assert [row["train_loss"] for row in mean.history] == [row["train_loss"] for row in last.history]
    assert not mean.model.lin.weight.equal(last.model.lin.weight)


def test_crystals_train_save_and_predict_in_any_mode(tmp_path):
    data = springs()
    data.globals.update(cell=CELL.expand(23, 3, 3), pbc=(torch.arange(23) % 2 == 0)[:, None].expand(23, 3))
    with torch.no_grad():
        fitted = quickly(models.SchNet(**SIZES).double(), data)
    energy, forces = run(fitted.model, data.z, data.pos, data.batch, cell=data.cell, pbc=data.pbc)
    references = torch.tensor([fitted.reference_energies[z] for z in data.z.tolist()], dtype=torch.float64)
    expected = energy.flatten().index_add(0, data.batch, references), forces
    gk.save(fitted, tmp_path / "fitted")
    gk.save(fitted.model, tmp_path / "bare")
    modes = {"fitted": torch.inference_mode, "bare": torch.no_grad}
    for name, mode in modes.items():
        with mode():
            model, unlabelled = gk.load(tmp_path / name), data[:]
            del unlabelled.nodes["forces"], unlabelled.globals["energy"]
            torch.testing.assert_close(tuple(predict(model, unlabelled)), expected, atol=1e-9, rtol=0)
            torch.testing.assert_close(predict(model, unlabelled[0]).forces, forces[:2])


@pytest.mark.parametrize(("level", "name"), [("nodes", "forces"), ("globals", "energy")])
def test_one_kind_of_label_is_enough(level, name):
    data = springs()
    del getattr(data, level)[name]
    data = transforms.split_graphs(data, val=0.2, test=0.2)
    fitted = quickly(data=data, standardize_targets=True)
    lacking, present = ("force_mae", "energy_mae")[:: 1 if name == "forces" else -1]
    scores = evaluate(fitted, data)
    assert fitted.metric == present and math.isnan(scores[lacking]) and scores[present] < 10
    with pytest.raises(gk.InputError, match="the val split has no"):
        quickly(data=data, metric=lacking)


def test_a_model_is_not_handed_the_answers():
    class Curious(Pairs):
        def forward(self, data):
            assert "forces" not in data.nodes and "energy" not in data.globals
            return super().forward(data.pos, data.batch, len(data))

    assert len(quickly(Curious()).history) == 2


@pytest.mark.parity
def test_pygs_molecules():
    pyg, ours, model = pytest.importorskip("torch_geometric.data"), springs(), Pairs()
    theirs = [pyg.Data(z=part.z, pos=part.pos, force=part.forces, energy=part.energy[None]) for part in ours]
    assert evaluate(model, theirs, "all") == evaluate(model, ours, "all")


class Detached(Pairs):
    def forward(self, pos, batch, batch_size):
        return super().forward(pos.detach(), batch, batch_size)


class ByAtom(nn.Linear):
    def forward(self, pos):
        return super().forward(pos)


def changed(level, **fields):
    getattr(data := springs(), level).update(fields)
    return data


REFUSALS = {
    "no gradient in pos": lambda: quickly(Detached()),
    "but there are 4 graphs": lambda: quickly(ByAtom(3, 1)),
    "periodic, but Pairs.forward takes no cell": lambda: quickly(
        data=changed("globals", cell=CELL.expand(23, 3, 3))
    ),
    "atomic number 6, but the training split": lambda: predict(
        quickly(), changed("nodes", z=springs().z * 6)
    ),
    "expected an integer for each atom": lambda: quickly(data=changed("nodes", z=springs().z.float())),
    "finite or NaN": lambda: quickly(data=changed("nodes", forces=springs().forces[:, :2])),
    "a finite number or NaN": lambda: quickly(data=changed("globals", energy=springs().energy / 0)),
    "pass a Batch": lambda: quickly(data=springs()[0]),
    "energy_weight is -1": lambda: quickly(energy_weight=-1),
}


@pytest.mark.parametrize("text", REFUSALS)
def test_bad_input(text):
    with pytest.raises(gk.InputError, match=text):
        REFUSALS[text]()
