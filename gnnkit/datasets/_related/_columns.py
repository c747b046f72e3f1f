"""The features of one of several tables. All that is decided about them is decided on the training period.

A database has columns that nobody has cleaned for learning, so a word among numbers is a category of its own.
"""

import collections
import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from .._tables import _dates, _features, _values
from .._tables._contents import Feature
from .._tables._table import Table, check_size, count, first, listing, show
from ._times import Times, at_days_end

_QUANTILES, _MOST_WORDS, _FARTHEST = 33, 20, 4  # the last in deviations
_PERIODS = {"time of day": _dates.DAY, "weekday": 7 * _dates.DAY, "season": 365.2425 * _dates.DAY}
_SAID = {
    "measure": "numbers",
    "boolean": "0/1",
    "category": "categories",
    "list": "lists",
    "vector": "vectors",
}


def fit(
    name: str, table: Table, roles: set[int], asked: set[int], period: np.ndarray, times: Times, end: float
) -> dict[str, Any]:
    """`roles` are no features and `asked` are categories. The rows of `period` are from before `end`."""
    known, free = table.take(np.flatnonzero(period)), [i for i in table.all if i not in roles]
    everything, features, dates, said = np.ones(len(known), bool), [], [], collections.defaultdict(list)
    for column in free:
        table.named(table.names[column])  # a name that two columns share could not be found again
        if column not in asked and times.is_steps is False and _dates.holds_dates(known, column):
            ages = end - times.read(name, table, column)[period]
            if len(ages := ages[ages > 0]):
                dates.append({"column": table.names[column], **_features._spread(ages)})
            said["dates" if len(ages) else "left out"].append(column)
            continue
        # In a table of names, such as that of the kinds of status, a row is its name.
        is_name = column in asked or (
            len(free) == 1
            and len(known) <= _features.MAX_ASKED
            and _values.kind_of(known, column) == "text"
            and len(table.names) == 2
        )
        kind, feature = "category" if is_name else _features.choose(known, column, False), None
        if kind == "number":
            feature = _fit_measure(known, column)
        elif kind in _SAID or kind == "text":
            feature = _features.fit_column(known, column, kind, everything, is_name)
        features += [{"column": table.names[column], **feature}] if feature else []
        said[_SAID.get(feature["kind"], "text") if feature else "left out"].append(column)
    if said:
        groups = sorted(said.items(), key=lambda item: item[0] == "left out")
        table.say("; ".join(f"{kind}: {table.titles(columns)}" for kind, columns in groups), "schema")
    return {"features": features, "dates": dates}


def _split_off_words(table: Table, column: int) -> tuple[np.ndarray, Any]:
    """The numbers, with NaN for the rest, and the cells that are neither numbers nor missing."""
    text = None
    if not _values.are_numbers(table, column):
        distinct, rows = table.coded(column)
        for spelling in (r"^\(([\d.,]+)\)$", r"^([\d.,]+)-$"):  # an accountant's negative numbers
            distinct = pc.replace_substring_regex(distinct, spelling, r"-\1")
        is_word = ~(_values.number_cells(distinct) | _values.among(distinct, _values.MISSING))[rows]
        text, blank = distinct.take(rows), pa.scalar("", pa.large_string())
        columns = [*table.columns[:column], pc.if_else(is_word, blank, text), *table.columns[column + 1 :]]
        table = dataclasses.replace(table, columns=columns)
        text = pc.if_else(is_word, text, blank) if is_word.any() else None
    return _values.numbers(table, column, "name it under ignore in schema="), text


