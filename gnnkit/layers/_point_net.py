from collections.abc import Callable
from typing import Any

from torch import Tensor

from gnnkit.base import InputError, check_tensor
from gnnkit.graph import Graph
from gnnkit.messages import check_rows, reading

from ._aggregation import Aggr, names_in
from ._convolution import MultiAggregating
from ._edge_data import joined
from ._loops import with_self_loops
from ._networks import check_first_map, check_module
from ._sparse import as_dense


class PointNetConv(MultiAggregating):
    """The set abstraction layer of PointNet++ (Qi et al., 2017).

    ```text
    out[i] = global_nn(max(local_nn([x[j], pos[j] - pos[i]]) for j -> i))
    ```

    ```python
    pos = torch.rand(100, 3)
    centres = pos[gk.transforms.fps(pos, ratio=0.25)]
    near = gk.transforms.radius_graph((pos, centres), 0.4)
    coarse = gk.layers.PointNetConv(torch.nn.Linear(3, 8))(None, (pos, centres), near)
    fine = gk.layers.knn_interpolate(coarse, centres, pos)  # [100, 8]
    ```

    Args:
        local_nn: A module that takes `F + D` features, or None.
        global_nn: A module for the aggregate, or None.
        add_self_loops: Leave each node with exactly one self-loop.
        aggr: Anything that `layers.MessagePassing` takes.

    Differences from PyG:
        - A bipartite graph gets no self-loops. PyG joins source `i` to destination `i`, so pass it
          `add_self_loops=False` to compare.
    """

    _input = "pos"

    def __init__(
        self,
        local_nn: Callable[[Tensor], Tensor] | None = None,
        global_nn: Callable[[Tensor], Tensor] | None = None,
        add_self_loops: bool = True,
        *,
        aggr: Aggr = "max",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(aggr, flow=flow)
        for name, network in (("local_nn", local_nn), ("global_nn", global_nn)):
            if network is not None:
                check_module(name, network)
        self.local_nn, self.global_nn, self.add_self_loops = local_nn, global_nn, add_self_loops

    @reading("local_nn")
    def message(self, src: tuple[Tensor | None, Tensor], dst: Tensor, edge: None) -> Tensor:
        z = joined(src[0], src[1] - dst)
        return z if self.local_nn is None else self.local_nn(z)

    def forward(
        self,
        x: Tensor | tuple[Tensor | None, Tensor | None] | None,
        pos: Tensor | tuple[Tensor, Tensor],
        edge_index: Graph | Tensor,
    ) -> Tensor:
        """Give a row for each destination.

        Args:
            x: Features `[N, F]`, or None. Of a pair, only the sources' are read.
            pos: Positions `[N, D]`, or a pair of them between two sets of points.
        """
        graph, pos_src, pos_dst = self._bind_both(pos, edge_index)
        x_src = self._sources(graph, x, pos_src, pos_dst)
        out = self._propagate(self._looped(graph), (x_src, pos_src), pos_dst)
        return out if self.global_nn is None else self.global_nn(out)

    def _sources(self, graph: Graph, x: Any, pos_src: Tensor, pos_dst: Tensor) -> Tensor | None:
        """The sources' features, once they and the positions are known to fit."""
        if pos_src.shape[1] != pos_dst.shape[1]:
            raise InputError(f"pos[0] has {pos_src.shape[1]} columns, but pos[1] has {pos_dst.shape[1]}")
        x = x[0] if isinstance(x, (tuple, list)) and len(x) == 2 else x
        if x is not None:
            x = as_dense(x) if isinstance(x, Tensor) else x
            check_tensor("x", x)
            check_rows("x", x, pos_src.shape[0], "source nodes", graph)
            if x.dim() != 2:
                raise InputError(f"x has shape {list(x.shape)}; PointNetConv takes [N, F] or None")
        width = pos_src.shape[1] + (0 if x is None else x.shape[1])
        check_first_map("local_nn", self.local_nn, pos_src, width, "the widths of x and pos together")
        return x

    def _looped(self, graph: Graph) -> Graph:
        if not self.add_self_loops or graph.is_bipartite:
            return graph
        if graph._is_sample and any(name in ("sum", "add") for name in names_in(self.aggr)):
            raise InputError(
                "a sum over a sample is scaled up, which would count an added loop several times; "
                "build this PointNetConv with add_self_loops=False"
            )
        return with_self_loops(graph)
