"""Whether a tensor's rows are one part of a graph, for the norms and pools, which are given no graph."""

from torch import Tensor

from gnnkit.base import InputError

from ._parts import Ranks

# The node and edge counts of the parts that this process holds. They only ever lead to an error.
held: list[tuple[int, int]] = []
# The `shared_statistics` blocks that are open. Not by thread: a backward pass on a GPU has its own.
sharing: list[Ranks] = []


def refuse_pooling(rows: int) -> None:
    if held and any(rows == nodes for nodes, _ in held):
        raise InputError(
            f"x has the {rows} nodes of this process's part, so pooling it would miss the other parts. "
            "Reduce it with torch, and combine the ranks' results with torch.distributed"
        )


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
