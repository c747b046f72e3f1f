"""Knowledge graphs as lines of head, relation and tail."""

import csv
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy
import torch

from gnnkit.base import InputError, InputTypeError, as_path, check_choice
from gnnkit.graph import Data

from ._formats._edges import sorted_graph
from ._sources import DatasetError
from ._tables import _dialect
from ._tables._names import fold
from ._text import decoded
from ._unpack import read_bytes

MAX_BYTES = 2**28  # each label becomes a Python object
_ROLES = {
    **dict.fromkeys(("h", "s", "head", "subject", "source", "src", "from"), "h"),
    **dict.fromkeys(("r", "p", "relation", "relationship", "rel", "predicate", "type", "edgetype"), "r"),
    **dict.fromkeys(("t", "o", "tail", "object", "target", "dst", "destination", "to"), "t"),
}
_STEMS = {"train": ("train",), "val": ("valid", "val", "validation", "dev"), "test": ("test",)}
_ORDERS = tuple(map("".join, itertools.permutations("hrt")))
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')


def read_triples(
    path: str | os.PathLike[str],
    val: str | os.PathLike[str] | None = None,
    test: str | os.PathLike[str] | None = None,
    *,
    separator: str | None = None,
    header: bool | None = None,
    order: str | None = None,
) -> Data:
    """Read a knowledge graph from text files with a head, a relation and a tail on each line.

    Files may be gzipped, and may unpack to 256 MiB. Empty lines, `#` comments and a title above the header
    are skipped, and any other line that is not a triple is an error. Labels stay text. Repeated triples are
    kept, and labels that differ only in letter case or Unicode form stay apart; `assumptions` counts both.

    ```python
    from pathlib import Path

    Path("facts.csv").write_text("ann,knows,bob\\nbob,lives in,Oslo\\n")
    facts = gk.datasets.read_triples("facts.csv")
    assert facts.node_ids == ["Oslo", "ann", "bob"] and facts.relations == ["knows", "lives in"]
    ```

    Args:
        path: A file of triples, or a folder with files named `train`, `valid` and `test`.
        val: A file of validation triples. `path` then holds the training triples.
        test: A file of test triples.
        separator: One character, where `" "` means any run of spaces and tabs. By default it is detected.
        header: Whether the first row names the columns. By default it does if the names are usual ones, such
            as `subject`, `predicate` and `object`.
        order: The order of the columns, such as `"htr"` for head, tail, relation. By default it is the
            header's, or else `"hrt"`.

    Returns:
        A graph with one edge from head to tail for each triple, sorted by destination. `edge_type` indexes
            `relations`, and both `relations` and `node_ids` are sorted. With several files, the edges also
            have `train_mask`, `val_mask` and `test_mask`.
    """
    if header is not None and not isinstance(header, bool):
        raise InputTypeError(f"header is {header!r}; expected True, False or None")
    if order is not None:
        check_choice("order", order, _ORDERS)
    if separator is not None and (not isinstance(separator, str) or not re.fullmatch('[^"\r\n]', separator)):
        raise InputError(f"separator is {separator!r}; expected one character, such as ',' or '\\t'")
    paths = {"train": as_path(path)}
    paths |= {part: as_path(file, part) for part, file in (("val", val), ("test", test)) if file is not None}
    if len(paths) == 1 and os.path.isdir(paths["train"]):
        paths = _split_files(paths["train"])

    tables, assumptions, labels = [], list[str](), dict[str, str]()
    for file in paths.values():
        cells = itertools.chain.from_iterable(_triples(file, separator, header, order, assumptions))
        tables.append(
            numpy.fromiter((labels.setdefault(cell, cell) for cell in cells), object).reshape(-1, 3)
        )
        if not len(tables[-1]):
            raise DatasetError(f"{file}: it holds no triples")
    table = numpy.concatenate(tables)
    (pairs, entities), (types, relations) = _numbered(table[:, ::2]), _numbered(table[:, 1])
    if repeats := len(table) - len(numpy.unique(numpy.column_stack([pairs, types]), axis=0)):
        where = ", in the same file or another" if len(paths) > 1 else ""
        assumptions.append(f"{repeats:,} of the triples repeat an earlier one{where}; all are kept.")
    if alike := sum(len(own) - len(set(map(fold, own))) for own in (entities, relations)):
        how = "differ from another only in case or Unicode form"
        assumptions.append(f"{alike:,} of the labels {how}; they stay apart.")

    graph, rows = sorted_graph(pairs, len(entities))
    edges = {"edge_type": torch.from_numpy(types[rows])}
    if len(paths) > 1:
        parts = numpy.repeat([list(_STEMS).index(part) for part in paths], [*map(len, tables)])[rows]
        edges |= {f"{part}_mask": torch.from_numpy(parts == code) for code, part in enumerate(_STEMS)}
    return Data(graph, None, edges, {"relations": relations, "assumptions": assumptions}, entities)


