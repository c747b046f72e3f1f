"""`DataLoader`: mini-batches of whole graphs."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import LEVELS, Batch, Data, Graph, HeteroBatch, HeteroData, common_dtype, converted, stacked

_BATCHES = (Batch, HeteroBatch)
_AHEAD_BATCHES, _AHEAD_ROWS = 32, 200_000


def made_ahead(batches: Iterable[Any]) -> Iterator[Any]:
    """The same mini-batches, with small ones made several in a row.

    A training step pushes the code that makes one out of the processor's caches, after which it
    takes four times as long.
    """
    ready: list[Any] = []
    rows = 0
    for batch in batches:
        if isinstance(batch, HeteroBatch):
            rows += batch.num_nodes + batch.num_edges
        else:
            batch.batch  # noqa: B018 (it is made on first use)
            rows += batch.graph.num_dst + batch.graph.num_edges
        ready.append(batch)
        if len(ready) == _AHEAD_BATCHES or rows >= _AHEAD_ROWS:
            yield from ready
            ready, rows = [], 0
    yield from ready


class _Slices(torch.utils.data.Dataset):
    """Lets the loader take a whole mini-batch from a `Batch` in one step."""

    def __init__(self, graphs: Batch | HeteroBatch) -> None:
        self.graphs = graphs

    def __len__(self) -> int:
        return len(self.graphs)

    def __getitem__(self, position: int) -> Data | HeteroData:
        return self.graphs[position]

    def __getitems__(self, positions: list[int]) -> Batch | HeteroBatch:
        return self.graphs[positions]


def _whole(dataset: Any) -> Any:
    return _whole(dataset.dataset) if isinstance(dataset, torch.utils.data.Subset) else dataset


def _dtypes(dataset: Any) -> dict[tuple[str, str], torch.dtype]:
    """For the fields of a list of graphs whose dtype could vary among mini-batches, that of the whole."""
    dataset = _whole(dataset)
    columns: dict[tuple[str, str], list[Any]] = {}
    for part in dataset if isinstance(dataset, (list, tuple)) else ():
        for level in LEVELS if isinstance(part, Data) else ():
            for name, value in getattr(part, level)._values.items():
                columns.setdefault((level, name), []).append(value)
    found = {}
    for (level, name), values in columns.items():
        kinds = {getattr(value, "dtype", type(value)) for value in values}
        if len(kinds) == 1 and float not in kinds:
            continue
        if level == "globals":
            found[level, name] = getattr(stacked(values, torch.device("cpu")), "dtype", None)
        elif all(isinstance(value, Tensor) for value in values):
            found[level, name] = common_dtype([value for value in values if len(value)] or values)
    return {key: dtype for key, dtype in found.items() if dtype is not None}


def _collate(dtypes: dict[tuple[str, str], torch.dtype], graphs: Any) -> Batch | HeteroBatch:
    graphs = converted(graphs)
    batch = graphs if isinstance(graphs, _BATCHES) else Batch(graphs)
    for (level, name), dtype in dtypes.items():
        fields = getattr(batch, level)
        if isinstance(value := fields.get(name), Tensor) and value.dtype != dtype:
            if level == "globals":  # again from the numbers themselves, which may have been rounded
                fields[name] = stacked([part.globals[name] for part in graphs], value.device, dtype)
            else:
                fields[name] = value.to(dtype if not len(value) else torch.promote_types(value.dtype, dtype))
    return batch


def _joined_if_typed(dataset: Any) -> Any:
    """A list of `HeteroData` as one batch, so that every mini-batch has every type and field."""
    whole = _whole(dataset)
    is_typed = isinstance(whole, (list, tuple)) and len(dataset) and isinstance(whole[0], HeteroData)
    return HeteroBatch([dataset[position] for position in range(len(dataset))]) if is_typed else dataset


def _is_made_on_access(dataset: Any) -> bool:
    """Whether a data set may read its graphs from disk, or transform them anew each time."""
    is_held = any(kind.__name__ == "InMemoryDataset" for kind in type(dataset).__mro__)
    return isinstance(dataset, torch.utils.data.Dataset) and not (is_held and dataset.transform is None)  # type: ignore[attr-defined]


class DataLoader(torch.utils.data.DataLoader):
    """Torch's `DataLoader` for graphs: it gives each mini-batch as one `gk.Batch`.

    Heterogeneous graphs come as a `gk.HeteroBatch`. A list of them is joined once, when the loader is built,
    so that every mini-batch has every type. In the same way, each field of a list of graphs gets the dtype
    that the whole list would have.

    Args:
        dataset: A `gk.Batch`, which is the fastest, or any list or torch data set of `gk.Data`, `gk.Graph` or
            `gk.HeteroData`. PyG's graphs are converted.
        batch_size: The number of graphs in a mini-batch.
        shuffle: Take the graphs in a new random order in each epoch.
        **options: Torch's other options, such as `drop_last`, `generator`, `num_workers` and `pin_memory`.

    Examples:
        ```python
        graphs = [gk.Data(gk.Graph([[0], [1]], n), nodes={"x": torch.rand(n, 4)}) for n in range(2, 12)]
        for batch in gk.loaders.DataLoader(graphs, batch_size=4, shuffle=True):
            pooled = gk.layers.global_mean_pool(batch.x, batch.batch, batch.num_graphs)
        ```
    """

    def __init__(
        self,
        dataset: Batch | HeteroBatch | Sequence[Data | Graph | HeteroData] | torch.utils.data.Dataset,
        batch_size: int = 1,
        shuffle: bool = False,
        **options: Any,
    ) -> None:
        if "collate_fn" not in options:
            dataset = _joined_if_typed(dataset if _is_made_on_access(dataset) else converted(dataset))
        if isinstance(dataset, (Data, Graph, HeteroData)) and not isinstance(dataset, _BATCHES):
            raise InputError("dataset is one graph; pass a Batch or a list of graphs")
        if batch_size is None:
            raise InputError("batch_size is None; to take graphs one at a time, iterate over the data set")
        if isinstance(dataset, torch.utils.data.Subset) and isinstance(dataset.dataset, _BATCHES):
            dataset = dataset.dataset[dataset.indices]
        items: Any = _Slices(dataset) if isinstance(dataset, _BATCHES) else dataset
        # A sampler or a collate_fn of the user's may depend on what training has done so far.
        is_plain = options.keys().isdisjoint(("sampler", "batch_sampler", "collate_fn"))
        if "collate_fn" not in options:
            options["collate_fn"] = functools.partial(_collate, _dtypes(dataset))
        super().__init__(items, batch_size, shuffle, **options)
        self._works_ahead = isinstance(dataset, _BATCHES) and is_plain and not self.num_workers

    def __iter__(self) -> Any:
        return made_ahead(super().__iter__()) if self._works_ahead else super().__iter__()
