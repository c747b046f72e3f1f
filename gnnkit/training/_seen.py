"""Which rows a model was trained, validated and tested on, by keys that outlast the order of the rows."""

import hashlib
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, describe
from gnnkit.distributed import Group, Part
from gnnkit.graph import Batch, Data, HeteroData, are_positions
from gnnkit.transforms import LinkSplit

from ._data import SPLITS, Dataset, Labelled, as_dataset, is_bipartite, labelled_level, level_of
from ._digests import digest_of
from ._feeds import Feed
from ._fitted import Fitted
from ._parts import is_part


def _has_graph_ids(data: Labelled) -> bool:
    """Only a reader's are taken for ids. A field of that name from elsewhere may mean anything."""
    return isinstance(data, Batch) and "encoder" in data.info and "graph_id" in data.globals


def _identities(data: Labelled, fitted: Fitted) -> Any:
    """A molecule is the same under any name and in any spelling."""
    if isinstance(data, HeteroData) and "seed_ids" in data.globals:  # a node at another time is another row
        times = data.globals.get("seed_times")
        when = (
            [""] * len(data.seed_ids)
            if times is None or ("seed_dates" not in data.globals and "encoder" in data.globals)
            else times.tolist()
        )
        return [f"{name} {time}" for name, time in zip(row_ids(data, fitted), when, strict=True)]
    is_molecules = _has_graph_ids(data) and fitted.level != "node" and "smiles" in data.globals
    return data.globals["smiles"] if is_molecules else row_ids(data, fitted)


def row_ids(data: Labelled, fitted: Fitted) -> Any:
    """The id of each row that `predict` gives: a node's own, or a graph's own or its position."""
    if fitted.level != "node" and level_of(data) == "graph":
        return data.globals["graph_id"] if _has_graph_ids(data) else range(len(data))
    if fitted.level == "graph":
        return range(1)
    if isinstance(data, HeteroData):
        ids = data.node_ids[fitted.node_type or ""]
        if "seed_ids" not in data.globals:
            return ids
        return data.globals.get("seed_names") or [ids[node] for node in data.seed_ids.tolist()]
    return data.node_ids[fitted.side or 0] if is_bipartite(data) else data.node_ids


def _shape(data: Labelled, ids: Any, with_pos: bool = True) -> str | None:
    """If the ids are only positions: what two graphs must share for one to mean the same in both."""
    if isinstance(data, Part):
        is_positions = numpy.array_equal(ids, data.global_ids.cpu())
        return f"{data.total_nodes} {data.total_edges}" if is_positions else None
    if _has_graph_ids(data) and not isinstance(ids, range) and level_of(data) == "graph":
        return None
    if isinstance(data, Batch):
        pos = data.nodes.get("pos") if with_pos else None  # structures of atoms differ in nothing else
        return f"{len(ids)} {digest_of([data.graph.edge_index.long(), data.nodes.get('x'), pos])}"
    if not are_positions(ids):
        return None
    return f"{len(ids)} {data.graph.num_edges if isinstance(data, Data) else data.num_edges}"


def _keys(data: Labelled, ids: Any, rows: Tensor, by_position: bool) -> Tensor:
    """Ids are hashed, so that a model's file does not list them."""
    if by_position:
        return data.global_ids.cpu()[rows] if isinstance(data, Part) else rows
    ids = ids.tolist() if isinstance(ids, Tensor) else ids
    texts = (str(ids[row]).encode("utf-8", "surrogatepass") for row in rows.tolist())
    digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts)
    return torch.from_numpy(numpy.frombuffer(digests, "<i8").astype(numpy.int64))


def seen_by(feed: Feed, data: Any) -> dict[str, Any]:
    """The keys of each split. The test rows come from their mask alone."""
    group = feed.group if is_part(data) else Group()
    ids = _identities(data, feed.fitted)
    shapes = group.gather(_shape(data, ids))
    seen: dict[str, Any] = {"shape": None if None in shapes else shapes[0]}
    for split in SPLITS:
        mask = labelled_level(data).get(f"{split}_mask")
        if isinstance(mask, Tensor) and mask.dim() == 1 and feed.has(split):
            rows = mask.nonzero().flatten() if split == "test" else feed.rows(split)
            seen[split] = group.joined(_keys(data, ids, rows.cpu(), seen["shape"] is not None))
    return seen


def splits_of(fitted: Fitted, data: Dataset) -> list[str]:
    """Tell which split each row of the predictions was in when the model was trained.

    Nodes and graphs are recognised by their ids, and molecules by their structure, so the data may have grown
    or changed its order. It does not apply to links.

    Args:
        fitted: The result of `fit`.

    Returns:
        `"train"`, `"val"`, `"test"` or `"none"` for each row that `predict` gives. Rows without ids are
            `"unknown"` on a graph of another size or on any other set of graphs. So is every row if
            `fitted.seen` is `None`.
    """
    given = as_dataset(data)
    if not isinstance(fitted, Fitted):
        raise InputTypeError(f"fitted is {describe(fitted)}; expected the result of fit")
    if isinstance(given, LinkSplit) or fitted.task == "link":
        raise InputError("splits_of is for nodes and graphs; the parts of a LinkSplit hold their own pairs")
    ids, seen = _identities(given, fitted), fitted.seen
    # A saved model may hold the digest without pos.
    if seen is None or seen["shape"] not in (None, _shape(given, ids), _shape(given, ids, with_pos=False)):
        return ["unknown"] * len(ids)
    keys = _keys(given, ids, torch.arange(len(ids), device="cpu"), seen["shape"] is not None)
    names, codes = ["none", *reversed(SPLITS)], torch.zeros(len(ids), dtype=torch.int8, device="cpu")
    for code, split in enumerate(names):
        if split in seen:
            codes[torch.isin(keys, seen[split].cpu())] = code
    return [names[code] for code in codes.tolist()]
