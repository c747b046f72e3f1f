"""Farthest-point sampling."""

import numbers
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, check_count, describe
from gnnkit.graph import offsets
from gnnkit.kernels import cpu_backend

from ._inputs import eager, flag, owners, positions, reals, runs

# A graph is cut into blocks once its points times its picks outweigh building a tree.
_FEWEST_POINTS, _FEWEST_PICKS = 512, 128


def fps(
    x: Tensor,
    batch: Tensor | None = None,
    ratio: float | Tensor = 0.5,
    random_start: bool = True,
    *,
    seed: int | None = None,
) -> Tensor:
    """Pick well-spread points by farthest-point sampling.

    It starts each graph at one point, then repeatedly picks the point farthest from all picked so far. The
    lower row wins a tie, and no row is picked twice. Each graph runs on one thread, and in a large one the
    regions that a pick cannot affect are skipped.

    ```python
    picked = gk.transforms.fps(torch.arange(9.0), ratio=1 / 3, random_start=False)
    assert picked.tolist() == [0, 8, 4]
    ```

    Args:
        ratio: The share of each graph's points to pick, rounded up. A tensor `[G]` has a value for each
            graph, so `m / batch.bincount()` picks exactly `m` from each.
        random_start: Start each graph at a random point instead of its first.
        seed: Fixes the starts. By default they follow `torch.manual_seed`, and differ on each call.

    Returns:
        The int64 indices of the picked rows, graph by graph, in the order picked.
    """
    return _sample(x, batch, ratio, random_start, seed)


@eager
def _sample(x: Any, batch: Any, ratio: Any, random_start: Any, seed: Any) -> Tensor:
    points = positions("x", x)
    graphs, ptr = runs(owners("batch", batch, len(points)))
    sizes, firsts = numpy.diff(ptr), ptr[:-1]
    counts = _counts(ratio, graphs, sizes)
    seed = None if seed is None else check_count("seed", seed)
    if flag("random_start", random_start):
        seed = int(torch.randint(2**62, (), device="cpu")) if seed is None else seed
        firsts = firsts + numpy.random.default_rng(seed).integers(sizes)
    out = numpy.empty(counts.sum(), dtype=numpy.int64)
    if len(out):
        ids, block_ptr = _blocks(points, ptr, counts)
        places = numpy.empty_like(ids)
        places[ids] = numpy.arange(len(ids))
        points, starts, width = points.take(ids, 0), block_ptr[:-1], points.shape[1]
        loops = cpu_backend().geometry
        loops.run(
            loops.farthest(loops.fixed_width(width)),
            len(sizes), width * sizes.mean() * counts.mean(),
            points, ids, width, block_ptr.searchsorted(ptr), block_ptr,
            numpy.minimum.reduceat(points, starts), numpy.maximum.reduceat(points, starts),
            numpy.full(len(ids), numpy.inf), numpy.full(len(starts), numpy.inf), starts.copy(),
            places[firsts], offsets(counts), out,
        )  # fmt: skip
    return torch.from_numpy(out).to(x.device)


def _counts(ratio: Any, graphs: numpy.ndarray, sizes: numpy.ndarray) -> numpy.ndarray:
    if isinstance(ratio, bool) or not isinstance(ratio, (numbers.Real, Tensor)):
        raise InputTypeError(f"ratio is {describe(ratio)}; expected a number, or a tensor with one per graph")
    shares = reals("ratio", ratio) if isinstance(ratio, Tensor) else numpy.array([float(ratio)])
    if shares.size != 1:
        if shares.ndim != 1 or graphs.max(initial=-1) >= len(shares):
            expected = graphs.max(initial=-1) + 1
            raise InputError(f"ratio has shape {list(shares.shape)}; expected one number, or [{expected}]")
        shares = shares[graphs]
    shares = shares.ravel()
    if (bad := shares[~((shares > 0) & (shares <= 1))]).size:
        raise InputError(
            f"ratio is {bad[0]:g}; expected above 0 and at most 1. For m of n points, pass m / n"
        )
    # 0.07 * 100 is a little over 7, and should not round up to 8.
    is_single = getattr(ratio, "dtype", None) in (torch.float32, numpy.float32)
    exact = shares * sizes
    is_whole = abs(exact - exact.round()) <= exact * (2**-22 if is_single else 2**-50)
    return numpy.where(is_whole, exact.round(), numpy.ceil(exact)).astype(numpy.int64)


def _blocks(
    points: numpy.ndarray, ptr: numpy.ndarray, counts: numpy.ndarray
) -> tuple[numpy.ndarray, numpy.ndarray]:
    """An order of the points, and pointers that cut each large graph into compact blocks."""
    ids, is_cut = numpy.arange(len(points)), numpy.zeros(len(points) + 1, dtype=bool)
    is_cut[ptr] = True
    for graph in numpy.flatnonzero((numpy.diff(ptr) >= _FEWEST_POINTS) & (counts >= _FEWEST_PICKS)):
        from scipy.spatial import cKDTree

        low, high = ptr[graph], ptr[graph + 1]
        # Each pick looks at every box and at the points of a few, so these should be about as many.
        size, cuts = int((high - low) ** 0.5), numpy.array([0, high - low])
        while cuts[1] > size:  # the tree splits at medians, so these are its leaves
            cuts = numpy.sort(numpy.concatenate([cuts, (cuts[:-1] + cuts[1:]) // 2]))
        order = cKDTree(points[low:high], leafsize=size).indices
        blocks = cuts[:-1].repeat(numpy.diff(cuts)) * (high - low)
        ids[low:high] = low + numpy.sort(blocks + order) - blocks
        is_cut[low + cuts] = True
    return ids, numpy.flatnonzero(is_cut)
