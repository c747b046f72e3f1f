"""Tables whose columns have types already: Parquet files and DataFrames."""

import contextlib
import unicodedata
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gnnkit.base import InputError

from .._sources import DatasetError
from .._unpack import check_bytes
from ._table import MAX_BYTES, Notes, Table, check_size

Named = list[tuple[str, Any]]


def from_parquet(content: bytes, path: str, notes: Notes) -> Table:
    try:
        about = pq.read_metadata(pa.BufferReader(content))
        groups = [about.row_group(i) for i in range(about.num_row_groups)]
        cells = sum(group.column(i).num_values for group in groups for i in range(about.num_columns))
        check_size(path, about.num_rows, max(about.num_columns, cells // max(about.num_rows, 1)))
        check_bytes(path, sum(group.total_byte_size for group in groups), MAX_BYTES)
        # Read as a dictionary, a long text that is repeated can be measured before it is copied.
        leaves = [about.schema.column(i).path for i in range(about.num_columns)]
        table = pq.ParquetFile(pa.BufferReader(content), read_dictionary=leaves).read()
        table.validate(full=True)
        coded = [chunk for column in table.columns for chunk in column.chunks if hasattr(chunk, "indices")]
        lengths = (pc.binary_length(chunk.dictionary).take(chunk.indices) for chunk in coded)
        check_bytes(path, sum(own.sum().as_py() or 0 for own in lengths), MAX_BYTES)
        indexes = (table.schema.pandas_metadata or {}).get("index_columns", [])
        columns = list(zip(table.column_names, table.columns, strict=True))
        index = [(name, values) for name, values in columns if name in indexes]
        for counter in (c for c in indexes if isinstance(c, dict) and c["name"] is not None):
            if len(values := range(counter["start"], counter["stop"], counter["step"])) == len(table):
                index.append((str(counter["name"]), pa.array(values)))
    except (DatasetError, InputError):
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        cause = " ".join(str(error).split())
        raise DatasetError(f"{path} is a damaged or incomplete Parquet file ({cause})") from None
    columns = [(name, values) for name, values in columns if name not in indexes]
    return from_columns(path, columns, index, lambda row: f"row {row + 1}", notes)


def from_frame(frame: Any, label: str, notes: Notes) -> Table:
    check_size(label, *frame.shape)
    columns = [(str(name), to_arrow(values)) for name, values in frame.items()]
    levels = {level: name for level, name in enumerate(frame.index.names) if name not in frame.columns}
    index = [(str(name or ""), to_arrow(frame.index.get_level_values(n))) for n, name in levels.items()]
    table = from_columns(label, columns, index, lambda row: f"row {row}", notes)
    table.has_header = list(frame.columns) != list(range(frame.shape[1]))
    return table


def to_arrow(values: Any) -> Any:
    import pandas as pd

    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        array = pa.array(values, from_pandas=True)
        if "pandas.interval" not in str(array.type):
            return array
    # Mixed types, integers beyond 64 bits, or the bins of pandas.cut.
    missing = pd.Series(list(values), dtype=object).isna()
    cells = ("" if gap else str(value) for value, gap in zip(values, missing, strict=True))
    return pa.array([cell.encode(errors="backslashreplace").decode() for cell in cells], pa.large_string())


def from_columns(
    label: str, columns: Named, index: Named, place: Callable[[int], str], notes: Notes
) -> Table:
    index = [("" if name.startswith("__index_level_") else name, values) for name, values in index]
    # An unnamed index of integers is what filtering or shuffling a DataFrame leaves behind.
    index = [
        (name or "index", values) for name, values in index if name or not pa.types.is_integer(values.type)
    ]
    if not columns and not index:
        raise InputError(f"{label} has no columns")
    names = [unicodedata.normalize("NFC", name).strip() for name, _ in columns + index]
    return Table(
        label, names, [_plain(own) for _, own in columns + index], place, notes, num_index=len(index)
    )


def _is_plain_list(kind: Any) -> bool:
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)):
        return False
    item = kind.value_type.value_type if pa.types.is_dictionary(kind.value_type) else kind.value_type
    return bool(pa.types.is_integer(item) or pa.types.is_floating(item) or "string" in str(item)[:12])


def _spelled_lists(values: Any) -> Any:
    """Lists as a CSV file holds them, so that there is one way to read them."""
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    items, kind = pc.list_flatten(values), pa.large_string()
    is_number = pa.types.is_integer(items.type) or pa.types.is_floating(items.type)
    items = items.cast(kind).fill_null("nan" if is_number else "")
    quote, comma, left, right, nothing = (pa.scalar(mark, kind) for mark in ('"', ", ", "[", "]", ""))
    if not is_number:
        items = pc.binary_join_element_wise(quote, pc.replace_substring(items, '"', "'"), quote, nothing)
    ends = pc.cumulative_sum(pc.list_value_length(values).fill_null(0).cast(pa.int64()))
    lists = pa.LargeListArray.from_arrays(pa.concat_arrays([pa.array([0]), ends]), items)
    spelled = pc.binary_join_element_wise(left, pc.binary_join(lists, comma), right, nothing)
    return pc.if_else(values.is_null(), nothing, spelled)


def _plain(values: Any) -> Any:
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if str(kind) in ("string", "large_string", "string_view", "null"):
        values = values.cast(pa.large_string()).fill_null("")
        if not pc.all(pc.string_is_ascii(values), min_count=0).as_py():
            values = pa.array([unicodedata.normalize("NFC", v) for v in values.to_pylist()], values.type)
        values = pc.utf8_trim_whitespace(values)
    elif pa.types.is_decimal(kind):
        values = values.cast(kind).cast(pa.float64() if kind.scale else pa.large_string())
        values = values if kind.scale else values.fill_null("")
    elif pa.types.is_floating(kind):
        values = values.cast(pa.float32() if kind == pa.float16() else kind)
        values = pc.if_else(pc.is_nan(values), None, values)
    elif _is_plain_list(kind):
        values = _spelled_lists(values)
    elif pa.types.is_nested(kind):
        values = pa.nulls(len(values), pa.binary()).fill_null(b"")  # no use is made of what it holds
    elif kind != values.type:
        values = values.cast(kind)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
