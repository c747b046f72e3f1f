"""What the encoder holds about the tables. All of it comes from the training period."""

from typing import Any

import numpy as np

from .._tables import _dates, _split
from . import _columns, _guards
from ._database import Database
from ._dating import Asked
from ._schema import column_named, time_columns


def fit(database: Database, asked: Asked, answers: Any, target: str, unsaid: list[str]) -> dict[str, Any]:
    """The tables `unsaid` are those that the user's schema does not vouch for."""
    train, times = answers["train_mask"].numpy(), database.times
    rows, when = asked.rows[train], np.zeros(0) if asked.when is None else asked.when[train]
    period = _period(database, asked.entity, rows, when.max() if len(when) else np.inf)
    seconds = {name: own[period[name]] for name in period if (own := database.seconds(name)) is not None}
    moments = np.concatenate([when, *seconds.values()])
    moments = moments[np.isfinite(moments)] if np.isfinite(moments).any() else np.zeros(1)
    copies = _guards.copies_of_target(database, asked, train, answers["y"].numpy(), target, unsaid)
    stale = _guards.overwritten_dates(database, period) if len(when) and not times.is_steps else {}
    known, has_hours = {}, bool((when % _dates.DAY).any())
    for name, table in database.tables.items():
        entry, own = database.schema[name], np.nan_to_num(seconds.get(name, moments[:0]))
        roles = database.keys_of(name) | {column_named(table, column) for column in time_columns(entry)}
        roles |= {*copies[name], *stale.get(name, ())}
        roles |= {*_split.columns_about(table.take(np.flatnonzero(period[name])))}
        categories = {column_named(table, column) for column in entry.get("categorical", ())}
        known[name] = _columns.fit(name, table, roles, categories, period[name], times, moments.max())
        for date in known[name]["dates"] if has_hours else ():
            values = times.read(name, table, column_named(table, date["column"]))[period[name]]
            date |= {"whole_days": True} if _are_days(values[values < moments.max()]) else {}
        is_dated = not times.is_steps and name in seconds
        known[name]["cycles"] = _columns.cycles_in(own) if is_dated else []
        known[name]["whole_days"] = is_dated and _are_days(own)
    return {"tables": known, "span": float(np.ptp(moments)) or 1.0}


def _are_days(seconds: np.ndarray) -> bool:
    return not len(seconds) or bool((seconds % _dates.DAY == 0).mean() > 0.5)


def _period(database: Database, entity: str, trained: np.ndarray, end: float) -> dict[str, np.ndarray]:
    """The rows from before `end`. One with no time is among them if it is linked to one that is."""
    seconds = {name: database.seconds(name) for name in database.schema}
    found = {
        name: np.zeros(len(database.tables[name]), bool) if own is None else own < end
        for name, own in seconds.items()
    }
    found[entity][trained] = True
    parents = {parent for parent, _ in database.links.values()} | {entity}
    below = {entity}
    for _ in database.schema:
        below = below.union(*map(database.children, below))
    for _ in database.schema:
        for (child, _), (parent, rows) in database.links.items():
            if seconds[parent] is None:
                found[parent][rows[found[child] & (rows >= 0)]] = True
            if seconds[child] is None and (child not in parents or (child != entity and parent in below)):
                found[child] |= np.append(found[parent], False)[rows]
    return found
