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
    """Read a table with a column of SMILES as a graph for each row, in their order. It needs RDKit.

    What is not given is worked out and listed in ``info["assumptions"]``. Options that are not described
    here are those of `read_graph`.

    Args:
        molecules: A DataFrame or the path of a table, or several to join.
        smiles_column: The column of molecules.
        id_column: The column that names them.
        split_column: A column of train, val and test, or "none" to split by scaffold.
        bad_smiles: Whether to "stop" at a SMILES that cannot be read, or "skip" it as if the cell were empty.
        seed: Seeds the split.
        encoder: An earlier result's ``info["encoder"]``, for the same classes and no new split.

    Returns:
        Categories of the atoms in ``x`` and of the bonds in ``edge_attr``, whose counts are in
        ``node_categories`` and ``edge_categories``. The globals are ``graph_id``, the canonical ``smiles``
        and, with a target, ``y`` and the three masks. An empty cell gives a graph with no atom and no label.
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
