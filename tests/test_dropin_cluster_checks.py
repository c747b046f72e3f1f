"""What test_dropin_cluster.py runs where the drop-in can be imported. pytest itself collects nothing here.

The oracles state torch-cluster 1.6.3's rules, and gnnkit's where the manual lists a difference.
Coordinates are small whole numbers, so ties and points on the boundary are common, and exact in every dtype.
"""

import importlib
import inspect
import itertools
import math
import random
import sys

import pytest
import torch

from gnnkit import InputError

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32, torch.int64]
LINE = torch.arange(10.0)
SIGNATURES = {
    "radius.radius": "x y r batch_x=None batch_y=None max_num_neighbors=32 num_workers=1 batch_size=None",
    "radius.radius_graph": "x r batch=None loop=False max_num_neighbors=32 flow=source_to_target "
    "num_workers=1 batch_size=None",
    "knn.knn": "x y k batch_x=None batch_y=None cosine=False num_workers=1 batch_size=None",
    "knn.knn_graph": "x k batch=None loop=False flow=source_to_target cosine=False num_workers=1 "
    "batch_size=None",
    "fps.fps": "src batch=None ratio=None random_start=True batch_size=None ptr=None",
    "nearest.nearest": "x y batch_x=None batch_y=None",
}


def squared(x, y):
    x, y = (points.double().reshape(len(points), -1) for points in (x, y))
    return (y[:, None] - x).square().sum(2).tolist()


def pairs(distances, batch_x, batch_y, most, r=None, loop=True):
    """[row of y, row of x]: the `most` nearest, in that order, or with a radius in the order of x."""
    found = []
    for i, row in enumerate(distances):
        near = [j for j in range(len(row)) if batch_x[j] == batch_y[i] and (loop or i != j)]
        near = sorted((j for j in near if r is None or row[j] < r * r), key=row.__getitem__)[:most]
        found += [[i, j] for j in (near if r is None else sorted(near))]
    return found


def farthest(distances, rows, count, start):
    picked = [start]
    while len(picked) < count:
        others = [row for row in rows if row not in picked]
        picked.append(max(others, key=lambda row: min(distances[row][other] for other in picked)))
    return picked


def listed(edges):
    assert edges.dtype is torch.int64 and len(edges) == 2 and edges.is_contiguous()
    return edges.T.tolist()


def cloud(draw, shape, dtype, graphs):
    size = draw.choice([1, 5, 45])
    batch = sorted(draw.choices(graphs, k=size))
    return torch.randint(-3, 4, (size, *shape)).to(dtype), batch


def layout(tc):
    assert tc.__version__ == "1.6.3+gnnkit" and tc.cuda_version == torch.ops.torch_cluster.cuda_version()
    assert "batch_size" in tc.knn.__doc__ and not tc.typing.WITH_PTR_LIST
    assert len(tc.__all__) == 11 and all(hasattr(tc, name) for name in tc.__all__)
    for path, expected in SIGNATURES.items():
        module, name = path.split(".")
        function = getattr(importlib.import_module(f"torch_cluster.{module}"), name)
        given = inspect.signature(function).parameters.values()
        assert [
            p.name if p.default is p.empty else f"{p.name}={p.default}" for p in given
        ] == expected.split()
        assert function is getattr(tc, name)
    testing = importlib.import_module("torch_cluster.testing")
    assert (
        testing.dtypes == DTYPES and testing.tensor([1], torch.half, testing.devices[0]).dtype is torch.half
    )
    for path in (
        "graclus.graclus_cluster",
        "grid.grid_cluster",
        "rw.random_walk",
        "sampler.neighbor_sampler",
    ):
        module, name = path.split(".")
        assert getattr(importlib.import_module(f"torch_cluster.{module}"), name) is getattr(tc, name)
        with pytest.raises(ImportError, match=f"{name} is not in gnnkit's"):
            getattr(tc, name)(LINE, LINE)
    with pytest.raises(ImportError, match="random_walk is not in gnnkit's"):
        torch.ops.torch_cluster.random_walk(LINE, LINE, LINE, 2, 1.0, 1.0)


