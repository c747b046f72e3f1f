"""The steps of `read_molecules`, in order."""

import copy
import itertools
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gnnkit.base import InputError
from gnnkit.graph import Batch, Data

from .._assemble import tensor, undirected
from .._tables import _encoder, _split, _target, _values
from .._tables._nodes import known_labels
from .._tables._options import CHOICES, Options
from .._tables._table import Notes, Table, assumptions, count, first, listing, show
from . import _chemistry, _columns, _scaffolds
from ._chemistry import EDGE_CATEGORIES, NODE_CATEGORIES, NOTHING, Molecule

_ROLES = ("smiles_column", "id_column", "target", "split_column")
_KEYS = dict.fromkeys((*_ROLES, "unlabelled"), str | None) | {"smiles_column": str, "columns": [str]}
_PARTS = ("training", "validation", "test")


def read(sources: Any, given: dict[str, Any]) -> Batch:
    options, notes = _columns.MoleculeOptions(**given), Notes()
    _check(options)
    table, known = _columns.open_table(sources, options, notes), options.encoder or {}
    table.check_has_rows()
    if known and len(table.names) >= len(known["columns"]) - 1:
        _encoder.restore_names(table, known["columns"], known["target"])
    target, split = options.column(table, "target"), _own_split(table, options)
    smiles = _columns.find_smiles(table, options, [target, *split])
    names = _columns.find_ids(table, options, [smiles, target, *split])
    roles = dict(zip(_ROLES, (smiles, names, target, next(iter(split), None)), strict=True))
    for one, other in itertools.combinations(roles, 2):
        if (column := roles[one]) is not None and column == roles[other] and other != "id_column":
            raise InputError(f"{one}= and {other}= both name {table.title(column)}; choose two columns")
    ids = _ids(table, smiles, names)
    if unused := [i for i in table.all if i not in (*roles.values(), *split)]:
        table.say(f"unused columns, since a model sees only the molecule: {table.titles(unused)}", "target")

    remembered = {key: getattr(options, key) or known.get(key) for key in ("unlabelled", "bad_smiles")}
    molecules = _molecules(table, smiles, remembered["bad_smiles"] == "skip")
    if target is not None:
        table = _without_labels(table, target, molecules, remembered["unlabelled"])
    if known:
        encoder, whole = (
            copy.deepcopy(known),
            known_labels(table, target, split, known["classes"], "molecule"),
        )
    else:
        encoder = {"version": 3, "columns": table.names, "task": None, "classes": None, **remembered}
        encoder |= {role: None if i is None else table.names[i] for role, i in roles.items()}
        whole = _fit(table, target, split, molecules, options, encoder)
    info: dict[str, Any] = {} if encoder["classes"] is None else {"classes": list(encoder["classes"])}
    info |= {"node_categories": list(NODE_CATEGORIES), "edge_categories": list(EDGE_CATEGORIES)}
    info |= {"assumptions": assumptions(notes), "encoder": encoder}
    return _batch(molecules, {"graph_id": ids, "smiles": [own.smiles for own in molecules], **whole}, info)


def _check(options: Options) -> None:
    if (encoder := options.encoder) is None:
        if options.target is None and (options.task or options.unlabelled):
            name = "task" if options.task else "unlabelled"
            raise InputError(f"{name}= needs a column to predict; pass target=")
        return
    _encoder.check_version(encoder)
    if "edge_columns" in encoder:
        raise InputError("encoder= was made from a table of edges, so it is for read_graph")
    _encoder.require(encoder, {"version": (3,), **_KEYS, "bad_smiles": (None, *CHOICES["bad_smiles"])})
    _encoder.check_labels(encoder)
    if options.task not in (None, encoder["task"]):
        raise InputError(f"task= is {options.task!r}, but the encoder has {encoder['task']!r}; leave it out")
    if options.target is not None and encoder["target"] is None:
        raise InputError("target= is given, but the encoder was made without one; leave it out")


def _own_split(table: Table, options: Options) -> list[int]:
    if (column := options.column(table, "split_column")) is not None:
        return marks if column in (marks := list(_split.flags(table))) else [column]
    if options.encoder or options.target is None or options.split_column is not None:
        return []
    return _split.find(table, [options.column(table, role) for role in _ROLES[:3]])


def _ids(table: Table, smiles: int, names: int | None) -> list[str]:
    """A molecule that has no name goes by its SMILES, as it was spelled."""
    column = smiles if names is None else names
    table.say(f"{table.title(column)} gives the ids of the predictions", "id_column")
    return pc.if_else(pc.equal(table.text(column), ""), table.text(smiles), table.text(column)).to_pylist()


