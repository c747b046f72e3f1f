"""`partition`: cut a graph into parts, and write them one at a time."""

from pathlib import Path
from typing import Any, Literal

import numpy
import torch
from torch import Tensor

from gnnkit.base import FilePath, InputError, InputTypeError, as_path, check_choice, check_count, describe
from gnnkit.graph import Batch, Data, take
from gnnkit.storage import GraphStore, write_partition

from ._owners import by_metis, by_ranges

_METHODS = {"metis": by_metis, "ranges": by_ranges}


def partition(
    data: Data | GraphStore, num_parts: int, folder: FilePath, *, method: Literal["metis", "ranges"] = "metis"
) -> None:
    """Cut a graph into parts and write them to a folder, for `distributed.load_part`.

    Run it once, in one process. Each part gets some of the nodes, all the edges into them, the fields of
    both, and the globals. The parts are balanced by their share of the nodes plus their share of the edges.
    Apply transforms and standardise features first, because those need the whole graph.

    The parts are built one at a time. Writing or loading one briefly takes two to three times its file's size
    in memory. An interrupted call leaves an old partition intact.

    Args:
        data: One graph with one node set. A store's fields are read one part at a time.
        num_parts: The number of processes that will train on it.
        folder: Where to write. A partition that is already there is replaced, and other files are kept.
        method: `"metis"` cuts few edges, so the processes exchange little. It needs `pip install ".[metis]"`
            and memory for several copies of the edges. On a tiny graph, or one with a very large hub, it may
            leave a part empty, and that rank is then idle. `"ranges"` gives each part consecutive nodes, at
            least one, and needs only a few numbers per node. It cuts few edges only if neighbours have nearby
            ids.

    Raises:
        FileError: The folder cannot be written, or its `partition.safetensors` is some other file.

    Examples:
        ```python
        gk.distributed.partition(gk.datasets.load("karate"), 2, "parts", method="ranges")
        part = gk.distributed.load_part("parts", rank=1)
        ```
    """
    check_choice("method", method, tuple(_METHODS))
    num_parts, path = check_count("num_parts", num_parts), as_path(folder, "folder")
    whole = Whole(data)
    if not 1 <= num_parts <= whole.num_nodes:
        raise InputError(f"num_parts is {num_parts}; expected from 1 to the {whole.num_nodes} nodes")
    whole.write(path, _METHODS[method](whole.ptr, whole.sources, num_parts), num_parts)


class Whole:
    """A `Data` or a store, as the incoming edges of each node in their given order."""

    def __init__(self, data: Data | GraphStore) -> None:
        if isinstance(data, GraphStore):
            data.verify()  # or damage would get a part's fresh checksum
            self.ptr, self.sources, self.edge_ids = data._layout()
        elif not isinstance(data, Data) or isinstance(data, Batch):
            raise InputTypeError(f"data is {describe(data)}; expected a GraphStore or the Data of one graph")
        elif data.graph.is_bipartite or data.graph._parent is not None or data.graph.device.type == "meta":
            raise InputError(f"data.graph is {data.graph}; expected a whole graph on one node set")
        else:
            end = data.graph.to("cpu")._end
            self.ptr, self.sources, self.edge_ids = end.csr().ptr[0].long(), end.neighbours(), end.csr().perm
        self.data, self.num_nodes = data, len(self.ptr) - 1

    def write(self, folder: Path, owners: Tensor, num_parts: int) -> None:
        """Give node i to the part ``owners[i]``."""
        parts = (self._part(owners, rank, num_parts) for rank in range(num_parts))
        write_partition(folder, self.num_nodes, len(self.sources), parts)

    def _part(self, owners: Tensor, rank: int, num_parts: int) -> dict[str, Any]:
        own = (owners == rank).nonzero().squeeze(1)
        starts = self.ptr[own]
        degrees = self.ptr[own + 1] - starts
        targets = torch.repeat_interleave(degrees)
        positions = (starts - degrees.cumsum(0) + degrees)[targets]
        positions += torch.arange(len(targets), device="cpu")
        sources = self.sources[positions].long()
        edge_ids = positions if self.edge_ids is None else self.edge_ids[positions].long()
        is_needed = torch.zeros_like(owners, dtype=torch.bool).index_fill_(0, sources, True)
        halo = is_needed.index_fill_(0, own, False).nonzero().squeeze(1)
        halo = halo[owners[halo].argsort(stable=True)]
        rows = torch.empty_like(owners)
        rows[torch.cat([own, halo])] = torch.arange(len(own) + len(halo), device="cpu")
        return {
            "rank": rank,
            "global_ids": own,
            "halo_ids": halo,
            "halo_counts": owners[halo].bincount(minlength=num_parts).tolist(),
            "edge_index": torch.stack([rows[sources], targets]),
            "edge_ids": edge_ids,
            "node_ids": _labels(self.data.node_ids, own),
            "nodes": {name: take(value, own) for name, value in self.data.nodes.items()},
            "edges": {name: take(value, edge_ids) for name, value in self.data.edges.items()},
            "globals": dict(self.data.globals),
        }


def _labels(ids: Any, rows: Tensor) -> Any:
    if isinstance(ids, range):
        return ids.start + ids.step * rows.numpy()
    if isinstance(ids, numpy.ndarray):
        return ids[rows.numpy()]
    return take(ids if isinstance(ids, (Tensor, list, tuple)) else list(ids), rows)
