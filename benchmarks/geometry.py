"""Neighbour search and farthest-point sampling, against plain torch and plain SciPy.

Every contender gives its edges sorted by destination. Positions are float64, so that all agree on near ties.
"""

import itertools

import numpy
import torch
from scipy.spatial import cKDTree

from gnnkit import transforms

from .harness import heading, race


def clouds(graphs, size, width=3):
    """Graphs of one size, which suits the dense peers best, with one point to each unit of volume."""
    x = torch.rand(graphs, size, width, dtype=torch.float64) * size ** (1 / width)
    return x, x.flatten(0, 1), torch.arange(graphs).repeat_interleave(size)


def distances(x):
    found = torch.cdist(x, x)
    found.diagonal(dim1=1, dim2=2).fill_(torch.inf)
    return found


def as_edges(nearest):
    graphs, size, k = nearest.shape
    sources = nearest + size * torch.arange(graphs)[:, None, None]
    return torch.stack([sources.flatten(), torch.arange(graphs * size).repeat_interleave(k)])


def dense_knn(x, k):
    return as_edges(distances(x).topk(k, largest=False).indices)


def scipy_knn(x, k):
    threads = torch.get_num_threads() if x.shape[1] > 500 else 1
    found = [cKDTree(cloud).query(cloud, k + 1, workers=threads)[1][:, 1:] for cloud in x.numpy()]
    return as_edges(torch.from_numpy(numpy.stack(found)))


def dense_radius(x, r):
    graph, dst, src = (distances(x) < r).nonzero().T
    return torch.stack([src, dst]) + graph * x.shape[1]


def scipy_radius(x, r, box=None):
    size, total = x.shape[1], x.shape[0] * x.shape[1]
    trees = (cKDTree(cloud, boxsize=box) for cloud in x.numpy())
    i, j = numpy.concatenate(
        [t.query_pairs(r, output_type="ndarray") + g * size for g, t in enumerate(trees)]
    ).T
    dst, src = numpy.divmod(numpy.sort(numpy.concatenate([i * total + j, j * total + i])), total)
    return torch.from_numpy(numpy.stack([src, dst]))


def dense_periodic(x, r, side):
    """For cubic cells wider than r, where the 26 cells around hold every neighbour."""
    shifts = torch.tensor(list(itertools.product([-1, 0, 1], repeat=3)))
    found = torch.cdist(x, (x[:, :, None] + side * shifts.double()).flatten(1, 2)).unflatten(2, (-1, 27))
    found[..., 13].diagonal(dim1=1, dim2=2).fill_(torch.inf)
    graph, dst, src, image = (found < r).nonzero().T
    return torch.stack([src, dst]) + graph * x.shape[1], shifts[image]


def dense_fps(x, count):
    graphs, columns = torch.arange(len(x)), x.transpose(1, 2).contiguous()
    picks, nearest = [torch.zeros_like(graphs)], torch.full(x.shape[:2], torch.inf, dtype=x.dtype)
    for _ in range(count - 1):
        nearest = nearest.minimum((columns - x[graphs, picks[-1], :, None]).square().sum(1))
        picks.append(nearest.argmax(1))
    return (torch.stack(picks, 1) + x.shape[1] * graphs[:, None]).flatten()


def knn(case, graphs, size, width, k, **options):
    dense, x, batch = clouds(graphs, size, width)
    peers = {"cdist and topk": lambda: dense_knn(dense, k)} if size < 10_000 else {}
    if width == 3:
        peers["SciPy, a tree per graph"] = lambda: scipy_knn(dense, k)
    race(f"{case}, k = {k}", lambda: transforms.knn_graph(x, k, batch).edge_index, peers, **options)


def radius(case, graphs, size, r, **options):
    dense, x, batch = clouds(graphs, size)
    peers = {"cdist and nonzero": lambda: dense_radius(dense, r)} if size < 10_000 else {}
    peers["SciPy, a tree per graph"] = lambda: scipy_radius(dense, r)
    race(case, lambda: transforms.radius_graph(x, r, batch).edge_index, peers, **options)


def periodic(case, graphs, size, r, **options):
    dense, x, batch = clouds(graphs, size)
    side = size ** (1 / 3)

    def ours():
        graph, shifts = transforms.periodic_radius_graph(x, r, side * torch.eye(3, dtype=x.dtype), batch)
        return (graph.edge_index, shifts) if size < 10_000 else graph.edge_index

    if size < 10_000:
        peers = {"cdist to 27 images": lambda: dense_periodic(dense, r, side)}
    else:
        peers = {"SciPy's boxsize, no shifts": lambda: scipy_radius(dense, r, side)}
    race(case, ours, peers, **options)


def sampling(case, graphs, size, count, **options):
    dense, x, batch = clouds(graphs, size)
    peers = {"A torch loop over all graphs at once": lambda: dense_fps(dense, count)}
    race(case, lambda: transforms.fps(x, batch, count / size, random_start=False), peers, **options)


def main():
    torch.manual_seed(0)
    heading("knn_graph")
    knn("64 molecules of 18 atoms", 64, 18, 3, 6, repeats=10)
    knn("10,000 molecules", 10_000, 18, 3, 6, rounds=5)
    knn("32 clouds of 1,024 points", 32, 1024, 3, 16, rounds=5)
    knn("32 clouds in 64 dimensions", 32, 1024, 64, 20, rounds=5)
    knn("A million points", 1, 1_000_000, 3, 8, rounds=1)
    heading("radius_graph")
    radius("64 molecules of 18 atoms", 64, 18, 2.0, repeats=10)
    radius("10,000 molecules", 10_000, 18, 2.0, rounds=5)
    radius("32 clouds of 1,024 points", 32, 1024, 1.7, rounds=5)
    radius("A million points", 1, 1_000_000, 1.4, rounds=1)
    heading("periodic_radius_graph")
    periodic("256 crystals of 27 atoms", 256, 27, 2.2, rounds=5)
    periodic("A box of 100,000 atoms", 1, 100_000, 2.0, rounds=3)
    heading("fps")
    sampling("512 of 1,024 points, in 32 clouds", 32, 1024, 512, rounds=5)
    sampling("2,000 of 100,000 points", 1, 100_000, 2000, rounds=1)