def _molecules(table: Table, column: int, skips: bool) -> list[Molecule]:
    text, rows = table.coded(column)
    empty, cells = _values.among(text, _values.MISSING), text.to_pylist()
    found = [NOTHING if gap else _chemistry.molecule(cell) for cell, gap in zip(cells, empty, strict=True)]
    bad = np.array([own is None for own in found])[rows]
    is_hopeless = (bad | empty[rows]).all()
    if (row := first(bad)) is not None and (is_hopeless or not skips):
        others = f" ({count(bad.sum(), 'row')} in all cannot be read)" if bad.sum() > 1 else ""
        fix = "pass smiles_column=" if is_hopeless else "pass bad_smiles=skip to go on without such rows"
        raise table.bad_cell(
            column, row, f", {_chemistry.fault(cells[rows[row]])}{others}; correct it, or {fix}"
        )
    if is_hopeless:
        raise table.error(f"{table.title(column)} holds no molecule; pass smiles_column=")
    for lacking, what, option in ((bad, "an unreadable", "bad_smiles"), (empty[rows], "no", "smiles_column")):
        if (row := first(lacking)) is not None:
            where = f"{count(lacking.sum(), 'row')} with {what} SMILES, the first on {table.place(row)}"
            table.say(f"neither trains on nor predicts for {where}", option)
    return [found[row] or NOTHING for row in rows.tolist()]


def _without_labels(table: Table, target: int, molecules: list[Molecule], unlabelled: str | None) -> Table:
    """The table with no label where there is no molecule, or where the label means none."""
    table = table if unlabelled is None else _target.blanked(table, target, unlabelled)
    if not (lacking := np.array([own is NOTHING for own in molecules])).any():
        return table
    return table.with_column(target, pc.if_else(lacking, "", table.text(target)))


def _fit(
    table: Table,
    target: int | None,
    split: list[int],
    molecules: list[Molecule],
    options: Options,
    encoder: Any,
) -> dict[str, Any]:
    """`y` and the masks of a table to train on."""
    if target is None:
        return known_labels(table, None, split, None, "molecule")
    encoder["task"], encoder["classes"] = _target.fit(table, target, options.task)
    skipped = sum(own is NOTHING for own in molecules)
    y, labelled = _target.encode(table, target, encoder["classes"], skipped=skipped)
    parts, ways = _split.stated(table, split, labelled, "molecules"), []
    classes = y.numpy() if encoder["classes"] else np.zeros(len(y), np.int64)

    def draw(rows: np.ndarray, missing: list[int]) -> np.ndarray:
        drawn, how = _drawn(
            table, [molecules[row].smiles for row in rows], classes[rows], missing, options.seed
        )
        ways.append(how)
        return drawn

    if _split.hold_out(table, parts, draw):
        table.say(f"{_split.sizes(parts, 'molecules')}, {ways[0]}", "seed")
    _say_flaws(table, molecules, parts, classes, encoder["classes"] or [])
    return {"y": y, **_split.masks(parts)}


def _drawn(
    table: Table, smiles: list[str], classes: np.ndarray, parts: list[int], seed: int
) -> tuple[Any, str]:
    """The part of each row, and how it was chosen."""
    families = {own: _chemistry.family(own) for own in set(smiles)}
    parents, scaffolds = zip(*(families[own] for own in smiles), strict=True)
    # With the empty scaffold as one group, no molecule without a ring could ever be tested.
    groups = [scaffold or parent for parent, scaffold in zip(parents, scaffolds, strict=True)]
    drawn, names = (
        _scaffolds.held_out(groups, classes, parts, seed),
        " and ".join(_PARTS[p] for p in parts[::-1]),
    )
    if not _scaffolds.is_too_small(drawn, parts):
        how = f"split by scaffold ({count(len(set(scaffolds) - {''}), 'scaffold')})"
        chains = scaffolds.count("")
        return drawn, how + f"; the {count(chains, 'molecule')} with no ring may go to any split" * (
            chains > 0
        )
    drawn = _scaffolds.held_out(parents, classes, parts, seed)
    if not np.isin(parts, drawn).all():
        few = count(len(set(parents)), "distinct labelled molecule")
        cause = f"{few} cannot fill {names} and leave {'every class' if classes.any() else 'one'} to train on"
        raise table.error(f"{cause}; add more, or give a split with split_column=")
    return (
        drawn,
        "split by molecule, as the scaffolds are too few to hold out; the score is for known scaffolds",
    )


def _say_flaws(
    table: Table, molecules: list[Molecule], parts: np.ndarray, y: np.ndarray, classes: list[str]
) -> None:
    trained = {own.smiles for own, part in zip(molecules, parts, strict=True) if part == 0}
    again = np.array([own.smiles in trained for own in molecules]) & (parts > 0)
    if (row := first(again)) is not None:
        rows = f"{count(again.sum(), 'held-out row')}, the first on {table.place(row)}"
        table.say(
            f"the table's split also trains on the molecule of {rows}, which inflates the score",
            "split_column",
        )
    for part, name in enumerate(_PARTS):
        if absent := [show(classes[n]) for n in np.setdiff1d(np.arange(len(classes)), y[parts == part])]:
            table.say(f"the {name} split has no molecule of class {listing(absent)}", "split_column")


def _batch(molecules: list[Molecule], whole: dict[str, Any], info: dict[str, Any]) -> Batch:
    sizes = np.array([len(own.atoms) for own in molecules])
    bonds = np.concatenate([own.bonds for own in molecules])
    starts = (sizes.cumsum() - sizes).repeat([len(own.bonds) for own in molecules])
    graph, rows = undirected(bonds[:, :2] + starts[:, None], int(sizes.sum()))
    x = tensor(np.concatenate([own.atoms for own in molecules]), "int64")
    union = Data(graph, {"x": x}, {"edge_attr": tensor(bonds[rows, 2:], "int64")}, whole)
    return Batch.from_union(union, tensor(sizes, "int64"), info)
