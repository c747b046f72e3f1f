from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from gnnkit.base import InputError, check_count, may_synchronise
from gnnkit.messages import graphs_of, over_rows
from gnnkit.runtime import count, gather, index_of
from gnnkit.structure import of_partial

from ._pool import check_nodes


def to_dense_batch(
    x: Tensor,
    batch: Tensor | None = None,
    fill_value: float = 0.0,
    max_num_nodes: int | None = None,
    batch_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Pad the nodes of a batch, so that each graph has the same number of rows.

    Each graph's nodes fill its first slots, in the order of `x`. So `dense[mask]` is `x` stably sorted by
    graph, which is `x` itself if `batch` is sorted. Unlike in PyG, `batch` need not be sorted.

    ```python
    x, batch = torch.tensor([[1.0], [10.0], [3.0]]), torch.tensor([0, 1, 0])
    dense, mask = gk.layers.to_dense_batch(x, batch)
    assert dense.tolist() == [[[1], [3]], [[10], [0]]]
    ```

    Args:
        x: Node features `[N, ...]`.
        fill_value: The value of the padding.
        max_num_nodes: The number of slots. A larger graph loses its later nodes. By default it is the size of
            the largest graph. Pass it under `torch.compile(fullgraph=True)`.

    Returns:
        The padded features `[graphs, slots, ...]`, and a mask `[graphs, slots]` of the real nodes.
    """
    check_nodes(x)
    graphs, nodes = graphs_of(x, 0, batch, batch_size, "batch_size"), x.shape[0]
    sizes = count(graphs).view(graphs.size, 1)
    length = _largest(sizes) if max_num_nodes is None else check_count("max_num_nodes", max_num_nodes)
    slots = torch.arange(length, device=x.device)
    mask = slots < sizes
    rows = torch.where(mask, sizes.cumsum(0) - sizes + slots, nodes)
    if not graphs.is_sorted:
        rows = pad(index_of(graphs).flatten().argsort(stable=True), (0, 1))[rows]
        rows = torch.where(mask, rows, nodes)
    dense = over_rows(gather, of_partial(rows.view(1, graphs.size * length, 1), nodes, 1), x)
    dense = dense.view(graphs.size, length, *x.shape[1:])
    if isinstance(fill_value, Tensor) or fill_value != 0:
        dense = dense.masked_fill(~mask.view(*mask.shape, *[1] * (x.dim() - 1)), fill_value)
    return dense, mask


def _largest(sizes: Tensor) -> Any:
    if sizes.is_meta or not may_synchronise(sizes):
        raise InputError("batch cannot be read on the meta device or in a CUDA graph; pass max_num_nodes")
    return check_count("max_num_nodes", pad(sizes.flatten(), (0, 1)).max())
