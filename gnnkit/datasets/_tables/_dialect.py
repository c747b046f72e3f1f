"""How a text table is laid out, judged from its first lines."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from gnnkit.base import InputError

SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "pipe", ",": "comma", " ": "space"}
_SAMPLE_LINES = 200


class Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]


def named(separator: str | None) -> str | None:
    spellings = {name: mark for mark, name in SEPARATORS.items()} | {"\\t": "\t", "whitespace": " "}
    mark = separator and spellings.get(separator.lower(), separator)
    if mark and (len(mark) != 1 or not mark.isascii() or mark in '"\n\r\0'):
        names = ", ".join(SEPARATORS.values())
        raise InputError(f"separator= is {separator!r}; expected one character, or {names}")
    return mark


def split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return line.split(separator)


def first_lines(content: bytes) -> list[str]:
    """The first lines that are neither empty nor plainly comments."""
    lines = (line for line in io.BytesIO(content) if not re.match(rb"\s*($|[#%]+\s)", line))
    return [line[: 2**20].decode(errors="ignore") for line in itertools.islice(lines, _SAMPLE_LINES)]


def usual(widths: Iterable[int]) -> int:
    """The commonest width; of equals, the first that is more than 1."""
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width > 1))


def guess_separator(lines: list[str], is_edges: bool) -> str:
    """The mark that CleverCSV finds most consistent, unless the lines are a whitespace list."""
    # CleverCSV refuses a cell of 2**17 characters, and a wrong mark can make one cell of it all.
    sample = "".join(line[: 2**14].rstrip("\n") + "\n" for line in lines)[: 2**16]
    if len(best := "".join(mark for mark in "\t;|," if mark in sample)) > 1:  # its import takes half a second
        from clevercsv import consistency, dialect

        dialects = [dialect.SimpleDialect(mark, '"', "") for mark in best]
        scores = consistency.ConsistencyDetector(skip=False).compute_consistency_scores(sample, dialects)
        best = max(dialects, key=lambda own: scores[own].Q or 0).delimiter or ""

    def even(mark: str) -> float:
        """The share of lines that it cuts alike. Titles can outnumber the rows of a short table."""
        widths = [len(split(line, mark)) for line in lines]
        width = max(usual(widths), widths[-1] if widths[-2:] == [widths[-1]] * 2 else 1)
        return widths.count(width) / len(widths) if width > 1 else 0

    spaced = even(" ")
    if not best or not even(best):
        return " " if spaced > (0 if is_edges else 0.8) else ","
    cells = (cell for line in lines for cell in line.split() if "," in cell)
    if best == "," and spaced >= even(best) and all(re.fullmatch(r"-?[\d.]+,\d+", cell) for cell in cells):
        return " "  # with decimal commas
    return " " if best == "\t" and spaced == 1 > even(best) else best


def single_spaced(content: bytes) -> bytes:
    """A whitespace list with one space between cells, and no remarks at the ends of lines."""
    content = content.replace(b"\t", b" ")
    if b'"' in content:
        content = re.sub(rb'("[^"\n]*")|( ) +| # .*', rb"\1\2", content)
    else:
        while b"  " in content:
            content = content.replace(b"  ", b" ")
    content = content.replace(b" \n", b"\n").replace(b"\n ", b"\n").strip(b" ")
    return re.sub(rb" # .*", b"", content) if b" # " in content and b'"' not in content else content


def without_comments(content: bytes, separator: str, width: int, is_edges: bool) -> tuple[bytes, Any]:
    """Empty the comment lines, so that the others keep their numbers; also return them by line.

    ``#python`` may be an id, so a line that fits the table stays unless a space follows the mark.
    In a whitespace list, where ``#1 2`` is a common comment, other cells must start so too.
    """
    if b"#" not in content and b"%" not in content:
        return content, {}
    content = b"\n" + content
    all_comments = separator == " " and not re.search(rb"\n[#%]?\w\S* [#%]\w|(\n#[^\W\d].*){5}", content)
    kept, comments, start, seen, line, quotes, has_rows = [], {}, 0, 0, 0, 0, False
    for match in re.finditer(rb"\n([#%][^\n]*)", content):
        between = content[seen : match.start(1)]
        line, quotes = line + between.count(b"\n"), quotes + between.count(b'"')
        has_rows, seen, text = has_rows or bool(between.strip()), match.end(), match[1].decode()
        plain = re.match(r"[#%]+ ", text) and (is_edges or not has_rows)
        if all_comments or (quotes % 2 == 0 and (plain or len(split(text, separator)) != width)):
            kept.append(content[start : match.start(1)])
            comments[line], start = text, match.end()
        else:
            quotes, has_rows = quotes + text.count('"'), True
    return b"".join([*kept, content[start:]])[1:], comments


def rows(content: bytes, path: str, separator: str, strict: bool = False) -> Iterable[Row]:
    """The rows that are not empty, with their line numbers. Too slow for a whole clean file."""
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="\n")
    reader, line = csv.reader(lines, delimiter=separator, strict=strict), 0
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(line + 1, reader.line_num, cells)
            line = reader.line_num
    except csv.Error as error:
        cause = 'a quote (") is not closed at the end of its cell'
        if "limit" in str(error):
            cause += f", or a cell is longer than {csv.field_size_limit():,} characters"
        raise InputError(f'{path}, line {line + 1}: {cause}; write a quote inside a cell as ""') from None
