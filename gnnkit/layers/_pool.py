"""Reduce the nodes of each graph in a batch to one row."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from gnnkit import ops
from gnnkit.base import (
    InputError,
    InputIndexError,
    InputTypeError,
    check_integers,
    check_tensor,
    widened,
)
from gnnkit.messages import graphs_of
from gnnkit.ops import Problem
from gnnkit.runtime import reduce, softmax

from ._guard import Guarded
from ._networks import check_module, is_mlp
from ._parameters import reset


def check_nodes(x: Tensor) -> None:
    check_tensor("x", x)
    if x.dim() == 0:
        raise InputError("x has no axes; expected one row for each node")


def pool_nodes(x: Tensor, batch: Tensor | None, size: int | None, how: str) -> Tensor:
    if not isinstance(x, Tensor) and has_torch_function((x,)):  # as inside models.to_hetero
        return handle_torch_function(pool_nodes, (x,), x, batch, size, how)
    check_nodes(x)
    if not x.is_floating_point() and (how == "mean" or x.is_complex() or x.dtype is torch.bool):
        raise InputTypeError(f"x has dtype {x.dtype}, which {how} pooling does not take. Pass x.float()")
    axis = max(x.dim() - 2, 0)
    rows = Problem(x, axis, None, None)
    out = rows.shaped(reduce(graphs_of(x, axis, batch, size, "size"), rows.src, how))
    return out.squeeze(axis) if batch is None and axis else out


def global_add_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """Sum the nodes of each graph.

    A graph with no nodes gives a row of 0. The result has the dtype of `x`, which may be an integer type.
    float16 and bfloat16 are added up in float32. A sorted `batch` is the fastest.

    ```python
    x, batch = torch.tensor([[1.0], [10.0], [3.0]]), torch.tensor([0, 1, 0])
    assert gk.layers.global_add_pool(x, batch).tolist() == [[4], [10]]
    ```

    Args:
        x: Node features `[..., N, F]` or `[N]`.

    Returns:
        `[..., size, F]` or `[size]`. If `batch` is None and `x` has more than two axes, that of the graphs is
        dropped.
    """
    return pool_nodes(x, batch, size, "sum")


def global_mean_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """Average the nodes of each graph. It is like `layers.global_add_pool`, but takes no integers."""
    return pool_nodes(x, batch, size, "mean")


def global_max_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """Take the greatest value of each feature in each graph. It is like `layers.global_add_pool`.

    NaN propagates. The first node wins a tie and gets the whole gradient, which PyG shares between the nodes.
    """
    return pool_nodes(x, batch, size, "max")


class AttentionalAggregation(Guarded):
    """The attention pooling of Li et al. (2016).

    ```text
    out[g] = sum(softmax(gate_nn(x))[i] * nn(x)[i] for each node i of graph g)
    ```

    The softmax runs within each graph. A graph with no nodes gives a row of 0.

    Args:
        gate_nn: A module that gives the scores: `[N, 1]`, or `[N, F]` to weigh each feature separately.
        nn: A module that gives the values `[N, F]`. By default they are `x` itself.
    """

    def __init__(
        self, gate_nn: Callable[[Tensor], Tensor], nn: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        super().__init__()
        check_module("gate_nn", gate_nn)
        if nn is not None:
            check_module("nn", nn)
        # A `models.MLP` is given `index`, for its norms, and PyG keeps its weights under other keys.
        self.gate_nn, self.gate_mlp = _split_by_kind(gate_nn)
        self.nn, self.mlp = _split_by_kind(nn)

    def reset_parameters(self) -> None:
        """Initialise the weights of `gate_nn` and `nn` again."""
        reset(self)

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        """Pool `x` to `[graphs, F]`.

        Args:
            index: The graph of each node, like `batch`.
            ptr: Where each graph's nodes start, `[graphs + 1]`. Beside `index`, it only counts the graphs.
            dim: The axis of the nodes.
        """
        check_nodes(x)
        if not -x.dim() <= dim < x.dim():
            raise InputIndexError(f"dim is {dim}, but x has shape {list(x.shape)}; pass the nodes' axis")
        axis = dim % x.dim()
        if ptr is not None:
            dim_size = _count_ranges(ptr, dim_size)
            index = ops.ptr_to_index(ptr, x.shape[axis]) if index is None else index
        graphs = graphs_of(x, axis, index, dim_size, "dim_size", "index")
        scores = self.gate_nn(x) if self.gate_mlp is None else self.gate_mlp(x, index, graphs.size)
        if self.mlp is not None:
            x = self.mlp(x, index, graphs.size)
        elif self.nn is not None:
            x = self.nn(x)
        _check_scores(scores, x, axis, graphs.length)
        gates = Problem(widened(scores), axis, None, None)
        weights = gates.shaped(softmax(graphs, gates.src, "softmax", 0.0))
        terms = Problem(weights * widened(x), axis, None, None)
        return terms.shaped(reduce(graphs, terms.src, "sum")).to(x.dtype)


def _split_by_kind(module: Any) -> tuple[Any, Any]:
    return (None, module) if is_mlp(module) else (module, None)


def _count_ranges(ptr: Tensor, dim_size: int | None) -> int:
    check_integers("ptr", ptr)
    if ptr.dim() != 1 or ptr.shape[0] == 0:
        raise InputError(f"ptr has shape {list(ptr.shape)}; expected [graphs + 1]")
    if dim_size is not None and dim_size != ptr.shape[0] - 1:
        raise InputError(f"dim_size is {dim_size}, but ptr bounds {ptr.shape[0] - 1} graphs; leave it out")
    return ptr.shape[0] - 1


def _check_scores(scores: Tensor, values: Tensor, axis: int, nodes: int) -> None:
    if not (scores.is_floating_point() and values.is_floating_point()):
        raise InputTypeError(
            f"the scores are {scores.dtype} and the values {values.dtype}; both must be floating point"
        )
    fits = scores.dim() == values.dim() > axis and scores.shape[axis] == values.shape[axis] == nodes
    if not fits or any(a != b and a != 1 and b != 1 for a, b in zip(scores.shape, values.shape, strict=True)):
        raise InputError(
            f"gate_nn gives shape {list(scores.shape)} for values of shape {list(values.shape)}; "
            f"expected the same axes, with {nodes} nodes and either one score or one for each feature"
        )
