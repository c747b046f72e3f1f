"""Molecules from a table of SMILES. The other modules here import RDKit, so they load on first use."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from gnnkit.graph import Batch

if TYPE_CHECKING:
    from .._tables import Source


def read_molecules(
    molecules: "Source | Sequence[Source]",
    *,
    target: str | int | None = None,
    task: Literal["classification", "regression"] | None = None,
    unlabelled: str | float | None = None,
    smiles_column: str | int | None = None,
    id_column: str | int | None = None,
    split_column: str | int | None = None,
    bad_smiles: Literal["stop", "skip"] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    seed: int = 0,
    encoder: dict[str, Any] | None = None,
) -> Batch:
    """Read a table with a column of SMILES as a graph for each row, in the same order.

    It needs RDKit: `pip install ".[molecules]"`. What it infers is listed in the result's `assumptions`.
    `target`, `task`, `unlabelled`, `separator`, `decimal`, `encoding` and `header` are as for
    `datasets.read_graph`.

    Args:
        molecules: A DataFrame or the path of a table, or several to join. A `.smi` file is a table with no
            header.
        smiles_column: By default the column whose cells are mostly SMILES, or of several, the one named so.
        id_column: By default a column that is named like an id or a name, and whose values mostly differ. A
            row with no name goes by its SMILES.
        split_column: A column of train, val and test, or `"none"` to split by scaffold even if there is one.
        bad_smiles: `"stop"`, the default, raises an error at a SMILES that cannot be read. `"skip"` treats it
            as an empty cell, and the encoder remembers that.
        seed: The seed of the split.
        encoder: An earlier result's `encoder`, to keep its classes and make no new split.

    Returns:
        A `gk.Batch` with an edge each way for each bond. Hydrogens are counts, not nodes. `x` of shape
        `[N, 9]` and `edge_attr` of shape `[E, 3]` hold int64 categories, whose numbers are in
        `node_categories` and `edge_categories`. The globals are `graph_id`, the canonical `smiles` and, with
        a target, `y` and the three masks. An empty cell gives a graph with no atoms and no label.

    Atoms have their element, chirality, degree, charge, hydrogens, radical electrons, hybridisation, and
    whether they are aromatic and in a ring. Bonds have their order, geometry and conjugation. The codes
    differ from OGB's, so a model that was trained on an OGB set cannot take these graphs.

    **The scaffold split**

    A tenth of each class is held out for validation and a tenth for testing, in whole Bemis-Murcko scaffolds.

    - The scaffold is that of the largest fragment, uncharged, so spellings, salts and stereoisomers of a
      molecule stay together. A molecule with no ring has no scaffold, and may go to any split.
    - A scaffold with over a twentieth of the rows goes to training, unless a split would otherwise lack a
      class or be empty.
    - A rare class goes to training first, then to the other splits if a scaffold can be spared.
    - If there are too few scaffolds to fill a third of each split, the split is by molecule.
    - A table's own split is kept. If it has no validation or test rows, they are taken from its training
      rows. A note counts the held-out molecules that it also trains on.
    """
    options = {name: value for name, value in locals().items() if name != "molecules"}
    try:
        from rdkit import rdBase
    except ImportError as error:
        raise ImportError('reading SMILES needs RDKit; install it with pip install ".[molecules]"') from error
    from ._read import read

    with rdBase.BlockLogs():
        return read(molecules, options)


def fingerprints(smiles: Sequence[str]) -> Any:
    """A sparse matrix with a row for each molecule: counts of its substructures, and common descriptors."""
    from rdkit import rdBase

    from ._fingerprints import described

    with rdBase.BlockLogs():
        return described(smiles)
