"""`Part` and `load_part`: one process's share of a partitioned graph."""

import contextlib
from pathlib import Path
from typing import Any, NoReturn, cast

import torch
from torch import Tensor

from gnnkit import storage
from gnnkit.base import FilePath, InputError, InputTypeError, as_path, check_count
from gnnkit.graph import Data, Fields, Graph, on_device

from . import _group, _statistics
from ._boundary import Boundary, Routes, report

_IDS = ("global_ids", "halo_ids", "edge_ids")


class PartGraph(Graph):
    """The edges into a part's nodes. Its sources are those nodes, and then the halo."""

    _parent: Boundary

    def __init__(self, graph: Graph, boundary: Boundary) -> None:
        self._end, self._is_bipartite, self._is_block, self._parent = graph._end, False, True, boundary

    def out_degree(self) -> Tensor:
        """The number of edges out of each of this part's nodes, in the whole graph."""
        self._parent.routes.connect()
        return self._parent.routes.out_degree.to(self.device, copy=True)

    def reverse(self) -> NoReturn:
        raise InputError(
            "a part holds its nodes' incoming edges but not their outgoing ones, so it cannot be reversed. "
            "Reverse the whole graph before partitioning it"
        )

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Graph:
        moved: Any = super().to(device, non_blocking)
        return self if moved is self else PartGraph(moved, moved._parent)

    def __deepcopy__(self, memo: Any) -> Graph:
        return self

    def __reduce__(self) -> NoReturn:
        raise InputTypeError("a part belongs to its process and cannot be pickled; call load_part in each")


class Part(Data):
    """One process's share of a partitioned graph: a `gk.Data` with its nodes and all the edges into them.

    `distributed.load_part` makes one. Give layers `part.graph` and a row for each of the part's nodes. They
    fetch the rows of neighbours in other parts (the *halo*), and give the outputs and gradients of the whole
    graph, up to rounding. This holds for gnnkit's node models and convolutions, for second derivatives, and
    for your own layers if they reach their neighbours through `gk.propagate`, `gk.edgewise` or `gk.attend`.
    `PNAConv.get_degree_histogram([part])` covers the whole graph. `torch.compile` works, with a graph break
    at each transfer.

    Every rank must run the same layers in the same order, forward and backward, even if it has no labelled
    node. The ranks compare the number, dtype, width and `requires_grad` of each transfer, and all raise if
    those differ. If a rank skips ahead to some other collective, the others wait until the group times out.

    Plain torch code that mixes nodes, such as `x.mean(0)`, **silently covers only this part**. These raise an
    error:

    - pooling, `layers.to_dense_batch`, a norm that is given `batch`, `layers.GPSConv`,
      `layers.DynamicEdgeConv`, `layers.knn_interpolate` and `part.edge_index`;
    - `graph.reverse()` and `flow="target_to_source"`: partition the reversed graph instead;
    - `layers.RGCNConv` with `x=None`: pass `part.global_ids` instead;
    - features that are sparse on only some ranks;
    - `torch.func`, forward-mode derivatives and export;
    - changing the edges, and converting, saving or pickling a part.

    Attributes:
        graph: The edges, sorted by destination. Its `edge_index`, like the edges returned with attention
            weights, numbers the part's nodes first and then the halo, so
            `torch.cat([global_ids, halo_ids])[graph.edge_index]` gives ids in the whole graph. `num_nodes`
            counts the part's own nodes, and `in_degree()` and `out_degree()` give their degrees in the whole
            graph. A partition into one part has an ordinary graph.
        global_ids: The position of each of the part's nodes in the whole graph, in ascending order.
        halo_ids: The positions of the other parts' nodes that have an edge into this part.
        edge_ids: The position of each edge in the whole graph.
        rank: The number of this part, from 0.
        num_parts: The number of parts.
        total_nodes: The number of nodes in the whole graph.
        total_edges: The number of edges in the whole graph.

    Examples:
        In a loop of your own, the whole graph's loss is the sum of the ranks' losses.
        `DistributedDataParallel` averages gradients, so multiply by the number of parts:

        ```py
        part = gk.distributed.load_part("parts")
        model = torch.nn.parallel.DistributedDataParallel(gk.models.GCN(part.num_features, 16, 2, 2))
        torch.manual_seed(part.rank)  # different dropout masks on each rank
        torch.distributed.all_reduce(labelled := part.train_mask.sum())
        with part.shared_statistics():
            out = model(part.x, part.graph)[part.train_mask]
            loss = torch.nn.functional.cross_entropy(out, part.y[part.train_mask], reduction="sum")
            (loss / labelled * part.num_parts).backward()
        ```
    """

    global_ids: Tensor
    halo_ids: Tensor
    edge_ids: Tensor
    rank: int
    num_parts: int
    total_nodes: int
    total_edges: int
    _digest: str

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise InputError(
            "only load_part makes a Part; build or transform the whole graph's Data, and then partition it"
        )

    def shared_statistics(self) -> contextlib.AbstractContextManager[None]:
        """Return a context manager in which norms take their statistics over all parts.

        It applies to batch norm (torch's too), `layers.GraphNorm` and `norm="layer_norm"`, which otherwise
        raise an error on a part. `training.fit` enters it for you. Norms and pooling are not given the graph,
        so they recognise a part by its number of rows: that of its nodes or, for a norm, of its edges. To
        find torch's batch norm, a process has two global module hooks for as long as it holds a part.
        """
        boundary = self.graph._parent
        return _statistics.shared(boundary) if isinstance(boundary, Boundary) else contextlib.nullcontext()

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Part":
        """Return the part on `device`. For a GPU, call `torch.cuda.set_device` first.

        `non_blocking` is as in `torch.Tensor.to`.
        """
        ids = {name: on_device(self.__dict__[name], device, non_blocking) for name in _IDS}
        part = _assemble({**self.__dict__, **ids}, self.graph, self.nodes, self.edges, self.globals)
        return cast(Part, Data.to(part, device, non_blocking))

    def _with(self, graph: Graph, nodes: Any, edges: Any, globals: Any) -> "Part":
        if self.num_parts > 1 and not isinstance(graph, PartGraph):
            _refuse("a change of the edges")
        return _assemble(self.__dict__, graph, nodes, edges, globals)

    def to_scipy(self, weight: str | None = "weight") -> NoReturn:
        _refuse("to_scipy")

    def to_networkx(self, *, directed: bool = True) -> NoReturn:
        _refuse("to_networkx")

    def to_pyg(self) -> NoReturn:
        _refuse("to_pyg")

    def __repr__(self) -> str:
        return f"Part({self.rank} of {self.num_parts}, {super().__repr__().removeprefix('Data(')}"


