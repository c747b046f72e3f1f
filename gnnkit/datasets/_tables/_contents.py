"""Cells that hold several things: lists such as Comedy|Drama, vectors, and the words of free text.

Each kind has a function that fits it on the training rows, and one that encodes a column's distinct cells.
"""

import functools
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import _values
from ._table import Table, first, flags, matches

Feature = dict[str, Any]
_BRACKETS, _ITEM = r"(?s)\[.*\]|\{[^:]*\}", re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]+))""")
_FLOAT = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:nan|none|null)"
_MOST_WORDS, _MOST_CELLS = 500, 10**8  # for one column
RAGGED = "vectors that differ in length"
_PROSE = 2.5  # words in a cell; fewer are names


def kind_of(table: Table, column: int, is_asked: bool) -> str | None:
    """Whether a column of text holds a "vector", a "list" or "text", by its first thousand distinct cells.

    It may also be `RAGGED`, which is no feature.
    """
    text = _values.filled(table, column)[0][:1000]
    numbers = _numbers(text.filter(pc.not_equal(text, "[]")))
    if len(numbers) and matches(flat := pc.list_flatten(numbers), _FLOAT + r"|\.\.\.").all():
        least, most = pc.min_max(pc.list_value_length(numbers)).as_py().values()
        if most > 1 and least == most and (matches(text, _BRACKETS).all() or matches(text, r".*\..*").any()):
            return "vector"
        if most > 1 and matches(text, _BRACKETS).all() and matches(flat, r".*\.\d*[1-9].*").any():
            return RAGGED  # as items, measurements would each get a column
    if _separator(text):
        return "list"
    words = np.mean([len(cell.split()) for cell in text.to_pylist()])
    return "text" if words >= (1.5 if is_asked else _PROSE) else None


def _separator(text: Any) -> str | None:
    """What parts the items of the cells, or "[]" if they are written as a program prints lists."""
    if matches(text, _BRACKETS).all():
        return "[]"
    for mark in "|;,":
        if flags(pc.match_substring(text, mark)).mean() >= 0.05:
            items = [item for cell in text.to_pylist() for item in _items(cell, mark)]
            # A comma also parts the clauses of a sentence, which are long and do not come again.
            if mark == "|" or (
                2 * len(set(items)) <= len(items) + 2 and " ".join(items).count(" ") < 3 * len(items)
            ):
                return mark
    return None


def _items(cell: str, mark: str) -> list[str]:
    if re.fullmatch(_BRACKETS, cell):
        return [item for found in _ITEM.findall(cell[1:-1]) if (item := "".join(found).strip())]
    return [item for part in cell.split("|" if mark == "[]" else mark) if (item := part.strip())]


def _numbers(text: Any) -> Any:
    spaced = pc.utf8_trim(pc.replace_substring_regex(text, "[,;|]", " "), "[](){} \t\r\n")
    return pc.ascii_split_whitespace(spaced)


def _training_cells(table: Table, column: int, train: np.ndarray) -> list[str]:
    text, rows = table.coded(column)
    cells = np.where(_values.among(text, _values.MISSING), "", text.to_numpy(zero_copy_only=False))
    return [cell for cell in cells[rows[train]] if cell]


def _commonest(names: np.ndarray, counts: Any, most: int) -> np.ndarray:
    """The positions of those in most rows. Ties go by spelling, which scikit-learn leaves to chance."""
    return np.sort(np.argsort(-np.bincount(counts.indices, minlength=len(names)), kind="stable")[:most])


def fit_list(table: Table, column: int, train: np.ndarray, most: int) -> Feature | None:
    from sklearn.feature_extraction.text import CountVectorizer

    cells = _training_cells(table, column, train)
    mark = _separator(pa.array(list(dict.fromkeys(cells))[:1000], pa.large_string())) or "|"
    if not any(_items(cell, mark) for cell in cells):
        return None
    counts = (counter := CountVectorizer(analyzer=functools.partial(_items, mark=mark))).fit_transform(cells)
    if len(names := counter.get_feature_names_out()) > most:
        table.say(f"{table.title(column)} keeps its {most:,} commonest items of {len(names):,}", "features")
    return {"kind": "list", "separator": mark, "values": names[_commonest(names, counts, most)].tolist()}


def lists(table: Table, column: int, feature: Feature) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    split = functools.partial(_items, mark=feature["separator"])
    counter = CountVectorizer(analyzer=split, vocabulary=feature["values"], binary=True, dtype=np.float32)
    return counter.transform(table.coded(column)[0].to_pylist())


def fit_text(table: Table, column: int, train: np.ndarray) -> Feature | None:
    """TF-IDF of the commonest words that come in two rows or more."""
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

    cells = _training_cells(table, column, train)
    try:
        counts = (counter := CountVectorizer(min_df=2)).fit_transform(cells)
    except ValueError:  # no word comes twice
        return None
    names = counter.get_feature_names_out()
    kept = _commonest(names, counts, max(16, min(_MOST_WORDS, _MOST_CELLS // len(cells))))
    return {
        "kind": "text",
        "values": names[kept].tolist(),
        "idf": TfidfTransformer().fit(counts).idf_[kept].tolist(),
    }


def texts(table: Table, column: int, feature: Feature) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    weigher = TfidfVectorizer(vocabulary=feature["values"], sublinear_tf=True)
    weigher.idf_ = np.array(feature["idf"])
    return weigher.transform(table.coded(column)[0].to_pylist()).astype(np.float32)


def _vectors(table: Table, column: int, width: int | None) -> np.ndarray:
    """``[distinct cells, width]``, with NaN where a cell is missing."""
    text, rows = table.coded(column)
    present = ~_values.among(text, (*_values.MISSING, "[]"))
    numbers, owners = _numbers(text.filter(present)), np.flatnonzero(present)
    lengths, flat = pc.list_value_length(numbers).to_numpy(), pc.list_flatten(numbers)
    width = width or int(lengths[0])

    def refuse(cell: int, cause: str) -> None:
        raise table.bad_cell(column, int((rows == owners[cell]).argmax()), f", {cause}")

    if (cell := first(pc.match_substring(text.filter(present), "..."))) is not None:
        refuse(cell, "which was shortened when it was saved; save the table as Parquet")
    if (cell := first(lengths != width)) is not None:
        refuse(
            cell, f"which has {lengths[cell]} numbers where {width} are expected; correct it or pass ignore="
        )
    try:
        values = pc.if_else(_values.among(flat, ("none", "null")), "nan", flat).cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        values = np.where(matches(flat, _FLOAT), 0, np.inf)
    if (place := first(np.abs(values) > np.finfo(np.float32).max)) is not None:
        refuse(place // width, "which is not a vector of finite numbers; correct it or pass ignore=")
    found = np.full((len(text), width), np.nan)
    found[present] = values.reshape(-1, width)
    return found


def fit_vector(table: Table, column: int, train: np.ndarray) -> Feature | None:
    from sklearn.preprocessing import StandardScaler

    seen = _vectors(table, column, None)[table.coded(column)[1][train]]
    if np.isnan(seen).all():
        return None
    seen[:, np.isnan(seen).all(0)] = 0
    scaler = StandardScaler().fit(seen)
    return {"kind": "vector", "means": scaler.mean_.tolist(), "scales": scaler.scale_.tolist()}


def vectors(table: Table, column: int, feature: Feature) -> np.ndarray:
    found = (_vectors(table, column, len(feature["means"])) - feature["means"]) / feature["scales"]
    return np.nan_to_num(found.clip(-1e30, 1e30)).astype(np.float32)
