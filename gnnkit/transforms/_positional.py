"""Positional encodings: node features that say where in its graph a node lies."""

from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, check_count, describe
from gnnkit.graph import Batch, Data, Graph

from ._rebuild import as_data, check_one_node_set, pairs_of
from ._spectrum import lowest_eigenvectors
from ._walks import return_probabilities


def add_random_walk_pe(
    data: Data | Graph,
    walk_length: int,
    *,
    name: str | None = "random_walk_pe",
    weight: str | None = "weight",
) -> Data:
    """Add, for each node, the probability that a random walk returns to it after 1, 2, ... steps.

    A step follows an outgoing edge, chosen in proportion to its weight. A walk ends at a node that has none,
    so an isolated node gets zeros. Weights and repeated edges count in every step. PyG's `AddRandomWalkPE`
    counts weights, and on graphs of up to 2,000 nodes also repeats, only in the degrees.

    Each node costs the edges within `walk_length / 2` hops of it. So the time is quadratic only if those are
    most of the graph, and the memory never is.

    Args:
        walk_length: The number of steps. The new field is `[N, walk_length]`.
    """
    data, steps = _checked("add_random_walk_pe", data, name), _positive("walk_length", walk_length)
    return _with_field(data, name, return_probabilities(_adjacency(data, weight, loops=True), steps))


def add_laplacian_eigenvector_pe(
    data: Data | Graph,
    k: int,
    *,
    name: str | None = "laplacian_eigenvector_pe",
    weight: str | None = "weight",
    random_signs: bool = True,
) -> Data:
    """Add the lowest eigenvectors of each graph's normalised Laplacian as node features.

    They are the unit eigenvectors 2 to `k + 1` of `I - D^-1/2 A D^-1/2`, by rising eigenvalue. Self-loops are
    left out. The graph must be undirected, so call `to_undirected` first if it is not.

    - A graph of `n` nodes has only `n - 1` such vectors, and any further columns are 0.
    - Each vector lies on one connected component. Every component with an edge has one of eigenvalue 0, and
      these come first, in node order. An isolated node has a vector to itself, of eigenvalue 1.
    - The vectors of a repeated eigenvalue, as on a ring, are one orthonormal basis among many.
    - Components of over 400 nodes go to a sparse solver.

    Args:
        k: The number of eigenvectors. The new field is `[N, k]`.
        random_signs: Give each vector of each graph a random sign, which follows `torch.manual_seed`.
            Otherwise the entry of greatest magnitude is positive.
    """
    data, k = _checked("add_laplacian_eigenvector_pe", data, name), _positive("k", k)
    adjacency = _adjacency(data, weight, loops=False)
    uneven = (abs(adjacency - adjacency.T) > 1e-5 * adjacency).nonzero()
    if len(uneven[0]):
        raise InputError(
            f"the edges between nodes {uneven[0][0]} and {uneven[1][0]} differ in the two directions, so the "
            "Laplacian's eigenvectors need not be real. Call transforms.to_undirected first"
        )
    starts = data._bounds[0] if isinstance(data, Batch) else numpy.array([0, data.graph.num_nodes])
    vectors = lowest_eigenvectors((adjacency + adjacency.T) / 2, starts, k + 1)[:, 1:]
    if random_signs:
        signs = 2 * torch.randint(2, (len(starts) - 1, k), device="cpu").numpy() - 1
        vectors = vectors * signs.repeat(numpy.diff(starts), 0)
    return _with_field(data, name, vectors)


def _checked(function: str, given: Any, name: Any) -> Data:
    data = as_data(given)
    check_one_node_set(function, data.graph)
    if name is not None and not isinstance(name, str):
        raise InputTypeError(f"name is {describe(name)}; expected the name of a field, or None")
    x = data.nodes.get("x")
    if name is None and x is not None and not (torch.is_tensor(x) and x.is_floating_point() and x.dim() <= 2):
        raise InputError(f"x is {describe(x)}, but name=None appends to floating point [N, F]; give a name")
    return data


def _positive(name: str, value: Any) -> int:
    if (count := check_count(name, value)) < 1:
        raise InputError(f"{name} is {count}; it must be at least 1")
    return count


def _adjacency(data: Data, weight: str | None, loops: bool) -> Any:
    """The CSR array whose ``[i, j]`` is the total weight of the edges i -> j."""
    from scipy import sparse

    pairs, values, size = pairs_of(data.graph), _weights(data, weight), data.graph.num_nodes
    kept = (values > 0) & (loops | (pairs[0] != pairs[1]))
    return sparse.csr_array((values[kept], tuple(pairs[:, kept])), shape=(size, size))


def _weights(data: Data, name: str | None) -> numpy.ndarray:
    if name == "weight":
        name = next((own for own in ("weight", "edge_weight") if own in data.edges), None)
    if name is None:
        return numpy.ones(data.graph.num_edges)
    if name not in data.edges:
        raise InputError(f"weight is {name!r}, but the edge fields are {list(data.edges)}")
    field, fix = data.edges[name], "Pass weight=None to leave it out"
    if not isinstance(field, Tensor) or field.shape[1:] not in ((), (1,)) or field.is_complex():
        raise InputError(f"edges[{name!r}] is {describe(field)}; expected a weight for each edge. {fix}")
    values = field.detach().cpu().double().flatten().numpy()
    if (bad := (~numpy.isfinite(values) | (values < 0)).nonzero()[0]).size:
        raise InputError(
            f"edges[{name!r}][{bad[0]}] is {values[bad[0]]}; weights must be finite and at least 0. {fix}"
        )
    return values


def _with_field(data: Data, name: str | None, values: numpy.ndarray) -> Data:
    x = data.nodes.get("x") if name is None else None
    dtype = torch.get_default_dtype() if x is None else x.dtype
    field = torch.from_numpy(values).to(dtype).contiguous().to(data.graph.device if x is None else x.device)
    if x is not None:
        x = x if x.dim() == 2 else x.unsqueeze(1)
        is_dense = x.layout is torch.strided
        field = torch.cat([x, field] if is_dense else [x.to_sparse_coo(), field.to_sparse_coo()], 1)
    return data._with(
        data.graph, {**data.nodes, "x" if name is None else name: field}, data.edges, data.globals
    )
