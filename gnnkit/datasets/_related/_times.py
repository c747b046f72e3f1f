"""Reading columns of dates, or of plain numbers that count steps."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._tables import _dates, _values
from .._tables._table import Table

_OFFSET = r":\d\d(?:\.\d+)? ?(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?$"
_LAST_INSTANT = _dates.DAY - 1e-3


class Times:
    """Reads columns of times on one scale, in seconds or in steps. `orders` has those of day and month."""

    def __init__(self, is_steps: bool | None, orders: dict[str, str]) -> None:
        self.is_steps, self.orders = is_steps, dict(orders)
        self.are_labels_local = True  # whether their times name no zone

    def read(self, name: str, table: Table, column: int) -> np.ndarray:
        if (key := ("moments", column)) not in table.memo:
            label = f"{name}.{table.names[column]}"
            seconds, unit, order = _dates.moments(
                table, column, "steps" if self.is_steps else None, self.orders.get(label)
            )
            if not np.isnan(seconds).all():
                self.is_steps = unit == "steps" if self.is_steps is None else self.is_steps
                if self.is_steps != (unit == "steps"):
                    kinds = ("plain numbers", "dates")[:: 1 if self.is_steps else -1]
                    rest = f", but other times are {kinds[0]} and not {kinds[1]}; use one form in all tables"
                    raise table.bad_cell(column, int(np.isnan(seconds).argmin()), rest)
            self.orders |= {} if order is None else {label: order}
            table.memo[key] = seconds
        return table.memo[key]

    def latest(self, name: str, table: Table, column: int) -> np.ndarray:
        """The latest that each cell could mean beside the labels' times, for deciding who may see its row.

        2024-01 may be any day of that month. And 00:30+02:00 is the day before in UTC, but labels that name
        no zone may well mean that one.
        """
        seconds = self.read(name, table, column)
        if table.is_text(column) and (months := _values.matches(table.coded(column)[0], r"\d{4}-\d\d")).any():
            ends = (np.nan_to_num(seconds).astype("M8[s]").astype("M8[M]") + 1).astype("M8[s]").astype(float)
            seconds = np.where(months[table.coded(column)[1]], ends - 1e-3, seconds)
        if self.are_labels_local and (offsets := offsets_of(table, column)) is not None:
            seconds = seconds + offsets.clip(0)
        return seconds


def offsets_of(table: Table, column: int) -> np.ndarray | None:
    """How many seconds each row's zone is ahead of UTC, or None if no cell has an offset."""
    if not table.is_text(column) and getattr(table.columns[column].type, "tz", None) is None:
        return None
    text, rows = table.coded(column)
    if (parts := pc.extract_regex(text, _OFFSET)).null_count == len(text):
        return None
    hours, minutes = (
        pc.utf8_lpad(pc.struct_field(parts, name), 1, "0").cast(pa.int64()).fill_null(0).to_numpy()
        for name in ("hours", "minutes")
    )
    is_behind = _values.flags(pc.equal(pc.struct_field(parts, "sign"), "-"))
    return (np.where(is_behind, -60, 60) * (60 * hours + minutes))[rows]


def at_days_end(seconds: np.ndarray) -> np.ndarray:
    """What has a date and no time of day may be from any hour of it."""
    return np.where(np.nan_to_num(seconds, posinf=1, neginf=1) % _dates.DAY, seconds, seconds + _LAST_INSTANT)


def taken_at(seconds: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.append(seconds, np.nan)[rows]