def _split_files(folder: Path) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for part, stems in _STEMS.items():
        found = sorted(file for file in folder.glob("*") if file.name.lower().split(".")[0] in stems)
        if len(found) > 1 or (part == "train" and not found):
            raise DatasetError(f"{folder} has {len(found)} files named {stems[0]}.*; pass the files' paths")
        paths |= {part: found[0]} if found else {}
    return paths


def _numbered(labels: numpy.ndarray) -> tuple[numpy.ndarray, list[str]]:
    import pandas

    codes, names = pandas.factorize(labels.ravel(), sort=True)
    return codes.reshape(labels.shape), names.tolist()


def _cells(line: str, separator: str) -> list[str]:
    """A line's cells, less the empty ones that a spreadsheet adds around a table."""
    if '"' not in line or separator == "\t":
        cells = [cell.strip() for cell in line.split(None if separator == " " else separator)]
        if '"' in line:  # between tabs a quotation mark is usually part of the label
            cells = [c[1:-1].replace('""', '"') if _QUOTED.fullmatch(c) else c for c in cells]
    else:
        line = line.strip().replace("\t", " ") if separator == " " else line.strip()
        try:
            row = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error:
            return [line]
        cells = [cell.strip() for cell in row]
    if len(cells) == 3 and cells[0] and cells[2]:
        return cells
    filled = [position for position, cell in enumerate(cells) if cell]
    return cells[filled[0] : filled[-1] + 1] if filled else []


def _header_order(cells: list[str]) -> str | None:
    roles = "".join(_ROLES.get(re.sub(r"[\W_]|(id|name|label)$", "", cell.lower()), "?") for cell in cells)
    if roles in _ORDERS:
        return roles
    return "hrt" if len(cells) == 3 and cells[1].lower() in ("relation", "predicate") else None


def _triples(
    file: Path, separator: str | None, header: bool | None, order: str | None, notes: list[str]
) -> Iterator[tuple[str, str, str]]:
    text, encoding = decoded(read_bytes(file, MAX_BYTES), file)
    lines, sample = text.split("\n"), _dialect.first_lines(text[: 2**20].encode())
    fitting = [mark for mark in "\t,;|" if all(len(_cells(line, mark)) == 3 for line in sample)]
    if separator is None and sample and len(fitting) > 1 and "\t" not in fitting:
        marks = " or ".join(map(repr, fitting))
        raise DatasetError(f"{file}: its columns could be separated by {marks}; pass separator")
    hint = re.match(r"sep=(.)\n", text)
    separator = separator or (hint and hint[1]) or (fitting or [_dialect.guess_separator(sample, True)])[0]
    # A label may start with #, as a hashtag does.
    rows = (
        (number, cells)
        for number, line in enumerate(lines, 1)
        if (cells := _cells(line, separator)) and not (hint and number == 1)
        if line[0] != "#" or (len(cells) == 3 and line[1] not in " #")
    )
    # Only a header can show that the lines above it are a title, and not damaged triples.
    top = list(itertools.islice(rows, 200))
    start, first = next(((number, cells) for number, cells in top if len(cells) == 3), (0, []))
    named = _header_order(first)
    if not first or not (header or (header is None and named)):
        start, named = 0, None
    order = order or named or "hrt"
    roles = ", ".join({"h": "head", "r": "relation", "t": "tail"}[letter] for letter in order)
    layout = f"{roles}, separated by {_dialect.SEPARATORS.get(separator, repr(separator))}s"
    above = f"below a header on line {start}" if start else "with no header"
    notes.append(f"The columns of {file.name} are {layout}, {above}. It is {encoding} text.")
    head, relation, tail = map(order.index, "hrt")
    for number, cells in itertools.chain(top, rows):
        if number > start and not (start and cells == first):
            if len(cells) != 3 or not cells[1]:
                found = lines[number - 1][:60]
                raise DatasetError(f"{file}, line {number}: found {found!r}; expected {layout}")
            yield cells[head], cells[relation], cells[tail]
