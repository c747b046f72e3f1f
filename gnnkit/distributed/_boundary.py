"""`Boundary`: which rows a part sends to each other rank, and which it gets back."""

import weakref

import torch
import torch.distributed as dist
from torch import Tensor

from gnnkit.base import FileError, InputError, never_compiled
from gnnkit.graph import Graph
from gnnkit.messages import Ranks, edgewise, fn, propagate
from gnnkit.storage import Piece, Place

from . import _statistics
from ._swap import Channel, out_of_step, texts

_LOADED = "loading a part"


def is_joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def report(error: Exception) -> None:
    """Tell the ranks that wait in `_meet` why this one will not come."""
    texts(f"{_LOADED}|{'FileError' if isinstance(error, OSError) else 'InputError'}|{error}")


def _meet(place: Place) -> None:
    """Raise on every rank, unless each has its own part of one partition."""
    steps = texts(f"{_LOADED}|{place.digest}|{place.rank} of {place.num_parts}")
    reports = [step.split("|", 2)[1:] for step in steps]
    for rank, step in enumerate(steps):
        if step.startswith(_LOADED) != steps[0].startswith(_LOADED):
            raise out_of_step([step.partition("|")[0] for step in steps], rank)
    for rank, (kind, cause) in enumerate(reports):
        if kind in ("FileError", "InputError"):
            error = FileError if kind == "FileError" else InputError
            raise error(f"rank {rank} could not load its part: {cause}")
    for rank, (digest, which) in enumerate(reports):
        if digest != reports[0][0]:
            raise FileError(
                f"ranks 0 and {rank} have parts of different partitions ({reports[0][0][:8]} and "
                f"{digest[:8]}); copy the files of one partition to every machine"
            )
        if which != f"{rank} of {len(steps)}":
            raise InputError(
                f"rank {rank} of {len(steps)} processes has part {which}; run one process for each part, "
                "and leave out load_part's rank"
            )


class Routes:
    """What the copies of a part on all devices share. `connect` learns from the others what to send them."""

    def __init__(self, piece: Piece) -> None:
        self.sizes = own, _ = len(piece.global_ids), len(piece.edge_ids)
        self.out_degree = piece.edge_index[0].bincount(minlength=own + len(piece.halo_ids))
        self.channel, self.received = Channel(piece.place.digest[:8]), piece.halo_counts
        self.place, self._own, self._halo = piece.place, piece.global_ids.clone(), piece.halo_ids.clone()
        self.sent: list[int] = []
        if is_joined():
            self._hold()

    def _hold(self) -> None:
        if not hasattr(self, "_release"):
            _statistics.hold(self.sizes)
            self._release = weakref.finalize(self, _statistics.release, self.sizes)

    def connect(self) -> None:
        if not is_joined():
            raise InputError(
                f"this is part {self.place.rank} of {self.place.num_parts}, which needs the others too. "
                f"Start {self.place.num_parts} processes with torchrun, and call load_part(folder) in each"
            )
        if not self.sent:
            _meet(self.place)
            self._hold()
            with torch.inference_mode(False):
                self._learn()

    def _learn(self) -> None:
        ones, size, swap = [1] * self.place.num_parts, len(self._own), self.channel.swap
        sent = swap("halo sizes", torch.tensor(self.received, device="cpu"), ones, ones).tolist()
        wanted = swap("halo ids", self._halo, self.received, sent)
        rows = torch.searchsorted(self._own, wanted)
        is_here = bool((rows < size).all()) and torch.equal(self._own[rows], wanted)
        if "False" in texts(str(is_here)):
            raise FileError("the parts disagree on who owns a node; write the partition again")
        afar = swap("out-degrees", self.out_degree[size:], self.received, sent)
        self.out_degree = self.out_degree[:size].index_add(0, rows, afar)
        self.outbox = Graph(torch.stack([rows, torch.arange(len(rows), device="cpu")]), (size, len(rows)))
        self.sent = sent


class Boundary(Ranks):
    def __init__(self, routes: Routes, device: torch.device) -> None:
        self.routes, self._device = routes, device
        self._outbox: Graph | None = None

    def _connected(self) -> Graph:
        """The graph from this part's nodes to the rows that it sends."""
        if self._outbox is None:
            self.routes.connect()
            self._outbox = self.routes.outbox.to(self._device)
        return self._outbox

    @never_compiled
    def exchange(self, rows: Tensor) -> Tensor:
        if rows.dim() == 1:  # cat gives an empty 1-D tensor no gradient, so its rank would skip a transfer
            return self.exchange(rows.unsqueeze(1)).squeeze(1)
        leaving, routes = edgewise(self._connected(), fn.copy_src, src=rows), self.routes
        return torch.cat([rows, routes.channel.swap("an exchange", leaving, routes.sent, routes.received)])

    @never_compiled
    def collect(self, rows: Tensor) -> Tensor:
        if rows.dim() == 1:
            return self.collect(rows.unsqueeze(1)).squeeze(1)
        outbox, routes = self._connected(), self.routes
        own, halo = rows.split([outbox.num_src, sum(routes.received)])
        arrived = routes.channel.swap("a sum onto the sources", halo, routes.received, routes.sent)
        return own + propagate(outbox.reverse(), fn.copy_edge, edge=arrived)

    @never_compiled
    def gathered(self, value: Tensor) -> Tensor:
        self.routes.connect()
        ones = [1] * len(self.routes.sent)
        return self.routes.channel.swap("a statistic", value.expand(len(ones), *value.shape), ones, ones)

    def to(self, device: torch.device) -> "Boundary":
        return Boundary(self.routes, device)
