"""`NeighborLoader`: mini-batches of nodes with their sampled neighbourhoods."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import Data, EdgeType, HeteroData, as_tensor

from ._choice import for_both_directions, source_of
from ._passes import Rng, SamplingLoader, node_ids
from ._sample import Lazy, Sample
from ._source import Sampleable, gathered
from ._typed_seeds import AskedNodes
from ._typed_source import NODE, TypedSource

Nodes = Tensor | Sequence[int] | None
_DEFAULT_FANOUT = (15, 10, 5)


class NeighborLoader(SamplingLoader[Any]):
    """Mini-batches of seed nodes, each with a sample of their neighbourhood.

    Iterating gives one `loaders.Sample` per mini-batch, or a `loaders.HeteroSample` on a heterogeneous graph.
    The other arguments are described at the top of `gk.loaders`.

    Args:
        seeds: The nodes to compute outputs for (PyG's `input_nodes`): ids, which may repeat, or a boolean
            mask. By default, all nodes. On a heterogeneous graph, pass `(type, ids)`, or a type for all its
            nodes. The types of a bipartite graph are `"source"` and `"destination"`. The type may be left out
            if only one has `y`. If `seeds` is a list, `fanout` must be given too, because PyG has the fan-out
            in this position.

    Examples:
        ```python
        data = gk.datasets.load("karate")
        model = gk.models.GraphSAGE(34, 16, num_layers=2, out_channels=2)
        for sample in gk.loaders.NeighborLoader(data, seeds=range(20), fanout=[5, 3], batch_size=8):
            loss = torch.nn.functional.cross_entropy(model(sample.x, sample.blocks), sample.y)
        ```
    """

    def __init__(
        self,
        data: Sampleable,
        seeds: Nodes | str | tuple[str, Nodes] = None,
        fanout: Sequence[int] | Mapping[EdgeType, Sequence[int]] = _DEFAULT_FANOUT,
        batch_size: int = 1024,
        *,
        shuffle: bool = False,
        drop_last: bool = False,
        weights: Tensor | str | None = None,
        seed: int | None = None,
        num_workers: int = 0,
        shard: tuple[int, int] = (0, 1),
        time: str | bool | None = None,
        seed_times: Tensor | None = None,
        recent: bool = False,
    ) -> None:
        named: Any = (seeds, None) if isinstance(seeds, str) else seeds
        kind, ids = named if _is_named(named) else (None, seeds)
        self._seeds: Tensor | None
        self._side: tuple[dict[str, Any], int] | None = None  # its fields, and its first joined node
        if fanout is _DEFAULT_FANOUT and kind is None and isinstance(seeds, (list, tuple, Mapping)) and seeds:
            raise InputError(
                "seeds is a list and fanout is not given. The second argument is seeds, where PyG has the "
                "fan-out, so name both: NeighborLoader(data, seeds=..., fanout=...)"
            )
        source, sides = source_of(data, time, seed_times is not None)
        weights = for_both_directions(weights, sides)
        super().__init__(
            source, fanout, batch_size, shuffle, drop_last, weights, seed, num_workers, shard, recent
        )
        if sides is not None:
            timed = source.time if isinstance(source, TypedSource) and seed_times is None else None
            side, self._seeds = _on_a_side(sides, kind, ids, timed)
            fields = {name: pair[side] for name, pair in sides.nodes.items() if pair[side] is not None}
            kind, self._side = NODE, (fields, side * sides.graph.num_src)
        elif isinstance(source, TypedSource) and not source.is_one_type:
            kind = _chosen(kind, source.data.nodes, _labelled(source.data))
            self._seeds = _checked(ids, source.sizes[kind])
        elif kind is not None:
            raise InputError(
                f"seeds names the type {kind!r}, but the graph has one type of node; give only ids"
            )
        else:
            kind, self._seeds = NODE, None if ids is None else _checked(ids, source.num_nodes)
        self._num_items = source.num_nodes if self._seeds is None else len(self._seeds)
        self._asked = None
        if isinstance(source, TypedSource):
            listed = _checked(None, self._num_items) if self._seeds is None else self._seeds
            self._asked = AskedNodes(source, fanout, recent, kind, listed, seed_times)

    def _sample(self, items: Tensor, rng: Rng) -> Any:
        items = items[self._share(len(items))]
        ids = items if self._seeds is None else self._seeds[items]
        sample = self._draw(Sample(), ids, rng) if self._asked is None else self._asked.sample(items, rng)
        if self._side is not None:  # the other side may lack a field, such as y
            fields, first = self._side
            sample.seeds = Lazy(fields, lambda name: gathered(fields[name], ids - first))
        return sample


def _is_named(seeds: Any) -> bool:
    return isinstance(seeds, (tuple, list)) and len(seeds) == 2 and isinstance(seeds[0], str)


def _labelled(data: HeteroData) -> list[str]:
    return [kind for kind, fields in data.nodes.items() if "y" in fields or len(data.nodes) == 1]


def _chosen(kind: str | None, kinds: Any, labelled: list[str]) -> str:
    if kind is None and len(labelled) == 1:
        return labelled[0]
    if kind is None or kind not in kinds:
        problem = "does not name a node type" if kind is None else f"names the unknown type {kind!r}"
        raise InputError(f"seeds {problem}; pass seeds=(type, ids) with one of {list(kinds)}")
    return kind


def _on_a_side(data: Data, kind: str | None, ids: Any, time: str | None) -> tuple[int, Tensor]:
    """The side of a bipartite graph's seeds, which must have any `time`, and their joined ids."""
    sides = {"source": data.graph.num_src, "destination": data.graph.num_dst}
    labelled = [side for side, y in zip(sides, data.nodes.get("y", ()), strict=False) if y is not None]
    side = list(sides).index(kind := _chosen(kind, sides, labelled))
    if time is not None and data.nodes.get(time, (None, None))[side] is None:
        raise InputError(f"the graph has times, but its {kind}s have none; pass seed_times=")
    return side, _checked(ids, sides[kind]) + side * data.graph.num_src


def _checked(given: Any, size: int) -> Tensor:
    if given is None:
        return torch.arange(size, device="cpu")
    seeds = as_tensor("seeds", given)
    if seeds.dim() != 1 or (seeds.dtype is torch.bool and len(seeds) != size):
        raise InputError(
            f"seeds has shape {list(seeds.shape)}; expected a list of ids or a mask of {size} nodes"
        )
    if seeds.dtype is torch.uint8:
        raise InputError(
            "seeds has dtype uint8, which may be a mask or ids; pass seeds.bool() or seeds.long()"
        )
    return node_ids("seeds", seeds.nonzero().flatten() if seeds.dtype is torch.bool else seeds, size)
