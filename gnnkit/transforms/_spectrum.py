"""The lowest eigenvectors of normalised Laplacians.

Each connected component is solved alone. That keeps a batch's cost linear, and an iterative solver would
not find every copy of the eigenvalue 0, of which each component has one.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy

Array = numpy.ndarray
_MOST_DENSE = 400  # nodes
_RESTARTS = 300  # of Lanczos's method, before a factorisation is worth its memory
_SHIFT = 1e-10  # makes the Laplacian invertible


def lowest_eigenvectors(adjacency: Any, starts: Array, count: int) -> Array:
    """``[N, count]``, padded with 0, for the undirected graphs whose nodes begin at `starts`."""
    from scipy import sparse

    size, roots = adjacency.shape[0], numpy.sqrt(adjacency.sum(1))
    out = numpy.zeros((size, count))
    if not size:
        return out
    scale = sparse.diags_array(1 / numpy.where(roots > 0, roots, 1))
    laplacian = (sparse.eye_array(size) - scale @ adjacency @ scale).tocsr()
    labels = sparse.csgraph.connected_components(adjacency, directed=False)[1]
    firsts = numpy.unique(labels, return_index=True)[1][labels]
    order = firsts.argsort(kind="stable")  # by component, and so by graph
    laplacian = laplacian[order][:, order]
    bounds = numpy.append(numpy.flatnonzero(numpy.diff(firsts[order], prepend=-1)), size)
    sizes, ranges = numpy.diff(bounds), bounds.searchsorted(starts)
    for low, high in itertools.pairwise(ranges):
        linked = low + numpy.flatnonzero(sizes[low:high] > 1)[:count]
        lone = low + numpy.flatnonzero(sizes[low:high] == 1)[:count]
        found = [(1.0, order[bounds[at] : bounds[at + 1]], numpy.ones(1)) for at in lone]
        for at in linked:
            span = slice(bounds[at], bounds[at + 1])
            nodes = order[span]
            null = roots[nodes] / numpy.linalg.norm(roots[nodes])
            found.append((0.0, nodes, null))
            if more := min(count - len(linked), len(nodes) - 1):
                values, vectors = _above_zero(laplacian[span, span], null, more)
                found += [(max(value, 0.0), nodes, v) for value, v in zip(values, vectors.T, strict=True)]
        for column, (_, nodes, vector) in enumerate(sorted(found, key=lambda item: item[0])[:count]):
            lengths = abs(vector)
            out[nodes, column] = vector * numpy.sign(vector[(lengths > lengths.max() * (1 - 1e-6)).argmax()])
    return out


def _above_zero(laplacian: Any, null: Array, count: int) -> tuple[Array, Array]:
    """The `count` eigenvalues of a connected graph that follow its 0, and their vectors."""
    from scipy import sparse

    size = laplacian.shape[0]
    if size <= max(_MOST_DENSE, 5 * count):
        values, vectors = numpy.linalg.eigh(laplacian.toarray())
        return values[1 : count + 1], vectors[:, 1 : count + 1]
    # Products alone converge slowly on a chain or a mesh, whose low eigenvalues crowd together. But
    # such graphs are narrow, and factorise with little fill, where a well-connected one would fill up.
    if _bandwidth(laplacian) ** 2 > 25 * size:
        try:
            return _iterate(lambda v: 3 * v - laplacian @ v, laplacian, null, count, _RESTARTS)
        except sparse.linalg.ArpackError:
            pass
    shifted = (laplacian + _SHIFT * sparse.eye_array(size)).tocsc()
    factors = sparse.linalg.splu(shifted, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    return _iterate(factors.solve, laplacian, null, count, None)


def _bandwidth(matrix: Any) -> int:
    from scipy import sparse

    position = sparse.csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True).argsort()
    rows, columns = matrix.nonzero()
    return int(abs(position[rows] - position[columns]).max())


def _iterate(
    apply: Callable[[Array], Array], laplacian: Any, null: Array, count: int, restarts: int | None
) -> tuple[Array, Array]:
    """`_above_zero`, from a positive definite map whose greatest eigenvalues are the Laplacian's least."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    random, known = numpy.random.default_rng(0), null[:, None]

    def beyond_known(v: Array) -> Array:
        image = apply(v - known @ (v @ known))
        return image - known @ (image @ known)

    operator, values = LinearOperator(laplacian.shape, beyond_known, dtype=float), numpy.zeros(0)
    # Lanczos's method may pass over the copies of a repeated eigenvalue, so look again until none is lower.
    while True:
        wanted, guess = 1 if len(values) else count, random.standard_normal(len(null))
        basis = min(max(2 * wanted + 1, 40), len(null))
        vectors = eigsh(operator, wanted, which="LA", v0=guess, ncv=basis, maxiter=restarts, tol=1e-10)[1]
        new = (vectors * (laplacian @ vectors)).sum(0)
        if len(values) and new[0] >= numpy.sort(values)[count - 1] * (1 - 1e-8) - 1e-15:
            best = values.argsort(kind="stable")[:count]
            return values[best], known[:, 1 + best]
        values, known = numpy.append(values, new), numpy.hstack([known, vectors])
