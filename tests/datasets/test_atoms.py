"""`read_atoms` gives what a clean file gives, or an error that names the cause."""

import gzip
import sys

import numpy
import pytest
import torch

import gnnkit as gk
from gnnkit.datasets import read_atoms

ase = pytest.importorskip("ase")
CLEAN = """3
Lattice="5 0 0 1 5 0 0 0 6" Properties=species:S:1:pos:R:3:forces:R:3 energy=-2079.8634123 pbc="T T F"
O 0.0 0.0 0.125 0.0 0.0 -0.25
H 0.0 0.75 -0.5 0.0 0.5 0.125
H 0.0 -0.75 -0.5 0.0 -0.5 0.125
2
Properties=species:S:1:pos:R:3:forces:R:3 energy=-31.25
H 0.0 0.0 0.0 0.0 0.0 1.5
Cl 0.0 0.0 1.25 0.0 0.0 -1.5
"""
EXPECTED = {
    "z": [8, 1, 1, 1, 17],
    "pos": [[0, 0, 0.125], [0, 0.75, -0.5], [0, -0.75, -0.5], [0, 0, 0], [0, 0, 1.25]],
    "forces": [[0, 0, -0.25], [0, 0.5, 0.125], [0, -0.5, 0.125], [0, 0, 1.5], [0, 0, -1.5]],
    "cell": [[[5, 0, 0], [1, 5, 0], [0, 0, 6]], [[0, 0, 0]] * 3],
    "pbc": [[True, True, False], [False] * 3],
    "energy": [-2079.8634123, -31.25],
}


@pytest.fixture
def file(tmp_path):
    def write(content, name="a.xyz"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def fields(batch):
    return {name: value.tolist() for name, value in {**batch.nodes, **batch.globals}.items()}


def renamed(energy, forces):
    return CLEAN.replace("energy=", f"{energy}=").replace(":forces:", f":{forces}:")


SAME = {
    "clean": (CLEAN, "a.xyz", {}),
    "gzipped": (gzip.compress(CLEAN.encode(), mtime=0), "a.xyz.gz", {}),
    "windows": (CLEAN.replace("\n", "\r\n") + "\r\n\r\n", "A.XYZ", {}),
    "at sign": (CLEAN, "md@300K.extxyz", {}),
    "no extension": (CLEAN, "frames", {"format": "extxyz"}),
    "REF": (renamed("REF_energy", "REF_forces"), "a.xyz", {}),
    "capitals": (renamed("Energy", "FORCE"), "a.xyz", {}),
    "mixed case": (CLEAN.replace("energy=-31", "Energy=-31"), "a.xyz", {}),
    "named": (renamed("dft_e", "dft_f"), "a.xyz", {"energy": "DFT_e", "forces": "dft_f"}),
    "chosen": (CLEAN.replace("energy=", "energy=1 REF_energy="), "a.xyz", {"energy": "REF_energy"}),
    "free energy too": (CLEAN.replace("energy=", "free_energy=1 energy="), "a.xyz", {}),
}


@pytest.mark.parametrize("case", SAME)
def test_files(file, case):
    content, name, options = SAME[case]
    batch = read_atoms(file(content, name), **options)
    assert fields(batch) == EXPECTED and batch.ptr.tolist() == [0, 3, 5]
    assert (batch.energy.dtype, batch.pos.dtype) == (torch.float64, torch.float32)


REFUSED = {
    "empty": ("", "Empty file"),
    "blank": ("\n\n", "holds no structure"),
    "cut short": (CLEAN[: CLEAN.index("Cl")], "has 1 atoms, expected 2"),
    "blank line between": (CLEAN.replace("\n2\n", "\n\n2\n"), "line 7: ASE reads nothing after a blank"),
    "unknown element": (CLEAN.replace("Cl", "Qq"), "'Qq', which ASE does not know as an element"),
    "dummy atom": (CLEAN.replace("Cl", "X"), "atom 1 of structure 1 has the atomic number 0"),
    "one energy missing": (CLEAN.replace(" energy=-31.25", ""), "'energy' of structure 1 is missing"),
    "NaN force": (CLEAN.replace("-1.5", "nan"), "'forces' of structure 1 is NaN"),
    "NaN position": (CLEAN.replace("Cl 0.0", "Cl nan"), "structure 1 has NaN"),
    "text energy": (renamed("Energy", "forces").replace("-31.25", "failed"), "is 'failed'"),
    "two energies": (CLEAN.replace("energy=", "energy=1 REF_energy="), "may be 'REF_energy' or 'energy'"),
    "other energy": (renamed("dft_energy", "forces"), "energy='dft_energy'"),
    "gradients": (renamed("energy", "gradient"), "the forces may be 'gradient'"),
    "lower-case lattice": (CLEAN.replace("Lattice", "lattice"), "reads only as Lattice="),
    "no lattice": (CLEAN.replace("-31.25", '-31.25 pbc="T T T"'), "no lattice vector"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_files(file, case):
    with pytest.raises((gk.InputError, gk.FileError), match=REFUSED[case][1]):
        read_atoms(file(REFUSED[case][0]))


def test_bad_sources(file, tmp_path):
    with pytest.raises(gk.FileError, match="ended before"):
        read_atoms(file(gzip.compress(CLEAN.encode())[:-20], "a.xyz.gz"))
    with pytest.raises(gk.FileError, match="does not exist"):
        read_atoms(tmp_path / "none.xyz")
    with pytest.raises(gk.InputError, match=r"energy is 'U0', but the structures have only .*'energy'"):
        read_atoms(file(CLEAN), energy="U0")
    for source, text in (([], "empty"), (3, "expected a file name"), (["a.xyz"], "structure 0 is of type")):
        with pytest.raises(gk.InputError, match=text):
            read_atoms(source)


def test_labels_may_be_absent(file):
    partial = read_atoms(file(CLEAN.replace(" energy=-31.25", "")), allow_missing=True)
    assert partial.energy.isnan().tolist() == [False, True]
    assert fields(read_atoms(file("1\nwater, less most of it\nO 0 0 0\n"))).keys() == {
        "z",
        "pos",
        "cell",
        "pbc",
    }
    assert "energy" not in fields(read_atoms(file(renamed("dft_energy", "forces")), energy=False))


def test_atoms_keep_the_forces_that_a_constraint_would_hide(file):
    from ase.constraints import FixAtoms
    from ase.io import read

    frames = read(file(CLEAN), ":")
    frames[0].set_constraint(FixAtoms([0]))
    assert fields(read_atoms(iter(frames))) == EXPECTED
    assert read_atoms(frames[1], dtype=torch.float64).forces.dtype == torch.float64


def test_a_shared_calculator_is_not_taken_for_each_structures_result():
    from ase.calculators.lj import LennardJones

    calculator = LennardJones()
    frames = [ase.Atoms("Ar2", [[0, 0, 0], [0, 0, d]], calculator=calculator) for d in (1.1, 1.5)]
    energies = [atoms.get_potential_energy() for atoms in frames]
    assert numpy.array_equal(read_atoms(frames[1]).energy, energies[1:])
    with pytest.raises(gk.InputError, match="structure 0 is not the one that its calculator last computed"):
        read_atoms(frames)


def test_without_ase(monkeypatch):
    monkeypatch.setitem(sys.modules, "ase", None)
    with pytest.raises(ImportError, match=r"pip install \"\.\[ase\]\""):
        read_atoms("a.xyz")
