"""What the conversions of plain and heterogeneous graphs both know about PyG."""

import re
from collections.abc import Iterable
from typing import Any

import numpy
from torch import Tensor

from gnnkit.base import InputError


def pyg_data() -> Any:
    try:
        import torch_geometric.data
    except ImportError as error:
        raise ImportError("this conversion needs PyG: pip install torch-geometric") from error
    return torch_geometric.data


def batch_of(parts: list[Any], info: Any) -> Any:
    """PyG keeps a private attribute apart from the fields, so `info` survives a round trip."""
    if not parts:
        raise InputError("the batch has no graphs, and PyG's Batch needs at least one")
    batch = pyg_data().Batch.from_data_list(parts)
    batch._gnnkit_info = dict(info)
    return batch


def is_changed_by_batching(name: str) -> bool:
    """PyG's Batch shifts or replaces a field because of its name."""
    return bool(re.search("index|batch|^face$|^ptr$", name))


def added_by_batching(names: Iterable[str]) -> set[str]:
    """The attributes that PyG's `follow_batch` would add for these fields."""
    return {f"{name}_{end}" for name in names for end in ("batch", "ptr")}


def rows_of(value: Any) -> int | None:
    has_rows = isinstance(value, list) or (isinstance(value, (Tensor, numpy.ndarray)) and value.ndim)
    return len(value) if has_rows else None


def listed_ids(ids: Any) -> Any:
    """A tensor or an array as a list, and anything else as it is."""
    return ids.tolist() if hasattr(ids, "tolist") else ids
