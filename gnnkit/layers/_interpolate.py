import torch
from torch import Tensor

from gnnkit.base import InputError, check_device, check_tensor, describe, widened
from gnnkit.messages import edgewise, fn, propagate, pure

from ._arguments import positive
from ._nearest import nearest

_LEAST_SQUARE = 1e-16  # so that a point on top of a known one takes its value


@pure
def _closeness(src: Tensor, dst: Tensor, edge: None) -> Tensor:
    return (src - dst).square().sum(-1).clamp(min=_LEAST_SQUARE).reciprocal()


def knn_interpolate(
    x: Tensor,
    pos_x: Tensor,
    pos_y: Tensor,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    k: int = 3,
    num_workers: int = 1,
) -> Tensor:
    """Interpolate features from one set of points onto another, as PointNet++ does (Qi et al., 2017).

    ```text
    out[i]  = sum(w[j, i] x[j]) / sum(w[j, i]), over the k points j nearest to i
    w[j, i] = 1 / |pos_x[j] - pos_y[i]|²
    ```

    Only `x` gets a gradient.

    Args:
        x: The known features, `[N, F]`.
        pos_x: Where they are known, `[N, D]`.
        pos_y: Where they are wanted, `[M, D]`.
        batch_x: The graph of each point of `pos_x`, sorted.
        batch_y: The graph of each point of `pos_y`, sorted. Give both or neither.
        k: The number of neighbours. A graph with fewer known points uses them all.

    Returns:
        Features `[M, F]`.

    Raises:
        InputError: If a point of `pos_y` is in a graph with no known point. PyG gives NaN.
    """
    _check(x, pos_x, pos_y, batch_x, batch_y)
    graph = nearest((pos_x, pos_y), positive("k", k), None if batch_x is None else (batch_x, batch_y))
    if (is_alone := graph.in_degree() == 0).any():
        raise InputError(f"pos_y[{int(is_alone.nonzero()[0])}] has no point of pos_x in its graph")
    values = widened(x)
    dtype = torch.promote_types(values.dtype, torch.promote_types(pos_x.dtype, pos_y.dtype))
    weight = edgewise(graph, _closeness, src=pos_x.detach().to(dtype), dst=pos_y.detach().to(dtype))
    share = weight / propagate(graph, fn.copy_edge, edge=weight)[graph.edge_index[1]]
    return propagate(graph, fn.src_mul_edge, src=values, edge=share.to(values.dtype)).to(x.dtype)


def _check(x: Tensor, pos_x: Tensor, pos_y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None) -> None:
    for name, value in (("x", x), ("pos_x", pos_x), ("pos_y", pos_y)):
        check_tensor(name, value)
        check_device(name, value, "x", x.device)
    if pos_x.dim() != 2 or pos_y.shape[1:] != pos_x.shape[1:]:
        shapes = f"pos_x has shape {list(pos_x.shape)} and pos_y {list(pos_y.shape)}"
        raise InputError(f"{shapes}; expected [N, D] and [M, D]")
    if not x.is_floating_point() or x.shape[:1] != pos_x.shape[:1]:
        raise InputError(f"x is {describe(x)}; expected floating point [{len(pos_x)}, F], to match pos_x")
    if (batch_x is None) != (batch_y is None):
        raise InputError("only one of batch_x and batch_y is given; give both or neither")