def searches(tc):
    draw = random.Random(0)
    for dtype, shape, graphs in itertools.product(DTYPES, [(), (3,)], [[0], [0, 1], [1, 3, 4]] * 2):
        (x, in_x), (y, in_y) = cloud(draw, shape, dtype, graphs), cloud(draw, shape, dtype, graphs)
        bx, by = (None, None) if graphs == [0] else (torch.tensor(in_x), torch.tensor(in_y))
        r, most, size = draw.choice([0, 1, 2.5, 3, 99]), draw.choice([0, 1, 4, 60]), draw.choice([None, 5, 8])
        across, within = squared(x, y), squared(x, x)
        assert listed(tc.radius(x, y, r, bx, by)) == pairs(across, in_x, in_y, 32, r)
        assert listed(tc.radius(x, y, r, bx, by, most, 2, size)) == pairs(across, in_x, in_y, most, r)
        assert listed(tc.knn(x, y, most, bx, by, False, 2, size)) == pairs(across, in_x, in_y, most)
        assert listed(tc.radius_graph(x, r, bx).flip(0)) == pairs(within, in_x, in_x, 32, r, False)
        for loop, flow in itertools.product([False, True], ["source_to_target", "target_to_source"]):
            rows = [1, 0] if flow == "source_to_target" else [0, 1]
            found = tc.radius_graph(x, r, bx, loop, most, flow, 2, size)
            assert listed(found[rows]) == pairs(within, in_x, in_x, most, r, loop)
            found = tc.knn_graph(x, most, bx, loop, flow, False, 2, size)
            assert listed(found[rows]) == pairs(within, in_x, in_x, most, None, loop)
        if set(in_y) <= set(in_x):
            assert tc.nearest(y, x, by, bx).tolist() == [j for _, j in pairs(across, in_x, in_y, 1)]
        else:
            with pytest.raises(InputError, match="batch_y has no point in graph"):
                tc.nearest(y, x, by, bx)

    x, zeros = torch.randn(4, 20, dtype=torch.float64, requires_grad=True).T, [0] * 20
    angles = (-torch.cosine_similarity(x[:, None], x, dim=2)).tolist()
    assert listed(tc.knn(x, x, 3, cosine=True)) == pairs(angles, zeros, zeros, 3)
    assert listed(tc.knn_graph(x, 3, cosine=True).flip(0)) == pairs(angles, zeros, zeros, 3, None, False)
    assert torch.equal(tc.knn(x, x, 3, torch.zeros(20)), tc.knn(x, x, 3))
    # The largest graph is one point over the cap, and then exactly at it.
    for most in (2, 3):
        assert (
            len(listed(tc.radius_graph(LINE[:4], 9, torch.tensor([0, 1, 1, 1]), True, most))) == 1 + 3 * most
        )
    for none in (torch.empty(0), torch.empty(0, 4)):
        found = [tc.radius(none, x, 1), tc.radius(x, none, 1), tc.knn(none, x, 1), tc.knn(x, none, 1)]
        found += [tc.radius_graph(none, 1, torch.empty(0)), tc.knn_graph(none, 1)]
        assert all(listed(edges) == [] for edges in found)
        assert all(
            rows.dtype is torch.int64 and not len(rows) for rows in (tc.fps(none), tc.nearest(none, x))
        )


def sampling(tc):
    draw = random.Random(0)
    for dtype, shape in itertools.product(DTYPES, [(), (3,), (2, 2)]):
        x, owners = cloud(draw, shape, dtype, [0, 2, 3])
        batch, distances = torch.tensor(owners), squared(x, x)
        ptr = [sum(owner < graph for owner in owners) for graph in range(5)]
        each = torch.tensor([0.25, math.inf, 1, 0.75])
        for ratio, shares in [(None, [0.5] * 4), (1, [1] * 4), (each[0], [0.25] * 4), (each, each.tolist())]:
            runs = [
                farthest(distances, range(low, high), math.ceil(share * (high - low)), low)
                for (low, high), share in zip(itertools.pairwise(ptr), shares, strict=True)
                if low < high
            ]
            expected = [row for run in runs for row in run]
            assert tc.fps(x, batch, ratio, False, 4).tolist() == expected
            assert tc.fps(x, None, ratio, False, ptr=ptr).tolist() == expected
            assert tc.fps(x, batch * 0, ratio, False, ptr=torch.tensor(ptr)).tolist() == expected
    assert tc.fps(LINE, random_start=False, ptr=[2, 4, 8]).tolist() == [2, 4, 7]
    counts = [(50, 0.3, torch.float32, 16), (50, 0.3, torch.float64, 16), (100, 0.07, torch.float32, 7)]
    for size, ratio, dtype, count in [*counts, (1000, 0.3, torch.float16, 301), (9, 1e-9, torch.float16, 1)]:
        assert len(tc.fps(torch.rand(size).to(dtype), ratio=ratio)) == count
    torch.manual_seed(0)
    samples = [tc.fps(LINE).tolist() for _ in range(10)]
    assert all(rows == farthest(squared(LINE, LINE), range(10), 5, rows[0]) for rows in samples)
    torch.manual_seed(0)
    assert len({rows[0] for rows in samples}) > 1 and tc.fps(LINE).tolist() == samples[0]


