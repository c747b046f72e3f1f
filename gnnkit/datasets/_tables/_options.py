"""The arguments of `read_graph`, checked."""

import numbers
import types
from collections.abc import Iterable
from typing import Any

from gnnkit._errors import InputError, InputTypeError, check_choice, check_count

from ._names import fold

TASKS, SIDES = ("classification", "regression"), ("source", "destination")
CHOICES = {"task": TASKS, "node_side": SIDES, "unknown_ids": ("add", "drop")}
_EDGE_COLUMNS = ("source_column", "destination_column", "weight_column", "link_column")
_NODE_COLUMNS = ("target", "id_column", "split_column")
OPTIONAL_COLUMNS = ("weight_column", "link_column", "split_column")  # which "none" turns off
_LISTS = ("features", "ignore", "categorical")
_PAIRS = {"separator": str, "decimal": str, "encoding": str, "header": bool}
ABOUT_NODES = (*_NODE_COLUMNS, *_LISTS, "unlabelled", "node_side", "unknown_ids")


class Options(types.SimpleNamespace):
    """After the checks, the four options about text files are pairs: the edges', then the nodes'."""

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        check_count("seed=", self.seed)
        for name in (*_EDGE_COLUMNS, *_NODE_COLUMNS):
            if given[name] is False and name in OPTIONAL_COLUMNS:
                setattr(self, name, "none")
            elif given[name] is not None:
                _check_column(name, given[name])
        for name in _LISTS:
            if (value := given[name]) is not None:
                value = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
                setattr(self, name, [_check_column(name, key) for key in value])
        for name, kind in _PAIRS.items():
            value = given[name]
            pair = list(value) if isinstance(value, (list, tuple)) else [value]
            if len(pair) not in (1, 2) or not all(v is None or isinstance(v, kind) for v in pair):
                raise InputTypeError(
                    f"{name}= is {value!r}; expected a {kind.__name__}, or one for each of the two tables"
                )
            setattr(self, name, (pair[0], pair[-1]))
        self.decimal = tuple({"point": ".", "comma": ","}.get(mark, mark) for mark in vars(self)["decimal"])
        for mark in self.decimal:
            if mark not in (None, ".", ","):
                raise InputError(f"decimal= is {mark!r}; expected '.' or ','")
        for name, choices in CHOICES.items():
            if given[name] is not None:
                check_choice(f"{name}=", given[name], choices)
        for name in ("directed", "bipartite"):
            if given[name] is not None and not isinstance(given[name], bool):
                raise InputTypeError(f"{name}= is {given[name]!r}; expected True or False")
        self.unlabelled = None if given["unlabelled"] is None else str(given["unlabelled"])

    def expected_names(self, is_edges: bool) -> set[str]:
        """The names asked for, which show which row is the header."""
        keys = [getattr(self, name) for name in (_EDGE_COLUMNS if is_edges else _NODE_COLUMNS)]
        keys += [key for name in _LISTS if not is_edges for key in getattr(self, name) or ()]
        names = {fold(key) for key in keys if isinstance(key, str) and not key.lstrip("-").isdecimal()}
        return names - {"", "none"}


def _check_column(name: str, key: Any) -> Any:
    if isinstance(key, bool) or not isinstance(key, (str, numbers.Integral)):
        raise InputTypeError(f"{name}= is {key!r}; expected a column's name or position")
    return key
