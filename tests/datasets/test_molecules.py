"""Tables of SMILES, from reading to predictions."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gnnkit as gk
from gnnkit.datasets import read_molecules

Murcko = pytest.importorskip("rdkit.Chem.Scaffolds.MurckoScaffold")

RINGS = ["c1ccccc1", "c1ccncc1", "C1CCCCC1", "C1CCOC1", "c1ccsc1", "C1CC1"]
CORES = [a + link + b for a, b in itertools.combinations(RINGS, 2) for link in ("", "C")]
SMILES = [tail + core for core in [*CORES, "CC", "C(C)C", "C=C"] for tail in ("C", "O", "N", "OCC")]
MASKS = ("train_mask", "val_mask", "test_mask")


def table(smiles=SMILES, **columns):
    return pd.DataFrame({"smiles": smiles, "y": [int(own[:1] == "O") for own in smiles], **columns})


def parts(batch):
    return np.select([batch.globals[name].numpy() for name in MASKS], range(3), -1)


def said(batch, phrase):
    return any(phrase in sentence for sentence in batch.assumptions)


def test_atoms_and_bonds_worked_out_on_paper():
    salt, ion, nothing = read_molecules(table(["C=C[O-].[Na+]", "[Cl-]", ""]))
    assert salt.x[:3].tolist() == [
        [6, 0, 3, 5, 2, 0, 1, 0, 0],
        [6, 0, 3, 5, 1, 0, 1, 0, 0],
        [8, 0, 1, 4, 0, 0, 1, 0, 0],
    ]
    assert salt.graph.edge_index.tolist() == [[1, 0, 2, 1], [0, 1, 1, 2]]
    assert salt.edge_attr[:, 0].tolist() == [1, 1, 0, 0]
    assert (len(salt.x), len(ion.x), ion.graph.num_edges, len(nothing.x)) == (4, 1, 0, 0)


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        ("N[C@@H](C)C(=O)O", "C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O"),
        ("F/C=C/F", "C(\\F)=C/F", "F/C=C\\F"),
        ("Oc1ccccc1", "[H][O:1]C1=CC=CC=C1", "OC1CCCCC1"),
    ],
)
def test_features_depend_on_the_molecule_and_not_its_spelling(one, same, other):
    batch = read_molecules(table([one, same, other]))
    found = [(own.smiles, sorted(own.x.tolist()), sorted(own.edge_attr.tolist())) for own in batch]
    assert found[0] == found[1] and found[0][1:] != found[2][1:]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("Name;Structure;ok\nethanol;CCO;N\n;CCN;N\n", ["ethanol", "CCN"]),
        ("CCO ethanol\nCCN amine\n", ["ethanol", "amine"]),
        ("CCO\nCCN\n", ["CCO", "CCN"]),
        ("Structure\nCCO\nCCN\n", ["CCO", "CCN"]),
        (",SMILES,refractive index,assay\n0,OCC,1.36,a\n1,CCN,1.37,a\n", ["OCC", "CCN"]),
        ("cid\tcanonical_smiles\n702\tCCO\n6341\tCCN\n", ["702", "6341"]),
    ],
)
def test_the_columns_are_found(tmp_path, text, ids):
    (tmp_path / "m").write_text(text)
    batch = read_molecules(tmp_path / "m")
    assert (batch.smiles, batch.graph_id) == (["CCO", "CCN"], ids)


def test_two_columns_of_molecules_or_none_are_an_error():
    pairs = pd.DataFrame({"solute": ["CCO", "CCN"], "solvent": ["CCCO", "O"]})
    with pytest.raises(gk.InputError, match="'solute', 'solvent' each hold SMILES; choose one"):
        read_molecules(pairs)
    assert said(read_molecules(pairs, smiles_column="solvent"), "sees only the molecule: 'solute'")
    with pytest.raises(gk.InputError, match="none of the columns 'name' holds SMILES"):
        read_molecules(pd.DataFrame({"name": ["water", "salt"]}))


@pytest.mark.parametrize(
    ("cell", "why"),
    [
        ("C1CC", "not SMILES"),
        ("N methyl", "not SMILES"),
        ("CC\u2013O", "not SMILES"),
        ("C(C)(C)(C)(C)C", "valence"),
    ],
)
def test_a_bad_smiles_names_its_row_and_can_be_skipped(capfd, cell, why):
    rows = table([*SMILES[:20], cell, *SMILES[20:]])
    with pytest.raises(gk.InputError, match=f"row 20: column 'smiles' has .*{why}.*bad_smiles=skip"):
        read_molecules(rows, target="y")
    batch = read_molecules(rows, target="y", bad_smiles="skip")
    assert np.flatnonzero(parts(batch) < 0).tolist() == [20] and said(
        batch, "1 row with an unreadable SMILES"
    )
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("seed", range(3))
def test_no_scaffold_salt_or_spelling_straddles_the_split(seed):
    chains = ["C" * n + end for n in range(3, 23) for end in ("C(=O)O", "C(=O)[O-].[Na+]")]
    chains += ["OC(=O)" + "C" * n for n in range(3, 23)]
    found = parts(read_molecules(table(SMILES[:120] + chains), target="y", seed=seed))
    groups = [*map(Murcko.MurckoScaffoldSmiles, SMILES[:120]), *np.arange(20).repeat(2), *range(20)]
    rows = pd.DataFrame({"group": map(str, groups), "part": found, "y": table(SMILES[:120] + chains).y})
    assert rows.groupby("group").part.nunique().max() == 1 and (rows.groupby("part").y.nunique() == 2).all()
    assert all(10 <= size <= 20 for size in np.bincount(found)[1:])


def test_rare_classes_reach_every_part_that_they_can():
    rows = table().assign(y=[int(i in (0, 40, 80)) for i in range(len(SMILES))])
    assert sorted(parts(read_molecules(rows, target="y"))[[0, 40, 80]]) == [0, 1, 2]
    rows.loc[[40, 80], "y"] = 0
    batch = read_molecules(rows, target="y")
    assert parts(batch)[0] == 0 and said(batch, "the test split has no molecule of class '1'")


def test_tiny_tables_and_one_scaffold():
    series = pd.DataFrame({"smiles": ["C" * n + "c1ccccc1" for n in range(20)], "y": np.arange(20) / 3})
    batch = read_molecules(series, target="y")
    assert np.bincount(parts(batch)).tolist() == [16, 2, 2] and said(batch, "scaffolds are too few")
    assert sorted(parts(read_molecules(series[:3], target="y"))) == [0, 1, 2]
    with pytest.raises(gk.InputError, match="2 distinct labelled molecules"):
        read_molecules(series[:2], target="y")


def test_a_tables_own_split_is_kept_and_completed():
    rows = table([*SMILES, SMILES[0]], split=["train"] * 100 + ["test"] * (len(SMILES) - 99))
    batch = read_molecules(rows, target="y")
    assert set(parts(batch)[:100]) == {0, 1} and set(parts(batch)[100:]) == {2}
    assert said(batch, "also trains on the molecule of 1 held-out row")
    assert set(parts(read_molecules(rows, target="y", split_column="none"))[100:]) != {2}


def test_from_a_table_to_predictions_in_its_order(command):
    rows = table(name=[f"c{i}" for i in range(len(SMILES))], price=1.5)
    rows.to_csv("table.csv", index=False)
    status, out, err = command(
        "train --molecules table.csv --target y --epochs 12 --layers 2 --lr 0.01 --out m"
    )
    assert not status and "sees only the molecule: 'price'" in err
    assert "(random forest on fingerprints and descriptors): test accuracy 100.0%" in out
    first = gk.predict("m", molecules=rows, verbose=False)
    assert list(first.id) == list(rows.name) and (first.prediction == rows.y.astype(str)).mean() > 0.9
    used = np.array(["train", "val", "test"])[parts(read_molecules(rows, target="y"))]
    assert list(first.split) == list(used)

    new = ["[Na+].[Cl-]", "", "C1CC", "C(C)O", "[He]", *SMILES[::-1]]
    pd.DataFrame({"Structure": new, "lot": 1}).to_csv("new.csv", index=False)
    assert "line 4: column 'Structure' has 'C1CC'" in command("predict m --molecules new.csv")[2]
    assert not command("predict m --molecules new.csv --bad-smiles skip --out p.parquet")[0]
    found = pd.read_parquet("p.parquet")
    assert list(found.id) == new and list(found.split[5:]) == list(used[::-1])
    assert found.probability_1.isna().to_numpy().nonzero()[0].tolist() == [1, 2] and found.prediction[1] == ""
    assert list(found.split[:4]) == ["none"] * 3 + [used[SMILES.index("OCC")]]
    np.testing.assert_allclose(found.probability_1[5:], first.probability_1[::-1], atol=1e-5)

    Path("edges.csv").write_text("source,target\na,b\n")
    assert "trained on molecules" in command("predict m --edges edges.csv")[2]
    assert (
        "--fanout has no use for molecules" in command("train --molecules table.csv --target y --fanout 2")[2]
    )
    assert "which the command also uses" in command("predict m --molecules new.csv --out new.csv")[2]


def test_a_batch_of_molecules_is_saved_whole(tmp_path):
    batch = read_molecules(table(), target="y")
    gk.save(batch, tmp_path / "b")
    loaded = gk.load(tmp_path / "b")
    assert (
        loaded.smiles == batch.smiles and loaded.encoder == batch.encoder and torch.equal(loaded.x, batch.x)
    )


def test_without_rdkit_one_line_says_what_to_install(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit", None)
    status, _, err = command("train --molecules table.csv --target y")
    assert (
        status == 1
        and err == 'error: reading SMILES needs RDKit; install it with pip install ".[molecules]"\n'
    )


def test_a_skipped_row_is_not_counted_as_unlabelled_and_its_value_is_empty(command):
    table(["C1CC", *SMILES], y=np.arange(len(SMILES) + 1) / 7).to_csv("t.csv", index=False)
    status, _, err = command("train --molecules t.csv --target y --bad-smiles skip --epochs 1 --out m")
    assert not status and "no label" not in err and "split by scaffold (" in err
    assert command("predict m --molecules t.csv")[1].splitlines()[1] == "C1CC,,none"
    assert "SMILES with --molecules" in command("predict m t.csv")[2]
