"""The encoder: what `read_graph` learned from one pair of tables, as plain JSON values.

Saved models hold it, so the meaning of each key in docs/internals/encoders.md is frozen, the structural
features included.
"""

from typing import Any

from gnnkit.base import InputError

from ._edges import EdgeList
from ._options import CHOICES, LISTS, NODE_COLUMNS, TASKS, Options
from ._table import Table, show

VERSION = 3
_NAMES = ("source_column", "destination_column", "weight_column", *NODE_COLUMNS)
# What each key may hold: a type, a tuple of choices, a list of one type, or a range of numbers.
_REQUIRED = dict.fromkeys(_NAMES, str | None) | {"directed": bool, "structural": bool, "features": [dict]}
_REQUIRED |= {"edge_columns": [str], "node_columns": [str]}
_OPTIONAL: dict[str, Any] = dict.fromkeys(("link_column", "relation_column", "unlabelled"), str)
_OPTIONAL |= {key: CHOICES[key] for key in ("node_side", "unknown_ids")}
_OPTIONAL |= {"bipartite": bool, "both_ways": ("mean", "sum"), "relations": [str]}
_THIRD = {"edge_features": [dict], "graph_column": str}
_FEATURES: dict[str, Any] = {"number": {"mean": slice(-1e39, 1e39), "scale": slice(0, 1e39)}}
_FEATURES |= {"boolean": {"fill": slice(-1e39, 1e39)}, "category": {"values": [str]}}
_FIRST_KINDS = tuple(_FEATURES)
_FEATURES |= {"date": {**_FEATURES["number"], "order": (None, *CHOICES["date_order"])}}
_FEATURES |= {"list": {"values": [str], "separator": str}, "text": {"values": [str], "idf": [int | float]}}
_FEATURES |= {"vector": {"means": [int | float], "scales": [int | float]}}


def start(edges: EdgeList, nodes: Table | None, options: Options) -> dict[str, Any]:
    """A new encoder, with what the edge table and the options settle."""
    roles = {role: getattr(edges, role) for role in ("source", "destination", "weight", "link")}
    return {
        "directed": bool(options.directed),
        "edge_columns": edges.table.names,
        "node_columns": [] if nodes is None else nodes.names,
        **dict.fromkeys((*_NAMES, "task", "classes")),
        **{f"{role}_column": edges.table.names[i] for role, i in roles.items() if i is not None},
        **{key: value for key in ("unknown_ids", "unlabelled") if (value := getattr(options, key))},
        "features": [],
        "structural": True,
    }


def versioned(encoder: dict[str, Any]) -> dict[str, Any]:
    is_third = any(feature["kind"] not in _FIRST_KINDS for feature in encoder["features"])
    is_third = is_third or not _THIRD.keys().isdisjoint(encoder)
    return {"version": 3 if is_third else 1 if _OPTIONAL.keys().isdisjoint(encoder) else 2, **encoder}


def _fits(value: Any, kind: Any) -> bool:
    if isinstance(kind, list):
        return isinstance(value, list) and all(isinstance(item, kind[0]) for item in value)
    if isinstance(kind, slice):
        return type(value) in (int, float) and kind.start < value < kind.stop
    return value in kind if isinstance(kind, tuple) else isinstance(value, kind)


def require(holder: dict[str, Any], schema: dict[str, Any]) -> None:
    for key, kind in schema.items():
        is_empty = holder.get(key) == [] and key in ("classes", "relations", "values")
        if key not in holder or is_empty or not _fits(holder[key], kind):
            found = show(holder[key]) if key in holder else "missing"
            raise InputError(f"encoder= is malformed: {key!r} is {found}; pass globals['encoder'] unchanged")


def check_feature(feature: dict[str, Any]) -> None:
    require(feature, {"column": str, "kind": tuple(_FEATURES)})
    require(feature, _FEATURES[feature["kind"]])
    if len({len(value) for value in feature.values() if isinstance(value, list)}) > 1:
        raise InputError(f"encoder= is malformed: the lists for {show(feature['column'])} differ in length")


def check_version(encoder: Any) -> None:
    if not isinstance(encoder, dict):
        raise InputError(f"encoder= is of type {type(encoder).__name__}; pass a Data's globals['encoder']")
    if type(version := encoder.get("version")) is int and version > VERSION:
        raise InputError(f"encoder= has version {version}, but this gnnkit reads up to {VERSION}; upgrade it")


def check_labels(encoder: dict[str, Any]) -> None:
    tasks, classes = (None,) if encoder["target"] is None else TASKS, encoder.get("task") == TASKS[0]
    require(encoder, {"task": tasks, "classes": [str] if classes else (None,)})


def check(encoder: Any, options: Options) -> None:
    check_version(encoder)
    if "smiles_column" in encoder:
        raise InputError("encoder= was made from molecules, so it is for read_molecules")
    optional = {key: kind for key, kind in (_OPTIONAL | _THIRD).items() if key in encoder}
    optional |= {"relation_column": str} if "relations" in encoder else {}
    require(encoder, {"version": (1, 2, VERSION), **_REQUIRED, **optional})
    check_labels(encoder)
    require(encoder, {"structural": (not encoder["features"],)})
    for feature in (*encoder["features"], *encoder.get("edge_features", ())):
        check_feature(feature)
    if name := next(filter(vars(options).get, LISTS), None):
        raise InputError(f"{name}= cannot be changed with encoder=, which fixes the features; leave it out")
    for name in ("directed", "task", "bipartite", "node_side", "target"):
        asked, fixed = getattr(options, name), {"bipartite": False, **encoder}.get(name)
        if asked not in (None, fixed) and not (name == "target" and fixed is not None):
            raise InputError(f"{name}= is {asked!r}, but the encoder was made with {fixed!r}; leave it out")


def restore_names(table: Table, names: list[str], target: str | None) -> None:
    """Give a table without a header the names of the one that the encoder was made from."""
    if table.has_header or not names:
        return
    is_whole = len(table.names) == len(names)
    own = [name for name in names if is_whole or name != target]
    if len(table.names) != len(own):
        cause = f"has {len(table.names)} columns and no header, but the encoder was made from {len(names)}"
        raise InputError(f"{table.label} {cause}; give it the same columns, or a header (header=)")
    table.rename(own)
    less = "" if is_whole else ", without the target"
    table.say(f"the columns are taken in the order of the encoder's table{less}", "header")
