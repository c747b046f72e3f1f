"""Choosing feature columns, fitting their encoders on the training rows, and applying them."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch

from gnnkit._errors import InputError

from . import _values
from ._names import is_id_name, may_be_ids, words
from ._options import Options
from ._split import describes_a_split
from ._table import Table, check_size, count, first, listing, show

# One-hot width of a column: found by guess, and asked for by name.
MAX_GUESSED, MAX_ASKED = 100, 1000
_MEND = "name the column in categorical= or ignore="
_UNUSABLE = {"empty": "no values", "date": "dates", "nested": "lists or binary values"}

Feature = dict[str, Any]
Parsed = dict[int, np.ndarray]


def fit(
    table: Table,
    roles: dict[int | None, str],
    useless: dict[int, str],
    train: np.ndarray,
    options: Options,
    parsed: Parsed,
    notes: list[str],
) -> list[Feature]:
    """An encoder for each usable column.

    `roles` names the columns that are never features, and `useless` those that are only if asked for.
    """
    asked, ignored, categorical = (
        _columns(table, option, getattr(options, option), {} if option == "ignore" else roles)
        for option in ("features", "ignore", "categorical")
    )
    if both := sorted((asked | categorical) & ignored):
        raise InputError(f"{table.title(both[0])} is both asked for and in ignore=; choose one")
    features, left_out, used = [], defaultdict(list), defaultdict(list)
    for column in range(len(table.names)):
        if column in roles:
            continue
        if column in ignored or (options.features is not None and column not in asked | categorical):
            left_out["as asked (ignore=)" if column in ignored else "as asked (features=)"].append(column)
            continue
        kind = "category" if column in categorical else _choose(table, column, column in asked)
        if column not in asked | categorical:
            kind = useless.get(column, kind)
        feature: Feature | None = None
        if kind == "category":
            most = MAX_ASKED if column in asked | categorical else MAX_GUESSED
            feature = _fit_category(table, column, train, most, notes)
        elif kind in ("number", "boolean"):
            parsed[column] = _values.numbers(table, column, _MEND, notes, kind == "boolean")
            feature = _fit_number(parsed[column], train)
        elif column in asked:
            raise InputError(f"features= names {table.title(column)}, which holds {kind}; leave it out")
        else:
            option = "categorical" if kind == "dates" else "features"
            left_out[f"holding {kind} ({option}=)"].append(column)
            continue
        if feature is None:
            left_out["having no value in the training rows (split_column=)"].append(column)
            continue
        table.named(table.names[column])  # A name that two columns share could not be found again.
        features.append({"column": table.names[column], **feature})
        used[feature["kind"]].append(column)
    for kind, how in (
        ("number", "standardised numbers: {} (categorical=)"),
        ("boolean", "0/1 features: {} (ignore=)"),
        ("category", "one-hot categories: {} (ignore=)"),
    ):
        if used[kind]:
            notes.append(f"{table.label}: {how.format(table.titles(used[kind]))}")
    notes += [f"{table.label}: left out {table.titles(columns)}, {why}" for why, columns in left_out.items()]
    return features


def _columns(table: Table, option: str, keys: list[Any] | None, roles: dict[int | None, str]) -> set[int]:
    found = {table.find(option, key) for key in keys or ()}
    for column in sorted(found.intersection(roles)):
        raise InputError(
            f"{option}= names {table.title(column)}, which holds {roles[column]} and cannot be a feature"
        )
    return found


def _choose(table: Table, column: int, asked: bool) -> str:
    """How to encode a column, or what it holds that makes it useless."""
    kind, name = _values.kind_of(table, column), table.names[column]
    if kind in _UNUSABLE:
        return _UNUSABLE[kind]
    if asked:
        return kind if kind in ("number", "boolean") else "category"
    if describes_a_split(table, column):
        return "a split"
    if kind == "boolean":
        return kind
    text, rows = table.coded(column)
    distinct = text.filter(pc.not_equal(text, ""))
    filled = len(rows) - (np.count_nonzero(rows == pc.index(text, "").as_py()))
    repeats = len(distinct) * 2 <= filled or len(distinct) < min(int(filled), 12)
    if kind == "number":
        if not _values.is_whole(table, column):
            return kind
        # An index or a key may be a measurement, as in price_index. As ids they do not repeat.
        if is_id_name(name) and (not repeats or "id" in words(name)):
            return "category" if repeats else "ids"
        is_unique = filled >= 10 and len(distinct) >= 0.99 * filled
        return (
            "ids" if (is_unique and may_be_ids(name)) or _is_serial(*_values.filled(table, column)) else kind
        )
    if len(distinct) == 1 and filled == len(table):
        return "the same text in every row"
    return "category" if repeats else "free text or ids"


def _is_serial(digits: Any, times: np.ndarray) -> bool:
    """Whether whole numbers are distinct and count the rows, or are too long and even to be measurements."""
    shortest, longest = pc.min_max(pc.binary_length(pc.replace_substring(digits, ".0", ""))).as_py().values()
    if times.max() > 1 or (len(digits) < 20 and shortest <= 15):
        return False
    return (
        shortest > 15
        or shortest == longest >= 8
        or bool(np.ptp(digits.cast("float64").to_numpy()) + 1 == len(digits))
    )


def _fit_number(values: np.ndarray, train: np.ndarray) -> Feature | None:
    present = ~np.isnan(values)
    seen = values[train & present]
    if not len(seen):
        return None
    if ((values == 0) | (values == 1) | ~present).all():
        return {"kind": "boolean", "fill": int(seen.mean() > 0.5)}
    # The spread of a constant column is rounding error, which must not be scaled up.
    scale = float(seen.std()) if seen.min() < seen.max() else 1.0
    return {"kind": "number", "mean": float(seen.mean()), "scale": scale or 1.0}


def _fit_category(
    table: Table, column: int, train: np.ndarray, most: int, notes: list[str]
) -> Feature | None:
    names, rows = _values.categories(table, column)
    times = np.bincount(rows[train], minlength=len(names))
    seen = sorted((-int(n), name) for n, name in zip(times, names, strict=True) if n and name)
    values = _values.in_order([name for _, name in seen[:most]])
    if len(seen) > most:
        notes.append(
            f"{table.label}: {table.title(column)} keeps its {most:,} commonest values of {len(seen):,} "
            "(categorical=)"
        )
    if pair := _values.look_alikes(names):
        notes.append(
            f"{table.label}: {table.title(column)} has both {show(names[pair[0]])} and "
            f"{show(names[pair[1]])}, which count as different (ignore=)"
        )
    return {"kind": "category", "values": values} if values else None


def apply(table: Table, features: list[Feature], parsed: Parsed, notes: list[str]) -> torch.Tensor:
    exact = {name: i for i, name in enumerate(table.names) if table.names.count(name) == 1}
    found = [exact[f["column"]] if f["column"] in exact else table.named(f["column"]) for f in features]
    if lacking := [show(f["column"]) for f, column in zip(features, found, strict=True) if column is None]:
        raise InputError(
            f"{table.label} has no column {listing(lacking)}, which the encoder needs as a feature; "
            f"its columns are {table.titles(range(len(table.names)))}"
        )
    columns = [column for column in found if column is not None]
    widths = [len(feature["values"]) if feature["kind"] == "category" else 1 for feature in features]
    check_size(f"{table.label}: the feature matrix (ignore=)", len(table), sum(widths))
    x = np.zeros((sum(widths), len(table)), np.float32)
    gaps: dict[int, int] = {}
    for feature, column, end, width in zip(features, columns, np.cumsum(widths), widths, strict=True):
        if feature["kind"] == "category":
            _one_hot(table, column, feature["values"], x[end - width : end], notes)
            continue
        is_boolean = feature["kind"] == "boolean"
        values = parsed.pop(column, None)
        if values is None:
            values = _values.numbers(table, column, "check that it is the right column", notes, is_boolean)
        missing = np.isnan(values)
        if missing.any():
            gaps[column] = int(missing.sum())
        with np.errstate(over="ignore"):
            values = values if is_boolean else (values - feature["mean"]) / feature["scale"]
            x[end - 1] = np.where(missing, feature["fill"] if is_boolean else 0, values)
        if (row := first(np.isinf(x[end - 1]))) is not None:
            raise table.error(row, f"{table.title(column)} is beyond float32 once standardised; correct it")
    if gaps:
        notes.append(
            f"{table.label}: imputed {count(sum(gaps.values()), 'missing value')} in "
            f"{table.titles(list(gaps))} with the training mean, or the commoner of 0 and 1 (ignore=)"
        )
    return torch.from_numpy(x).T.contiguous()


def _one_hot(table: Table, column: int, known: list[str], out: np.ndarray, notes: list[str]) -> None:
    places, unknown = _values.positions(table, column, known)
    hot = np.flatnonzero(places >= 0)
    out[places[hot], hot] = 1
    if len(hot) < len(places):
        others = [show(name) if name else "empty" for name in unknown]
        notes.append(
            f"{table.label}: {table.title(column)} is all zeros in {count(len(places) - len(hot), 'row')} "
            f"with a missing or unseen category: {listing(others, 3)} (ignore=)"
        )
