"""Where a text table starts, and whether its first row holds names."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ._dialect import Row, usual
from ._names import fold, is_id_name, is_role, named_ends, names_nodes, numbered_ends, thing
from ._values import MISSING

_MAX_TITLE_ROWS = 20


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+\u2212]?[.,]?\d[\d.,\s']*([eE][-+]?\d+)?", cell))


def has_known_names(cells: Sequence[str], is_edges: bool, expected: Collection[str]) -> bool:
    if any(fold(cell) in expected for cell in cells):
        return True
    things = {thing(cell) for cell in cells if is_id_name(cell)} - {None}
    return named_ends(cells) is not None or len(things) > 1 if is_edges else any(map(names_nodes, cells))


def find_start(sample: list[Row], is_edges: bool, expected: Collection[str]) -> int:
    """The index of the first row below any title."""
    top, width = [row.cells for row in sample[:_MAX_TITLE_ROWS]], usual(len(row.cells) for row in sample)
    # A title padded to the table's width has only its first cell filled.
    full = (len(row) == width and (width == 1 or any(row[1:])) for row in top)
    filled = [sum(map(bool, row)) for row in top]
    start = next((i for i, is_full in enumerate(full) if is_full and (width < 3 or filled[i] > 1)), 0)
    for i, row in enumerate(top):
        if (i >= start or filled[i] > 1) and has_known_names(row, is_edges, expected):
            # Passing over full rows needs more than one word that could be a category.
            recurs = set(map(fold, row)) & {fold(cell) for other in top[i + 1 :] for cell in other} - {""}
            if i <= start or not (recurs or any(map(is_number, row))):
                return i
    return start


def is_header(cells: list[str], columns: list[Any], is_edges: bool, expected: Collection[str]) -> str:
    """Whether `cells` are names for `columns`, by the table alone: yes, likely, unsure or no."""
    positions = [str(i) for i in range(len(cells))]

    def recurs(i: int) -> bool:
        return occurs([cells[i]], columns if is_edges else [columns[i]])

    # A category or a node may be called "node", or what the target column is called.
    known = (i for i, cell in enumerate(cells) if fold(cell) in expected or names_nodes(cell))
    once = [cells[i] for i in known if not (any(map(is_number, cells)) and recurs(i))]
    if has_known_names(once, is_edges, expected) or (is_edges and named_ends(cells)):
        return "yes"
    unnamed = [["", *positions[:-1]], positions if len(cells) > 3 and not is_edges else []]
    if len(cells) > 2 and cells in unnamed:  # as pandas writes columns that have no names
        return "yes"
    samples = [[v for v in column[:50].to_pylist() if fold(v) not in MISSING] for column in columns]
    numeric = [i for i, sample in enumerate(samples) if sum(map(is_number, sample)) > 0.7 * len(sample)]
    numeric = [i for i in numeric if fold(cells[i]) not in MISSING]
    words = [i for i in numeric if not is_number(cells[i])]
    if words == numeric != [] and words[-1] > is_edges:  # a word above an id column may be one more id
        return "yes"
    if words:
        return "no" if any(map(recurs, words)) else "likely" if words == numeric else "unsure"
    if not is_edges and cells[0] and is_id_name(cells[0]) and not re.search(r"\d", cells[0]):
        return "likely"
    if any(map(is_number, cells)):
        # Years or positions above columns of numbers look like one more row, but they count up.
        counting = len(cells) > 3 and not is_edges and all(re.fullmatch("[0-9]{1,4}", c) for c in cells[1:])
        steps = {int(b) - int(a) for a, b in itertools.pairwise(cells[1:])} if counting else ()
        return "unsure" if steps == {1} and not is_number(cells[0]) else "no"
    shapes = [[re.sub(r"\d+", "0", v) for v in (cell, *samples[i])] for i, cell in enumerate(cells)]
    if any(map(recurs, range(len(cells)))) or any("0" in own and own in others for own, *others in shapes):
        return "no"
    # Words above ids that all hold a digit or a mark, such as u7, are names.
    word = re.compile(r"[^\W\d]+( [^\W\d]+)*").fullmatch
    is_unlike = all(map(word, cells)) and any(len(s) >= 5 and not any(map(word, s)) for s in samples[:2])
    is_named = sum(bool(thing(cell) or is_role(cell)) and not re.search(r"\d", cell) for cell in cells) > 1
    is_numbered = numbered_ends(cells) and min(map(len, cells)) > 1
    return "likely" if is_edges and (is_unlike or is_named or is_numbered) else "unsure"


def occurs(cells: Sequence[str], columns: Sequence[Any]) -> bool:
    wanted = pa.array([cell for cell in cells if cell], pa.large_string())
    texts = (column for column in columns if column.type == wanted.type)
    return any(pc.any(pc.is_in(column, wanted)).as_py() for column in texts)
