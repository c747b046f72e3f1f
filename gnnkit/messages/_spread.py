"""Which graph each row belongs to, for the norms and pools, which are given no graph to ask."""

from collections.abc import Callable

import torch
from torch import Tensor

from gnnkit.base import InputError, InputIndexError, check_count, check_device, check_integers
from gnnkit.runtime import gather, reduce
from gnnkit.structure import Groups, first_offender, of_index

from ._parts import Ranks

Map = Callable[[Tensor], Tensor]

# The node and edge counts of the parts that this process holds. They only ever lead to an error.
held: list[tuple[int, int]] = []
# The `shared_statistics` blocks that are open. Not by thread: a backward pass on a GPU has its own.
sharing: list[Ranks] = []


def statistics_for(norm: object, rows: int, batch: Tensor | None = None) -> Ranks | None:
    """The ranks over which `norm` takes its statistics, or None if its rows are all here."""
    if sharing and batch is not None:
        raise InputError(f"on a part, {type(norm).__name__} takes the graph as a whole; leave batch out")
    if held and not sharing and any(rows in counts for counts in held):
        raise InputError(
            f"{type(norm).__name__} got the {rows} rows of this process's part, and would take its "
            "statistics from those alone. Call the model inside `with part.shared_statistics():`"
        )
    return sharing[-1] if sharing else None


def graphs_of(
    x: Tensor, axis: int, batch: Tensor | None, size: int | None, size_name: str, name: str = "batch"
) -> Groups:
    """The graph of each node on `axis` of `x`. Errors use the caller's names for `size` and `batch`."""
    nodes = x.shape[axis]
    if held and any(nodes == own for own, _ in held):
        raise InputError(
            f"x has the {nodes} nodes of this process's part, so pooling it would miss the other parts. "
            "Reduce it with torch, and combine the ranks' results with torch.distributed"
        )
    size = getattr(batch, "_num_graphs", None) if size is None else check_count(size_name, size)
    if batch is None:
        if size is not None and size != 1:
            raise InputError(f"{size_name} is {size}, but {name} is None, which means one graph. Pass {name}")
        batch, size = torch.zeros(nodes, dtype=torch.int64, device=x.device), 1
    batch = check_integers(name, batch)
    check_device(name, batch, "x", x.device)
    if batch.dim() != 1 or batch.shape[0] != nodes:
        raise InputError(
            f"{name} has shape {list(batch.shape)} and x {list(x.shape)}; expected [{nodes}], "
            "the number of each node's graph"
        )
    try:
        return of_index(batch.view(1, nodes, 1), size, batch, size_name, name, x)
    except InputIndexError:
        if (batch < 0).any():
            problem = f"{first_offender(name, batch, batch < 0)}; number the graphs from 0"
        elif size is not None:
            highest = first_offender(name, batch, batch == batch.max())
            problem = f"{highest}, but {size_name} is {size}; it must be above every graph's number"
        else:
            raise
        raise InputIndexError(problem) from None


def graph_means(norm: object, x: Tensor, batch: Tensor | None, size: int | None) -> tuple[Map, Map]:
    """For a norm: a function from ``[1, N, F]`` to each graph's mean, and one from those to the nodes."""
    if (ranks := statistics_for(norm, x.shape[0], batch)) is not None:
        return lambda values: ranks.mean(values, 1), lambda means: means
    graphs = graphs_of(x, 0, batch, size, "batch_size")
    return lambda values: reduce(graphs, values, "mean"), lambda means: gather(graphs, means)
