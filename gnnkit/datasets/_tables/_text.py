"""CSV, TSV and whitespace lists, parsed by Arrow with every cell as text."""

import functools
import io
import itertools
import re
import unicodedata
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gnnkit.base import InputError

from .._text import decoded
from . import _dialect, _header
from ._dialect import Row
from ._options import Options
from ._table import Notes, Table, check_size, count, first, show


class Text:
    """A parsed file whose first row, `top`, may still turn out to be names or data."""

    def __init__(self, content: bytes, path: str, is_edges: bool, options: Options, notes: Notes) -> None:
        self.path, self.is_edges, self.notes, side = path, is_edges, notes, 1 - is_edges
        # A database's export often leaves off the last cells of a row if they are empty.
        self._pads = getattr(options, "pads_rows", False)
        self._clean(content, options.encoding[side], options.separator[side])
        sample = list(itertools.islice(_dialect.rows(self.content, path, self.separator), 50))
        if not sample:
            raise InputError(f"{path} has no rows but comments and empty ones")
        header, expected = options.header[side], options.expected_names(is_edges)
        start = 0 if header is False else _header.find_start(sample, is_edges, expected)
        self.titles, top, below = sample[:start], sample[start], sample[start + 1 :]
        # The header and the rows may differ by a separator at the end of the line, and by nothing else.
        width, widths = len(top.cells), {len(row.cells) for row in below}
        if len(widths) == 1 and not any(any(row.cells[min(width, *widths) :]) for row in [top, *below]):
            width = widths.pop()
        check_size(path, self.content.count(b"\n"), width)
        self.top = top._replace(cells=(top.cells + [""] * width)[:width])
        self.columns = self._parse()
        self.verdict = "yes" if header else "no"
        if header is None:
            self.verdict = _header.is_header(self.top.cells, self.columns, is_edges, expected)

    def _say(self, text: str, option: str) -> None:
        self.notes[f"{self.path}: {text}"] = option

    def _clean(self, content: bytes, encoding: str | None, separator: str | None) -> None:
        """Find the separator, and make the content UTF-8 with no comments or stray spaces."""
        text, encoding = decoded(content, self.path, encoding, has_option=True)
        content = unicodedata.normalize("NFC", text).encode(errors="replace")
        del text
        if not encoding.lower().startswith("utf-8"):
            self._say(f"the text is {encoding}", "encoding")
        if hint := re.match(rb'"?sep=([ -~\t])"?[,;\t]*(?=\n)', content):
            content, separator = content[hint.end() :], separator or hint[1].decode()
        if fenced := re.match(rb"```\w*(?=\n)", content):
            content = content[fenced.end() :].rstrip().removesuffix(b"```")
        if not (lines := _dialect.first_lines(content)):
            raise InputError(f"{self.path} has no rows")
        if re.match(r'\s*(\{\s*("|$)|\[\s*([\[{]|$)|<[?!]|<html)', lines[0]):
            raise InputError(f"{self.path} is JSON, XML or HTML, not a table; save it as CSV or Parquet")
        self.separator = mark = _dialect.named(separator) or _dialect.guess_separator(lines, self.is_edges)
        if mark != ",":
            self._say(f"the separator is {_dialect.SEPARATORS.get(mark, repr(mark))}", "separator")
        if mark == " ":
            content = _dialect.single_spaced(content)
        elif b'"' in content and (mark + ' "').encode() in content:
            content = re.sub(rb"(" + re.escape(mark.encode()) + rb') +"(?!")', rb'\1"', content)
        width = _dialect.usual(len(_dialect.split(line, mark)) for line in lines)
        self.content, self.comments = _dialect.without_comments(content, mark, width, self.is_edges)
        if self.comments:
            skipped = count(len(self.comments), "comment line")
            self._say(f"skipped {skipped}, the first at line {min(self.comments)}", "separator")

    def _parse(self) -> list[Any]:
        """The columns of the rows below `top`."""
        content, mark, top = self.content, self.separator, self.top
        offset = sum(map(len, itertools.islice(io.BytesIO(content), top.last_line)))
        quoted = top.last_line > top.line or content.find(b'"', offset) >= 0
        slowly = _dialect.rows(content, self.path, mark, strict=True)
        try:
            columns = _arrow(memoryview(content)[offset:], mark, len(top.cells), quoted)
        except pa.ArrowInvalid:
            empty = rb"(?m)^(?:[ \t" + re.escape(mark.encode()) + rb"]|\xc2\xa0)+$"
            try:
                columns = _arrow(re.sub(empty, b"", content[offset:]) + b"\n", mark, len(top.cells), quoted)
            except pa.ArrowInvalid as error:
                odd = (row for row in slowly if row.line > top.line and len(row.cells) != len(top.cells))
                if short := [*map(self._if_paddable, odd)]:
                    return self._padded(short)
                raise InputError(f"{self.path} cannot be read as a table: {show(error)}") from None
        if quoted:  # Arrow lets an open quote swallow the lines after it.
            is_open = top.last_line > top.line or content[content.rfind(b"\n") + 1 :].count(b'"') % 2
            is_open = is_open or any(pc.any(pc.match_substring(column, "\n")).as_py() for column in columns)
            if is_open and (long := [row for row in slowly if row.last_line > row.line]):
                where = f"{count(len(long), 'row')}, first lines {long[0].line} to {long[0].last_line}"
                self._say(f"a quoted cell spans lines in {where}", "separator")
        if quoted or not content.isascii() or any(s.encode() in content for s in " \t" if s != mark):
            columns = [pc.utf8_trim_whitespace(column) for column in columns]
        if first(pc.equal(columns[0], "")) is not None:
            filled = functools.reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
            columns = [column.filter(filled) for column in columns]
        return [column.combine_chunks() for column in columns]

    def _if_paddable(self, row: Row) -> Row:
        if not (self._pads and 1 < len(row.cells) < len(self.top.cells)):
            raise self._ragged(row) from None
        return row

    def _padded(self, rows: list[Row]) -> list[Any]:
        lines = self.content.split(b"\n")
        for row in rows:
            lines[row.last_line - 1] += self.separator.encode() * (len(self.top.cells) - len(row.cells))
        self.content, self._pads = b"\n".join(lines), False
        self._say(
            f"took the last cells as empty in {count(len(rows), 'short row')}, the first at line "
            f"{rows[0].line}",
            "separator",
        )
        return self._parse()

    def table(self, others: list[Any]) -> Table:
        """Settle the header, with the other tables' columns as evidence."""
        cells, header, titles, rows = self.top.cells, self.verdict == "yes", list(self.titles), [self.top]
        if self.verdict == "unsure" and not others:
            doubt = f"cannot tell whether {show(self.separator.join(cells))} names the columns or is an edge"
            raise InputError(f"{self.path}, line {self.top.line}: {doubt}; pass header=")
        if self.verdict in ("likely", "unsure"):
            header = not _header.occurs([c for c in cells if not _header.is_number(c)], others)
        # Without a header, a row with only its first cell filled may be the first node.
        while titles and not header and len(titles[-1].cells) == len(cells):
            if _is_prose(titles[-1]) and not _header.occurs(titles[-1].cells, others):
                break
            rows.insert(0, titles.pop())
        names, columns = [re.sub(r"^[#%](?=\w)", "", cells[0]), *cells[1:]], self.columns
        if header and self.top.line > 1:
            self._say(f"line {self.top.line} is the header", "header")
        elif not header:
            if odd := [row for row in titles if not _is_prose(row)]:
                raise self._ragged(odd[0])
            tops = [pa.array([row.cells[i] for row in rows], pa.large_string()) for i in range(len(cells))]
            columns = [pa.concat_arrays(pair) for pair in zip(tops, columns, strict=True)]
            # NumPy and SNAP write the names in a comment just above the rows.
            names = _dialect.split(self.comments.get(self.top.line - 1, "").lstrip("#% "), self.separator)
            if len(names) != len(cells) or not _header.has_known_names(names, self.is_edges, ()):
                names = [""] * len(cells)
            origin = "a comment names the columns" if any(names) else "there is no header"
            self._say(f"{origin}, and line {rows[0].line} is the first row", "header")
        if titles:
            lines, start = count(len(titles), "title line"), show(" ".join(titles[0].cells).strip())
            self._say(f"skipped {lines} above the table, starting with {start}", "header")
        # A separator at the end of each line makes a column of nothing.
        while len(names) > 1 and not names[-1] and first(pc.not_equal(columns[-1], "")) is None:
            names, columns = names[:-1], columns[:-1]
        place = functools.partial(_place, self.content, self.path, self.separator, len(titles) + header)
        labels = names if any(names) else list(map(str, range(len(names))))
        table = Table(self.path, labels, columns, place, self.notes, any(names), self.separator)
        if header and len(names) > 1:
            same = (pc.equal(column, cell) for column, cell in zip(columns[:4], cells, strict=False))
            if (again := first(functools.reduce(pc.and_, same))) is not None:
                raise table.error("the header appears again; remove this line", again)
        return table

    def _ragged(self, row: Row) -> InputError:
        width = len(self.top.cells)
        filled = len(row.cells) if len(row.cells) != width else sum(map(bool, row.cells))
        fix = "quote cells that hold the separator" if filled > width else "complete the row or remove it"
        cause = f"has {count(filled, 'cell')} where the table has {width}, starting with {show(row.cells[0])}"
        return InputError(f"{self.path}, line {row.line}: {cause}; {fix}, or pass separator=")


def _is_prose(row: Row) -> bool:
    filled = [cell for cell in row.cells if cell]
    return len(filled) == 1 and bool(re.search(r"[^\W\d]{3}.* ", filled[0][:200]))


def _place(content: bytes, path: str, separator: str, skip: int, row: int) -> str:
    return f"line {next(itertools.islice(_dialect.rows(content, path, separator), skip + row, None)).line}"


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
