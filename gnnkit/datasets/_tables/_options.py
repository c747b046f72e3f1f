"""The arguments of `read_graph`, checked."""

import inspect
import numbers
import types
from collections.abc import Iterable
from typing import Any

from gnnkit.base import InputTypeError, check_choice, check_count

from . import read_graph
from ._names import fold
from ._table import Table

TASKS, SIDES = ("classification", "regression"), ("source", "destination")
CHOICES = {"task": TASKS, "node_side": SIDES, "unknown_ids": ("add", "drop"), "date_order": ("dmy", "mdy")}
CHOICES |= {"bad_smiles": ("stop", "skip")}
_EDGE_COLUMNS = ("source_column", "destination_column", "weight_column", "link_column")
NODE_COLUMNS, LISTS = ("id_column", "target", "split_column"), ("features", "ignore", "categorical")
ABOUT_NODES = (*NODE_COLUMNS, "unlabelled", "node_side", "unknown_ids")
_OPTIONAL_COLUMNS = ("weight_column", "link_column", "split_column", "graph_column")  # which "none" turns off
_PAIRS = {"separator": str, "decimal": str, "encoding": str, "header": bool}
_MARKS = {".": ".", ",": ",", "point": ".", "comma": ","}


class Options(types.SimpleNamespace):
    """The four options about text files are pairs: the edges', then the nodes'."""

    needs_edge_features = False  # only `read_graph_again` sets it

    def __init__(self, **given: Any) -> None:
        """Any option of `read_graph` that is left out has its default."""
        defaults = {name: p.default for name, p in list(inspect.signature(read_graph).parameters.items())[2:]}
        given = defaults | given
        super().__init__(**{name: _checked(name, value) for name, value in given.items()})
        check_count("seed=", self.seed)

    def expected_names(self, is_edges: bool) -> set[str]:
        """The names asked for, which show which row is the header."""
        keys = [
            getattr(self, name) for name in (_EDGE_COLUMNS if is_edges else (*NODE_COLUMNS, "graph_column"))
        ]
        keys += [key for name in LISTS if not is_edges for key in getattr(self, name) or ()]
        # Of an encoder's names, short ones such as a and b are as likely to be values.
        known = (self.encoder or {}).get("edge_columns" if is_edges else "node_columns", ())
        keys += [name for name in known if len(name) > 2]
        names = {fold(key) for key in keys if isinstance(key, str) and not key.lstrip("-").isdecimal()}
        return names - {"", "none", "auto"}

    def column(self, table: Table, option: str) -> int | None:
        """The column that an option names, or else the one that the encoder names, if it is there."""
        if (key := getattr(self, option)) is None:
            return None if (name := (self.encoder or {}).get(option)) is None else table.named(name)
        is_off = key == "none" and option in _OPTIONAL_COLUMNS and table.named("none") is None
        return None if is_off else table.find(option, key)


def _checked(name: str, value: Any, is_item: bool = False) -> Any:
    def require(is_right: bool, expected: str) -> None:
        if not is_right:
            raise InputTypeError(f"{name}= is {value!r}; expected {expected}")

    if name in _PAIRS:
        pair, kind = value if isinstance(value, (list, tuple)) else [value], _PAIRS[name]
        is_right = len(pair) in (1, 2) and all(isinstance(item, kind | None) for item in pair)
        require(is_right, f"a {kind.__name__}, or one for each of the two tables")
        require(name != "decimal" or set(pair) <= {None, *_MARKS}, "'.' or ','")
        return tuple(_MARKS.get(item) if name == "decimal" else item for item in (pair[0], pair[-1]))
    if value is None and not is_item:
        return None
    if name in LISTS and not is_item:
        is_several = isinstance(value, Iterable) and not isinstance(value, str)
        return [_checked(name, key, True) for key in (value if is_several else [value])]
    if name in (*_EDGE_COLUMNS, *NODE_COLUMNS, *LISTS, "graph_column", "smiles_column"):
        value = "none" if value is False and name in _OPTIONAL_COLUMNS else value
        require(isinstance(value, str | numbers.Integral) and type(value) is not bool, "a name or position")
    if name in CHOICES:
        check_choice(f"{name}=", value, CHOICES[name])
    require(name not in ("directed", "bipartite") or isinstance(value, bool), "True or False")
    return str(value) if name == "unlabelled" else value
