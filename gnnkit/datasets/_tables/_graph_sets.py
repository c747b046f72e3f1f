"""A node table with a column that says which graph each node is in, as a `Batch`."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from gnnkit.base import InputError
from gnnkit.graph import Batch, Data, Graph

from . import _ids, _values
from ._edges import EdgeList, within
from ._names import graph_word, is_id_name, is_unnamed
from ._nodes import NodeTable, known_labels
from ._options import NODE_COLUMNS, Options
from ._table import Table, count, first, show


class NotApart(InputError):
    """An edge, a label or a split shows that the groups of nodes are not graphs to predict for."""

    def __init__(self, cause: InputError, fix: str) -> None:
        super().__init__(f"{cause}; {fix}")
        self.cause = cause


def is_auto(table: Table | None, options: Options) -> bool:
    return options.graph_column == "auto" and (table is None or table.named("auto") is None)


def columns_to_try(table: Table | None, options: Options) -> list[int]:
    """The column that is asked for or that the encoder has, or with "auto" those named like one."""
    known, asked = (options.encoder or {}).get("graph_column"), options.graph_column
    if table is None:
        if known or asked not in (None, "none", "auto"):
            raise InputError("graph_column= is about the node table, but there is none; pass nodes=")
        return []
    if is_auto(table, options) and not options.encoder:
        is_single = options.bipartite or options.node_side or options.unknown_ids == "add"
        if is_single or options.target is None or not len(table):
            return []
        named = [getattr(options, option) for option in ("target", "id_column", "split_column")]
        named += [*(options.features or ()), *(options.categorical or ())]
        taken = {table.find("", key) for key in named if key is not None and table.has(key)}
        likely = (i for i in table.all if graph_word(table.names[i]) and i not in taken)
        return [i for i in likely if _names_groups(table, i)]
    if is_auto(table, options):
        column = table.named(known) if known else None
    else:
        column = options.column(table, "graph_column")
    if options.encoder and (column is None) != (known is None):
        if known and asked != "none":
            raise table.lacks([known], "takes the graphs from; add it or pass graph_column=")
        made_for = "a set of graphs" if known else "one graph"
        raise InputError(f"graph_column= is {asked!r}, but the encoder was made for {made_for}; leave it out")
    return [] if column is None else [column]


def _names_groups(table: Table, column: int) -> bool:
    if _values.kind_of(table.top(), column) == "nested":
        return False
    names = table.coded(column)[0]
    return 3 <= len(names) < len(table) and not _values.among(names, ("",)).any()


def column_of_edges(edges: Table, nodes: Table, column: int, encoder: dict[str, Any] | None) -> int | None:
    """The edge table's own column of graphs, under the same name or as molecule beside molecule_id."""
    names = [nodes.names[column], *([encoder["graph_column"]] if encoder else [])] if nodes.has_header else []
    for name in names:
        if (found := edges.named(name)) is not None:
            return found
    kinds = set(map(graph_word, names)) - {None}
    alike = [i for i in edges.all if graph_word(edges.names[i]) in kinds]
    return alike[0] if len(alike) == 1 else None


