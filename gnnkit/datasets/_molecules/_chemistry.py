"""One SMILES as atoms, bonds and a scaffold. None of them depends on how the molecule was spelled."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdCIPLabeler
from rdkit.Chem.MolStandardize import rdMolStandardize
from rdkit.Chem.Scaffolds import MurckoScaffold

# Saved models depend on these codes, which docs/internals/encoders.md lists.
NODE_CATEGORIES, EDGE_CATEGORIES = (119, 4, 12, 11, 9, 5, 6, 2, 2), (5, 3, 2)
_HANDS, _SIDES = {"": 0, "R": 1, "S": 2}, {"E": 1, "Z": 2}
_ORBITALS = {
    getattr(Chem.HybridizationType, n): i for i, n in enumerate(("SP", "SP2", "SP3", "SP3D", "SP3D2"))
}
_ORDERS = {getattr(Chem.BondType, n): i for i, n in enumerate(("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC"))}
_CIP_STEPS = 1_000_000  # a symmetric cage could otherwise take hours


class Molecule(NamedTuple):
    smiles: str  # canonical
    atoms: np.ndarray  # [atoms, 9]
    bonds: np.ndarray  # [bonds, 5]: the two atoms, and the categories


NOTHING = Molecule("", np.zeros((0, len(NODE_CATEGORIES)), np.int16), np.zeros((0, 5), np.int32))


def parsed(smiles: str, sanitise: bool = True) -> Any:
    """RDKit's molecule, or None. Left to itself, it would read "N methyl aniline" as ammonia with a name."""
    settings: Any = Chem.SmilesParserParams()
    settings.parseName, settings.sanitize = False, sanitise
    return Chem.MolFromSmiles(smiles, settings) if smiles and smiles.isascii() else None


def fault(smiles: str) -> str:
    """Why a cell is no molecule."""
    raw = parsed(smiles, sanitise=False)
    problems = () if raw is None else Chem.DetectChemistryProblems(raw)
    return (
        f"which is not a valid molecule ({' '.join(problems[0].Message().split())})"
        if problems
        else "which is not SMILES"
    )


def _label(part: Any) -> str:
    return part.GetProp("_CIPCode") if part.HasProp("_CIPCode") else ""


def _atom(atom: Any) -> tuple[int, ...]:
    return (
        atom.GetAtomicNum(),
        _HANDS.get(_label(atom), 3),
        min(atom.GetTotalDegree(), 11),
        min(max(atom.GetFormalCharge(), -5), 5) + 5,
        min(atom.GetTotalNumHs(), 8),
        min(atom.GetNumRadicalElectrons(), 4),
        _ORBITALS.get(atom.GetHybridization(), 5),
        atom.GetIsAromatic(),
        atom.IsInRing(),
    )


def _bond(bond: Any) -> tuple[int, ...]:
    kind = _ORDERS.get(bond.GetBondType(), 4), _SIDES.get(_label(bond), 0), bond.GetIsConjugated()
    return bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), *kind


def molecule(smiles: str) -> Molecule | None:
    if (found := parsed(smiles)) is None or not found.GetNumAtoms():
        return None
    for atom in found.GetAtoms() if ":" in smiles else ():
        atom.SetAtomMapNum(0)
    canonical = Chem.MolToSmiles(found)
    if not set("@/\\").isdisjoint(smiles):
        # The marks in a SMILES depend on the order of its atoms. R, S, E and Z do not.
        with contextlib.suppress(RuntimeError):
            rdCIPLabeler.AssignCIPLabels(found, maxRecursiveIterations=_CIP_STEPS)
    atoms = [_atom(found.GetAtomWithIdx(i)) for i in range(found.GetNumAtoms())]
    bonds = [_bond(found.GetBondWithIdx(i)) for i in range(found.GetNumBonds())]
    return Molecule(canonical, np.array(atoms, np.int16), np.array(bonds, np.int32).reshape(-1, 5))


def family(smiles: str) -> tuple[str, str]:
    """The parent of a canonical SMILES, and its Bemis-Murcko scaffold, which is "" if it has no ring.

    The parent is the largest fragment with no charge, isotope or stereochemistry, which its salts share.
    """
    if (whole := parsed(smiles)) is None:  # RDKit cannot read every SMILES that it writes
        return smiles, ""
    parts = Chem.GetMolFrags(whole, asMols=True) if "." in smiles else [whole]
    parent = rdMolStandardize.Uncharger().uncharge(max(parts, key=lambda part: part.GetNumHeavyAtoms()))
    plain = Chem.MolToSmiles(parent, isomericSmiles=False)
    scaffold = MurckoScaffold.GetScaffoldForMol(parsed(plain) or parent)
    return plain, Chem.MolToSmiles(scaffold, isomericSmiles=False)
