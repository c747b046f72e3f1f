"""The job of listing each source's best new links, or of scoring given pairs."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.datasets import DIALECT, read_links_again
from gnnkit.layers import positive
from gnnkit.training import CUTOFF, Fitted, LinkGraph, best_new

from ._links_encoder import COLUMNS, checked_ids, edge_source, model_rows
from ._output import Columns, Output
from ._request import Request

_PAIRS_AT_ONCE = 1 << 15


def predict(fitted: Fitted, label: str, request: Request) -> Output:
    """`label` names the model in messages."""
    dialect = [name for name in DIALECT if name != "date_order"]
    request.allow(["edges", "pairs", "top", *COLUMNS[1:], *dialect], f"for {label}, which recommends links")
    if request.pairs and request.top is not None:
        raise InputError("top= lists new links and pairs= scores given ones; pass one of them")
    top, title = positive("top=", CUTOFF if request.top is None else request.top), edge_source(request)
    trained, saved = checked_ids(fitted, label), fitted.encoder or {}
    model: Any = fitted.model
    kind, columns = saved["kind"], {key: saved[key] for key in COLUMNS}
    table, pairs = read_links_again(request.edges, request.pairs, kind, columns, **request.reading)
    request.voice.note(*table.assumptions)
    places = [_places(own, ids) for own, ids in zip(table.ids, trained, strict=True)]
    if not any((own >= 0).any() for own in places):
        raise InputError(
            f"{title} has none of the ids that {label} was trained on: it has {table.ids[0][0]!r} and the "
            f"model {trained[0][0]!r}. Give that table with any new rows, or train on this one"
        )
    nouns = ("sources", "destinations") if kind == "bipartite" else ("nodes",)
    new = {noun: int((own < 0).sum()) for noun, own in zip(nouns, places, strict=False)}
    for noun, own, ids in zip(nouns, places, trained, strict=False):
        if new[noun]:
            request.voice.note(f"{title}: new {noun} ({new[noun]:,} in all) are scored through their links")
        if absent := len(ids) - len(own) + new[noun]:
            request.voice.note(
                f"{title} lacks {absent:,} of the model's {noun}, which are left out; the model holds no "
                "links, so give the old rows with the new (edges=)"
            )
    known = LinkGraph(torch.from_numpy(table.links), (len(places[0]), len(places[1])), kind)
    src, dst = known.embeddings(model, model_rows(places, len(trained[0]), kind))
    if blank := int(src[:, -1].count_nonzero()):
        request.voice.note(
            f"{blank:,} of the sources are too far from every node that the model knows, so they get the "
            "most popular destinations"
        )

    def named(side: int, nodes: Tensor) -> list[str]:
        return [table.ids[side][node] for node in nodes.tolist()]

    def lists() -> Iterator[Columns]:
        listed = LinkGraph(torch.from_numpy(table.listed), known.sizes, kind)
        for sources, ranks, found, scores in best_new(listed, lambda block: src[block] @ dst.T, top):
            ends = {"source": named(0, sources), "rank": ranks.numpy(), "destination": named(1, found)}
            yield {**ends, "score": scores.numpy()}

    def scored() -> Iterator[Columns]:
        for sources, others in torch.as_tensor(pairs).split(_PAIRS_AT_ONCE, 1):
            scores = torch.linalg.vecdot(src[sources], dst[others]).cpu().numpy()
            yield {"source": named(0, sources), "destination": named(1, others), "score": scores}

    return Output(lists if pairs is None else scored, {"task": "link", "new": new})


def _places(ids: list[str], trained: list[str]) -> Tensor:
    numbers = {name: number for number, name in enumerate(trained)}
    return torch.tensor([numbers.get(name, -1) for name in ids])
