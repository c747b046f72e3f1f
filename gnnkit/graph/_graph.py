"""`Graph`: an immutable snapshot of structure."""

from multiprocessing.context import get_spawning_popen
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import torch
from torch import Tensor

from gnnkit import ops
from gnnkit.base import (
    InputError,
    InputTypeError,
    check_choice,
    check_count,
    check_integers,
    describe,
    is_opaque,
    is_traced,
    may_synchronise,
)
from gnnkit.runtime import count, item_index
from gnnkit.structure import Edges, End, adopt, deferred, edges_of, snapshot

from ._parent import Parent

NodeCount = int | tuple[int, int]


class Graph:
    """The edges of a directed graph. It holds no features and cannot be changed.

    The constructor copies the node ids and checks their range. The sorted (CSR) layouts that kernels read are
    built on first use and stay with the graph, so build it once and reuse it.

    ```python
    graph = gk.Graph([[0, 1, 2], [1, 2, 1]], num_nodes=3)  # 0 -> 1, 1 -> 2, 2 -> 1
    assert graph.in_degree().tolist() == [0, 2, 1]
    ```

    Args:
        edge_index: `[2, E]` integers, as a tensor, an array or nested lists. Row 0 holds the sources and
            row 1 the destinations. Edge order, repeated edges and self-loops are all kept.
        num_nodes: The number of nodes. A pair `(sources, destinations)` makes the graph bipartite, even
            if the two numbers are equal.
    """

    _is_block = False
    _parent: Parent | None = None

    def __init__(self, edge_index: Tensor, num_nodes: NodeCount) -> None:
        edge_index = check_edge_index(as_tensor("edge_index", edge_index))
        sizes, self._is_bipartite = check_sizes(num_nodes)
        if not is_traced() and type(edge_index) is not Tensor and not edge_index.is_meta:
            plain = torch.empty(edge_index.shape, dtype=torch.int64, device=edge_index.device)
            plain.copy_(edge_index)
            edge_index = plain
        if is_traced() or is_opaque(edge_index):
            edges = deferred(edge_index.clone(), sizes)
        else:
            edges = snapshot(edge_index, sizes, may_synchronise(edge_index))
        self._end = End(edges, 1)

    @classmethod
    def from_csr(
        cls, indptr: Tensor, indices: Tensor, num_nodes: NodeCount, *, by: Literal["src", "dst"]
    ) -> "Graph":
        """Build a graph from compressed sparse rows (CSR).

        Args:
            indptr: Row r's neighbours are `indices[indptr[r]:indptr[r + 1]]`.
            indices: The neighbours of all rows, `[E]`. The edges keep this order.
            num_nodes: The number of nodes, or `(sources, destinations)`.
            by: `"src"` if each row is a source node, or `"dst"` if it is a destination, as in PyG's `adj_t`.
        """
        check_choice("by", by, ("src", "dst"))
        indptr = check_integers("indptr", as_tensor("indptr", indptr))
        indices = check_integers("indices", as_tensor("indices", indices))
        rows = check_sizes(num_nodes)[0][by == "dst"]
        if indptr.shape != (rows + 1,) or indices.dim() != 1:
            raise InputError(
                f"indptr has shape {list(indptr.shape)} and indices {list(indices.shape)}; with "
                f"{rows} {by} nodes as rows, expected [{rows + 1}] and [E]"
            )
        ends = [indices.long(), ops.ptr_to_index(indptr, indices.shape[0])]
        return cls(torch.stack(ends if by == "dst" else ends[::-1]), num_nodes)

    @property
    def num_src(self) -> int:
        """The number of source nodes."""
        return self._end.other.size

    @property
    def num_dst(self) -> int:
        """The number of destination nodes."""
        return self._end.size

    @property
    def num_nodes(self) -> int:
        """The number of nodes. A bipartite graph or a sampled block raises; use `num_src` or `num_dst`."""
        if self._is_bipartite or self._narrows:
            kind = "bipartite graph" if self._is_bipartite else "block"
            raise InputError(f"a {kind} has two node counts; use num_src or num_dst")
        return self._end.size

    @property
    def num_edges(self) -> int:
        """The number of edges, counting repeated edges and self-loops."""
        return self._end.length

    @property
    def is_bipartite(self) -> bool:
        """Whether the sources and the destinations are two separate sets of nodes."""
        return self._is_bipartite

    @property
    def is_block(self) -> bool:
        """Whether the destinations are the first `num_dst` sources, as in a sampled block or a partition."""
        return self._is_block

    @property
    def _is_sample(self) -> bool:
        return self._parent is not None and not self._parent.exchanges

    @property
    def _narrows(self) -> bool:
        """Whether a layer takes a row for each source and gives one for each destination."""
        return self._is_block and self._is_sample

    @property
    def _source_rows(self) -> int:
        """How many rows a caller gives for the sources. A part fetches those of its halo."""
        return self.num_src if self._parent is None or self._is_sample else self.num_dst

    @property
    def is_sorted(self) -> bool:
        """Whether the edges are in order of destination, so that kernels need no permutation."""
        return self._end.is_sorted

    @property
    def device(self) -> torch.device:
        """The device that holds the edges."""
        return self._end.edges.pairs.device

    @property
    def edge_index(self) -> Tensor:
        """The edges, as a new int64 `[2, E]` tensor on each access. Editing it does not change the graph."""
        edges = self._end.edges
        if not is_traced() and edges.checked and self._end.side == 1:
            return edges.pairs.to(torch.int64, memory_format=torch.contiguous_format, copy=True)
        return torch.cat([item_index(self._end.other), item_index(self._end)]).squeeze(2)

    def in_degree(self) -> Tensor:
        """Count the edges into each destination node: int64 `[num_dst]`."""
        return count(self._end).flatten()

    def out_degree(self) -> Tensor:
        """Count the edges out of each source node: int64 `[num_src]`."""
        return count(self._end.other).flatten()

    def reverse(self) -> "Graph":
        """Return the graph with every edge turned round, in the same order.

        The two graphs share their memory. The reverse of a block is bipartite.
        """
        return wrap(self._end.other, self._is_bipartite or self._is_block)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Graph":
        """Return the graph on another device, or this same graph if it is there already.

        Args:
            device: Where to put the edges.
            non_blocking: Do not wait for a copy to a GPU to finish. A copy to the CPU is always waited for.
        """
        old = self._end.edges
        with torch.inference_mode(False):
            pairs = moved(old.pairs, device, non_blocking)
        if pairs is old.pairs:
            return self
        checked = old.checked and not is_traced() and not pairs.is_meta
        edges = Edges(pairs, old.sizes, checked, old.is_sorted, old.num_loops)
        end = End(adopt(edges) if checked else edges, self._end.side)
        return wrap(end, self._is_bipartite, self._parent and self._parent.to(pairs.device), self._is_block)

    def _size(self) -> NodeCount:
        return (self.num_src, self.num_dst) if self._is_bipartite or self._is_block else self.num_dst

    if not TYPE_CHECKING:  # or a type checker would accept graph[0]

        def __getitem__(self, index: Any) -> NoReturn:
            raise InputTypeError(
                "a Graph cannot be indexed or unpacked; use graph.edge_index, which is the [2, E] tensor"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        kind = {"_is_bipartite": self._is_bipartite, "_is_block": self._is_block, "_parent": self._parent}
        pairs: Any = self.edge_index
        # A process being spawned inherits a tensor's shared memory, but this one is freed before it starts.
        if pairs.is_cpu and get_spawning_popen() is not None:
            pairs = pairs.numpy()
        return Graph, (pairs, self._size()), None if self._parent is None else kind

    def __repr__(self) -> str:
        notes = f"is_sorted={self.is_sorted}" + ", is_block=True" * self._is_block
        device = "" if self.device.type == "cpu" else f", device='{self.device}'"
        return f"Graph(num_nodes={self._size()}, num_edges={self.num_edges}, {notes}{device})"


def wrap(end: End, is_bipartite: bool, parent: Parent | None = None, is_block: bool = False) -> Graph:
    """The graph whose destinations are `end`. A block has a `parent`."""
    graph = object.__new__(Graph)
    graph._end, graph._is_bipartite = end, is_bipartite
    if parent is not None:
        graph._parent, graph._is_block = parent, is_block
    return graph


def derived(pairs: Tensor, sizes: tuple[int, int]) -> Graph:
    """A bipartite graph that a layer has worked out from checked ones. The host does not wait for a GPU."""
    if pairs.is_cpu or is_traced() or is_opaque(pairs):
        return Graph(pairs, sizes)
    return wrap(End(snapshot(pairs, sizes, synchronise=False), 1), True)


def as_tensor(name: str, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    import numpy

    try:
        array = numpy.array(value)
        return torch.from_numpy(array if array.size else array.astype("int64"))
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"{name} is {describe(value)} and is not an array of integers") from error


def moved(tensor: Tensor, device: torch.device | str | int, non_blocking: bool) -> Tensor:
    """A copy to the CPU is always waited for, or a kernel could follow indices that have not arrived."""
    device = torch.device(device)
    return tensor.to(device, non_blocking=non_blocking and device.type != "cpu")


def check_edge_index(edge_index: Any, name: str = "edge_index") -> Tensor:
    if isinstance(edge_index, list) and edge_index and isinstance(edge_index[0], Graph):
        raise InputTypeError(
            "expected one graph, but this is a list. Give each layer its own block, or run a model that was "
            "written for whole graphs on sample.subgraph()"
        )
    if not isinstance(edge_index, Tensor):
        wanted = "a Graph or an edge_index tensor" if name == "edge_index" else f"{name} to be a tensor"
        raise InputTypeError(f"expected {wanted}, but it is {describe(edge_index)}")
    if edge_index.layout is not torch.strided:
        raise InputTypeError(
            "a sparse matrix does not say which way its edges point; build a graph with "
            "Graph.from_csr(indptr, indices, num_nodes, by=...)"
        )
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        fix = f". Pass {name}.T" if edge_index.dim() == 2 and edge_index.shape[1] == 2 else ""
        raise InputError(f"{name} has shape {list(edge_index.shape)}; expected [2, E]{fix}")
    return check_integers(name, edge_index)


def check_sizes(size: Any) -> tuple[tuple[int, int], bool]:
    """The source and destination counts, and whether they were declared as two node sets."""
    if not isinstance(size, (tuple, list)):
        size = check_count("num_nodes", size)
        return (size, size), False
    if len(size) != 2:
        raise InputError(f"num_nodes is {size}; expected one count or (sources, destinations)")
    return (check_count("num_nodes", size[0]), check_count("num_nodes", size[1])), True


def as_graph(graph: Graph | Tensor, num_nodes: NodeCount | None) -> Graph:
    """`graph` itself, or the graph of a plain ``edge_index``, whose layouts are found again."""
    if isinstance(graph, Graph):
        if num_nodes is not None and check_sizes(num_nodes)[0] != (graph.num_src, graph.num_dst):
            raise InputError(
                f"the node count is given as {num_nodes}, but the graph is {graph}; leave it out"
            )
        return graph
    edge_index = check_edge_index(graph)
    if num_nodes is None:
        raise InputError("a plain edge_index does not say how many nodes there are; pass num_nodes")
    sizes, is_bipartite = check_sizes(num_nodes)
    return wrap(End(edges_of(edge_index, sizes), 1), is_bipartite)
