"""CSV, TSV and whitespace lists, parsed by Arrow with every cell as text."""

import dataclasses
import functools
import io
import itertools
import re
import unicodedata
from collections.abc import Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gnnkit._errors import InputError

from .._text import decoded
from . import _dialect, _header
from ._dialect import Row
from ._table import Table, check_size, count, first, show


@dataclasses.dataclass
class Text:
    """A parsed file whose first row may still turn out to be names or data."""

    path: str
    content: bytes
    separator: str
    is_edges: bool
    titles: list[Row]
    top: Row
    columns: list[Any]
    verdict: _header.Verdict
    comments: list[tuple[int, str]]

    def table(self, others: list[Any] | None, notes: list[str]) -> Table:
        """Settle the header, with the other table's columns as evidence."""
        path, cells, header = self.path, self.top.cells, self.verdict == "yes"
        if self.verdict == "unsure" and others is None:
            raise InputError(
                f"{path}, line {self.top.line}: cannot tell whether {show(self.separator.join(cells))} "
                "names the columns or is an edge; pass header="
            )
        if self.verdict in ("likely", "unsure"):
            header = not _header.occurs([c for c in cells if not _header.is_number(c)], others or [])
        titles, rows = list(self.titles), [self.top]
        # Without a header, a row with only its first cell filled may be the first node.
        while titles and not header and len(titles[-1].cells) == len(cells):
            if _is_prose(titles[-1]) and not _header.occurs(titles[-1].cells, others or []):
                break
            rows.insert(0, titles.pop())
        for row in titles:
            if not header and not _is_prose(row):
                raise _ragged(path, row, len(cells))
        names, columns = list(cells), self.columns
        if header:
            names[0] = re.sub(r"^[#%](?=\w)", "", names[0])
            notes.append(f"{path}: line {self.top.line} is the header (header=)")
        else:
            tops = [pa.array([row.cells[i] for row in rows], pa.large_string()) for i in range(len(cells))]
            columns = [pa.concat_arrays(pair) for pair in zip(tops, columns, strict=True)]
            names = self._commented_names() or [""] * len(cells)
            origin = "a comment names the columns" if any(names) else "there is no header"
            notes.append(f"{path}: {origin}, and line {rows[0].line} is the first row (header=)")
        if titles:
            notes.append(
                f"{path}: skipped {count(len(titles), 'title line')} above the table, starting with "
                f"{show(' '.join(titles[0].cells).strip())} (header=)"
            )
        # A separator at the end of each line makes a column of nothing.
        while len(names) > 1 and not names[-1] and first(pc.not_equal(columns[-1], "")) is None:
            names, columns = names[:-1], columns[:-1]
        named = any(names)
        skip = len(titles) + header
        place = functools.partial(_place, self.content, path, self.separator, skip)
        table = Table(path, names if named else list(map(str, range(len(names)))), columns, place, named)
        table.separator = self.separator
        if header and len(names) > 1:
            same = (pc.equal(column, cell) for column, cell in zip(columns[:4], cells, strict=False))
            if (again := first(functools.reduce(pc.and_, same))) is not None:
                raise table.error(again, "the header appears again; remove this line")
        return table

    def _commented_names(self) -> list[str] | None:
        """The names in a comment just above the rows, as NumPy and SNAP write them."""
        for line, text in self.comments:
            if line == self.top.line - 1:
                names = _dialect.split(text.lstrip("#% "), self.separator)
                known = _header.has_known_names(names, self.is_edges, ())
                if len(names) == len(self.top.cells) and known:
                    return names
        return None


def _is_prose(row: Row) -> bool:
    filled = [cell for cell in row.cells if cell]
    return len(filled) == 1 and bool(re.search(r"[^\W\d]{3}.* ", filled[0][:200]))


def _place(content: bytes, path: str, separator: str, skip: int, row: int) -> str:
    return f"line {next(itertools.islice(_dialect.rows(content, path, separator), skip + row, None)).line}"


