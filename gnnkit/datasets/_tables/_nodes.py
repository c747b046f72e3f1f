"""From a node table to the nodes' ids, labels, masks and features."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from gnnkit.base import InputError
from gnnkit.graph import Graph

from . import _encoder, _features, _ids, _split, _target
from ._edge_features import Labels
from ._edges import EdgeList
from ._leaks import Leaks
from ._options import LISTS, NODE_COLUMNS, Options
from ._table import Table


class NodeTable:
    """Reads a table as the encoder says. A new encoder is filled in on the way."""

    def __init__(self, table: Table, options: Options, encoder: dict[str, Any]) -> None:
        self.table, self.options, self.encoder, self.is_new = table, options, encoder, not options.encoder
        table.check_has_rows()
        if not self.is_new:
            _encoder.restore_names(table, encoder["node_columns"], encoder["target"])
        roles = {option: options.column(table, option) for option in NODE_COLUMNS}
        for one, other in itertools.combinations(roles, 2):
            if (column := roles[one]) is not None and column == roles[other]:
                raise InputError(f"{one}= and {other}= both name {table.title(column)}; choose two columns")
        self.id_column, self.target, split = roles.values()
        self.labels: Labels | None = None  # once it is fitted, if there is a split
        marks = list(_split.flags(table))
        self.split = [] if split is None else marks if split in marks else [split]

    def match(self, edges: EdgeList, side: int | None) -> tuple[Any, np.ndarray]:
        """The nodes' ids, and the node of each of `edges.ids`."""
        table, wanted = self.table, edges.ids.filter(edges.used(side))
        complete = _ids.complete_columns(table, wanted) if self.is_new or self.id_column is None else []
        if self.id_column is None:
            self.id_column = _ids.find_id_column(table, wanted, complete, [self.target, *self.split])
        else:
            table.say(f"{table.title(self.id_column)} holds the ids", "id_column")
        self.twins = [i for i in complete if table.is_distinct(i) and len(wanted) > 1]
        unknown = self.options.unknown_ids or self.encoder.get("unknown_ids")
        self.table, places = _ids.match_ids(table, self.id_column, edges, side, unknown)
        return self.table.text(self.id_column), places

    def _blank_unlabelled(self) -> None:
        unlabelled = self.options.unlabelled or self.encoder.get("unlabelled")
        if self.target is not None and unlabelled is not None:
            self.table = _target.blanked(self.table, self.target, unlabelled)

    def fields(self, graph: Graph) -> dict[str, Any]:
        self._blank_unlabelled()
        fields, features = self._fit(graph) if self.is_new else self._known_labels(), self.encoder["features"]
        return {"x": _features.apply(self.table, features), **fields} if features else fields

    def _roles(self) -> dict[Any, str]:
        """What each column that cannot be a feature holds."""
        return {self.id_column: "the ids", self.target: "the target"} | dict.fromkeys(self.split, "the split")

    def _find_split(self) -> None:
        if self.target is not None and self.options.split_column is None:
            named = (self.table.find(own, key) for own in LISTS for key in getattr(self.options, own) or ())
            self.split = _split.find(self.table, [*self._roles(), *named])

    def _fit(self, graph: Graph) -> dict[str, Any]:
        """Fill in the encoder, and give the nodes' `y` and masks."""
        self._find_split()
        return self._fit_rows(self.table, self.table.all, graph, slice(None), "node")

    def _fit_rows(
        self, rows: Table, columns: Iterable[int], graph: Graph | None, owners: Any, of: str
    ) -> dict[str, Any]:
        """`y` and the masks of `rows`, which are the nodes or the graphs. `owners` is each node's row.

        The `columns`, and the components of `graph`, are checked for leaks.
        """
        encoder, target, noun = self.encoder, self.target, "row" if of == "node" else of
        fields, labelled, leaks = {}, np.ones(len(rows), bool), None
        if target is not None:
            encoder["task"], encoder["classes"] = _target.fit(rows, target, self.options.task)
            fields["y"], labelled = _target.encode(rows, target, encoder["classes"], noun)
            leaks, roles = Leaks(rows, target, fields["y"].numpy(), labelled), self._roles()
            leaks.inspect([i for i in columns if i not in roles], graph)
        if target is not None or self.split:
            fields |= _split.choose(rows, self.split, labelled, leaks, self.options.seed, of)
            name, y = (None, None) if target is None else (rows.names[target], fields["y"].numpy()[owners])
            self.labels = Labels(name, y, fields["train_mask"].numpy()[owners])
        self._fit_features(leaks, self.labels.train if self.labels else labelled[owners])
        return fields

    def _fit_features(self, leaks: Leaks | None, train: np.ndarray) -> None:
        table, encoder = self.table, self.encoder
        columns = zip(NODE_COLUMNS, (self.id_column, self.target, *self.split), strict=False)
        encoder |= {option: table.names[i] for option, i in columns if i is not None}
        useless = dict.fromkeys(self.twins, "ids") | (leaks.columns if leaks else {})
        encoder["features"] = _features.fit(table, self._roles(), useless, train, self.options)
        encoder["structural"] = not encoder["features"]

    def _known_labels(self) -> dict[str, Any]:
        return known_labels(self.table, self.target, self.split, self.encoder["classes"], "node")


def known_labels(table: Table, target: int | None, split: list[int], classes: Any, of: str) -> dict[str, Any]:
    """`y` and the masks of a table to predict. No split is drawn: its test rows could be training rows."""
    fields, labelled = {}, np.ones(len(table), bool)
    try:
        if target is not None:
            fields["y"], labelled = _target.encode(table, target, classes, "row" if of == "node" else of)
        if split:
            fields |= _split.masks(_split.stated(table, split, labelled, f"{of}s"))
    except InputError as error:  # predicting needs neither
        part = "split" if fields or target is None else "labels"
        table.notes[f"left out the {part}: {error}"] = "target"
    return fields
