"""Choosing feature columns, fitting their encoders on the training rows, and applying them."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch

from gnnkit.base import InputError

from . import _contents, _dates, _split, _values
from ._contents import Feature
from ._names import is_id_name, may_be_ids, words
from ._options import LISTS, Options
from ._table import Table, check_size, count, first, listing, show

MAX_GUESSED, MAX_ASKED = 100, 1000  # the one-hot width of a column that is found, and of one asked for
_UNUSABLE = {"empty": "no values", "nested": "structs or binary values"}
_ENCODED = {"number": "standardised numbers", "boolean": "0/1 features", "category": "one-hot categories"}
_ENCODED |= {"date": "dates, as ages", "list": "lists, as 0/1 for each item", "vector": "vectors"}
_ENCODED |= {"text": "text, as TF-IDF of its commonest words"}
_CONTENTS = {"list": _contents.lists, "text": _contents.texts, "vector": _contents.vectors}


def fit(
    table: Table,
    roles: Any,
    useless: dict[int, str],
    train: np.ndarray,
    options: Options,
    is_optional: bool = False,
) -> list[Feature]:
    """`roles` names the columns that are never features, and `useless` those that are only if asked for.

    If features are optional, a column that cannot be read is an error only if it was asked for.
    """
    lists = {option: {table.find(option, key) for key in getattr(options, option) or ()} for option in LISTS}
    asked, ignored = lists["features"] | lists["categorical"], lists["ignore"]
    if (column := min(asked & (ignored | roles.keys()), default=None)) is not None:
        cause = f"holds {roles[column]} and cannot be a feature" if column in roles else "is also in ignore="
        option = "features" if column in lists["features"] else "categorical"
        raise table.error(f"{option}= names {table.title(column)}, which {cause}")
    useless = dict.fromkeys(_split.columns_about(table), "a split") | useless
    features, left_out, used = [], defaultdict(list), defaultdict(list)
    for column in (i for i in table.all if i not in roles):
        if column in ignored or (options.features is not None and column not in asked):
            left_out["as asked", "ignore" if column in ignored else "features"].append(column)
            continue
        kind = "category" if column in lists["categorical"] else choose(table, column, column in asked)
        kind = kind if column in asked else useless.get(column, kind)
        if kind not in _ENCODED and column in asked:
            raise table.error(f"features= names {table.title(column)}, which holds {kind}; leave it out")
        if kind not in _ENCODED:
            left_out[f"holding {kind}", "features"].append(column)
            continue
        try:
            if feature := fit_column(table, column, kind, train, column in asked):
                table.named(table.names[column])  # A name that two columns share could not be found again.
        except InputError as error:
            if column in asked or not is_optional:
                raise
            table.notes[f"left out a column that cannot be read: {error}"] = "ignore"
            continue
        if feature:
            features.append({"column": table.names[column], **feature})
            used[feature["kind"]].append(column)
        else:
            left_out["having no usable value in the training rows", "split_column"].append(column)
    for kind, columns in used.items():
        option = "categorical" if kind == "number" else "ignore"
        table.say(f"{_ENCODED[kind]}: {table.titles(columns)}", option)
    for (why, option), columns in left_out.items():
        table.say(f"left out {table.titles(columns)}, {why}", option)
    return features


def fit_column(
    table: Table, column: int, kind: str, train: np.ndarray, asked: bool = False
) -> Feature | None:
    """The encoder of a column that is of one of the `_ENCODED` kinds, or None if the rows give it nothing."""
    most = MAX_ASKED if asked else MAX_GUESSED
    if kind in ("category", "list"):
        return (_fit_category if kind == "category" else _contents.fit_list)(table, column, train, most)
    if kind in ("number", "boolean"):
        return _fit_number(table, column, train, kind == "boolean")
    fitters = {"date": _fit_date, "text": _contents.fit_text, "vector": _contents.fit_vector}
    return fitters[kind](table, column, train)


def choose(table: Table, column: int, asked: bool) -> str:
    """How to encode a column, or what it holds that makes it useless."""
    kind, name = _values.kind_of(table, column), table.names[column]
    if kind == "date":
        return _kind_of_dates(table, column, asked)
    if kind == "number" and _dates.holds_dates(table, column) and _is_taken_for_dates(table, column):
        return _kind_of_dates(table, column, asked)
    contents = _contents.kind_of(table, column, asked) if kind == "text" else None
    if (
        kind in _UNUSABLE
        or kind == "boolean"
        or (asked and kind != "text")
        or contents in ("list", "vector", _contents.RAGGED)
    ):
        return contents or _UNUSABLE.get(kind, kind if kind in _ENCODED else "category")
    text, rows = table.coded(column)
    is_filled = ~_values.among(text, ("", "\\n", "null"))  # as databases write it
    distinct, filled = int(is_filled.sum()), int(is_filled[rows].sum())
    repeats = distinct * 2 <= filled or distinct < min(filled, 12)
    if kind != "number":
        is_constant = distinct == 1 and filled == len(table)
        if is_constant and not asked:
            return "the same text in every row"
        if not repeats and _dates.holds_dates(table, column):  # most cells are, and a note names another
            return _kind_of_dates(table, column, asked)
        return "category" if repeats else contents or ("category" if asked else "names or ids")
    if not _values.is_whole(table, column):
        return kind
    # An index or a key may be a measurement, as in price_index. As ids they do not repeat.
    if is_id_name(name) and (not repeats or "id" in words(name)):
        return "category" if repeats else "ids"
    is_key = filled >= 10 and distinct >= 0.99 * filled and may_be_ids(name)
    return "ids" if is_key or _is_serial(*_values.filled(table, column)) else kind


def _is_taken_for_dates(table: Table, column: int) -> bool:
    """Other times do as well as numbers. 20240131 does not, and distinct Unix times would pass for ids."""
    is_serial = _values.is_whole(table, column) and _is_serial(*_values.filled(table, column))
    return is_serial or _dates.unit_of(table, column) == "YYYYMMDD"


def _kind_of_dates(table: Table, column: int, asked: bool) -> str:
    if not _dates.holds_dates(table, column):
        return "times of day"
    try:
        _dates.moments(table, column)
    except InputError as error:
        if asked:
            raise
        table.notes[str(error)] = "date_order"
        return "dates that cannot be read"
    return "date"


def _is_serial(digits: Any, times: np.ndarray) -> bool:
    """Whether whole numbers are distinct and count the rows, or are too long and even to be measurements."""
    shortest, longest = pc.min_max(pc.binary_length(pc.replace_substring(digits, ".0", ""))).as_py().values()
    if times.max() > 1 or shortest > 15 or len(digits) < 20:
        return bool(times.max() == 1 and shortest > 15)
    return bool(shortest == longest >= 8 or np.ptp(digits.cast("float64").to_numpy()) + 1 == len(digits))


def _fit_number(table: Table, column: int, train: np.ndarray, is_boolean: bool) -> Feature | None:
    values = _values.numbers(table, column, "name the column in categorical= or ignore=", is_boolean)
    if not len(seen := values[train & ~np.isnan(values)]):
        return None
    if ((values == 0) | (values == 1) | np.isnan(values)).all():
        return {"kind": "boolean", "fill": int(seen.mean() > 0.5)}
    return {"kind": "number", **_spread(seen)}


def _spread(seen: np.ndarray) -> dict[str, float]:
    # The spread of a constant column is rounding error, which must not be scaled up.
    scale = float(seen.std()) if seen.min() < seen.max() else 1.0
    return {"mean": float(seen.mean()), "scale": scale or 1.0}


def _fit_date(table: Table, column: int, train: np.ndarray) -> Feature | None:
    """Once it is standardised, an age is the same whenever it is taken."""
    seconds, _, order = _dates.moments(table, column)
    seconds = _dates.without_placeholders(table, column, seconds)
    seen = seconds[train & ~np.isnan(seconds)]
    return {"kind": "date", "order": order, **_spread(-seen)} if len(seen) else None


def _fit_category(table: Table, column: int, train: np.ndarray, most: int) -> Feature | None:
    (names, rows), title = _values.categories(table, column), table.title(column)
    times = np.bincount(rows[train], minlength=len(names))
    seen = sorted((-int(n), name) for n, name in zip(times, names, strict=True) if n and name)
    if len(seen) > most:
        table.say(f"{title} keeps its {most:,} commonest values of {len(seen):,}", "categorical")
    if pair := _values.look_alikes(names):
        table.say(f"{title} has both {show(pair[0])} and {show(pair[1])}, which count as different", "ignore")
    return {"kind": "category", "values": _values.in_order([n for _, n in seen[:most]])} if seen else None


def width(feature: Feature) -> int:
    return len(feature.get("values") or feature.get("means") or [0])


def apply(table: Table, features: list[Feature]) -> torch.Tensor:
    columns: list[Any] = [table.named(feature["column"]) for feature in features]
    if lacking := [f["column"] for f, column in zip(features, columns, strict=True) if column is None]:
        raise table.lacks(lacking, f"needs as a feature; its columns are {table.titles(table.all)}")
    widths = [*map(width, features)]
    check_size(f"{table.label}: the feature matrix (ignore=)", len(table), sum(widths))
    x, gaps = np.zeros((sum(widths), len(table)), np.float32), defaultdict[str, dict[int, int]](dict)
    for feature, column, out in zip(features, columns, np.split(x, np.cumsum(widths)[:-1]), strict=True):
        if feature["kind"] == "category":
            _one_hot(table, column, feature["values"], out)
            continue
        if feature["kind"] in _CONTENTS:
            cells = _CONTENTS[feature["kind"]](table, column, feature)[table.coded(column)[1]]
            out[:] = (cells if isinstance(cells, np.ndarray) else cells.toarray()).T
            continue
        is_boolean = feature["kind"] == "boolean"
        if feature["kind"] == "date":
            seconds = _dates.moments(table, column, order=feature["order"]).seconds
            values = -_dates.without_placeholders(table, column, seconds)
        else:
            values = _values.numbers(table, column, "check that it is the right column", is_boolean)
        if (missing := np.isnan(values)).any():
            gaps["commonest training value" if is_boolean else "training mean"][column] = missing.sum()
        with np.errstate(over="ignore"):
            values = values if is_boolean else (values - feature["mean"]) / feature["scale"]
            out[0] = np.where(missing, feature["fill"] if is_boolean else 0, values)
        if (row := first(np.isinf(out[0]))) is not None:
            raise table.error(
                f"{table.title(column)} is too large for float32 once standardised; fix it", row
            )
    for fill, own in gaps.items():
        imputed = f"{count(sum(own.values()), 'missing value')} in {table.titles(list(own))}"
        table.say(f"imputed {imputed} with the {fill}", "ignore")
    return torch.from_numpy(x).T.contiguous()


def _one_hot(table: Table, column: int, known: list[str], out: np.ndarray) -> None:
    places, unknown = _values.positions(table, column, known)
    hot = np.flatnonzero(places >= 0)
    out[places[hot], hot] = 1
    if len(hot) < len(places):
        zeros = f"{table.title(column)} is all zeros in {count(len(places) - len(hot), 'row')}"
        others = listing([show(name) if name else "empty" for name in unknown], 3)
        table.say(f"{zeros} with a missing or unseen category: {others}", "ignore")
