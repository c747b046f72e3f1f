"""Molecules as rows of numbers, for a baseline that passes no messages."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from rdkit.Chem import Descriptors, rdFingerprintGenerator
from scipy import sparse

from ._chemistry import parsed

_BITS = 2048
_DESCRIPTORS = """MolWt MolLogP MolMR TPSA LabuteASA HeavyAtomCount NumHeteroatoms NumHDonors NumHAcceptors
    NumRotatableBonds RingCount NumAromaticRings NumAliphaticRings FractionCSP3 NHOHCount NOCount""".split()


def described(smiles: Sequence[str]) -> Any:
    """Morgan counts of radius 2, then the descriptors. A row with no molecule is zeros."""
    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=_BITS, includeChirality=True)
    rows = sparse.lil_matrix((len(smiles), _BITS + len(_DESCRIPTORS)), dtype=np.float32)
    for row, molecule in enumerate(map(parsed, smiles)):
        if molecule is not None:
            values = dict(sorted(morgan.GetCountFingerprint(molecule).GetNonzeroElements().items()))
            values |= {i: getattr(Descriptors, name)(molecule) for i, name in enumerate(_DESCRIPTORS, _BITS)}
            rows.rows[row], rows.data[row] = list(values), list(values.values())
    return rows.tocsr()
