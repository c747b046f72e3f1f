from numbers import Real

import torch
from torch import Tensor, nn

from gnnkit.base import InputError, check_choice, check_integers, describe
from gnnkit.graph import Graph, whole, wrap
from gnnkit.messages import check_rows, edgewise, fn, propagate

from ._arguments import positive
from ._convolution import Convolution
from ._edge_data import check_ids, edge_weights
from ._formulas import zero_where
from ._linear import linear, plus_map
from ._normalise import check_degree, inverse_root, kept
from ._parameters import reset, zeros_
from ._sparse import as_dense


class ChebConv(Convolution):
    """The Chebyshev spectral convolution of Defferrard et al. (2016).

    ```text
    out = sum(T_k W_k for k < K) + b
    T_0 = x,  T_1 = S x,  T_k = 2 S T_(k-1) - T_(k-2),  S = 2 L / lambda_max - I
    ```

    The Laplacian `L` leaves out self-loops and uses out-degrees. The layer does not run on a sample.

    Args:
        K: The number of terms, which reach `K - 1` hops.
        normalization: "sym" for `L = I - D^-1/2 A D^-1/2`, "rw" for `I - D^-1 A`, or None for `D - A`.
        aggr: Must be "sum" (or "add").

    Differences from PyG:
        - With `normalization=None`, a graph with no edges has `S = -I`. PyG gives NaN.
        - A number as `lambda_max` must be positive, and with "sym" a negative degree is an error.
    """

    message = staticmethod(fn.src_mul_edge)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int,
        normalization: str | None = "sym",
        bias: bool = True,
        *,
        aggr: str = "sum",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(aggr, flow=flow)
        check_choice("aggr", aggr, ("sum", "add"))
        if normalization not in ("sym", "rw", None):
            raise InputError(f"normalization is {normalization!r}; expected 'sym', 'rw' or None")
        self.in_channels, self.out_channels, self.normalization = in_channels, out_channels, normalization
        self.lins = nn.ModuleList(
            linear(in_channels, out_channels, bias=False, glorot=True) for _ in range(positive("K", K))
        )
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None

    def reset_parameters(self) -> None:
        reset(self)
        zeros_(self.bias)

    def forward(
        self,
        x: Tensor,
        edge_index: Graph | Tensor,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        lambda_max: float | Tensor | None = None,
    ) -> Tensor:
        """Map `x [..., N, in_channels]` to `[..., N, out_channels]`.

        Args:
            lambda_max: The largest eigenvalue of `L`: one number, or one for each graph of `batch`. By
                default it is twice the largest entry of `L`.
        """
        if isinstance(edge_index, Graph) and edge_index._is_sample:
            raise InputError("ChebConv needs the Laplacian of the whole graph, which a sample does not hold")
        graph, x = self._bind_one(x, edge_index)
        out, x = self.lins[0](x), as_dense(x)
        weight = edge_weights(self, graph, edge_weight)
        diagonal, weight = self._scaled(self._as_given(graph), weight, batch, lambda_max, x.dtype)
        older, old = None, x
        for lin in list(self.lins)[1:]:
            new = self._aggregate(graph, old, weight)
            new = new if diagonal is None else torch.addcmul(new, diagonal, old)
            older, old = old, new if older is None else 2 * new - older
            out = plus_map(out, lin, old)
        return out if self.bias is None else out + self.bias.to(out.dtype)

    def _scaled(
        self,
        graph: Graph,
        weight: Tensor | None,
        batch: Tensor | None,
        lambda_max: float | Tensor | None,
        dtype: torch.dtype,
    ) -> tuple[Tensor | None, Tensor]:
        """S as its diagonal `[N, 1]`, or None if that is 0, and its value on each edge."""
        precise = torch.promote_types(dtype, torch.float32)
        if batch is not None:
            batch = check_integers("batch", batch)
            check_rows("batch", batch, graph.num_dst, "nodes", graph)
        if weight is None and lambda_max is None and self.normalization:  # lambda_max is then 2
            key = ("chebyshev", self.normalization, dtype)
            return None, kept(graph, key, lambda: self._laplacian(graph, None, precise)[1].to(dtype))
        diagonal, entries = self._laplacian(graph, weight, precise)
        if lambda_max is None:
            largest = 2 * whole(graph).max(torch.cat([diagonal, entries, diagonal.new_zeros(1)]))
        else:
            largest = _for_each_node(lambda_max, batch, diagonal)
        scale = (2 * _reciprocal(largest)).expand(graph.num_dst)
        entries = entries * edgewise(graph, fn.copy_src, src=scale)
        return (scale * diagonal - 1).to(dtype).unsqueeze(1), entries.to(dtype)

    def _laplacian(self, graph: Graph, weight: Tensor | None, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """L as its diagonal `[N]` and its value on each edge, which is 0 on a loop."""
        src, dst = graph.edge_index
        entries = (src != dst).to(dtype) if weight is None else weight.to(dtype).masked_fill(src == dst, 0)
        ones = entries.new_ones(graph.num_dst)
        degree = whole(graph).collect(propagate(wrap(graph._end.other, True), fn.copy_edge, edge=entries))
        if self.normalization == "sym":
            scale = inverse_root(check_degree(degree)).unsqueeze(1)
            return ones, -edgewise(graph, fn.src_dot_dst, src=scale, dst=scale) * entries
        if self.normalization == "rw":
            return ones, -entries * edgewise(graph, fn.copy_src, src=_reciprocal(degree))
        return degree, -entries


def _reciprocal(values: Tensor) -> Tensor:
    return zero_where(values == 0, torch.reciprocal, values)


def _for_each_node(lambda_max: float | Tensor, batch: Tensor | None, like: Tensor) -> Tensor:
    if not isinstance(lambda_max, Tensor) and not (isinstance(lambda_max, list) or lambda_max > 0):
        raise InputError(f"lambda_max is {lambda_max}; it must be positive")
    if isinstance(lambda_max, Real):  # filled on the device, since a copy from the host waits for it
        return like.new_full((1,), float(lambda_max))
    values = torch.as_tensor(lambda_max, dtype=like.dtype, device=like.device).flatten()
    if values.shape[0] == 1:
        return values
    if batch is None:
        raise InputError(f"lambda_max is {describe(lambda_max)}; pass one number, or batch as well")
    return values.index_select(0, check_ids("batch", batch, values.shape[0], "values in lambda_max"))