def _fit_measure(table: Table, column: int) -> Feature | None:
    from sklearn.preprocessing import QuantileTransformer

    values, text = _split_off_words(table, column)
    seen, words = values[~np.isnan(values)], []
    if text is not None:
        counts = collections.Counter(text.filter(pc.not_equal(text, "")).to_pylist())
        words = [
            word
            for word in sorted(counts, key=lambda word: (-counts[word], word))[:_MOST_WORDS]
            if counts[word] >= max(2, len(table) / 1000)
        ]
        cause = f"{table.title(column)} has text among its numbers in {count(counts.total(), 'row')}"
        table.say(
            f"{cause}, such as {listing([show(word) for word, _ in counts.most_common(3)])}; each is a "
            "category if it is common, and otherwise missing",
            "schema",
        )
    if not len(seen) or (seen.min() == seen.max() and len(seen) == len(values)):
        return None
    ranks = QuantileTransformer(
        n_quantiles=min(_QUANTILES, len(seen)), subsample=len(seen), random_state=0
    ).fit(seen[:, None])
    found = {
        "quantiles": ranks.quantiles_[:, 0].tolist(),
        "words": words,
        "has_gaps": len(seen) < len(values),
    }
    return {"kind": "measure", **_features._spread(seen), **found}


def _measures(table: Table, column: int, feature: Feature) -> np.ndarray:
    """The rank among the training rows, which no outlier disturbs, and the value, which keeps distances."""
    values, text = _split_off_words(table, column)
    if text is not None and np.isnan(values).all():
        is_known = pc.is_in(text, pa.array(["", *feature["words"]], text.type))
        if (row := first(pc.invert(is_known))) is not None:
            raise table.bad_cell(column, row, " and no number, but it held numbers in training; correct it")
    quantiles, levels = np.array(feature["quantiles"]), np.linspace(-1.7, 1.7, len(feature["quantiles"]))
    ranks = (np.interp(values, quantiles, levels) - np.interp(-values, -quantiles[::-1], levels)) / 2
    scaled = ((values.clip(quantiles[0], quantiles[-1]) - feature["mean"]) / feature["scale"]).clip(
        -_FARTHEST, _FARTHEST
    )
    marks = [np.isnan(values)] * feature["has_gaps"]
    marks += [
        np.zeros(len(table)) if text is None else _values.flags(pc.equal(text, word))
        for word in feature["words"]
    ]
    return np.nan_to_num(np.stack([ranks, scaled, *marks], 1).astype(np.float32))


def cycles_in(seconds: np.ndarray) -> list[str]:
    """The cycles of the calendar that some times pass through more than once."""
    is_daily = bool((seconds % _dates.DAY == 0).all())
    span = np.ptp(seconds) if len(seconds) else 0
    return [
        name
        for name, period in _PERIODS.items()
        if span > 2 * period and not (is_daily and period == _dates.DAY)
    ]


def apply(name: str, table: Table, known: dict[str, Any], seconds: np.ndarray | None, times: Times) -> Any:
    """The fields `x` and `dates`."""
    wanted = [own["column"] for own in (*known["features"], *known["dates"])]
    if lacking := [column for column in wanted if table.named(column) is None]:
        raise table.lacks(lacking, f"needs as a feature; its columns are {table.titles(table.all)}")
    place: Any = table.named
    widths = (
        len(own.get("values") or own.get("means") or [*own.get("words", ()), 0, 0, 0])
        for own in known["features"]
    )
    check_size(f"{table.label}: the feature matrix (schema=)", len(table), sum(widths))
    quiet = dataclasses.replace(table, notes={})  # gaps and new categories are usual here
    parts = [torch.zeros(len(table), 0)]
    for feature in known["features"]:
        is_measure = feature["kind"] == "measure"
        parts.append(
            torch.from_numpy(_measures(table, place(feature["column"]), feature))
            if is_measure
            else _features.apply(quiet, [feature])
        )
    known_seconds = np.zeros(len(table)) if seconds is None else np.nan_to_num(seconds)
    for cycle in known["cycles"]:
        angles = torch.from_numpy(known_seconds % _PERIODS[cycle] * (2 * np.pi / _PERIODS[cycle]))
        parts.append(torch.stack([angles.sin(), angles.cos()], 1).float())
    dates = [times.read(name, table, place(own["column"])) for own in known["dates"]]
    dates = [
        at_days_end(own) if date.get("whole_days") else own
        for own, date in zip(dates, known["dates"], strict=True)
    ]
    return {"x": torch.cat(parts, 1), **({"dates": torch.from_numpy(np.stack(dates, 1))} if dates else {})}
