"""From a node table to the nodes' ids, labels, masks and features."""

from typing import Any

import numpy as np

from gnnkit._errors import InputError
from gnnkit.graph import Graph

from . import _encoder, _features, _ids, _split, _target
from ._edges import EdgeList
from ._leaks import Leaks
from ._options import Options
from ._table import Table


class NodeTable:
    """Reads a table as the encoder says. A new encoder is filled in on the way."""

    def __init__(
        self, table: Table, options: Options, encoder: dict[str, Any], is_new: bool, notes: list[str]
    ) -> None:
        self.table, self.options, self.encoder, self.is_new, self.notes = (
            table,
            options,
            encoder,
            is_new,
            notes,
        )
        if not len(table):
            raise InputError(f"{table.label} has a header but no rows")
        if not is_new:
            _encoder.restore_names(table, encoder["node_columns"], encoder["target"], notes)
        roles = {
            o: _encoder.column(table, o, options, encoder) for o in ("id_column", "target", "split_column")
        }
        for one, other in (
            ("id_column", "target"),
            ("id_column", "split_column"),
            ("target", "split_column"),
        ):
            if (column := roles[one]) is not None and column == roles[other]:
                raise InputError(f"{one}= and {other}= both name {table.title(column)}; choose two columns")
        self.id_column, self.target, split = roles.values()
        self.split = [] if split is None else [split]
        if split in (marks := _split.flags(table) if self.split else []):
            self.split = marks
        self.twins: list[int] = []

    def match(self, edges: EdgeList, side: int | None) -> tuple[Any, np.ndarray]:
        """The nodes' ids, and the node of each of `edges.ids`."""
        table, wanted = self.table, edges.ids.filter(edges.used(side))
        complete = _ids.complete_columns(table, wanted) if self.is_new or self.id_column is None else []
        if self.id_column is None:
            self.id_column = _ids.find_id_column(
                table, wanted, complete, [self.target, *self.split], self.notes
            )
        else:
            self.notes.append(f"{table.label}: {table.title(self.id_column)} holds the ids (id_column=)")
        self.twins = [i for i in complete if table.is_distinct(i) and len(wanted) > 1]
        unknown = self.options.unknown_ids or self.encoder.get("unknown_ids")
        self.table, places = _ids.match_ids(table, self.id_column, edges, side, unknown, self.notes)
        return self.table.text(self.id_column), places

    def fields(self, graph: Graph) -> dict[str, Any]:
        parsed: _features.Parsed = {}
        if self.target is not None:
            _target.blank(self.table, self.target, self.options.unlabelled or self.encoder.get("unlabelled"))
        fields = self._fit(graph, parsed) if self.is_new else self._known_labels()
        if not self.encoder["features"]:
            return fields
        return {"x": _features.apply(self.table, self.encoder["features"], parsed, self.notes), **fields}

    def _fit(self, graph: Graph, parsed: _features.Parsed) -> dict[str, Any]:
        """`y` and the masks of a table to train on."""
        table, options, encoder, notes, target = (
            self.table,
            self.options,
            self.encoder,
            self.notes,
            self.target,
        )
        fields, labelled, leaks = {}, np.ones(len(table), bool), None
        if target is not None:
            encoder["task"], encoder["classes"] = _target.fit(table, target, options, notes)
            fields["y"], labelled = _target.encode(table, target, encoder["classes"], notes)
            if options.split_column is None:
                named = (
                    table.find(o, key)
                    for o in ("features", "ignore", "categorical")
                    for key in getattr(options, o) or ()
                )
                self.split = _split.find(table, [self.id_column, target, *named])
            leaks = Leaks(table, target, fields["y"].numpy(), labelled, notes)
            leaks.inspect(
                i for i in range(len(table.names)) if i not in (self.id_column, target, *self.split)
            )
            leaks.inspect_components(graph)
        if target is not None or self.split:
            fields |= _split.choose(table, self.split, labelled, leaks, options.seed, notes)
            if not fields["train_mask"].any():
                raise InputError(f"{table.label}: no labelled row is marked as train (split_column=)")
        columns = {
            "id_column": self.id_column,
            "target": target,
            "split_column": next(iter(self.split), None),
        }
        encoder |= {option: table.names[i] for option, i in columns.items() if i is not None}
        roles = {self.id_column: "the ids", target: "the target"} | dict.fromkeys(self.split, "the split")
        useless = {**dict.fromkeys(self.twins, "ids"), **(leaks.columns if leaks else {})}
        train = fields["train_mask"].numpy() if fields else labelled
        encoder["features"] = _features.fit(table, roles, useless, train, options, parsed, notes)
        encoder["structural"] = not encoder["features"]
        return fields

    def _known_labels(self) -> dict[str, Any]:
        """What a table to predict has of those. No split is drawn: its test rows could be training rows."""
        table, target = self.table, self.target
        fields, labelled = {}, np.ones(len(table), bool)
        try:
            if target is not None:
                fields["y"], labelled = _target.encode(table, target, self.encoder["classes"], self.notes)
            if self.split:
                fields |= _split.choose(table, self.split, labelled, None, 0, self.notes)
        except InputError as error:  # predicting needs neither
            self.notes.append(
                f"left out the {'split' if fields or target is None else 'labels'}: {error} (target=)"
            )
        return fields
