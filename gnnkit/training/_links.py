"""What link prediction adds to a feed: fresh negatives, and the scores of pairs."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import InputError
from gnnkit.graph import Graph
from gnnkit.messages import edgewise, fn
from gnnkit.transforms import LinkSplit, count_any, count_free, negative_edges, pattern_of, slope

Embeddings = Tensor | tuple[Tensor, Tensor]


def order_of(split: LinkSplit) -> int:
    """1 if every pair lists its lower node first, as in an undirected split; -1 if last; or else 0."""
    if split.train.graph.is_bipartite:
        return 0
    return slope(torch.cat([part.pairs for part in split], 1).cpu().numpy())


def in_order(model: nn.Module, pairs: Tensor, order: int) -> Tensor:
    """Negatives in another order than the links would give themselves away to a decoder."""
    if not order or not hasattr(model, "decode"):
        return pairs
    return torch.stack([torch.minimum(*pairs), torch.maximum(*pairs)][::order])


class Negatives:
    """Pairs that could be links, and are neither edges, training pairs nor the reverses of those.

    Held-out links are drawn like any other pair. Sparing them would tell the model which they are.
    """

    def __init__(self, split: LinkSplit) -> None:
        graph, pairs = split.train.graph, split.train.pairs
        known = torch.cat([graph.edge_index, pairs.to(graph.device)], 1)
        self._known = Graph(known, graph._size())
        is_ordered = bool(order_of(split))
        if not graph.is_bipartite and pattern_of(self._known) is None:
            both_ways = Graph(torch.cat([known, known.flip(0)], 1), graph.num_nodes)
            # Where most pairs are linked one way or the other, the direction is what there is to learn.
            if is_ordered or count_any(both_ways, False) >= pairs.shape[1]:
                self._known, is_ordered = both_ways, False
        self._count = min(pairs.shape[1], count_free(self._known, is_ordered))

    def draw(self, seed: int | None) -> Tensor:
        """As many as there are training pairs, or all if a dense graph has fewer."""
        return negative_edges(self._known, self._count, seed=seed)


def decoded(model: nn.Module, z: Embeddings, pairs: Tensor) -> Tensor:
    """Logits: the model's own ``decode(z, pairs)``, or the dot products of its node embeddings."""
    decode: Any = getattr(model, "decode", None)
    if decode is None:
        src, dst = (z, z) if isinstance(z, Tensor) else z
        scores = edgewise(Graph(pairs, (len(src), len(dst))), fn.src_dot_dst, src=src, dst=dst)
    else:  # PyG's gives probabilities unless it is told not to
        scores = decode(z, pairs, **({"sigmoid": False} if _takes_sigmoid(model) else {}))
    if scores.numel() != pairs.shape[1]:
        raise InputError(f"the scores have shape {list(scores.shape)}, but there are {pairs.shape[1]} pairs")
    return scores.flatten()


def _takes_sigmoid(model: Any) -> bool:
    decoders = model.decode, getattr(getattr(model, "decoder", None), "forward", model.decode)
    return any("sigmoid" in inspect.signature(decoder).parameters for decoder in decoders)
