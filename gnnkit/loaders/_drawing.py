"""The sampler for a graph with one node type and no times."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from gnnkit.kernels import Excluded, Hop, Rows, cpu_backend

from ._blocks import block, degrees_without
from ._counts import counts_of
from ._parent import SampledParent
from ._sample import Lazy, Sample
from ._source import Source, gathered

S = TypeVar("S", bound=Sample)


def draw(
    sample: S,
    source: Source,
    seeds: Tensor,
    fanout: Sequence[int],
    keys: Sequence[int],
    weights: Tensor | None = None,
    excluded: Excluded | None = None,
) -> S:
    """Fill in `sample`, on the CPU. `seeds` are contiguous int64 ids in range."""
    cpu, rows, ids, hops = cpu_backend(), source.rows(weights), seeds, []
    # An inference tensor could not be saved for a later backward pass.
    with source.scratch().borrowed() as table, torch.inference_mode(False):
        cpu.mark(table, seeds, True)
        for count, key in zip(fanout, keys, strict=True):
            hops.append(cpu.sample_hop(rows, ids, count, key, table, excluded))
            ids = hops[-1].ids
        cpu.mark(table, ids, False)
        # The caller may edit the ids that it is given, so the lazy fields keep copies of their own.
        sample.input_ids, sample.seed_ids = ids.clone(), seeds.clone()
    hops.reverse()
    edge_ids = Lazy(range(len(hops)), lambda i: source.edge_ids(hops[i].positions))
    numeric = [name for name, field in source.edges.items() if is_one_number_each(field)]
    tables = Lazy([None, *numeric], functools.partial(_degrees, source, ids, excluded))

    def edge_rows(i: int, name: str) -> Any:
        return gathered(source.edges[name], edge_ids[i])

    def given(name: str) -> list[Any]:
        for i, parent in enumerate(parents):
            parent.given[name] = edge_rows(i, name)
        return [parent.given[name] for parent in parents]

    whole = hops[0].bounds, None if excluded is None else excluded.ptr
    parents = [
        SampledParent(tables, Lazy(numeric, functools.partial(edge_rows, i)), len(hop.ids), whole)
        for i, hop in enumerate(hops)
    ]
    if weights is not None:
        for parent, hop, count in zip(parents, hops, fanout[::-1], strict=True):
            parent.weighted = Lazy(["counts"], functools.partial(_counts, hop, count, rows, excluded))
    sample.blocks = [block(h.pairs, h.ptr, h.num_loops, p) for h, p in zip(hops, parents, strict=True)]
    sample._edge_ids = Lazy(edge_ids, lambda i: edge_ids[i].clone())
    sample._globals = Lazy(source.globals, source.globals.__getitem__)
    sample.inputs = Lazy(source.nodes, lambda name: gathered(source.nodes[name], ids))
    sample.seeds = Lazy(source.nodes, lambda name: gathered(source.nodes[name], seeds))
    sample.edges = Lazy(source.edges, given)
    return sample


def is_one_number_each(field: Any) -> bool:
    is_real = isinstance(field, Tensor) and field.layout is torch.strided and not field.is_complex()
    return is_real and field.dim() > 0 and field.shape[1:] in ((), (1,))


def _counts(hop: Hop, fanout: int, rows: Rows, excluded: Excluded | None, _: str) -> Tensor:
    return counts_of(hop, fanout, rows, excluded)


def _degrees(source: Source, ids: Tensor, excluded: Excluded | None, field: str | None) -> Tensor:
    def values_at(name: str, positions: Tensor) -> Tensor:
        return source.values_at(source.edges[name], positions)

    degrees = functools.partial(source.degrees, ids=ids)
    return degrees_without(excluded, source.rows(), ids, field, degrees, values_at)
