"""What was learned from related tables, as JSON values. docs/internals/encoders.md describes each key."""

from typing import Any

from gnnkit.base import InputError

from .._tables._encoder import check_feature, require
from .._tables._options import TASKS
from . import _schema
from ._columns import _PERIODS

VERSION = 1
_NAME, _NUMBER = str | None, slice(-1e300, 1e300)
_SPREAD = {"column": str, "mean": _NUMBER, "scale": slice(0, 1e300)}
_KEYS = {"version": (VERSION,), "schema": dict, "tables": dict, "entity": str, "span": slice(0, 1e300)}
_KEYS |= dict.fromkeys(("id_column", "time_column", "split_column", "unlabelled", "unknown_ids"), _NAME)
_KEYS |= {"target": str, "task": TASKS, "classes": list | None, "is_steps": bool | None, "orders": dict}


def check(encoder: Any, job: str) -> None:
    if not isinstance(encoder, dict) or encoder.get("job") != job:
        raise InputError(
            "encoder= is not from this kind of data; pass the globals['encoder'] that this function gave"
        )
    if type(version := encoder.get("version")) is int and version > VERSION:
        raise InputError(f"encoder= has version {version}, but this gnnkit reads up to {VERSION}; upgrade it")
    require(encoder, _KEYS)
    require(encoder, {"entity": tuple(_schema.given(encoder["schema"]))})
    for name, entry in encoder["schema"].items():
        require(entry or {}, {"key": _NAME, "links": dict, "time": str | list | None})
        require(entry["links"], dict.fromkeys(entry["links"], str))
        require(encoder["tables"], {name: dict})
        require(
            known := encoder["tables"][name],
            {"features": [dict], "dates": [dict], "cycles": [str], "whole_days": bool},
        )
        for cycle in known["cycles"]:
            require({"cycle": cycle}, {"cycle": tuple(_PERIODS)})
        for date in known["dates"]:
            require(date, _SPREAD)
        for feature in known["features"]:
            if feature.get("kind") == "measure":
                require(feature, {**_SPREAD, "quantiles": [int | float], "words": [str], "has_gaps": bool})
            else:
                check_feature(feature)
