"""`Database`: tables with their keys and times settled, and the graph that they make."""

import copy
from typing import Any

import numpy as np
import torch

from gnnkit.graph import Graph, HeteroData

from .._tables import _dates, _leaks, _split
from .._tables._options import Options
from .._tables._table import Notes, Table, count
from . import _columns, _keys, _times
from ._schema import Schema, column_named, mend, parent_of, time_columns


class Database:
    """`schema` has every table's key and links. Its times are found if they are not there."""

    def __init__(self, tables: dict[str, Table], schema: Schema, times: _times.Times, drops: bool) -> None:
        self.tables, self.schema, self.times, self.links = tables, schema, times, _times.Links()
        for name, entry in schema.items():
            for column, link in entry["links"].items():
                others = {own: to for own, to in entry["links"].items() if own != column}
                advice = "correct it, or pass unknown_ids=drop to take such ids as empty; if it is no key, "
                advice += mend(name, links=others)
                own = column_named(tables[name], column)
                self.links[name, column] = self.follow(tables[name], own, link, None if drops else advice)

    def follow(self, table: Table, column: int, link: str, advice: str | None) -> tuple[str, np.ndarray]:
        parent, key = parent_of(link, self.schema)
        if key is None:
            raise table.error(
                f"{table.title(column)} refers to {parent!r}, which has no key; {mend(parent, key='COLUMN')}"
            )
        return parent, _keys.rows_in(
            table, column, self.tables[parent], column_named(self.tables[parent], key), advice
        )

    def keys_of(self, name: str) -> set[int]:
        entry, links = (
            self.schema[name],
            [link for own in self.schema.values() for link in own["links"].values()],
        )
        targets = [key for parent, key in (parent_of(link, self.schema) for link in links) if parent == name]
        names = [entry["key"], *entry["links"], *targets, *entry.get("ignore", ())]
        return {column_named(self.tables[name], own) for own in names if own is not None}

    def find_times(self, entity: str, asked: np.ndarray, when: np.ndarray | None) -> None:
        """A table's own date is checked against the rows that refer to it, so those tables go first."""
        open_ = [name for name in self.schema if "time" not in self.schema[name]]
        referrers = {
            name: {own for (own, _), (to, _) in self.links.items() if to == name != own} for name in open_
        }
        while waiting := [name for name in open_ if "time" not in self.schema[name]]:
            name = min(waiting, key=lambda own: len(referrers[own].intersection(waiting)))
            uses = [(asked, when)] if name == entity and when is not None else []
            for (child, _), (parent, rows) in self.links.items():
                if parent == name != child and (column := self._own_date(child)) is not None:
                    uses.append((rows, self.times.read(child, self.tables[child], column)))
            self.schema[name]["time"] = _times.own_time(
                name, self.tables[name], self.times, self.keys_of(name), uses
            )
        undated = [name for name in open_ if self.schema[name]["time"] is None]
        while undated:  # parents first
            above = {
                name: {to for (own, _), (to, _) in self.links.items() if own == name != to}
                for name in undated
            }
            undated.remove(name := min(undated, key=lambda own: len(above[own].intersection(undated))))
            known = {own: seconds for own in above[name] if (seconds := self.seconds(own)) is not None}
            columns = _times.inherited(name, self.links, known)
            self.schema[name]["time"] = columns[0] if len(columns) == 1 else columns or None

    def _own_date(self, name: str) -> int | None:
        columns = [own for own in time_columns(self.schema[name]) if own not in self.schema[name]["links"]]
        return column_named(self.tables[name], columns[0]) if columns else None

    def seconds(self, name: str) -> Any:
        return _times.row_times(name, self.tables, self.schema, self.links, self.times)

    def _period(self, entity: str, trained: np.ndarray, end: float) -> dict[str, np.ndarray]:
        """The rows from before `end`. One with no time is among them if it is linked to one that is."""
        seconds = {name: self.seconds(name) for name in self.schema}
        found = {
            name: np.zeros(len(self.tables[name]), bool) if own is None else own < end
            for name, own in seconds.items()
        }
        found[entity][trained] = True
        parents = {parent for parent, _ in self.links.values()} | {entity}
        for _ in self.schema:
            for (child, _), (parent, rows) in self.links.items():
                if seconds[parent] is None:
                    found[parent][rows[found[child] & (rows >= 0)]] = True
                if seconds[child] is None and child not in parents:
                    found[child] |= np.append(found[parent], False)[rows]
        return found

    def fit(self, entity: str, asked: np.ndarray, when: np.ndarray | None, answers: Any, target: str) -> Any:
        """What the encoder holds about the tables."""
        train = answers["train_mask"].numpy()
        end = np.inf if when is None else float(when[train].max())
        period, known, starts = (
            self._period(entity, asked[train], end),
            {},
            [] if when is None else [when[train]],
        )
        seconds = {name: own[period[name]] for name in self.schema if (own := self.seconds(name)) is not None}
        moments = np.concatenate([[], *starts, *seconds.values()])
        moments = moments[np.isfinite(moments)] if np.isfinite(moments).any() else np.zeros(1)
        leaks = self._leaks(entity, asked[train], answers["y"].numpy()[train], target)
        for name, table in self.tables.items():
            entry, own = self.schema[name], np.nan_to_num(seconds.get(name, moments[:0]))
            roles = self.keys_of(name) | {column_named(table, column) for column in time_columns(entry)}
            roles |= {
                *leaks.get(name, ()),
                *_split.columns_about(_columns.rows_of(table, np.flatnonzero(period[name]))),
            }
            categories = {column_named(table, column) for column in entry.get("categorical", ())}
            known[name] = _columns.fit(
                name, table, roles, categories, period[name], self.times, moments.max()
            )
            is_dated = not self.times.is_steps and name in seconds
            known[name]["cycles"] = _columns.cycles_in(own) if is_dated else []
            known[name]["whole_days"] = is_dated and bool(
                (own % _dates.DAY == 0).mean() > 0.5 if len(own) else True
            )
            if name not in seconds and when is not None and entry["links"] and name != entity:
                table.say("its rows have no time, so every label sees all of them", "schema")
        return {"tables": known, "span": float(np.ptp(moments)) or 1.0}

    def _leaks(self, entity: str, rows: np.ndarray, y: np.ndarray, target: str) -> dict[str, list[int]]:
        """The columns that restate the target, in the rows that are asked about and in their parents."""
        found: dict[str, list[int]] = {}
        near = [
            (entity, rows),
            *((to, own[rows]) for (name, _), (to, own) in self.links.items() if name == entity),
        ]
        for name, own in near:
            distinct, firsts = np.unique(own, return_index=True)
            distinct, firsts = distinct[distinct >= 0], firsts[distinct >= 0]
            table = _columns.rows_of(self.tables[name], distinct)
            free = [i for i in table.all if i not in self.keys_of(name)]
            if len(distinct) and (name == entity or len(distinct) == len(own) or _is_constant(own, y)):
                leaks = _leaks.Leaks(table, target, y[firsts], np.ones(len(firsts), bool))
                leaks.inspect(free, None)
                if columns := [i for i, found in leaks.columns.items() if found == _leaks.RESTATES]:
                    table.say(f"left out {table.titles(columns)}, holding {_leaks.RESTATES}", "schema")
                    found.setdefault(name, []).extend(columns)
        return found

    def graph(
        self, encoder: dict[str, Any], asked: np.ndarray, when: np.ndarray | None, more: Any
    ) -> HeteroData:
        entity, nodes, graphs, edges = encoder["entity"], {}, {}, {}
        seconds = {name: self.seconds(name) for name in self.schema}
        for name, table in self.tables.items():
            nodes[name] = _columns.apply(name, table, encoder["tables"][name], seconds[name], self.times)
            if seconds[name] is not None:
                nodes[name]["time"] = torch.from_numpy(
                    np.where(np.isnan(seconds[name]), np.inf, seconds[name])
                )
        if when is None:
            latest = [np.nanmax(own, initial=0) for own in seconds.values() if own is not None]
            when = np.full(len(asked), max(latest, default=0.0) + (1 if self.times.is_steps else _dates.DAY))
        if seconds[entity] is not None and (early := ~(seconds[entity][asked] <= when)).any():
            asked = np.where(early, len(self.tables[entity]), asked)
            nodes[entity] = {name: _with_blank(name, value) for name, value in nodes[entity].items()}
            late = f"{count(early.sum(), 'label')} about a row that has no time or a later one"
            self.tables[entity].say(f"{late} will see nothing of it", "schema")
        sizes = {name: len(fields["x"]) for name, fields in nodes.items()}
        for (child, column), (parent, rows) in self.links.items():
            pairs = torch.from_numpy(np.stack([found := np.flatnonzero(rows >= 0), rows[found]]))
            graph = Graph(pairs, sizes[child] if child == parent else (sizes[child], sizes[parent]))
            for key, own, ends in (
                ((child, column, parent), graph, pairs[0]),
                ((parent, f"rev_{column}", child), graph.reverse(), pairs[1]),
            ):
                graphs[key] = own
                if encoder["tables"][key[0]]["whole_days"]:  # such a row may be from any hour of its day
                    start = nodes[key[0]]["time"][ends]
                    edges[key] = {"time": start.where(start % _dates.DAY != 0, start + (_dates.DAY - 1e-3))}
        if not any("time" in fields for fields in nodes.values()):  # the sampler then takes the last rows
            nodes[entity]["time"] = torch.full((sizes[entity],), -np.inf, dtype=torch.float64)
        seeds = {
            "seed_type": entity,
            "seed_ids": torch.from_numpy(asked),
            "seed_times": torch.from_numpy(when.copy()),
        }
        about: dict[str, Any] = {"classes": list(encoder["classes"])} if encoder["classes"] else {}
        about |= {"schema": copy.deepcopy(encoder["schema"]), "encoder": encoder}
        about["assumptions"] = sentences(
            self.tables[entity].notes, [table.label for table in self.tables.values()]
        )
        return HeteroData(graphs, nodes, edges, {**seeds, **more, **about})


