"""`Database`: tables with their keys and times settled, and the graph that they make."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gnnkit.base import check_choice
from gnnkit.graph import Graph, HeteroData

from .._notes import assumption
from .._tables import _dates
from .._tables._options import Options
from .._tables._table import Notes, Table, count
from . import _columns, _keys, _times
from ._schema import Schema, column_named, parent_of, schema_fix, time_columns

Links = dict[tuple[str, str], tuple[str, np.ndarray]]  # by table and column: the parent, and its rows


class Database:
    """`schema` has every table's key and links. Its times are found if they are not there."""

    def __init__(self, tables: dict[str, Table], schema: Schema, times: _times.Times, drops: bool) -> None:
        self.tables, self.schema, self.times, self.links = tables, schema, times, Links()
        for name, entry in schema.items():
            for column, link in entry["links"].items():
                advice = (
                    "correct it, or pass unknown_ids=drop to treat such ids as missing; if it is not a key, "
                )
                advice += schema_fix(name, links={column: None})
                own = column_named(tables[name], column)
                self.links[name, column] = self.follow(tables[name], own, link, None if drops else advice)

    def follow(self, table: Table, column: int, link: str, advice: str | None) -> tuple[str, np.ndarray]:
        parent, key = parent_of(link, self.schema)
        if key is None:
            cause = f"{table.title(column)} refers to {parent!r}, which has no key"
            raise table.error(f"{cause}; {schema_fix(parent, key='COLUMN')}")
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

    def parents(self, name: str) -> set[str]:
        return {parent for (child, _), (parent, _) in self.links.items() if child == name != parent}

    def children(self, name: str) -> set[str]:
        return {child for (child, _), (parent, _) in self.links.items() if parent == name != child}

    def own_date(self, name: str) -> int | None:
        columns = [own for own in time_columns(self.schema[name]) if own not in self.schema[name]["links"]]
        return column_named(self.tables[name], columns[0]) if columns else None

    def time_source(self, name: str) -> str | None:
        """The table whose times the rows take, if they have none of their own."""
        first = next(iter(time_columns(self.schema[name])), "")
        return self.links[name, first][0] if (name, first) in self.links else None

    def is_timeless(self, name: str, entity: str) -> bool:
        """Whether a label that sees its row of `entity` sees such rows too, whenever they were written."""
        return not time_columns(self.schema[name]) or self.time_source(name) == entity

    def seconds(self, name: str) -> Any:
        """Each row's time, or None for a table with none. A row that lacks its first time column has NaN."""
        return self._row_times(name, self.times.read)

    def _row_times(self, name: str, read: Callable[..., np.ndarray], above: tuple[str, ...] = ()) -> Any:
        table, found, path = self.tables[name], [], (*above, name)
        links = {table.named(column): link for (child, column), link in self.links.items() if child == name}
        for column in (column_named(table, own) for own in time_columns(self.schema[name])):
            if column not in links:
                found.append(read(name, table, column))
                continue
            parent, rows = links[column]
            if parent in path or (theirs := self._row_times(parent, read, path)) is None:
                raise table.error(
                    f"its time is to come from {parent!r}, which has none; {schema_fix(name, time=None)}"
                )
            found.append(_times.taken_at(theirs, rows))
        if not found:
            return None
        if (unknown := np.isnan(found[0])).any() and not above:
            table.say(f"no label sees the {count(unknown.sum(), 'row')} with no time", "schema")
        return np.where(unknown, np.nan, np.fmax.reduce(found))

    def _seen_after(self, name: str, has_whole_days: bool) -> torch.Tensor | None:
        """When each row's edges are first seen, if that is later than its time."""
        latest = self._row_times(name, self.times.latest)
        if latest is None or (not has_whole_days and np.array_equal(latest, self.seconds(name), True)):
            return None
        latest = np.where(np.isnan(latest), np.inf, _times.at_days_end(latest) if has_whole_days else latest)
        return torch.from_numpy(latest)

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
            late = f"{count(early.sum(), 'label')} cannot use the columns of their row of {entity!r}"
            self.tables[entity].say(f"{late}, as that row is dated later or has no date", "schema")
        sizes = {name: len(fields["x"]) for name, fields in nodes.items()}
        seen = {name: self._seen_after(name, encoder["tables"][name]["whole_days"]) for name in sizes}
        for (child, column), (parent, rows) in self.links.items():
            pairs = torch.from_numpy(np.stack([found := np.flatnonzero(rows >= 0), rows[found]]))
            graph = Graph(pairs, sizes[child] if child == parent else (sizes[child], sizes[parent]))
            for key, own, ends in (
                ((child, column, parent), graph, pairs[0]),
                ((parent, f"rev_{column}", child), graph.reverse(), pairs[1]),
            ):
                graphs[key] = own
                if (start := seen[key[0]]) is not None:
                    edges[key] = {"time": start[ends]}
        if not any("time" in fields for fields in nodes.values()):  # the sampler then takes the last rows
            nodes[entity]["time"] = torch.full((sizes[entity],), -np.inf, dtype=torch.float64)
        seeds = {
            "seed_type": entity,
            "seed_ids": torch.from_numpy(asked),
            "seed_times": torch.from_numpy(when.copy()),
        }
        about: dict[str, Any] = {"classes": list(encoder["classes"])} if encoder["classes"] else {}
        about |= {"schema": copy.deepcopy(encoder["schema"]), "encoder": encoder}
        about["assumptions"] = _sentences(
            self.tables[entity].notes, [table.label for table in self.tables.values()]
        )
        return HeteroData(graphs, nodes, edges, {**seeds, **more, **about})


def _with_blank(name: str, rows: torch.Tensor) -> torch.Tensor:
    """With one more row, which has no values and has always been there."""
    return torch.cat(
        [rows, rows.new_full((1, *rows.shape[1:]), {"x": 0, "dates": np.nan, "time": -np.inf}[name])]
    )


def _sentences(notes: Notes, labels: list[str]) -> list[str]:
    """The notes, with one for what holds of three tables or more."""
    grouped: dict[tuple[str, str], list[str]] = {}
    for note, option in notes.items():
        label = next((own for own in labels if note.startswith(f"{own}: ")), "")
        grouped.setdefault((note.removeprefix(f"{label}: "), option), []).append(label)
    found = []
    for (text, option), owners in grouped.items():
        is_common = len(owners) > 2 and option != "schema"
        found += [
            assumption(f"{own}{': ' * bool(own)}{text}", option)
            for own in ([f"{len(owners)} tables"] if is_common else owners)
        ]
    return found


def options_from(given: dict[str, Any]) -> Options:
    """Keys are found by name, so a table has a header unless it is said not to."""
    check_choice("unknown_ids=", given.get("unknown_ids") or "drop", ("drop",))
    header = True if given.get("header") is None else given["header"]
    return Options(**{"time_column": None, **given, "header": header, "pads_rows": True})
