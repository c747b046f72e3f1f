"""A graph from a user's own tables. The other modules here import Arrow, so they load on first use."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from gnnkit.base import InputError
from gnnkit.graph import Data

if TYPE_CHECKING:
    from pandas import DataFrame

    Source: TypeAlias = str | os.PathLike[str] | DataFrame

NO_EDGE_FEATURES = "left out the edge features: "  # starts the assumption that says why


class EdgeTarget(InputError):
    """The column to predict is in the edge table, which is a job for `gnnkit.train`."""


def read_graph(
    edges: "Source | Sequence[Source]",
    nodes: "Source | Sequence[Source] | None" = None,
    *,
    target: str | int | None = None,
    task: Literal["classification", "regression"] | None = None,
    unlabelled: str | float | None = None,
    id_column: str | int | None = None,
    source_column: str | int | None = None,
    destination_column: str | int | None = None,
    weight_column: str | int | None = None,
    link_column: str | int | None = None,
    bipartite: bool | None = None,
    node_side: Literal["source", "destination"] | None = None,
    unknown_ids: Literal["add", "drop"] | None = None,
    features: Sequence[str | int] | None = None,
    ignore: Sequence[str | int] | None = None,
    categorical: Sequence[str | int] | None = None,
    split_column: str | int | None = None,
    graph_column: str | int | None = None,
    directed: bool | None = None,
    separator: str | Sequence[str | None] | None = None,
    decimal: str | Sequence[str | None] | None = None,
    encoding: str | Sequence[str | None] | None = None,
    header: bool | Sequence[bool | None] | None = None,
    date_order: Literal["dmy", "mdy"] | None = None,
    seed: int = 0,
    encoder: dict[str, Any] | None = None,
) -> Data:
    """Read a graph from an edge table and, if there is one, a node table.

    What is not given is worked out and listed in ``globals["assumptions"]``; what is ambiguous is
    an error. A column is given by its name, in any letter case, or by its position. `separator`,
    `decimal`, `encoding` and `header` apply to both files, or take a pair ``(edges, nodes)``.

    Args:
        edges: A DataFrame, or the path of a CSV, TSV, whitespace or Parquet file, gzipped or not.
            The rows of several are joined. It may also be a Matrix Market, GraphML, GML or GEXF file,
            or a data set's npz file or folder.
        nodes: A table with one row a node, in the same forms.
        target: The node column to predict.
        task: "classification" or "regression".
        unlabelled: A value of the target that means no label, such as -1 or "unknown".
        id_column: The node column that the edges refer to.
        source_column: The edge column where edges start.
        destination_column: The edge column where they end.
        weight_column: The edge column for ``edges["weight"]``, or "none".
        link_column: The edge column that is 1 for a link and 0 for a row to leave out, or "none".
        bipartite: Whether sources and destinations are two kinds of thing, with ids of their own.
        node_side: Which of those two the node table describes.
        unknown_ids: Whether to "add" nodes for ids that the node table lacks, or "drop" their edges.
        features: The only columns to use, of either table, as features.
        ignore: Columns not to use.
        categorical: Columns to encode one-hot, whatever they hold.
        split_column: A node column of train, val and test, or "none" to draw the split.
        graph_column: The node column that says which graph each node is in, to label whole graphs. "auto"
            takes one that is named like graph_id, if no edge joins two graphs and each has one label.
        directed: Make one edge of each row. Otherwise each distinct pair is an edge both ways.
        separator: One character, or "tab" or "space".
        decimal: "." or ",".
        encoding: The name of a text encoding.
        header: Whether the first row names the columns.
        date_order: Whether a date such as 01/02/2024 has the day first ("dmy") or the month ("mdy").
        seed: Seeds the split.
        encoder: An earlier result's ``globals["encoder"]``, to read these tables in the same way.

    Returns:
        The graph, sorted by destination, with the ids as text in ``node_ids`` and features in
        ``x``. With a target it also has ``y``, the three masks and, for classes, ``classes``. On a
        bipartite graph, the ids and each node field are a pair. Usable edge columns are in ``edge_attr``.
        With a graph column it is a `Batch`, whose globals are ``graph_id``, ``y`` and the masks.
    """
    options = {name: value for name, value in locals().items() if name not in ("edges", "nodes")}
    from ._options import Options
    from ._read import read

    return read(edges, nodes, Options(**options))
