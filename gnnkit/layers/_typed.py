"""What the layers and models for heterogeneous graphs share: metadata, names and sampled relations."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from gnnkit.base import InputError, InputTypeError, describe
from gnnkit.graph import EdgeType, Graph, is_edge_type

from ._sparse import first_rows

Metadata = tuple[list[str], list[EdgeType]]


def checked_metadata(metadata: Any) -> Metadata:
    is_pair = isinstance(metadata, (tuple, list)) and len(metadata) == 2
    if not (is_pair and all(isinstance(part, (tuple, list)) for part in metadata)):
        raise InputTypeError(
            f"metadata is {describe(metadata)}; expected (node types, edge types), as data.metadata() gives"
        )
    kinds, keys = list(metadata[0]), [tuple(key) if isinstance(key, list) else key for key in metadata[1]]
    for kind in kinds:
        if not (isinstance(kind, str) and kind):
            raise InputError(f"metadata has the node type {kind!r}; expected a name")
    for key in keys:
        if not (is_edge_type(key) and key[0] in kinds and key[2] in kinds):
            raise InputError(
                f"metadata has the edge type {key!r}; expected (source, relation, destination), with both "
                f"ends among {kinds}"
            )
    if not keys:
        raise InputError("metadata has no edge types; it needs at least one")
    return kinds, keys


def state_names(keys: list[Any], holder: type, plain: str = "") -> dict[Any, str]:
    """Each type's name in a state_dict, as PyG spells it. The characters of `plain` become underscores."""
    names: dict[str, Any] = {}
    for key in keys:
        name = key if isinstance(key, str) else "__".join(key)
        name = name.translate({ord("."): "#", **dict.fromkeys(map(ord, plain), "_")})
        name = f"<{name}>" if hasattr(holder, name) or name == "training" else name
        if name in names:
            raise InputError(f"{names[name]!r} and {key!r} would share a state_dict key; rename one")
        names[name] = key
    return {key: name for name, key in names.items()}


def check_relation(key: EdgeType, graph: Any) -> None:
    if key[0] != key[2] and isinstance(graph, Graph) and not graph.is_bipartite:
        raise InputError(f"{key} joins two node types, so build its Graph with a pair of node counts")


def destination_rows(graph: Any, value: Any) -> Any:
    """The rows of a node type that a relation's destinations have. In a sample, they are the first."""
    if not (isinstance(graph, Graph) and graph._is_sample and isinstance(value, Tensor) and value.dim()):
        return value
    axis = max(value.dim() - 2, 0)
    return value if value.shape[axis] <= graph.num_dst else first_rows(value, axis, graph.num_dst)


@contextmanager
def in_relation(key: EdgeType) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"in the relation {key}: {error}") from error
