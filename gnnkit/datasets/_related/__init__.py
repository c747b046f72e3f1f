"""A graph in time from related tables. The other modules here import Arrow, so they load on first use."""

from typing import Any, Literal

from gnnkit.graph import HeteroData

from .._tables import DIALECT

EDGE_OPTIONS = (
    *("target", "task", "unlabelled", "time_column", "split_column", "source_column", "destination_column"),
    *("id_column", "bipartite", "node_side", "unknown_ids", "ignore", "categorical"),
    *DIALECT,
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

    Keys and times are inferred and listed in the result's `assumptions`. Anything ambiguous is an error that
    names the table, the row and the fix. `task`, `unlabelled`, `separator`, `decimal`, `encoding`, `header`,
    `date_order` and `seed` are as for `datasets.read_graph`, except that a header is assumed.

    Args:
        tables: A folder of CSV, TSV or Parquet files, an SQLite file, or a dict from names to paths or
            DataFrames.
        labels: A table with the id of a row in one of the tables, a date, the target and optionally a split.
            It may be one of the tables. Ids that have no table of their own get an empty one.
        target: The column of `labels` to predict.
        schema: A dict or a JSON file that corrects the inferred `schema`, in whole or in part.
        id_column: The labels' column of ids.
        time_column: The labels' column of dates. Pass `"none"` if every row came before every label. The
            split is then random.
        split_column: The labels' column of train, val and test, or `"none"`. Without one, the latest fifth
            is the test set and the fifth before it the validation set. Labels of one date stay together.
        unknown_ids: `"drop"` treats a foreign key that matches no row as missing. By default it is an error.
        encoder: An earlier result's `encoder`, to read these tables in the same way. The labels then need no
            target.

    Returns:
        A `gk.HeteroData` for `training.fit`. Each table is a node type with features `x`, and may have a
        `time` in seconds and its other `dates`. A foreign key is the edge type `(table, column, parent)`, and
        its reverse is named `rev_` plus the column. The globals `seed_ids`, `seed_times`, `y` and the three
        masks have a row for each label.

    **The schema**

    It maps each table's name to these entries, or to `null` to leave the table out.

    | Entry | Value |
    |---|---|
    | `key` | The column of ids |
    | `links` | For each foreign key, its parent table or `"table.column"`; `null` if it is not one |
    | `time` | When a row was created: a date column, or a foreign key for its parent's time. May be a list |
    | `ignore`, `categorical` | Lists of columns to leave out, or to one-hot encode |
    | `ids_only` | `true` for a table that has no file, and is just the ids that others refer to |

    - `links` are merged with the inferred ones, unless the entry is complete, with `key` and `time` too.
    - An inferred key is the database's primary key, a column named `id` or after its table, or a first column
      of distinct ids. A key that others refer to must not repeat.
    - Inferred links are the database's foreign keys, and columns that hold a table's ids and are named after
      it or its key (`old_customer_id`) or after a role (`sender_id`). A column such as `order_no` is looked
      up in its table's column of that name, if there is one. A count such as `total_orders` is not a key.
      Keys of several columns are not followed.
    - A table that no key links to the labels' table is left out. So is one that is empty or has the columns
      of labels or predictions, unless the schema lists it. It is an error if there are other tables and none
      is linked.
    - Two kinds of table are errors until the schema gives their `time`: one with the same ids and dates as
      the labels, and one with no dates in which having a row gives the target away.

    **How a row's time is inferred**

    - A date named `date`, `timestamp`, `created_at` or after the table (`shipped_at` in `shipments`) is used.
    - Otherwise it is the only date that is not named for a later event. Birthdays do not count, nor do dates
      that come after the labels or the several rows that refer to the row. If the date is mostly before the
      time of a parent that every row has, the later of the two counts, as it does in any list of times.
    - If the labels' times are plain numbers, it is the column with the same name as theirs, or with a name
      such as `step` or `order_day`.
    - A table with no date takes its parents' time, or has none. It is an error if it has a column that is
      named like a date but cannot be read as one, such as `order_date` with `31JAN2024`.

    **What a label sees**

    - It sees a row whose time is strictly before its own. A row with no time of day is seen from the next day
      on, and one dated `2024-01` from the next month. A separate column of times of day is not added.
    - It never sees a row whose time is missing, and always sees a table that has no time.
    - It sees the row that it is about, unless that row is from after the label.
    - A time with no zone is UTC. If the labels have no zone, a row at `00:30+02:00` must be earlier in its
      local time too.
    - A row's other dates are features, as ages at the label's time. One that is still to come is missing.
    - Features are fitted on the rows from before the last training label. Changing, adding or removing rows
      later than a label leaves its prediction the same, bit for bit: `gk.predict` works in float64 and rounds
      to float32 for that reason.
    - A column that restates the target is left out, in the labelled table, its parents, and a table with one
      row for each of its rows. So is a column with the target's name in a table with no time.
    - A date such as `last_login` or `updated_at` is left out if it can be later than its row, and a key such
      as `customers.last_order_id` is not followed. Other overwritten cells are not detected.

    **Features**

    Columns are encoded as in `datasets.read_graph`, with three differences. A number gives its rank among the
    training rows, its standardised value and a flag if it is missing. A word among numbers is a category if
    it is common, and otherwise missing. A row's time gives its age, time of day, weekday and season.
    """
    options = {name: value for name, value in locals().items() if name not in ("tables", "labels", "schema")}
    from ._read import read_related

    return read_related(tables, labels, schema, options)


def read_labelled_edges(edges: Any, nodes: Any = None, **options: Any) -> HeteroData:
    """Read an edge table whose rows have labels, such as payments that may be fraud.

    Each row becomes a node of the type `"edges"`, linked to its source and destination, and is predicted at
    its own time. It sees its own columns, those two nodes and their earlier edges, and never a label. The
    split is by time, or random if the rows have none.

    Args:
        edges: A table with two columns of ids, the target, and optionally a time and other columns.
        nodes: A table with features of the nodes, or of one of their two types.
        **options: Those of `datasets.read_tables` except `schema`; and `source_column`, `destination_column`,
            `bipartite`, `node_side`, `ignore` and `categorical` of `datasets.read_graph`. `id_column` is the
            node table's.

    Returns:
        A `gk.HeteroData` as from `datasets.read_tables`. The other node types are `"nodes"`, or `"source"`
        and `"destination"` if the graph is bipartite.
    """
    from ._edges import read_edges

    return read_edges(edges, nodes, options)
