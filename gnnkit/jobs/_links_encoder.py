"""What a saved recommender knows of its table. docs/internals/encoders.md describes each key."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.distributed import join
from gnnkit.models import LightGCN
from gnnkit.training import LINK_KINDS, Fitted

from ._request import Request
from ._sources import source

JOB, VERSION = "links", 1
COLUMNS = ("edge_columns", "source_column", "destination_column", "link_column")


def edge_source(request: Request) -> str:
    """What messages call the edge table."""
    if not request.edges:
        raise InputError("recommending needs the table of known links; pass edges=FILE")
    if (size := join().size) > 1:
        raise InputError(f"recommending runs in one process, but there are {size}; start it without torchrun")
    return source(None, request.edges, None, {}).name


def encoder_of(kind: str, columns: dict[str, Any], ids: Sequence[list[str]]) -> dict[str, Any]:
    sides = {"source_ids": ids[0], "destination_ids": ids[1] if kind == "bipartite" else None}
    return {"job": JOB, "version": VERSION, "kind": kind, **columns, **sides}


def model_rows(places: Sequence[Tensor], num_sources: int, kind: str) -> Tensor:
    """Each node's row in the embedding, from its position among the model's ids of its side. -1 is none."""
    if kind == "undirected":
        return places[0]
    return torch.cat([places[0], torch.where(places[1] < 0, -1, places[1] + num_sources)])


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and set(map(type, value)) == {str}


def checked_ids(fitted: Fitted, label: str) -> tuple[list[str], list[str]]:
    """The ids of the model's sources and destinations, once all that a file could have wrong is checked."""
    encoder: Any = fitted.encoder
    if type(version := encoder.get("version")) is int and version > VERSION:
        raise InputError(f"{label} has version {version}, but this gnnkit reads up to {VERSION}; upgrade it")

    def require(key: str, is_right: Any) -> Any:
        if key not in encoder or not is_right(encoder[key]):
            found = f"{encoder[key]!r:.40}" if key in encoder else "missing"
            raise InputError(f"the encoder of {label} is malformed: {key!r} is {found}; train it again")
        return encoder[key]

    def are_ids(value: Any) -> bool:
        return _are_names(value) and len(set(value)) == len(value)

    require("version", lambda value: type(value) is int and value == VERSION)
    kind = require("kind", lambda value: isinstance(value, str) and value in LINK_KINDS)
    require("edge_columns", _are_names)
    for key in COLUMNS[1:]:
        require(key, lambda value: isinstance(value, str | None))
    sources = require("source_ids", are_ids)
    others = require("destination_ids", are_ids if kind == "bipartite" else lambda value: value is None)
    rows = len(sources) + len(others or sources) * (kind != "undirected")
    if not isinstance(model := fitted.model, LightGCN) or model.num_nodes != rows:
        raise InputError(
            f"{label} does not hold the LightGCN of {rows:,} nodes that its ids need; train it again"
        )
    if not all(weights.isfinite().all() for weights in model.state_dict().values()):
        raise InputError(f"{label} has weights that are not finite; train it again")
    return sources, others or sources
