"""What both samplers need to build blocks, and to hide a mini-batch's own links from them."""

from collections.abc import Callable

import numpy
import torch
from torch import Tensor

from gnnkit.graph import Graph, wrap
from gnnkit.kernels import Csr, Excluded, Rows
from gnnkit.structure import Edges, End, adopt

from ._parent import SampledParent


def block(
    pairs: Tensor, ptr: Tensor, loops: int | None, parent: SampledParent, is_bipartite: bool = False
) -> Graph:
    """A graph of sampled edges. They are already in range and sorted by destination, as `ptr` says."""
    with torch.inference_mode(False):
        sources, destinations = pairs.unbind()
    edges = Edges(pairs, (parent.size, ptr.shape[1] - 1), True, (False, True), loops)
    edges.remember(1, destinations, Csr(ptr, None), sources)
    return wrap(End(adopt(edges), 1), is_bipartite, parent, not is_bipartite)


def by_destination(ids: numpy.ndarray, numbers: numpy.ndarray, num_src: int) -> tuple[Tensor, Tensor, Tensor]:
    """Distinct, ascending `numbered` pairs, as `find_edges` and `count_edges` take them.

    `ids` ascend too, and include the destination of every pair.
    """
    destinations, sources = numpy.divmod(numbers, max(num_src, 1))
    ptr = numpy.append(destinations.searchsorted(ids), len(numbers))
    return torch.from_numpy(ids), torch.from_numpy(ptr), torch.from_numpy(sources)


def degrees_without(
    excluded: Excluded | None,
    rows: Rows,
    ids: Tensor,
    field: str | None,
    degrees: Callable[[str | None], Tensor],
    values_at: Callable[[str, Tensor], Tensor],
) -> Tensor:
    """The table `degrees(field)` of the nodes `ids`, less their excluded edges. None counts the edges."""
    table = degrees(field)
    if excluded is None:
        return table
    owners = torch.repeat_interleave(excluded.ptr.diff())
    places = owners, (rows.sources[excluded.positions] == ids[owners]).long()  # loops have their own column
    counts = (table if field is None else degrees(None)).index_put_(places, -table.new_ones(()), True)
    if field is None:
        return counts
    table.index_put_(places, -values_at(field, excluded.positions), accumulate=True)
    return table.masked_fill_(counts == 0, 0)  # where no edge remains, rounding must not leave a degree
