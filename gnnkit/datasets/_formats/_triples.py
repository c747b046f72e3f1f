"""Knowledge graphs as lines of head, relation and tail."""

import csv
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy
import torch

from gnnkit._archive import as_path
from gnnkit._errors import InputError, check_choice
from gnnkit.graph import Data

from .._sources import DatasetError
from ._edges import sorted_graph
from ._source import MAX_MARKUP_BYTES, Source, check_flag, shown

_SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", " ": "spaces"}
_ROLES = {
    **dict.fromkeys(("h", "s", "head", "subject", "source", "src", "from"), "h"),
    **dict.fromkeys(("r", "p", "relation", "relationship", "rel", "predicate", "type", "edgetype"), "r"),
    **dict.fromkeys(("t", "o", "tail", "object", "target", "dst", "destination", "to"), "t"),
}
_STEMS = {"train": ("train",), "val": ("valid", "val", "validation", "dev"), "test": ("test",)}
_ORDERS = tuple(map("".join, itertools.permutations("hrt")))
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')
_SAMPLE_LINES = 200


def read_triples(
    path: str | os.PathLike[str],
    val: str | os.PathLike[str] | None = None,
    test: str | os.PathLike[str] | None = None,
    *,
    separator: str | None = None,
    header: bool | None = None,
    order: str | None = None,
) -> Data:
    """A knowledge graph with one edge from head to tail for each triple, sorted by destination.

    The entities' labels are `node_ids`, and ``edges["edge_type"]`` indexes ``globals["relations"]``.
    Both lists are sorted, and their labels stay text. With several files, the edges also have
    ``train_mask``, ``val_mask`` and ``test_mask``. ``globals["assumptions"]`` says how they were read.

    Args:
        path: A text file, gzipped or not; or a folder with files named train, valid and test.
        val: The validation triples. `path` then holds the training triples.
        test: The test triples.
        separator: One character, where " " is any run of spaces and tabs. By default it is detected.
        header: Whether the first row names the columns. By default it does if the names are usual ones.
        order: The columns, such as "htr" for head, tail, relation. By default a header says, or "hrt".
    """
    check_flag("header", header)
    if order is not None:
        check_choice("order", order, _ORDERS)
    if separator is not None and (not isinstance(separator, str) or not re.fullmatch('[^"\r\n]', separator)):
        raise InputError(f"separator is {separator!r}; expected one character, such as ',' or '\\t'")
    paths = {"train": as_path(path)}
    paths |= {part: as_path(file, part) for part, file in (("val", val), ("test", test)) if file is not None}
    if len(paths) == 1 and os.path.isdir(paths["train"]):
        paths = _split_files(paths["train"])

    labels: dict[str, int] = {}
    codes, assumptions = [], []
    for file in paths.values():
        source = Source(file, MAX_MARKUP_BYTES)
        cells = itertools.chain.from_iterable(_triples(source, separator, header, order))
        codes.append(numpy.fromiter((labels.setdefault(cell, len(labels)) for cell in cells), "int64"))
        if not len(codes[-1]):
            raise source.error(None, "it holds no triples")
        assumptions += source.assumptions
    table, names = numpy.concatenate(codes).reshape(-1, 3), list(labels)
    entities, pairs = _sorted_labels(table[:, ::2], names)
    relations, types = _sorted_labels(table[:, 1], names)
    if repeats := len(table) - len(numpy.unique(table, axis=0)):
        where = ", in the same file or another" if len(paths) > 1 else ""
        assumptions.append(f"{repeats:,} of the triples repeat an earlier one{where}; all are kept.")
    if alike := sum(len(own) - len(set(map(_appearance, own))) for own in (entities, relations)):
        assumptions.append(
            f"{alike:,} of the labels differ from another only in case or Unicode form; they stay apart."
        )

    graph, rows = sorted_graph(pairs, len(entities))
    edges = {"edge_type": torch.from_numpy(types[rows])}
    if len(paths) > 1:
        parts = numpy.repeat([list(_STEMS).index(part) for part in paths], [len(c) // 3 for c in codes])[rows]
        edges |= {f"{part}_mask": torch.from_numpy(parts == code) for code, part in enumerate(_STEMS)}
    return Data(graph, None, edges, {"relations": relations, "assumptions": assumptions}, entities)


def _appearance(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold()


def _split_files(folder: Path) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for part, stems in _STEMS.items():
        found = sorted(file for file in folder.glob("*") if file.name.lower().split(".")[0] in stems)
        if len(found) > 1 or (part == "train" and not found):
            raise DatasetError(f"{folder} has {len(found)} files named {stems[0]}.*; pass the files' paths")
        if found:
            paths[part] = found[0]
    return paths


def _sorted_labels(codes: numpy.ndarray, names: list[str]) -> tuple[list[str], numpy.ndarray]:
    used = sorted(numpy.unique(codes).tolist(), key=names.__getitem__)
    ranks = numpy.zeros(len(names), "int64")
    ranks[used] = numpy.arange(len(used))
    return [names[code] for code in used], ranks[codes]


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


def _is_comment(line: str, cells: list[str]) -> bool:
    """A label may start with #, as a hashtag does."""
    return line[:1] == "#" and (len(cells) != 3 or line[1:2] in " #")


def _header_order(cells: list[str]) -> str | None:
    roles = "".join(_ROLES.get(re.sub(r"[\W_]|(id|name|label)$", "", cell.lower()), "?") for cell in cells)
    if roles in _ORDERS:
        return roles
    return "hrt" if len(cells) == 3 and cells[1].lower() in ("relation", "predicate") else None


def _separator(source: Source, lines: list[str]) -> str:
    sample = list(itertools.islice(filter(str.strip, lines), _SAMPLE_LINES))
    if hint := re.fullmatch(r"sep=(.)", "".join(sample[:1])):
        return hint[1]
    fits = {mark: sum(len(_cells(line, mark)) == 3 for line in sample) for mark in _SEPARATORS}
    # Labels hold spaces more often than marks, and marks more often than tabs.
    for group in ("\t", ",;|"):
        common = [mark for mark in group if 2 * sum(mark in line for line in sample) >= max(len(sample), 1)]
        best = [mark for mark in common if fits[mark] == max(fits[other] for other in common)]
        if len(best) > 1 and fits[best[0]]:
            either = " or ".join(_SEPARATORS[mark] for mark in best)
            raise source.error(None, f"its columns could be separated by {either}; pass separator")
        if best and (fits[best[0]] or group == "\t" or 2 * fits[" "] <= len(sample)):
            return best[0]
    return max(fits, key=fits.__getitem__)


def _triples(
    source: Source, separator: str | None, header: bool | None, order: str | None
) -> Iterator[tuple[str, str, str]]:
    lines, name = source.text().split("\n"), source.path.name
    separator = separator or _separator(source, lines)
    between = _SEPARATORS.get(separator, repr(separator))
    comments = 0

    def rows(start: int) -> Iterator[tuple[int, list[str]]]:
        nonlocal comments
        comments = 0
        for number, line in enumerate(itertools.islice(lines, start, None), start + 1):
            cells = _cells(line, separator)
            if _is_comment(line, cells):
                comments += 1
            elif cells and line != f"sep={separator}":
                yield number, cells

    # Only a header can show that the lines above it are a title, and not damaged triples.
    top = list(itertools.islice(rows(0), _SAMPLE_LINES))
    start, first = next(((number, cells) for number, cells in top if len(cells) == 3), (0, []))
    named = _header_order(first)
    if first and (header or (header is None and named)):
        title = " and the lines above it a title" if start > top[0][0] else ""
        source.assume(f"Line {start} of {name} is a header{title}.")
    else:
        start, named = 0, None
        source.assume(f"{name} has no header.")
    order = order or named or "hrt"
    roles = ", ".join({"h": "head", "r": "relation", "t": "tail"}[letter] for letter in order)
    source.assume(f"The columns of {name} are {roles}, separated by {between}.")
    head, relation, tail = map(order.index, "hrt")
    for number, cells in rows(start):
        if len(cells) != 3 or not cells[1]:
            raise source.error(
                number, f"found {shown(lines[number - 1])}; expected {roles}, separated by {between}"
            )
        if start and cells == first:
            source.assume(f"The header of {name} comes again further down, and is skipped.")
        else:
            yield cells[head], cells[relation], cells[tail]
    if comments:
        source.assume(f"{comments:,} of the lines of {name} start with # and are comments.")
