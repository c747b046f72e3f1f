"""Digests of tensors, by which two runs or ranks know that they hold the same."""

import hashlib
import itertools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from gnnkit.graph import Data


def fingerprint(parts: list[Data]) -> str:
    """A digest of the edges and of every tensor field."""

    def values(data: Data) -> list[Any]:
        fields = [*sorted(data.nodes.items()), *sorted(data.edges.items()), *sorted(data.globals.items())]
        # Saved checkpoints fix this digest: for a set of bipartite graphs, it leaves out the node fields.
        has_pairs = data.graph.is_bipartite and "y" not in data.globals
        sides = (value if has_pairs and isinstance(value, tuple) else [value] for _, value in fields)
        return [data.graph.edge_index, *itertools.chain.from_iterable(sides)]

    return digest_of(value for data in parts for value in values(data))


def digest_of(values: Iterable[Any]) -> str:
    """A digest of those that are tensors."""
    digest = hashlib.sha256()
    for tensor in (value for value in values if isinstance(value, Tensor)):
        sparse = None if tensor.layout is torch.strided else tensor.to_sparse_coo().coalesce()
        for dense in (tensor,) if sparse is None else (sparse.indices(), sparse.values()):
            digest.update(dense.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
