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
    """One process's nodes and the edges into them, with their fields and the whole graph's globals.

    Layers take ``part.graph`` and a row for each of these nodes, and give what they would on the whole
    graph. Every rank must run the same layers in the same order. `load_part` makes one.

    Attributes:
        global_ids: The position of each node in the whole graph, ascending.
        halo_ids: The same for the other parts' nodes that have an edge into this one. In
            ``graph.edge_index`` they are numbered after this part's nodes.
        edge_ids: The position of each edge in the whole graph.
        rank: The number of this part.
        num_parts: The number of parts.
        total_nodes: The number of nodes in the whole graph.
        total_edges: The number of its edges.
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
        """A ``with`` block in which batch, graph and layer norm take their statistics over all parts."""
        boundary = self.graph._parent
        return _statistics.shared(boundary) if isinstance(boundary, Boundary) else contextlib.nullcontext()

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Part":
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
    """Read this process's part of what `partition` wrote. Under torchrun, call it on every rank.

    It joins torchrun's process group, unless there is one already. If any rank's files are missing,
    damaged or from another partition, or the ranks are not as many as the parts, every rank raises.

    Args:
        folder: It needs only the manifest and this rank's file.
        rank: Read this part without waiting for any other process, as to inspect it.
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
