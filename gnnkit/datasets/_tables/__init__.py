"""A graph from a user's own tables. The other modules here import Arrow, so they load on first use."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from gnnkit.base import InputError
from gnnkit.graph import Data

if TYPE_CHECKING:
    from pandas import DataFrame

    Source: TypeAlias = str | os.PathLike[str] | DataFrame

DIALECT = ("separator", "decimal", "encoding", "header", "date_order")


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
    """Read a graph from an edge table and an optional node table, or from a graph file.

    The forms that a table may take, and the options that are not listed here, are described under
    `gk.datasets`. `separator`, `decimal`, `encoding` and `header` apply to both tables, or take a pair for
    edges and nodes, with `None` for a guess: `header=(False, True)`.

    ```python
    from pathlib import Path

    Path("edges.csv").write_text("from,to\\nann,bob\\nbob,cy\\n")
    Path("nodes.csv").write_text("id,age\\nann,30\\nbob,52\\ncy,27\\n")
    data = gk.datasets.read_graph("edges.csv", "nodes.csv")
    assert data.node_ids == ["ann", "bob", "cy"] and data.x.shape == (3, 1)
    ```

    **Ids** are text, so `007` and `7` differ, and the integer 7 in a Parquet file matches `7` in a CSV file.
    Only surrounding spaces and Unicode composition are normalised. Nodes are in the node table's order, or
    else sorted by id. An id that a spreadsheet has rounded (`1.23457E+17`), or `NaN` among numeric ids, is an
    error.

    **Edges.** In an undirected graph, repeated rows become one edge each way, and their weights add up. So do
    the weights of `a,b` and `b,a`, unless all such pairs agree, in which case each counts once. Merged rows
    have the mean of their features. A self-loop is one edge. A column named like `relation`, `predicate` or
    `edge_type`, or the middle one of triples with no header, becomes `edges["relation"]`, which indexes
    `relations`. Rows with different relations are never merged.

    **Features** are fitted on the training rows, or on all rows if there is no split. For edge features,
    those are the rows that touch a training node. To "request" a column is to name it in `features`.

    | Column | Encoding | Missing value |
    |---|---|---|
    | Numbers; dates, as ages; vectors of one length, as `[0.1, 0.7]` | Standardised | The mean |
    | 0 and 1, true and false, yes and no | 0 and 1 | The more common |
    | Text that repeats, codes such as `0150`, a repeating `team_id` | One-hot | Zeros, as if unseen |
    | Lists, as `["a", "b"]`, or short items between pipes, semicolons or commas | Multi-hot | Zeros |
    | Text that averages 2.5 words a cell (1.5 if requested) | TF-IDF | Zeros |
    | Names that do not repeat, ids, row counters, folds, leaks | Left out unless requested | |
    | Times of day, vectors of several lengths, structs | Left out | |

    One-hot and multi-hot encodings keep the 100 most common values, or 1,000 if the column is named in
    `features` or `categorical`. TF-IDF keeps up to 500 words that occur in at least two training rows. A word
    among a node column's numbers is an error. Unless requested, a column of ambiguous or invalid dates is
    left out with a note, as is an edge column that cannot be read, and the widest edge columns give way once
    `edge_attr` would pass 100 million numbers. With no feature column, `x` holds four features made from
    degrees.

    **Leaks.** A column leaks if it predicts the target with at most a thirtieth of the errors that it would
    make on shuffled labels; a dozen rows are too few to show that.

    - A copy of the target is left out: a recoding, a flag for one class, a monotonic function or bins. So is
      an edge column that gives a node's label, as `source_label` does, or whether two nodes share a class.
    - A column of groups with one label each is left out, and a random split keeps each group in one part.
      That takes three groups per class and 20 in all, or 6 if it is named like an id.
    - Connected components with one label each, three per class and six in all, stay in one part too. A group
      that is far larger than the others, and is most of its class or a fifth of the rows, is split by node.
    - A measurement with many values that separates the classes by itself is kept, with a note.

    **Graph files** are recognised by their suffix, and may be gzipped. On its own, a file keeps its
    attributes, repeated edges and self-loops, and an undirected edge goes both ways. With `nodes`, `target`,
    `encoder` or a column option it is read as tables, with its node attributes as the default node table. The
    file decides the direction, unless `directed` or the encoder does.

    - Matrix Market (`.mtx`): entry `(i, j)` is an edge from i to j with its value as `weight`, and ids count
      from 1. Symmetric matrices are expanded, rectangular ones are bipartite, and a dense matrix's zeros are
      not edges. Integers are int64, or uint64 if one needs it; complex values are refused. The limits are
      1 GiB, and 10 million rows or columns plus two for each entry.
    - GraphML (`.graphml`, `.graphmlz`): defaults are applied and nested graphs are merged. Drawing
      instructions are left out, and hyperedges are refused.
    - GML (`.gml`): the ids are the labels if every node has its own, and otherwise `id`. A repeated key is a
      list, and a nested one a dictionary.
    - GEXF (`.gexf`): `weight` is the edge's own, or else its last `<attvalue for="weight">`. Drawing
      instructions and spells are left out, and a declared attribute that changes over time is refused.

    The last three may have 256 MiB, 100 levels of nesting, and 2²⁶ attribute values for nodes or for edges.

    Args:
        edges: A table with a row for each edge, a graph file, or a path that `datasets.load` takes.
        nodes: A table with a row for each node.
        target: The node column to predict. To predict an edge column, use `gk.train`.
        id_column: The node column that the edges refer to. By default it is the one that has all their ids.
        source_column: The edge column of source ids. By default it is found by names such as `source` and
            `target`, `from` and `to` or `id_1` and `id_2`, or else from the two columns that hold ids.
        destination_column: The edge column of destination ids.
        weight_column: The edge column for `edges["weight"]`, or `"none"`. By default it is one named `weight`
            or `w`, or the third of three with no header if that holds numbers other than Unix times.
        link_column: An edge column that is 1 for an edge and 0 for a row to leave out, or `"none"` to keep
            every row. A 0/1 column with a name such as `label` is an error until you pass one or the other.
        bipartite: Whether sources and destinations are two node types with separate ids. By default they are
            if the names say so (`user_id`, `item_id`), or if text ids repeat within each column but never
            occur in both. People are then the sources, unless the graph is directed. A node table with the
            ids of both columns makes one type. Numbers that could be two numberings are an error.
        node_side: Which of the two node types the node table describes. By default its column names, file
            name or ids decide. The other type gets features made from degrees, and `None` in other fields.
        unknown_ids: What to do with an id that the node table lacks: `"add"` a node with no values or label,
            or `"drop"` its edges. By default it is an error.
        features: The only columns to use as features. By default every usable column of both tables is one.
            Here and in the next two, a name counts for both tables and a position for the node table, if any.
        ignore: Columns not to use.
        categorical: Columns to encode one-hot, even if they hold numbers.
        split_column: The node column with the split, or `"none"` for a random split. By default it is a
            column of `train`, `val` (or `dev`, `eval`) and `test`, where an empty cell leaves a row out, or
            0/1 columns such as `is_train` and `test_mask`. A single 0/1 column that would train on under 30%
            or over 95% of the rows must be named. If validation or test rows are missing, a fifth of the
            training rows take their place. With no split, each class is divided 60/20/20.
        graph_column: The node column that says which graph each node is in, to predict for whole graphs. Node
            ids may restart in each graph if the edge table has the column too. The target and the split need
            a value on only one row of a graph, and `unknown_ids` cannot be `"add"`. `"auto"` takes a column
            with three or more values that is named for a graph, network, molecule, compound, protein,
            structure, crystal, mesh, circuit, tree or scene, if each graph has one label and no edge joins
            two. `"none"` is the same as leaving it out.
        directed: Whether each row is one edge, with nothing merged. By default a table is undirected.
        encoder: Here it also fixes the relations, the direction and how weights are merged. A missing node
            feature, weight or relation column is an error, as is a new relation. If an edge feature, the
            target or the split cannot be read, it is left out with a note.

    Returns:
        The graph, sorted by destination, with `node_ids`, `assumptions`, `encoder`, float32 `x [N, F]` and,
            if there are edge features, `edge_attr [E, F]`. A target adds `y` and the three masks, none of
            which has an unlabelled row. For classes, `y` is int64 with -1 for no label and indexes `classes`.
            For regression it is float32 with NaN, or float64 if float32 would round it by over 1e-4 standard
            deviations. On a bipartite graph, `node_ids` and each node field are a pair. With a graph column
            the result is a `gk.Batch`, in order of first appearance, with `graph_id`, `y` and the masks for
            each graph.

    Raises:
        InputError: A table has a mistake or is ambiguous.
        DatasetError: A file cannot be opened or unpacked or is too large, or a graph file is damaged.
    """
    options = {name: value for name, value in locals().items() if name not in ("edges", "nodes")}
    from ._options import Options
    from ._read import read

    return read(edges, nodes, Options(**options))


def read_graph_again(edges: Any, nodes: Any, needs_edge_features: bool, **options: Any) -> Data:
    """`read_graph` for a trained model. If it needs the edge features, failing to read them is an error."""
    from ._options import Options
    from ._read import read

    return read(edges, nodes, Options(**options, needs_edge_features=needs_edge_features))
