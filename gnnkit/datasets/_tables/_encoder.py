"""The encoder: what `read_graph` learned from one pair of tables, as plain JSON values.

Saved models hold it, so the meaning of each key in docs/tables.md is frozen, the structural
features included. Version 2 adds optional keys, and an encoder that needs none of them is version 1.
"""

import math
from typing import TYPE_CHECKING, Any

from gnnkit._errors import InputError

from ._options import CHOICES, OPTIONAL_COLUMNS, TASKS, Options
from ._table import Table, show

if TYPE_CHECKING:
    from ._edges import EdgeList

VERSION = 2
_NAMES = ("source_column", "destination_column", "weight_column", "id_column", "split_column", "target")
_NUMBERS = {"number": ("mean", "scale"), "boolean": ("fill",), "category": ()}
# The choices for each optional key, or its type.
_OPTIONAL: dict[str, Any] = {
    **dict.fromkeys(("link_column", "relation_column", "unlabelled"), str),
    **{key: CHOICES[key] for key in ("node_side", "unknown_ids")},
    "bipartite": bool,
    "both_ways": ("mean", "sum"),
    "relations": list,
}


def start(edges: "EdgeList", nodes: Table | None, options: Options) -> dict[str, Any]:
    """A new encoder, with what the edge table and the options settle."""
    names = edges.table.names
    columns = {
        "source": edges.source,
        "destination": edges.destination,
        "weight": edges.weight,
        "link": edges.link,
    }
    return {
        "version": VERSION,
        "directed": bool(options.directed),
        "edge_columns": names,
        "node_columns": [] if nodes is None else nodes.names,
        **dict.fromkeys((*_NAMES, "task", "classes")),
        **{f"{role}_column": names[i] for role, i in columns.items() if i is not None},
        **{key: value for key in ("unknown_ids", "unlabelled") if (value := getattr(options, key))},
        "features": [],
        "structural": True,
    }


def versioned(encoder: dict[str, Any]) -> dict[str, Any]:
    return {**encoder, "version": 1 if _OPTIONAL.keys().isdisjoint(encoder) else 2}


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _require(holder: dict[str, Any], key: str, is_right: bool, expected: str) -> None:
    if key not in holder or not is_right:
        found = show(holder[key]) if key in holder else "missing"
        raise InputError(
            f"encoder= is malformed: {key!r} is {found}; expected {expected}, as in globals['encoder']"
        )


def check(encoder: Any, options: Options) -> None:
    if not isinstance(encoder, dict):
        raise InputError(f"encoder= is of type {type(encoder).__name__}; pass a Data's globals['encoder']")
    version = encoder.get("version")
    _require(encoder, "version", type(version) is int and version > 0, "a version number")
    if encoder["version"] > VERSION:
        raise InputError(f"encoder= has version {version}, but this gnnkit reads up to {VERSION}; upgrade it")
    for key in _NAMES:
        _require(encoder, key, isinstance(encoder.get(key), str | None), "a column's name or null")
    for key in ("directed", "structural"):
        _require(encoder, key, isinstance(encoder.get(key), bool), "true or false")
    for key in ("edge_columns", "node_columns"):
        _require(encoder, key, _is_names(encoder.get(key)), "a list of names")
    for key, kind in _OPTIONAL.items():
        if key in encoder:
            is_right = encoder[key] in kind if isinstance(kind, tuple) else isinstance(encoder[key], kind)
            _require(
                encoder, key, is_right, " or ".join(kind) if isinstance(kind, tuple) else f"a {kind.__name__}"
            )
    if "relations" in encoder:
        _require(
            encoder, "relations", _is_names(encoder["relations"]) and bool(encoder["relations"]), "names"
        )
        _require(encoder, "relation_column", True, "a column's name")
    task, classes, features = encoder.get("task"), encoder.get("classes"), encoder.get("features")
    _require(
        encoder, "task", task is None if encoder["target"] is None else task in TASKS, "the target's task"
    )
    is_right = _is_names(classes) and bool(classes) if task == "classification" else classes is None
    _require(encoder, "classes", is_right, "names for classification, and else null")
    is_right = isinstance(features, list) and all(isinstance(feature, dict) for feature in features)
    _require(encoder, "features", is_right and bool(features) != encoder["structural"], "a list of features")
    for feature in encoder["features"]:
        _check_feature(feature)
    for name in ("features", "ignore", "categorical"):
        if getattr(options, name):
            raise InputError(
                f"{name}= cannot be changed with encoder=, which fixes the features; leave it out"
            )
    for name in ("directed", "task", "bipartite", "node_side"):
        if getattr(options, name) not in (
            None,
            fixed := encoder.get(name, False if name == "bipartite" else None),
        ):
            raise InputError(
                f"{name}= is {getattr(options, name)!r}, but the encoder was made with {fixed!r}; "
                "leave it out"
            )
    if options.target is not None and task is None:
        raise InputError(f"target= is {options.target!r}, but the encoder was made with none; leave it out")


def _check_feature(feature: dict[str, Any]) -> None:
    _require(feature, "column", isinstance(feature.get("column"), str), "a column's name")
    _require(feature, "kind", feature.get("kind") in list(_NUMBERS), "number, boolean or category")
    for key in _NUMBERS[feature["kind"]]:
        value: Any = feature.get(key)
        is_right = type(value) in (int, float) and abs(value) < 1e39 and math.isfinite(value)
        _require(feature, key, is_right and (key != "scale" or value > 0), "a finite number, a scale above 0")
    if feature["kind"] == "category":
        _require(feature, "values", _is_names(feature.get("values")) and bool(feature["values"]), "names")


def restore_names(table: Table, names: list[str], target: str | None, notes: list[str]) -> None:
    """Give a table without a header the names of the one that the encoder was made from."""
    if table.has_header or not names:
        return
    without_target = [name for name in names if name != target]
    if len(table.names) not in (len(names), len(without_target)):
        raise InputError(
            f"{table.label} has {len(table.names)} columns and no header, but the encoder was made from "
            f"{len(names)}; give it the same columns, or a header (header=)"
        )
    table.names = list(names) if len(table.names) == len(names) else without_target
    less = "" if len(table.names) == len(names) else ", less the target"
    notes.append(f"{table.label}: the columns are taken in the order of the encoder's table{less} (header=)")


def column(table: Table, option: str, options: Options, encoder: dict[str, Any] | None) -> int | None:
    """The column that an option names, or else the one that the encoder names, if it is there."""
    if (key := getattr(options, option)) is None:
        return None if encoder is None or encoder.get(option) is None else table.named(encoder[option])
    is_off = key == "none" and option in OPTIONAL_COLUMNS and table.named("none") is None
    return None if is_off else table.find(option, key)