def _refuse(what: str) -> NoReturn:
    raise InputError(f"{what} needs the whole graph, but this is a Part; use it before distributed.partition")


def _assemble(facts: dict[str, Any], graph: Graph, nodes: Any, edges: Any, globals: Any) -> Part:
    part = object.__new__(Part)
    part.__dict__.update(
        facts,
        graph=graph,
        nodes=Fields("nodes", graph.num_dst, nodes),
        edges=Fields("edges", graph.num_edges, edges),
        globals=Fields("globals", None, globals),
    )
    return part


def load_part(folder: FilePath, rank: int | None = None) -> Part:
    """Load this process's part of what `distributed.partition` wrote.

    Under torchrun, call it on every rank. It starts the process group if there is none yet. If it fails on
    one rank, every rank raises an error that names the cause.

    Args:
        folder: The partition. Only `partition.safetensors` and this rank's own file need to be in it.
        rank: Load this part without waiting for any other process, to inspect it.

    Raises:
        FileError: A file is missing, damaged or from another partition.
        InputError: The number of processes is not the number of parts.
    """
    if rank is not None:
        return _read(as_path(folder, "folder"), check_count("rank", rank), None)
    group = _group.join()
    if group.size == 1:
        return _read(as_path(folder, "folder"), 0, 1)
    try:
        part = _read(as_path(folder, "folder"), group.rank, group.size)
    except Exception as error:
        report(error)
        raise
    if isinstance(part.graph, PartGraph):
        part.graph._parent.routes.connect()
    return part


def _read(folder: Path, rank: int, processes: int | None) -> Part:
    manifest = storage.read_manifest(folder)
    count = len(manifest.digests)
    if processes not in (None, count):
        running = "1 process is" if processes == 1 else f"{processes} processes are"
        raise InputError(
            f"{folder} has {count} part{'s' * (count > 1)}, but {running} running; start one for each part "
            "with torchrun, or partition the graph again"
        )
    if rank >= count:
        raise InputError(f"rank is {rank}, but the parts in {folder} are numbered 0 to {count - 1}")
    with torch.inference_mode(False):
        piece = storage.read_piece(folder, manifest, rank)
        with storage.checking(storage.part_path(folder, rank, manifest.digests[rank])):
            return _part_of(piece)


def _part_of(piece: storage.Piece) -> Part:
    own, facts = len(piece.global_ids), piece.place._asdict()
    if len(piece.node_ids) != own:
        raise ValueError(f"node_ids has {len(piece.node_ids)} entries for {own} nodes")
    if piece.place.num_parts == 1:
        graph = Graph(piece.edge_index, own)
    else:
        graph = Graph(piece.edge_index, (own + len(piece.halo_ids), own))
        graph = PartGraph(graph, Boundary(Routes(piece), graph.device))
    facts["_digest"] = facts.pop("digest")
    facts.update({name: getattr(piece, name) for name in (*_IDS, "node_ids")})
    return _assemble(facts, graph, piece.nodes, piece.edges, {**piece.globals})
