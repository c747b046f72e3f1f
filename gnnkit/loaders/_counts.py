"""How many edges each one stands for, where edges were drawn in proportion to weights."""

import functools
import math

import numpy
import torch
from torch import Tensor

from gnnkit.kernels import Excluded, Hop, Rows, cpu_backend


def counts_of(hop: Hop, fanout: int, rows: Rows, excluded: Excluded | None) -> Tensor:
    """Murthy's (1957) unbiased weight for each edge of a hop. With equal weights it is d / k.

    Let each edge arrive after an exponential time at the rate of its weight, so that the first k are drawn.
    Had the next one come at time t, a drawn edge of weight w would count ``1 / (1 - exp(-w t))`` times.
    This is the mean of that over t, given which edges were drawn.
    """
    assert rows.weights is not None
    drawn, owners = hop.ptr[0].diff().long(), hop.pairs[1].long()
    weights, ids = rows.weights[hop.positions].double(), hop.ids[: len(drawn)]
    rest = cpu_backend().weighted_degrees(rows, None, rows.weights, ids)[:, :2].sum(1)
    rest.index_add_(0, owners, -weights)
    degree = hop.bounds[:, 1] - hop.bounds[:, 0]
    if excluded is not None:
        losers = torch.repeat_interleave(excluded.ptr.diff())
        rest.index_add_(0, losers, -rows.weights[excluded.positions].double())
        degree[: len(excluded.ptr) - 1] -= excluded.ptr.diff()
    counts = torch.ones_like(weights)
    is_cut = ((drawn == fanout) & (degree > fanout) & (rest > 0))[owners]
    if is_cut.any():
        rates = (weights / rest[owners])[is_cut].view(-1, fanout)
        times, log_shares = map(torch.from_numpy, _quadrature(fanout))
        parts = []
        for part in rates.split(max(1, 2**20 // (fanout * len(times)))):
            arrived = -torch.expm1(-part.unsqueeze(2) * times)
            parts.append(((arrived.log().sum(1, keepdim=True) + log_shares).softmax(2) / arrived).sum(2))
        counts[is_cut] = torch.cat(parts).flatten()
    return counts


@functools.cache
def _quadrature(fanout: int) -> tuple[numpy.ndarray, numpy.ndarray]:
    """Times, and the logarithms of their shares of ``exp(-t) dt``.

    The integrand is a peak below ``fanout + 1``, which is about as wide everywhere in the root of t.
    """
    span = math.sqrt(fanout + 1) + 3
    points, shares = numpy.polynomial.legendre.leggauss(math.ceil(5 * span))
    roots = (points + 1) * span / 2
    return roots**2, numpy.log(shares * roots) - roots**2
