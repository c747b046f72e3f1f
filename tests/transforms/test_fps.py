import math

import numpy
import pytest
import torch
from scipy import stats

from gnnkit.base.errors import InputError
from gnnkit.transforms import fps
from tests.support import needs_torchscript


def brute(x, first, count):
    x, picks, nearest = x.detach().double().numpy(), [first], math.inf
    while len(picks) < count:
        nearest = numpy.minimum(nearest, numpy.square(x - x[picks[-1]]).sum(1))
        nearest[picks[-1]] = -1
        picks.append(int(nearest.argmax()))
    return picks


CLOUDS = {
    "uniform": lambda n: torch.rand(n, 3, requires_grad=True),
    "half": lambda n: torch.randint(500, (3, n)).half().T,
    "lattice with copies": lambda n: torch.randint(6, (n, 3)),
    "all the same": lambda n: torch.ones(n, 3),
    "line": lambda n: torch.randn(n, 1).double().exp(),
    "wide": lambda n: torch.randn(n, 7),
}


@pytest.mark.parametrize("random_start", [False, True])
@pytest.mark.parametrize("ratio", [2**-10, 0.25, 1])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_matches_brute_force(cloud, ratio, random_start):
    sizes = [3, 0, 1, 777, 40, 0, 600]  # the large ones are cut into blocks
    x, batch = CLOUDS[cloud](sum(sizes)), torch.arange(7).repeat_interleave(torch.tensor(sizes))
    found = fps(x, batch, ratio, random_start)
    counts, start = [math.ceil(ratio * size) for size in sizes], 0
    assert found.dtype is torch.int64
    for part, picks in zip(x.split(sizes), found.split(counts), strict=True):
        if len(part):
            first = int(picks[0]) - start if random_start else 0
            assert 0 <= first < len(part) and (picks - start).tolist() == brute(part, first, len(picks))
        start += len(part)


def test_seeds_fix_the_draw_whatever_the_threads():
    x, batch, before = torch.rand(6000, 3), torch.arange(6000) // 100, torch.get_num_threads()
    draws = []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            torch.manual_seed(4)
            draws.append(torch.stack([fps(x, batch), fps(x, batch), fps(x, batch, seed=1)]))
    finally:
        torch.set_num_threads(before)
    assert draws[0].equal(draws[1]) and len(draws[0].unique(dim=0)) == 3
    state = torch.get_rng_state()
    assert fps(x, batch, seed=1).equal(draws[0][2]) and not fps(x, batch, seed=2).equal(draws[0][2])
    fps(x, batch, random_start=False)
    assert torch.get_rng_state().equal(state)


def test_starts_are_uniform():
    starts = fps(torch.rand(25_000, 3), torch.arange(25_000) // 5, 0.2) % 5
    assert stats.chisquare(starts.bincount(minlength=5)).pvalue > 1e-3


def test_a_ratio_of_m_over_n_picks_m():
    x = torch.rand(100, 3)
    for kind in (float, torch.tensor, numpy.float32):
        assert [len(fps(x, ratio=kind(m / 100))) for m in range(1, 101)] == list(range(1, 101))
    batch = torch.tensor([0] * 30 + [2] * 70)
    assert batch[fps(x, batch, 7 / batch.bincount())].bincount().tolist() == [7, 0, 7]


def test_no_points():
    assert fps(torch.empty(0, 3)).shape == (0,)


X, IDS = torch.eye(3), torch.tensor([0, 0, 2])
BAD = {
    "ratio is 0;": lambda: fps(X, ratio=0),
    "ratio is 512": lambda: fps(X, ratio=512),
    "ratio is nan": lambda: fps(X, ratio=math.nan),
    "ratio is None": lambda: fps(X, ratio=None),
    r"one number, or \[3\]": lambda: fps(X, IDS, torch.ones(2)),
    "batch must be a torch.Tensor": lambda: fps(X, 0.5),
    "not sorted": lambda: fps(X, IDS.flip(0)),
    "must be finite": lambda: fps(X / 0),
    "seed is -1": lambda: fps(X, seed=-1),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named(message):
    with pytest.raises(InputError, match=message):
        BAD[message]()


@needs_torchscript
def test_tracing_is_refused():
    with pytest.raises(InputError, match=r"torch\.jit\.trace would"):
        torch.jit.trace(lambda x: fps(x), X)
