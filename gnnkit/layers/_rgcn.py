from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import InputError, check_integers
from gnnkit.graph import Graph, whole
from gnnkit.messages import edgewise, fn, propagate

from ._arguments import Width, both_widths, positive
from ._convolution import Convolution
from ._edge_data import check_ids, edge_types, edge_weights
from ._linear import autocast_dtype, compute_dtype, project
from ._parameters import LazyWeights, glorot_, materialise, weight_of, zeros_
from ._relations import Slots, slots_of
from ._samples import rescaled
from ._sparse import as_dense


class RGCNConv(Convolution, LazyWeights):
    """The relational convolution of Schlichtkrull et al. (2018), for one graph with typed edges.

    ```text
    out[i] = sum(mean(w[j, i] x[j] for j -> i of type r) W_r for each relation r) + x[i] W_root + b
    ```

    The layer groups the edges by relation and destination, and aggregates all groups in one kernel. It stores
    a row for each of the `N * num_relations` groups or, if under 40% of them have an edge, only for those.
    Under `torch.compile`, export and `torch.func` it always stores them all. Ids as `x` also take a row for
    each edge.

    The grouping is kept with the graph until the contents of `edge_type` change. On a GPU, editing that
    tensor in a way that torch does not record, as through `.data`, fails a device assertion.

    Args:
        in_channels: The input width, or a pair. If `x` holds ids, it is their number and cannot be inferred.
        num_relations: The number of edge types.
        num_bases: Make each `W_r` a learned mixture of this many shared matrices.
        num_blocks: Make each `W_r` block-diagonal, with this many blocks.
        aggr: The aggregation within one relation.
        is_sorted: Ignored. The edges may come in any order.

    Differences from PyG:
        - `forward` also takes `edge_weight`, and a subclass cannot override `message`.
    """

    _calls_message = False

    def __init__(
        self,
        in_channels: Width,
        out_channels: int,
        num_relations: int,
        num_bases: int | None = None,
        num_blocks: int | None = None,
        aggr: str = "mean",
        root_weight: bool = True,
        is_sorted: bool = False,
        bias: bool = True,
        *,
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(aggr, flow=flow)
        if num_bases is not None and num_blocks is not None:
            raise InputError(f"num_bases is {num_bases} and num_blocks is {num_blocks}; give at most one")
        self.in_channels, self.out_channels = in_channels, positive("out_channels", out_channels)
        self.num_relations, self.is_sorted = positive("num_relations", num_relations), is_sorted
        self.num_bases = None if num_bases is None else positive("num_bases", num_bases)
        self.num_blocks = None if num_blocks is None else positive("num_blocks", num_blocks)
        src_width, dst_width = both_widths(in_channels)
        self.weight = weight_of(*self._weight_shape(src_width))
        self.comp = None if num_bases is None else weight_of(num_relations, num_bases)
        self.root = weight_of(dst_width, out_channels) if root_weight else None
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        glorot_(self.weight, self.comp, self.root)
        zeros_(self.bias)

    def forward(
        self,
        x: Any,
        edge_index: Graph | Tensor,
        edge_type: Tensor | None = None,
        *,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """Map `x` to `[N, out_channels]`.

        Args:
            x: Features `[N, in_channels]`, integer ids `[N]` that stand for one-hot features, or a pair of
                those, whose `x_dst` may be None. None stands for the ids 0 to `in_channels - 1`.
            edge_type: The relation of each edge, `[E]` integers. It is required.
        """
        graph, x_src, x_dst = self._bind(self._as_features(x, edge_index), edge_index, None)
        self._check_flat(x_src, x_dst)
        types, scale = edge_types(graph, edge_type), edge_weights(self, graph, edge_weight)
        slots = slots_of(graph, types, self.num_relations)
        x_src = whole(graph).exchange(as_dense(x_src))  # the slots take a row for every source
        if x_src.is_floating_point():
            out = self._mapped(slots, x_src, scale)
        else:
            out = self._looked_up(slots, x_src, types, scale)
        if slots.owners is not None:
            out = propagate(slots.owners, fn.copy_src, src=out)
        out = rescaled(graph, out, self.aggr)
        if self.root is not None and x_dst is not None:
            out = out + self._own(self.root, x_dst).to(out.dtype)
        return out if self.bias is None else out + self.bias.to(out.dtype)

    def _mapped(self, slots: Slots, x: Tensor, scale: Tensor | None) -> Tensor:
        """Aggregate into the slots and apply `W_r`: a row for each owned slot, or else each node."""
        materialise(self.weight, *self._weight_shape(x.shape[1]))
        weight, blocks = self._matrices(), self.num_blocks or 1
        dtype = compute_dtype(x, weight.new_empty(0, blocks * weight.shape[2]))
        message, scale = (fn.copy_src, None) if scale is None else (fn.src_mul_edge, scale.to(dtype))
        h = propagate(slots.edges, message, src=x.to(dtype), edge=scale, reduce=self.aggr)
        weight = weight.to(dtype)
        if slots.owners is None:
            h = h.view(h.shape[0] // self.num_relations, *weight.shape[:3])
            return torch.einsum("nrbi,rbio->nbo", h, weight).flatten(1)
        by_relation = h.unflatten(1, (blocks, -1)).transpose(0, 1).split(slots.counts, 1)
        products = [rows.bmm(matrix) for rows, matrix in zip(by_relation, weight.unbind(), strict=True)]
        return torch.cat(products, 1).transpose(0, 1).flatten(1)

    def _looked_up(self, slots: Slots, ids: Tensor, edge_type: Tensor, scale: Tensor | None) -> Tensor:
        """`_mapped` for ids, where each edge's message is a row of its relation's matrix."""
        if self.num_blocks is not None:
            raise InputError("num_blocks needs floating-point features, but x holds ids or is None")
        ids = _checked_ids(ids, self.weight)
        table = self._matrices().flatten(0, 2)
        rows = edge_type.long() * self.weight.shape[1] + edgewise(slots.edges, fn.copy_src, src=ids)
        messages = table.index_select(0, rows).to(autocast_dtype(table) or table.dtype)
        messages = messages if scale is None else messages * scale.unsqueeze(1).to(messages.dtype)
        h = propagate(slots.edges, fn.copy_edge, edge=messages, reduce=self.aggr)
        if slots.owners is not None:
            return h
        return h.unflatten(0, (h.shape[0] // self.num_relations, self.num_relations)).sum(1, dtype=h.dtype)

    def _own(self, root: Tensor, x: Tensor) -> Tensor:
        if not x.is_floating_point():
            return root.index_select(0, _checked_ids(x, root))
        materialise(root, x.shape[1], self.out_channels)
        return project(x, root.T)

    def _matrices(self) -> Tensor:
        """Every `W_r`, as `[R, blocks, in / blocks, out / blocks]`."""
        if self.comp is not None:
            return torch.tensordot(self.comp, self.weight, 1).to(self.weight.dtype).unsqueeze(1)
        return self.weight if self.num_blocks else self.weight.unsqueeze(1)

    def _weight_shape(self, width: int) -> tuple[int, ...]:
        blocks = self.num_blocks
        if blocks is None:
            return self.num_bases or self.num_relations, width, self.out_channels
        if (width != -1 and width % blocks) or self.out_channels % blocks:
            raise InputError(
                f"in_channels is {width} and out_channels is {self.out_channels}; both must be multiples of "
                f"num_blocks, which is {blocks}"
            )
        return self.num_relations, blocks, width // blocks, self.out_channels // blocks

    def _as_features(self, x: Any, graph: Graph | Tensor) -> Any:
        if not isinstance(x, (tuple, list)):
            return self._as_rows(x, graph)
        return [None if side and end is None else self._as_rows(end, graph) for side, end in enumerate(x)]

    def _as_rows(self, x: Any, graph: Graph | Tensor) -> Any:
        """Ids as `[N, 1]`, so that they are checked against the graph as features are."""
        if x is None:
            x = whole(graph).node_ids(_id_count(self.weight) * (self.num_blocks or 1), self.weight.device)
        if not isinstance(x, Tensor) or x.is_floating_point():
            return x
        if x.dim() != 1:
            raise InputError(
                f"x is {x.dtype} of shape {list(x.shape)}; expected ids [N] or floating point [N, F]"
            )
        return check_integers("x", x).unsqueeze(1)


def _id_count(weight: Tensor) -> int:
    if nn.parameter.is_lazy(weight):
        raise InputError("in_channels is -1, but it cannot be inferred from ids; pass the number of ids")
    return weight.shape[-2]


def _checked_ids(rows: Tensor, weight: Tensor) -> Tensor:
    return check_ids("x", rows.flatten(), _id_count(weight), "ids (in_channels)")