def errors(tc):
    x, halves, bad = LINE, LINE.long() // 5, torch.tensor([0, math.nan])
    for message, call in {
        "flow is 'up'": lambda: tc.knn_graph(x, 1, flow="up"),
        "flow is 'down'": lambda: tc.radius_graph(x[:0], 1, flow="down"),
        "r is -1": lambda: tc.radius(x, x, -1),
        "k is -1": lambda: tc.knn(x, x, -1),
        "max_num_neighbors is -1": lambda: tc.radius_graph(x, 1, max_num_neighbors=-1),
        "the positions have shape []": lambda: tc.radius_graph(x[0], 1),
        "y[1] is nan": lambda: tc.radius(x, bad, 1),
        "x[1] is nan": lambda: tc.nearest(bad, x),
        "src[1] is nan": lambda: tc.fps(bad),
        "x has 1 columns but y has 2": lambda: tc.knn(x, x.view(5, 2), 1),
        "y[0] is zero": lambda: tc.knn(x + 1, x, 1, cosine=True),
        "batch is not sorted": lambda: tc.radius_graph(x, 1, halves.flip(0)),
        "batch_y is not sorted": lambda: tc.knn(x, x, 1, halves, halves.flip(0)),
        "batch_x is not sorted": lambda: tc.nearest(x, x, halves.flip(0), halves),
        "batch_x has shape [9]; expected [10]": lambda: tc.radius(x, x, 1, halves[1:], halves),
        "not all whole numbers": lambda: tc.knn_graph(x, 1, x / 4),
        "batch_y is None": lambda: tc.knn(x, x, 1, halves),
        "batch_x is None": lambda: tc.nearest(x, x, None, halves),
        "batch_size is 1, but batch contains 1": lambda: tc.knn_graph(x, 1, halves, batch_size=1),
        "batch_size is 0": lambda: tc.radius(x, x, 1, batch_size=0),
        "y is empty": lambda: tc.nearest(x, x[:0]),
        "batch contains -1": lambda: tc.fps(x, halves - 1),
        "ratio is 0;": lambda: tc.fps(x, ratio=0.0),
        "ratio is 1.5;": lambda: tc.fps(x, halves, torch.tensor([1, 1.5])),
        "ratio has shape [3]": lambda: tc.fps(x, halves, torch.ones(3)),
        "ptr has shape [0]": lambda: tc.fps(x, ptr=[]),
        "ptr is not sorted": lambda: tc.fps(x, ptr=[0, 5, 4]),
        "ptr runs from 0 to 11": lambda: tc.fps(x, ptr=[0, 11]),
    }.items():
        with pytest.raises(InputError) as caught:
            call()
        assert message in str(caught.value), caught.value


def programs(tc):
    assert "torch._dynamo" not in sys.modules
    calls = [(tc.radius, LINE, 2.0), (tc.radius_graph, 2.0), (tc.knn, LINE, 2), (tc.knn_graph, 2)]
    calls += [(tc.nearest, LINE[::3]), (tc.fps, None, 0.3, False, None, [0, 4, 10])]
    for function, *args in calls if hasattr(torch.jit, "script") else []:
        assert torch.equal(torch.jit.script(function)(LINE, *args), function(LINE, *args))

    def energy(x):
        source, target = tc.radius_graph(x, 2.5, max_num_neighbors=3)
        centres = x[tc.fps(x, random_start=False)]
        return (x[source] - x[target]).square().sum() + centres[tc.nearest(x, centres)].sum()

    x = LINE.clone().requires_grad_()
    assert torch.equal(torch.func.grad(energy)(LINE), torch.autograd.grad(energy(x), x)[0])
    assert torch.compile(energy, backend="eager", fullgraph=True)(LINE) == energy(LINE)


def without_pyg():
    import torch_cluster

    torch.manual_seed(0)
    for check in (layout, searches, sampling, errors, programs):
        check(torch_cluster)


def with_pyg():
    import torch_cluster as tc
    import torch_geometric.typing
    from torch_geometric import nn, utils

    if not hasattr(torch_geometric.typing, "WITH_TORCH_CLUSTER"):
        return  # this release uses pyg-lib instead, and only had to import
    assert torch_geometric.typing.WITH_TORCH_CLUSTER_BATCH_SIZE
    torch.manual_seed(0)
    x, batch = torch.rand(20, 3, requires_grad=True), torch.arange(20) // 10
    edges = tc.radius_graph(x, 0.5, batch)
    assert torch.equal(nn.radius_graph(x, 0.5, batch, batch_size=2), edges)
    assert torch.equal(nn.radius(x, x, 0.5, batch, batch), tc.radius(x, x, 0.5, batch, batch))
    assert torch.equal(nn.knn(x, x, 3, batch, batch), tc.knn(x, x, 3, batch, batch))
    assert torch.equal(nn.knn_graph(x, 3, batch), tc.knn_graph(x, 3, batch))
    assert torch.equal(nn.fps(x, batch, 0.5, False), tc.fps(x, batch, 0.5, False))
    assert torch.equal(nn.nearest(x, x, batch, batch), torch.arange(20))
    conv = nn.DynamicEdgeConv(torch.nn.Linear(6, 4), k=3)
    fixed = nn.EdgeConv(conv.nn)
    assert torch.equal(conv(x, batch), fixed(x, tc.knn_graph(x, 3, batch, loop=True)))
    energies = nn.SchNet(8, 8, 1, 4, cutoff=0.5)(batch + 1, x, batch)
    assert energies.shape == (2, 1) and torch.autograd.grad(energies.sum(), x)[0].any()
    for call in (
        lambda: nn.graclus(edges),
        lambda: nn.voxel_grid(x, 0.5, batch),
        lambda: nn.Node2Vec(edges, 4, 3, 2, p=2.0).sample([0]),
        lambda: utils.dropout_path(edges),
    ):
        with pytest.raises(ImportError, match="is not in gnnkit's"):
            call()
