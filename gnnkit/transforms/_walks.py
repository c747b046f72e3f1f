"""The diagonals of the powers of a random walk's matrix, without the powers."""

from typing import Any

import numpy

_MOST_ENTRIES = 1 << 21  # in one product


def return_probabilities(adjacency: Any, steps: int) -> numpy.ndarray:
    """``[N, steps]``: the diagonals of ``P``, ``P²`` and so on, where ``P`` is the walk's matrix.

    ``P^(a + b)[i, i]`` is row i of ``P^a`` times column i of ``P^b``. So each node's walks are followed only
    half of the way, forwards and backwards, for as many nodes at a time as fit in a fixed amount of memory.
    """
    from scipy import sparse

    size, forwards = adjacency.shape[0], adjacency.copy()
    forwards.data /= adjacency.sum(1).repeat(numpy.diff(adjacency.indptr))
    moves = forwards, forwards.T.tocsr()
    fanouts = [numpy.diff(move.indptr) for move in moves]
    # Every product costs at least `size`, so smaller ones would make the total quadratic.
    out, limit = numpy.zeros((size, steps)), max(_MOST_ENTRIES, size)
    start = sparse.eye_array(size, format="csr")
    waiting = [(0, 0, [start, start])] if size else []
    while waiting:
        first, done, halves = waiting.pop()
        rows = halves[0].shape[0]
        for step in range(done, steps):
            side, half = step % 2, halves[step % 2]
            if sparse.issparse(half) and rows > 1 and fanouts[side][half.indices].sum() > limit:
                cut = rows // 2
                waiting.append((first + cut, step, [part[cut:] for part in halves]))
                waiting.append((first, step, [part[:cut] for part in halves]))
                break
            half = half @ moves[side]
            is_crowded = sparse.issparse(half) and 4 * half.nnz > rows * size
            halves[side] = half.toarray() if is_crowded else half
            out[first : first + rows, step] = (halves[0] * halves[1]).sum(1)
    return out