class GraphTable(NodeTable):
    """The nodes, graph by graph in the order that those first appear. Labels and masks are the graphs'."""

    def __init__(self, table: Table, column: int, options: Options, encoder: dict[str, Any]) -> None:
        super().__init__(table, options, encoder)
        self.column, title = column, table.title(column)
        taken: list[Any] = [[self.id_column], [self.target], self.split]
        for option, other in zip(NODE_COLUMNS, taken, strict=True):
            if column in other:
                raise InputError(f"graph_column= and {option}= both name {title}; choose two columns")
        if options.bipartite or options.node_side:
            option = "bipartite" if options.bipartite else "node_side"
            raise InputError(f"graph_column= makes graphs with one set of nodes; leave out {option}=")
        if options.unknown_ids == "add":
            raise InputError("unknown_ids=add would put nodes in no graph; add their rows, or pass drop")
        coded = pc.dictionary_encode(table.ids(column))
        order = np.argsort(owners := coded.indices.to_numpy(), kind="stable")
        self.names, self.owners, self.table = coded.dictionary, owners[order], table.take(order)
        self.starts = self.owners.searchsorted(np.arange(len(self.names)))
        self.whole: dict[str, Any] = {"graph_id": self.names.to_pylist()}
        if self.is_new:
            encoder["graph_column"] = table.names[column]
        if self.is_new and self.target is not None:
            self._blank_unlabelled()
            self._agreed(self.target)  # first, as it is the plainest sign that the groups are something else
        graphs = f"{count(len(self.names), 'graph')}, and predictions are for whole graphs"
        table.say(f"{title} puts the nodes in {graphs}; none makes it one graph", "graph_column")

    def match(self, edges: EdgeList, side: int | None) -> tuple[Any, np.ndarray]:
        table, graphs = self.table, self.names.take(self.owners)
        if self.id_column is None:
            self.id_column = self._find_ids(edges, graphs)
        ids, is_local = table.ids(self.id_column), not table.is_distinct(self.id_column)
        if is_local and edges.graph is None:
            row = int((pc.index_in(ids, ids).to_numpy() != np.arange(len(ids))).argmax())
            cause = f"id {show(ids[row])} in {table.title(self.id_column)} is on an earlier row too"
            fix = f"if ids restart in each graph, give {edges.table.label} {table.title(self.column)} as well"
            raise table.error(f"{cause}; {fix}", row)
        if is_local:
            table.say("the ids restart in each graph", "id_column")
            edges.restart_ids()
            self.table = table.with_column(self.id_column, within(graphs, ids))
        places = super().match(edges, side)[1]
        self._check_apart(edges, ids, places[edges.ends])
        return ids, places

    def _find_ids(self, edges: EdgeList, graphs: Any) -> int:
        table, taken = self.table, [self.column, self.target, *self.split]
        if edges.graph is None:
            return _ids.find_id_column(table, edges.ids, _ids.complete_columns(table, edges.ids), taken)
        owners = edges.table.ids(edges.graph)
        wanted = pc.unique(pa.concat_arrays([within(owners, edges.ids.take(end)) for end in edges.ends]))

        def fitness(column: int) -> tuple[bool, int, bool]:
            own, name = pc.unique(within(graphs, table.text(column))), table.names[column]
            found = pc.is_in(wanted, own).true_count
            return len(own) == len(table) and found > 0, found, is_id_name(name) and not is_unnamed(name)

        columns = [i for i in table.all if i not in taken and (table.is_text(i) or table.is_numeric(i))]
        if not columns:
            raise table.error("there is no column of ids; add one, or pass id_column=")
        scores = {column: fitness(column) for column in columns}
        best, *rivals = (column for column in columns if scores[column] == max(scores.values()))
        if rivals := [i for i in rivals if len(wanted) and not table.text(i).equals(table.text(best))]:
            both = (
                f"{table.title(best)} and {table.title(rivals[0])} could both be the ids that the edges use"
            )
            raise table.error(f"{both}; choose one with id_column=")
        return best

    def _check_apart(self, edges: EdgeList, ids: Any, ends: np.ndarray) -> None:
        table, owners, kept = edges.table, self.owners[ends], True if edges.kept is None else edges.kept
        if (row := first((owners[0] != owners[1]) & kept)) is not None:
            one, other = (f"{show(ids[n])} of graph {show(self.names[self.owners[n]])}" for n in ends[:, row])
            fix = "correct it, or pass graph_column=none if all the nodes are one graph"
            raise NotApart(table.error(f"the edge joins {one} to {other}", row), fix)
        if edges.graph is not None:
            stated = pc.index_in(table.ids(edges.graph), self.names).fill_null(-1).to_numpy()
            if (row := first((stated != owners[0]) & kept)) is not None:
                rest = f", but its nodes are in graph {show(self.names[owners[0, row]])}"
                raise NotApart(table.bad_cell(edges.graph, row, rest), "correct it")

    def _rows_for(self, column: int) -> tuple[np.ndarray, int | None]:
        """Each graph's first row that has a value, and the first row that disagrees with its graph's."""
        text, cells = self.table.coded(column)
        codes = _values.categories(self.table, column)[1]
        filled = ~_values.among(text, _values.MISSING)[cells]
        rows = np.lexsort((~filled, self.owners))[self.starts]
        return rows, first(filled & (codes != codes[rows[self.owners]]))

    def _agreed(self, column: int) -> np.ndarray:
        """Those rows, of a column that must have one value in each graph."""
        table, (rows, odd) = self.table, self._rows_for(column)
        if odd is None:
            return rows
        graph, usual = self.owners[odd], int(rows[self.owners[odd]])
        other = f"{show(table.text(column)[usual])} on {table.place(usual)}"
        cause = table.bad_cell(column, odd, f", but {other}, which is in graph {show(self.names[graph])} too")
        raise NotApart(cause, "give each graph one value, or pass graph_column=none to predict for nodes")

    def _by_graph(self, shared: list[int]) -> tuple[Table, list[int]]:
        """A row for each graph, and the columns with one value in each, as the `shared` ones must have."""
        table, chosen = self.table, {column: self._agreed(column) for column in shared}
        for column in (i for i in table.all if self.is_new and i not in shared):
            is_plain = _values.kind_of(table.top(), column) != "nested"
            if is_plain and len(table.coded(column)[0]) <= len(self.names) + len(_values.MISSING):
                rows, odd = self._rows_for(column)
                chosen |= {column: rows} if odd is None else {}
        graphs = table.take(self.starts if self.target is None else chosen[self.target])
        for column, rows in chosen.items():
            graphs.columns[column] = table.columns[column].take(rows)
        return graphs, list(chosen)

    def _roles(self) -> dict[Any, str]:
        return super()._roles() | {self.column: "the graphs' ids"}

    def _fit(self, graph: Graph) -> dict[str, Any]:
        self._find_split()
        graphs, constant = self._by_graph([i for i in (self.target, *self.split) if i is not None])
        self.whole |= self._fit_rows(graphs, constant, None, self.owners, "graph")
        return {}

    def _known_labels(self) -> dict[str, Any]:
        try:
            graphs = self._by_graph([i for i in (self.target, *self.split) if i is not None])[0]
        except NotApart as error:  # predicting needs neither
            self.table.notes[f"left out the labels and the split: {error}"] = "target"
        else:
            self.whole |= known_labels(graphs, self.target, self.split, self.encoder["classes"], "graph")
        return {}

    def batch(self, data: Data) -> Batch:
        union = Data(data.graph, data.nodes, data.edges, self.whole, data.node_ids)
        return Batch.from_union(union, torch.from_numpy(np.bincount(self.owners)), dict(data.globals))
