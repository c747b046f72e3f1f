"""The vector along each edge, in plain differentiable operators."""

import torch
from torch import Tensor

from gnnkit.base import InputError, check_device, check_integers, check_tensor
from gnnkit.graph import Graph, as_graph
from gnnkit.ops import gather_coo

from ._inputs import check_cell


def edge_vectors(
    graph: Graph | Tensor,
    x: Tensor | tuple[Tensor, Tensor],
    shifts: Tensor | None = None,
    cell: Tensor | None = None,
    batch: Tensor | None = None,
) -> Tensor:
    """Compute the vector from each edge's destination to its source.

    For edge `e` from `j` to `i`, that is `x[j] - x[i] + shifts[e] @ cell`. It has derivatives of every order
    in `x` and `cell`, so forces can be trained. Unlike the searches, it works under `torch.compile`,
    `torch.func` and export.

    Args:
        graph: A `gk.Graph` or an `edge_index`.
        x: `[N, D]` positions, or a pair `(sources, destinations)`.
        shifts: `[E, D]`, from a periodic search.
        cell: With `shifts`, `[D, D]`, or `[G, D, D]` with a cell for each graph.
        batch: With several cells, the graph of each destination node.

    Returns:
        The vectors, `[E, D]`.
    """
    is_pair = isinstance(x, tuple) and len(x) == 2
    src, dst = (_rows("x[0]", x[0]), _rows("x[1]", x[1])) if is_pair else (_rows("x", x),) * 2
    if src.shape[1] != dst.shape[1]:
        raise InputError(f"x[0] has {src.shape[1]} columns but x[1] has {dst.shape[1]}; they must agree")
    graph = as_graph(graph, (src.shape[0], dst.shape[0]) if is_pair else src.shape[0])
    if graph.is_bipartite and not is_pair:
        raise InputError("the graph is bipartite, so x must be a pair (sources, destinations)")
    for name, value in (("x", src), ("x", dst), ("shifts", shifts), ("cell", cell), ("batch", batch)):
        if value is not None:
            check_tensor(name, value)
            check_device(name, value, "the graph", graph.device)
    sources, destinations = graph.edge_index
    vectors = src.index_select(0, sources) - dst.index_select(0, destinations)
    if shifts is None and cell is None:
        return vectors
    if shifts is None or cell is None:
        raise InputError(f"{'shifts' if shifts is None else 'cell'} is None; pass both shifts and cell")
    check_cell(cell, src.shape[1], batch)
    if shifts.shape != vectors.shape:
        raise InputError(f"shifts has shape {list(shifts.shape)}; expected {list(vectors.shape)}, as [E, D]")
    if cell.dim() == 3 and batch is not None:
        if batch.shape != dst.shape[:1]:
            raise InputError(f"batch has shape {list(batch.shape)}; expected [{dst.shape[0]}]")
        cell = gather_coo(cell, check_integers("batch", batch)).index_select(0, destinations)
    # Not a matrix product, which autocast and TF32 would round to three digits.
    moves = shifts.to(torch.promote_types(vectors.dtype, cell.dtype)).unsqueeze(2) * cell
    return vectors + moves.sum(1)


def _rows(name: str, x: Tensor | tuple[Tensor, Tensor]) -> Tensor:
    check_tensor(name, x)
    assert isinstance(x, Tensor)
    if x.dim() not in (1, 2):
        raise InputError(f"{name} has shape {list(x.shape)}; expected [N, D]")
    x = x if x.is_floating_point() or x.is_complex() else x.to(torch.get_default_dtype())  # bytes would wrap
    return x if x.dim() == 2 else x.unsqueeze(1)
