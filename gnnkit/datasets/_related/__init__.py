"""A graph in time from related tables. The other modules here import Arrow, so they load on first use."""

from typing import Any, Literal

from gnnkit.graph import HeteroData

EDGE_OPTIONS = (
    *("target", "task", "unlabelled", "time_column", "split_column", "source_column", "destination_column"),
    *("id_column", "bipartite", "node_side", "unknown_ids", "ignore", "categorical"),
    *("separator", "decimal", "encoding", "header", "date_order"),
)


def read_tables(
    tables: Any,
    labels: Any,
    *,
    target: str | int | None = None,
    task: Literal["classification", "regression"] | None = None,
    schema: Any = None,
    id_column: str | int | None = None,
    time_column: str | int | None = None,
    split_column: str | int | None = None,
    unlabelled: str | float | None = None,
    unknown_ids: Literal["drop"] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    date_order: Literal["dmy", "mdy"] | None = None,
    seed: int = 0,
    encoder: dict[str, Any] | None = None,
) -> HeteroData:
    """Read related tables as a graph, with a node for each row and an edge each way for each foreign key.

    What is not given is worked out and listed in ``globals["assumptions"]``; what is ambiguous is an error.
    Features are fitted on the rows from before the last training label.

    Args:
        tables: A folder of tables, an SQLite file, or a dict from names to paths or DataFrames.
        labels: A table with the id of a row of one of them, a date, the target and perhaps a split.
        target: Its column to predict.
        schema: A dict or a JSON file that corrects ``globals["schema"]``, in whole or in part.
        id_column: The labels' column of ids.
        time_column: Their column of dates, or "none" if every label may see every row.
        split_column: Their column of train, val and test, or "none". Without one, the split is by time.
        unknown_ids: "drop" takes a foreign key that matches no row for an empty one.
        encoder: An earlier result's ``globals["encoder"]``, to read these tables in the same way. The labels
            then need no target.

    The other arguments are as for `read_graph`.

    Returns:
        A `HeteroData` for `training.fit`. Each table has the features ``x``, perhaps a ``time`` in seconds,
        and its other ``dates``. The globals have a row for each label: ``seed_ids``, ``seed_times``, ``y``
        and the masks.
    """
    options = {name: value for name, value in locals().items() if name not in ("tables", "labels", "schema")}
    from ._read import read_related

    return read_related(tables, labels, schema, options)


def read_labelled_edges(edges: Any, nodes: Any = None, **options: Any) -> HeteroData:
    """Read an edge table whose rows have labels, such as payments that may be fraud, in the same form.

    Each row becomes a node of the type "edges", linked to its two ends, and is asked about at its own time.
    The target is never a feature.

    Args:
        edges: A table with two columns of ids, the target, and perhaps a time and further columns.
        nodes: A table with features of the ends, or of one of them.
        **options: Those of `read_tables` and `read_graph` that apply. ``id_column`` is the node table's.
    """
    from ._edges import read_edges

    return read_edges(edges, nodes, options)
