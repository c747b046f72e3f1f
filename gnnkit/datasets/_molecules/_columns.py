"""Opening a table of molecules, and finding its SMILES and its names."""

import re
from typing import Any

import pyarrow.compute as pc

from .._tables import _open, _values
from .._tables._names import fold, is_id_name, is_unnamed, words
from .._tables._options import Options
from .._tables._table import Notes, Table
from .._tables._text import Text
from ._chemistry import parsed

_SAMPLE = 100
_NAMES = {"name", "title", "compound", "molecule", "drug", "ligand", "cid", "cas", "identifier", "molid"}


class MoleculeOptions(Options):
    def expected_names(self, is_edges: bool) -> set[str]:
        keys = [self.target, self.smiles_column, self.id_column, self.split_column]
        keys += [name for name in (self.encoder["columns"] if self.encoder else ()) if len(name) > 2]
        named = {fold(key) for key in keys if isinstance(key, str) and not key.lstrip("-").isdecimal()}
        return (named | {"smiles", "canonical_smiles", "isomeric_smiles"}) - {"", "none"}


def _share(cells: Any) -> float:
    """How many of the first filled cells are molecules. Letters such as N and S are more likely codes."""
    cells = cells[: 10 * _SAMPLE]
    sample = cells.filter(~_values.among(cells, _values.MISSING))[:_SAMPLE].to_pylist()
    if all(len(cell) < 3 for cell in sample):
        return 0
    return sum(parsed(cell, sanitise=False) is not None for cell in sample) / len(sample)


def open_table(sources: Any, options: Options, notes: Notes) -> Table:
    """Where the other cells leave a doubt, the first row is a header if no molecule tops the SMILES."""
    opened = _open.open_tables(sources, False, options, notes, "molecules")
    for part in opened:
        if isinstance(part, Text) and part.verdict != "yes" and options.header[1] is None:
            shares = [*map(_share, part.columns)]
            top = [part.top.cells[shares.index(max(shares))]] if any(shares) else part.top.cells
            if any(parsed(cell, sanitise=False) for cell in top):
                part.verdict = "no"
            elif part.verdict != "no" or any("smiles" in fold(cell) for cell in top):
                # A mistyped SMILES has few of the letters that words have.
                part.verdict = "yes" if re.search("(?i)[dejmqtuvwxy]", "".join(top)) else "no"
    return _open.settle(opened, [], options, False)


def find_smiles(table: Table, options: Options, taken: list[int | None]) -> int:
    found = options.column(table, "smiles_column")
    if found is None:
        texts = [i for i in table.all if i not in taken and table.is_text(i)]
        named = [i for i in texts if "smile" in fold(table.names[i]) or "smi" in words(table.names[i])]
        full = [i for i in texts if _share(table.columns[i]) > 0.5]
        likely = [i for i in named if i in full] or full or named
        likely = [i for i in likely if fold(table.names[i]) == "smiles"] or likely
        if not likely:
            raise table.error(
                f"none of the columns {table.titles(table.all)} holds SMILES; pass smiles_column="
            )
        if len(likely) > 1:
            raise table.error(
                f"columns {table.titles(likely)} each hold SMILES; choose one with smiles_column="
            )
        found = likely[0]
    table.say(f"{table.title(found)} holds the molecules", "smiles_column")
    return found


def find_ids(table: Table, options: Options, taken: list[int | None]) -> int | None:
    """The column that names the molecules. An assay's id is none, as most of its values repeat."""
    if (found := options.column(table, "id_column")) is not None:
        return found

    def is_named(column: int) -> bool:
        name = table.names[column]
        if not table.has_header:  # as in a .smi file
            return _values.kind_of(table, column) == "text"
        return not is_unnamed(name) and (is_id_name(name) or not _NAMES.isdisjoint(words(name)[-1:]))

    def names(column: int) -> int:
        return len((text := table.coded(column)[0]).filter(pc.not_equal(text, "")))

    plain = (i for i in table.all if i not in taken and is_named(i))
    plain = (i for i in plain if _values.kind_of(table, i) in ("text", "code") or _is_counted(table, i))
    return max((i for i in plain if 2 * names(i) >= len(table)), key=names, default=None)


def _is_counted(table: Table, column: int) -> bool:
    """A refractive index is no id."""
    return _values.kind_of(table, column) == "number" and _values.is_whole(table, column)
