"""What `Batch` and `HeteroBatch` share: checking the graphs that they join, and finding them again."""

from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, InputIndexError, InputTypeError, describe

from ._data import Data, Fields
from ._given import converted
from ._graph import Graph
from ._hetero import HeteroData

_GRAPHS = (Data, Graph, HeteroData)


def listed(graphs: Any) -> Any:
    """Any iterable of graphs as a list or a batch, with PyG's converted. One graph stays one graph."""
    graphs = converted(graphs)
    return graphs if isinstance(graphs, _GRAPHS) else converted(list(graphs))


def parts_of(graphs: Any, kind: Any, batch: Any) -> list[Any]:
    """The graphs to join, each a `kind` and not yet a `batch`."""
    graphs = listed(graphs)
    if isinstance(graphs, _GRAPHS) and not isinstance(graphs, batch):
        raise InputTypeError("graphs is one graph; pass a list of them")
    parts = [Data(part) if kind is Data and isinstance(part, Graph) else part for part in graphs]
    if not parts:
        raise InputError("graphs is empty; a batch needs at least one graph")
    for position, part in enumerate(parts):
        if not isinstance(part, kind) or isinstance(part, batch):
            expected = "a Data or a Graph" if kind is Data else "a HeteroData"
            fix = "; pass [*first, *second] to join batches" if isinstance(part, kind) else ""
            raise InputTypeError(f"graph {position} is {describe(part)}; expected {expected}{fix}")
        if any(g._parent is not None for g in ([part.graph] if kind is Data else part.graphs.values())):
            raise InputError(
                f"graph {position} is a sample or a partition of a larger graph, which cannot be batched; "
                "build a new Graph from its edge_index"
            )
    return parts


def columns_of(
    parts: Sequence[Fields | None], level: str, sizes: numpy.ndarray | None, blank: Any
) -> dict[str, list[Any]]:
    """Each field's value in each graph. One with no rows may lack it, and any may lack a text global."""
    levels = [{} if fields is None else fields._values for fields in parts]
    columns = {}
    for name in dict.fromkeys(name for own in levels for name in own):
        columns[name] = values = [own.get(name, blank) for own in levels]
        lacking = [i for i, own in enumerate(levels) if name not in own and (sizes is None or sizes[i])]
        if lacking and not (sizes is None and all(isinstance(value, str | None) for value in values)):
            holder = next(i for i, own in enumerate(levels) if name in own)
            first, second = sorted((holder, lacking[0]))
            raise InputError(
                f"only one of graph {first} and graph {second} has {level}[{name!r}]; give every graph the "
                "same fields"
            )
    return columns


def are_positions(ids: Any) -> bool:
    """Whether node ids are the default ones."""
    return isinstance(ids, range) and ids == range(len(ids))


def edge_starts(pairs: Tensor, sources: numpy.ndarray, targets: numpy.ndarray, of: str = "") -> numpy.ndarray:
    """Where each graph's edges start, given where its source and its destination nodes do."""
    ids = pairs.cpu().numpy()
    src, dst = _owners(sources)[ids[0]], _owners(targets)[ids[1]]
    if (crosses := src != dst).any():
        edge = crosses.argmax()
        raise InputError(f"edge {edge}{of} joins graphs {src[edge]} and {dst[edge]}; it must stay inside one")
    if (numpy.diff(dst) < 0).any():
        raise InputError(f"the edges{of} are not listed graph by graph; sort them by destination")
    return dst.searchsorted(numpy.arange(len(targets)))


def _owners(starts: numpy.ndarray) -> numpy.ndarray:
    return numpy.arange(len(starts) - 1).repeat(starts[1:] - starts[:-1])


def owners_of(starts: numpy.ndarray, device: torch.device) -> Tensor:
    owners = torch.from_numpy(_owners(starts)).to(device)
    if len(starts) > 1 and starts[-1] == starts[-2]:  # its values cannot tell a pool that these graphs exist
        vars(owners)["_num_graphs"] = len(starts) - 1
    return owners


def positions_in(which: Any, count: int) -> numpy.ndarray:
    if isinstance(which, slice):
        return numpy.arange(count)[which].copy()
    array = which.cpu().numpy() if isinstance(which, Tensor) else numpy.asarray(which)
    if array.dtype == bool and array.shape == (count,):
        return array.nonzero()[0]
    # Torch takes uint8 for a mask and NumPy for positions, so it is neither here.
    if array.ndim > 1 or array.dtype == numpy.uint8 or (array.size and array.dtype.kind not in "iu"):
        raise InputTypeError(
            f"the index is {describe(which)}; select graphs with an integer, a slice, a list of integers or "
            f"a mask of {count} booleans. Read fields as batch.x or batch.nodes['x']"
        )
    array = array.astype(numpy.int64)
    if not array.size or 0 <= array.min() <= array.max() < count:
        return array
    if (outside := array[(array < -count) | (array >= count)]).size:
        raise InputIndexError(f"there is no graph {outside[0]}: the batch has {count}")
    return numpy.asarray(array + count * (array < 0))


def joined_ids(ids: list[Any], is_pair: bool) -> Any:
    if is_pair:
        return tuple(joined_ids(list(side), False) for side in zip(*ids, strict=True))
    return [label for own in ids for label in (own.tolist() if hasattr(own, "tolist") else own)]
