"""The times of nodes, edges and seeds, as numbers that can be compared exactly."""

from collections.abc import Mapping
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, describe
from gnnkit.graph import EdgeType, HeteroData, as_tensor

from ._shares import part_sizes

EARLIEST, LATEST = -(2**63), 2**63 - 1


def time_field(data: Any, time: str | bool | None, has_seed_times: bool = False) -> str | None:
    """The field that sampling keeps to. Only on a `HeteroData` is ``time`` taken for it unasked."""
    if time is not None and not isinstance(time, (str, bool)):
        raise InputTypeError(f"time is {describe(time)}; expected the name of a field, or False for none")
    if time is False:
        if has_seed_times:
            raise InputError("seed_times is given, but time is False; leave one out")
        return None
    is_typed, name = isinstance(data, HeteroData), time if isinstance(time, str) else "time"
    levels = [*data.nodes.values(), *data.edges.values()] if is_typed else [data.nodes, data.edges]
    is_held = any(name in level for level in levels)
    if (time or has_seed_times) and not is_held:
        raise InputError(f"no node or edge has the field {name!r}; name the field of times with time=")
    return name if time or has_seed_times or (is_typed and is_held) else None


def checked_times(label: str, times: Any, rows: int) -> Tensor:
    times = times if isinstance(times, list) and label != "seed_times" else as_tensor(label, times)
    is_real = isinstance(times, Tensor) and times.dtype is not torch.bool and not times.is_complex()
    if not is_real or times.layout is not torch.strided or times.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{label} is {describe(times)}; expected {rows} numbers, such as seconds since 1970")
    if times.is_floating_point() and times.isnan().any():
        raise InputError(
            f"{label} is NaN in row {int(times.isnan().nonzero()[0, 0])}; give inf to a row that no seed may "
            "see, or -inf to one that all may"
        )
    return times.detach().flatten().cpu()


class Clock:
    """Turns the times of one graph into int64 keys in the same order."""

    def __init__(self, data: HeteroData, name: str) -> None:
        levels: list[tuple[Any, Any]] = [*data.nodes.items(), *data.edges.items()]
        found = {
            key: checked_times(f"the {name} of {key!r}", fields[name], fields._rows)
            for key, fields in levels
            if name in fields
        }
        self._dtypes = {times.dtype: f"the {name} of {key!r}" for key, times in found.items()}
        self._is_whole = not any(dtype.is_floating_point for dtype in self._dtypes)
        self.of: Mapping[str | EdgeType, numpy.ndarray] = {key: self.keys(t) for key, t in found.items()}

    def keys(self, times: Tensor, label: str = "seed_times") -> numpy.ndarray:
        """A new array. A row is earlier than a seed if and only if its key is less."""
        dtypes = {times.dtype: label, **self._dtypes}
        coarse = [dtype for dtype in dtypes if dtype.is_floating_point and dtype is not torch.float64]
        if coarse and len(dtypes) > 1:
            raise InputError(
                f"{dtypes[coarse[0]]} is {coarse[0]} but other times are not, so rounding could put a later "
                "row first; give all times as int64 or float64"
            )
        if self._is_whole and not times.is_floating_point():
            return times.to(torch.int64, copy=True).numpy()
        values = times.double().numpy() + 0.0  # which makes 0 of -0
        if self._is_whole:
            return numpy.ceil(values).clip(EARLIEST, 2.0**63 - 1024).astype(numpy.int64)
        bits = values.view(numpy.int64)
        return bits ^ ((bits >> 63) & LATEST)


def parts_in_time(times: numpy.ndarray, what: str, val: float, test: float) -> numpy.ndarray:
    """0, 1 or 2 for each row: training, validation or, if it is late, test. Equal times stay together."""
    num_val, num_test = part_sizes(len(times), what, val, test)
    ordered = numpy.append(numpy.sort(times), LATEST)
    parts = ordered[[-1 - num_val - num_test, -1 - num_test]].searchsorted(times, "right")
    for part, (name, wanted) in enumerate({"train": True, "val": num_val, "test": num_test}.items()):
        if wanted and part not in parts:
            raise InputError(
                f"so many {what} share one time that the {name} part would be empty; change val or test"
            )
    return parts