def _is_constant(rows: np.ndarray, y: np.ndarray) -> bool:
    """Whether all the labels that refer to one row are alike."""
    order = rows.argsort(kind="stable")
    return not ((np.diff(rows[order]) == 0) & (np.diff(y[order]) != 0)).any()


def _with_blank(name: str, rows: torch.Tensor) -> torch.Tensor:
    """With one more row, which has no values and has always been there."""
    return torch.cat(
        [rows, rows.new_full((1, *rows.shape[1:]), {"x": 0, "dates": np.nan, "time": -np.inf}[name])]
    )


def sentences(notes: Notes, labels: list[str]) -> list[str]:
    """The notes, with one for what holds of three tables or more."""
    grouped: dict[tuple[str, str], list[str]] = {}
    for note, option in notes.items():
        label = next((own for own in labels if note.startswith(f"{own}: ")), "")
        grouped.setdefault((note.removeprefix(f"{label}: "), option), []).append(label)
    found = []
    for (text, option), owners in grouped.items():
        is_common = len(owners) > 2 and option != "schema"
        found += [
            f"{own}{': ' * bool(own)}{text} ({option}=)"
            for own in ([f"{len(owners)} tables"] if is_common else owners)
        ]
    return found


def options_from(given: dict[str, Any]) -> Options:
    """Keys are found by name, so a table has a header unless it is said not to."""
    header = True if given.get("header") is None else given["header"]
    return Options(**{"time_column": None, **given, "header": header, "pads_rows": True})