def read_text(
    content: bytes,
    path: str,
    is_edges: bool,
    separator: str | None,
    encoding: str | None,
    header: bool | None,
    expected: Collection[str],
    notes: list[str],
) -> Text:
    """`expected` holds the folded column names that the caller asked for."""
    text, encoding = decoded(content, path, encoding)
    content = unicodedata.normalize("NFC", text).encode(errors="replace")
    del text
    notes.append(f"{path}: the text is {encoding} (encoding=)")
    if hint := re.match(rb'"?sep=([ -~\t])"?[,;\t]*(?=\n)', content):
        content, separator = content[hint.end() :], separator or hint[1].decode()
    if fenced := re.match(rb"```\w*(?=\n)", content):
        content = content[fenced.end() :].rstrip().removesuffix(b"```")
    lines = _dialect.first_lines(content)
    if not lines:
        raise InputError(f"{path} has no rows")
    if re.match(r'\s*(\{\s*("|$)|\[\s*([\[{]|$)|<[?!]|<html)', lines[0]):
        raise InputError(f"{path} is JSON, XML or HTML, not a table; save it as CSV or Parquet")
    separator = (
        _dialect.check_separator(separator) if separator else _dialect.guess_separator(lines, is_edges)
    )
    notes.append(
        f"{path}: the separator is {_dialect.SEPARATORS.get(separator, repr(separator))} (separator=)"
    )
    mark = re.escape(separator.encode())
    if separator == " ":
        content = _dialect.single_spaced(content)
    elif b'"' in content and (separator + ' "').encode() in content:
        content = re.sub(rb"(" + mark + rb') +"(?!")', rb'\1"', content)

    width = _dialect.usual(len(_dialect.split(line, separator)) for line in lines)
    content, comments = _dialect.without_comments(content, separator, width, is_edges)
    if comments:
        notes.append(
            f"{path}: skipped {count(len(comments), 'comment line')}, the first at line {comments[0][0]} "
            "(separator=)"
        )
    sample = list(itertools.islice(_dialect.rows(content, path, separator), 50))
    if not sample:
        raise InputError(f"{path} has no rows but comments and empty ones")
    width = _dialect.usual(len(row.cells) for row in sample)
    start = 0 if header is False else _header.find_start(sample, width, is_edges, expected)
    top, below = sample[start], sample[start + 1 :]
    # The header and the rows may differ by a separator at the end of the line, and by nothing else.
    width, widths = len(top.cells), {len(row.cells) for row in below}
    if len(widths) == 1 and not any(any(row.cells[min(width, *widths) :]) for row in [top, *below]):
        width = widths.pop()
    check_size(path, content.count(b"\n"), width)
    top = top._replace(cells=(top.cells + [""] * width)[:width])
    columns = _parse(content, path, separator, top, notes)
    verdict: _header.Verdict = "yes" if header else "no"
    if header is None:
        verdict = _header.is_header(top.cells, columns, is_edges, expected)
    return Text(path, content, separator, is_edges, sample[:start], top, columns, verdict, comments)


def _parse(content: bytes, path: str, separator: str, top: Row, notes: list[str]) -> list[Any]:
    """The columns of the rows below `top`."""
    width, quoted = len(top.cells), b'"' in content
    offset = sum(map(len, itertools.islice(io.BytesIO(content), top.last_line)))
    try:
        columns = _arrow(memoryview(content)[offset:], separator, width, quoted)
    except pa.ArrowInvalid:
        empty = rb"(?m)^(?:[ \t" + re.escape(separator.encode()) + rb"]|\xc2\xa0)+$"
        try:
            columns = _arrow(re.sub(empty, b"", content[offset:]) + b"\n", separator, width, quoted)
        except pa.ArrowInvalid as error:
            for row in _dialect.rows(content, path, separator, strict=True):
                if row.line > top.line and len(row.cells) != width:
                    raise _ragged(path, row, width) from None
            raise InputError(f"{path} cannot be read as a table: {show(error)}") from None
    # Arrow lets an open quote swallow the lines after it.
    if quoted:
        broken = any(pc.any(pc.match_substring(column, "\n")).as_py() for column in columns)
        if broken or top.last_line > top.line or content[content.rfind(b"\n") + 1 :].count(b'"') % 2:
            long = [row for row in _dialect.rows(content, path, separator, True) if row.last_line > row.line]
            if long:
                notes.append(
                    f"{path}: a quoted cell spans lines in {count(len(long), 'row')}, first lines "
                    f"{long[0].line} to {long[0].last_line} (separator=)"
                )
    if quoted or not content.isascii() or any(s.encode() in content for s in " \t" if s != separator):
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
    if first(pc.equal(columns[0], "")) is not None:
        filled = functools.reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
        columns = [column.filter(filled) for column in columns]
    return [column.combine_chunks() for column in columns]


def _arrow(body: bytes | memoryview, separator: str, width: int, quoted: bool) -> list[Any]:
    names = [str(i) for i in range(width)]
    if not len(body):
        return [pa.chunked_array([], pa.large_string())] * width
    return pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=names, block_size=2**24),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=quoted),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
    ).columns


def _ragged(path: str, row: Row, width: int) -> InputError:
    filled = len(row.cells) if len(row.cells) != width else sum(map(bool, row.cells))
    mend = "quote cells that hold the separator" if filled > width else "complete the row or remove it"
    return InputError(
        f"{path}, line {row.line}: has {count(filled, 'cell')} where the table has {width}, starting with "
        f"{show(row.cells[0])}; {mend}, or pass separator="
    )
