"""The arguments of `read_graph`, checked."""

import dataclasses
import numbers
from collections.abc import Iterable
from typing import Any

from gnnkit._errors import InputError, InputTypeError, check_choice

from ._names import fold

TASKS = ("classification", "regression")
_COLUMNS = ("target", "id_column", "source_column", "destination_column", "weight_column", "split_column")
_LISTS = ("features", "ignore", "categorical")
_PAIRS = {"separator": str, "decimal": str, "encoding": str, "header": bool}


@dataclasses.dataclass
class Options:
    """After the checks, the four options about text files are pairs: the edges', then the nodes'."""

    target: Any
    task: Any
    id_column: Any
    source_column: Any
    destination_column: Any
    weight_column: Any
    features: Any
    ignore: Any
    categorical: Any
    split_column: Any
    directed: Any
    separator: Any
    decimal: Any
    encoding: Any
    header: Any
    seed: Any

    def __post_init__(self) -> None:
        if self.weight_column is False:
            self.weight_column = "none"
        for name in _COLUMNS:
            if getattr(self, name) is not None:
                _check_column(name, getattr(self, name))
        for name in _LISTS:
            if (value := getattr(self, name)) is not None:
                value = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
                setattr(self, name, [_check_column(name, key) for key in value])
        for name, kind in _PAIRS.items():
            value = getattr(self, name)
            pair = list(value) if isinstance(value, (list, tuple)) else [value]
            if len(pair) not in (1, 2) or not all(v is None or isinstance(v, kind) for v in pair):
                raise InputTypeError(
                    f"{name}= is {value!r}; expected a {kind.__name__}, or one for each of the two tables"
                )
            setattr(self, name, (pair[0], pair[-1]))
        self.decimal = tuple({"point": ".", "comma": ","}.get(mark, mark) for mark in self.decimal)
        for mark in self.decimal:
            if mark not in (None, ".", ","):
                raise InputError(f"decimal= is {mark!r}; expected '.' or ','")
        if self.task is not None:
            check_choice("task=", self.task, TASKS)
        if self.directed is not None and not isinstance(self.directed, bool):
            raise InputTypeError(f"directed= is {self.directed!r}; expected True or False")

    def expected_names(self, is_edges: bool) -> set[str]:
        """The names asked for, which show which row is the header."""
        keys = [self.source_column, self.destination_column, self.weight_column]
        if not is_edges:
            keys = [self.target, self.id_column, self.split_column]
            keys += [key for name in _LISTS for key in getattr(self, name) or ()]
        return {fold(key) for key in keys if isinstance(key, str) and not key.lstrip("-").isdecimal()} - {
            "",
            "none",
        }


def _check_column(name: str, key: Any) -> Any:
    if isinstance(key, bool) or not isinstance(key, (str, numbers.Integral)):
        raise InputTypeError(f"{name}= is {key!r}; expected a column's name or position")
    return key
