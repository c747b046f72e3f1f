"""Where a text table starts, and whether its first row holds names."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from ._dialect import Row
from ._names import fold, is_id_name, is_role, named_ends, names_nodes, numbered_ends, thing
from ._values import MISSING

_MAX_TITLE_ROWS = 20

Verdict = Literal["yes", "likely", "unsure", "no"]


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+\u2212]?[.,]?\d[\d.,\s']*([eE][-+]?\d+)?", cell))


def has_known_names(cells: Sequence[str], is_edges: bool, expected: Collection[str]) -> bool:
    if any(fold(cell) in expected for cell in cells):
        return True
    if not is_edges:
        return any(map(names_nodes, cells))
    return (
        named_ends(cells) is not None or len({thing(cell) for cell in cells if is_id_name(cell)} - {None}) > 1
    )


def find_start(sample: list[Row], width: int, is_edges: bool, expected: Collection[str]) -> int:
    """The index of the first row below any title."""
    top = sample[:_MAX_TITLE_ROWS]
    # A title padded to the table's width has only its first cell filled.
    full = (
        i
        for i, row in enumerate(top)
        if len(row.cells) == width
        and (width < 3 or sum(map(bool, row.cells)) > 1)
        and (width == 1 or any(row.cells[1:]))
    )
    start = next(full, 0)
    for i, row in enumerate(top):
        if (i < start and sum(map(bool, row.cells)) < 2) or not has_known_names(
            row.cells, is_edges, expected
        ):
            continue
        # Passing over full rows needs more than one word that could be a category.
        alone = not any(
            set(map(fold, row.cells)) & set(map(fold, other.cells)) - {""} for other in top[i + 1 :]
        )
        if i <= start or (alone and not any(map(is_number, row.cells))):
            return i
    return start


def is_header(cells: list[str], columns: list[Any], is_edges: bool, expected: Collection[str]) -> Verdict:
    """Whether `cells` are names for `columns`, as far as the table alone tells."""
    positions = [str(i) for i in range(len(cells))]

    def recurs(i: int) -> bool:
        return occurs([cells[i]], columns if is_edges else [columns[i]])

    # A category or a node may be called "node", or what the target column is called.
    once = [
        cell
        for i, cell in enumerate(cells)
        if (fold(cell) in expected or names_nodes(cell)) and not (any(map(is_number, cells)) and recurs(i))
    ]
    if has_known_names(once, is_edges, expected) or (is_edges and named_ends(cells)):
        return "yes"
    if len(cells) > 2 and cells == ["", *positions[:-1]]:
        return "yes"
    if len(cells) > 3 and cells == positions and not is_edges:
        return "yes"
    samples = [[v for v in column[:50].to_pylist() if fold(v) not in MISSING] for column in columns]
    numeric = [
        i
        for i, sample in enumerate(samples)
        if fold(cells[i]) not in MISSING and sum(map(is_number, sample)) > 0.7 * len(sample)
    ]
    words = [i for i in numeric if not is_number(cells[i])]
    if words and words == numeric:
        # A word above the numbers of an id column may be one more id.
        if words[-1] > is_edges:
            return "yes"
        return "no" if any(map(recurs, words)) else "likely"
    if words:
        return "no" if any(map(recurs, words)) else "unsure"
    if not is_edges and cells[0] and is_id_name(cells[0]) and not re.search(r"\d", cells[0]):
        return "likely"
    if any(map(is_number, cells)):
        # Years or positions above columns of numbers look like one more row, but they count up.
        counting = len(cells) > 3 and not is_edges and all(re.fullmatch("[0-9]{1,4}", c) for c in cells[1:])
        steps = {int(b) - int(a) for a, b in itertools.pairwise(cells[1:])} if counting else ()
        return "unsure" if steps == {1} and not is_number(cells[0]) else "no"
    if any(map(recurs, range(len(cells)))):
        return "no"
    shapes = [{_shape(value) for value in sample} for sample in samples]
    if any(_shape(cell) != cell and _shape(cell) in shape for cell, shape in zip(cells, shapes, strict=True)):
        return "no"
    # Words above ids that all hold a digit or a mark, such as u7, are names.
    word = re.compile(r"[^\W\d]+( [^\W\d]+)*").fullmatch
    is_unlike = all(map(word, cells)) and any(len(s) >= 5 and not any(map(word, s)) for s in samples[:2])
    is_named = sum(bool(thing(cell) or is_role(cell)) and not re.search(r"\d", cell) for cell in cells) > 1
    is_numbered = numbered_ends(cells) and min(map(len, cells)) > 1
    return "likely" if is_edges and (is_unlike or is_named or is_numbered) else "unsure"


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "\0", cell)


def occurs(cells: Sequence[str], columns: Sequence[Any]) -> bool:
    wanted = pa.array([cell for cell in cells if cell], pa.large_string())
    texts = (column for column in columns if column.type == wanted.type)
    return any(pc.any(pc.is_in(column, wanted)).as_py() for column in texts)
