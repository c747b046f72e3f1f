import math

import numpy
import pytest
import torch

import gnnkit as gk
from gnnkit.base.errors import InputError
from gnnkit.transforms import edge_vectors, knn_graph, periodic_knn_graph, periodic_radius_graph

from .test_neighbours import route  # noqa: F401


def brute(x, cell, pbc, depth, r=math.inf, k=None, loop=False, start=0):
    """Rows of (source, destination, *shift), trying every shift up to `depth`."""
    ranges = [range(-depth, depth + 1) if repeats else [0] for repeats in pbc]
    shifts = numpy.stack(numpy.meshgrid(*ranges, indexing="ij"), -1).reshape(-1, len(ranges))
    x, offsets, rows = x.double().numpy(), shifts @ cell.double().numpy(), []
    for i, point in enumerate(x):
        squares = sum(
            (gap[:, None] + moves) ** 2 for gap, moves in zip((x - point).T, offsets.T, strict=True)
        )
        if not loop:
            squares[i, len(shifts) // 2] = math.inf
        last = numpy.sort(squares, None)[:k].max(initial=0)  # spares ranking all the far images
        found = numpy.argwhere((squares < r * r) & (squares <= last))
        if k is not None:
            found = found[squares[tuple(found.T)].argsort(kind="stable")][:k]
        assert abs(shifts[found[:, 1]]).max(initial=0) < depth - 1, "the oracle must look further"
        rows += [[start + j, start + i, *shifts[s].tolist()] for j, s in found.tolist()]
    return rows


def listed(result):
    graph, shifts = result
    assert graph.is_sorted and shifts.dtype is torch.int64
    return torch.cat([graph.edge_index.T, shifts], 1).tolist()


def scattered(count, cell, spread=1):
    """On a grid of binary fractions, so that distances are exact and their many ties are real."""
    return torch.randint(16 - 16 * spread, 16 * spread + 1, (count, len(cell))) / 16, cell


SLANTED = torch.tensor([[2, 0.25, -0.5], [1.25, 1.75, 0], [-0.75, 0.5, 1.5]])
ALL, X = [True] * 3, torch.eye(3)
CRYSTALS = {
    "cubic": lambda: (*scattered(20, 3 * torch.eye(3)), ALL),
    "triclinic": lambda: (*scattered(9, SLANTED), ALL),
    "left-handed": lambda: (*scattered(5, SLANTED.flip(0)), ALL),
    "outside the cell": lambda: (*scattered(9, SLANTED, 2), ALL),
    "one atom in a small cell": lambda: (*scattered(1, 0.5 * torch.eye(3)), ALL),
    "copies": lambda: (torch.tensor([[0.0, 0, 0], [1, 0, 0]]).repeat(9, 1), SLANTED, ALL),
    "clump and loner": lambda: (torch.cat([torch.randint(9, (16, 3)) / 64, 1 - X[:1] / 2]), 8 * SLANTED, ALL),
    "slab": lambda: (*scattered(12, SLANTED, 2), [True, False, True]),
    "wire": lambda: (*scattered(12, SLANTED, 2), [False, True, False]),
    "open": lambda: (*scattered(12, SLANTED), [False] * 3),
    "line": lambda: (*scattered(4, torch.tensor([[-3.0]])), [True]),
    "four dimensions": lambda: (*scattered(6, 2 * torch.eye(4) + 0.25), [True, False, True, False]),
}


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("crystal", CRYSTALS)
def test_every_route_matches_brute_force(crystal):
    fractions, cell, pbc = CRYSTALS[crystal]()
    x, depth = fractions @ cell, 7 if sum(pbc) == 3 else 20
    for loop in (False, True):
        for r, cap in ((2.5, None), (0, None)) if loop else ((2.5, None), (2.5, 5), (1e9, 3)):
            found = periodic_radius_graph(x, r, cell, None, loop, cap, pbc=pbc)
            assert listed(found) == brute(x, cell, pbc, depth, r, cap, loop)
        for k in (1, 6) if loop else (0, 14):
            found = periodic_knn_graph(x, k, cell, loop=loop, pbc=pbc)
            assert listed(found) == brute(x, cell, pbc, depth, k=k, loop=loop)


@pytest.mark.usefixtures("route")
def test_each_graph_has_its_own_cell_and_periodicity():
    sizes = [7, 0, 1, 12, 5, 3, 0]
    pbc = torch.tensor([ALL, ALL, ALL, [True, True, False], [False] * 3, ALL, ALL])
    cells = (2 * torch.eye(3) + 0.3 * torch.randn(7, 3, 3)) * pbc[:, :, None]
    cells[1] = 0  # a graph without points needs no cell
    parts, batch = (
        [3 * torch.rand(n, 3) for n in sizes],
        torch.arange(7).repeat_interleave(torch.tensor(sizes)),
    )
    x, starts = torch.cat(parts), numpy.cumsum([0, *sizes]).tolist()

    def expected(**options):
        each = zip(parts, cells, pbc, starts, strict=False)
        return [row for *crystal, start in each for row in brute(*crystal, 8, start=start, **options)]

    graph, shifts = periodic_radius_graph(x, 2.7, cells, batch, pbc=pbc)
    assert listed((graph, shifts)) == expected(r=2.7)
    assert listed(periodic_knn_graph(x, 9, cells, batch, pbc=pbc)) == expected(k=9)
    vectors = [x[j] + torch.tensor(s).float() @ cells[batch[i]] - x[i] for j, i, *s in expected(r=2.7)]
    torch.testing.assert_close(edge_vectors(graph, x, shifts, cells, batch), torch.stack(vectors))


@pytest.mark.usefixtures("route")
def test_every_edge_has_its_reverse_when_the_cutoff_is_a_lattice_distance():
    cell = torch.tensor([[3.3, 0, 0], [1.1, 3.1, 0], [0.7, 0.3, 2.9]], dtype=torch.float64)
    grid = torch.cartesian_prod(*[torch.arange(3.0).double()] * 3)
    x = (grid / 3 + 0.1 + torch.randint(-50, 50, (27, 3))) @ cell
    for r in (1.1, 2.2, 3.3):
        edges = {tuple(row) for row in listed(periodic_radius_graph(x, r, cell))}
        assert edges == {(i, j, -a, -b, -c) for j, i, a, b, c in edges}


def test_a_face_centred_crystal_has_its_known_shells():
    x, cell = torch.rand(1, 3), 1 - torch.eye(3)
    graph, shifts = periodic_radius_graph(x, 2.9, cell)
    squares, counts = edge_vectors(graph, x, shifts, cell).square().sum(1).unique(return_counts=True)
    assert squares.tolist() == [2, 4, 6, 8] and counts.tolist() == [12, 6, 24, 12]


def test_a_large_box_matches_the_nearest_image_rule():
    x = 12 * torch.rand(1000, 3).double()
    gaps = x[None] - x[:, None]
    wraps = -(gaps / 12).round()
    lengths = (gaps + 12 * wraps).norm(dim=2).fill_diagonal_(math.inf)
    dst, src = (lengths < 1.5).nonzero().T
    graph, shifts = periodic_radius_graph(x, 1.5, 12 * torch.eye(3))
    assert graph.edge_index.equal(torch.stack([src, dst])) and shifts.equal(wraps[dst, src].long())
    graph, _ = periodic_knn_graph(x, 6, 12 * torch.eye(3))
    assert graph.edge_index[0].view(-1, 6).equal(lengths.topk(6, largest=False).indices)


def test_without_periodic_axes_it_is_the_plain_graph():
    x = torch.rand(9, 3)
    graph, shifts = periodic_knn_graph(x, 20, torch.zeros(3, 3), pbc=False)
    assert graph.edge_index.equal(knn_graph(x, 20).edge_index) and not shifts.any()


def test_no_points():
    x, batch, cells = torch.empty(0, 3), torch.empty(0, dtype=torch.int64), torch.empty(0, 3, 3)
    for graph, shifts in (periodic_knn_graph(x, 2, SLANTED), periodic_radius_graph(x, 2, cells, batch)):
        assert graph.num_nodes == 0 and edge_vectors(graph, x, shifts, cells, batch).shape == (0, 3)


def test_searches_made_one_by_one_can_be_batched():
    parts = []
    for scale in (1, 1.5):
        x, cell = torch.rand(4, 3), scale * SLANTED
        graph, shifts = periodic_radius_graph(x, 2.5, cell)
        parts.append(gk.Data(graph, {"pos": x}, {"shifts": shifts}, {"cell": cell}))
    both = gk.Batch(parts)
    assert listed((both.graph, both.shifts)) == listed(
        periodic_radius_graph(both.pos, 2.5, both.cell, both.batch)
    )


@pytest.mark.parametrize("shape", [(3, 3), (2, 3, 3)], ids=["shared", "per graph"])
def test_edge_vectors_have_two_derivatives_in_positions_and_cells(shape):
    x = (2 * torch.rand(4, 3).double()).requires_grad_()
    cell, batch = (SLANTED + 0.1 * torch.rand(shape)).double().requires_grad_(), torch.tensor([0, 0, 1, 1])
    graph, shifts = periodic_knn_graph(x, 3, cell, batch)
    assert shifts.any()

    def lengths(x, cell):
        return edge_vectors(graph, x, shifts, cell, batch).norm(dim=1)

    assert torch.autograd.gradcheck(lengths, (x, cell), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lengths, (x, cell))
    torch.testing.assert_close(
        torch.compile(lengths, backend="eager", fullgraph=True)(x, cell), lengths(x, cell)
    )
    torch.compiler.reset()
    exact = lengths(x.float(), cell.float())
    with torch.autocast("cpu"):
        assert lengths(x.float(), cell.float()).equal(exact)


IDS, TWO = torch.tensor([0, 0, 2]), SLANTED.expand(2, 3, 3)
EDGES, SHIFTS = torch.tensor([[0], [2]]), torch.ones(1, 3, dtype=torch.int64)
BAD = {
    "diag_embed": lambda: periodic_knn_graph(X, 1, torch.ones(3)),
    "cell must be a torch.Tensor": lambda: periodic_knn_graph(X, 1, None),
    r"cell\[0, 0\] is inf": lambda: periodic_knn_graph(X, 1, SLANTED / 0),
    "graph 0 is flat": lambda: periodic_knn_graph(X, 1, torch.ones(3, 3)),
    "Set pbc to False": lambda: periodic_radius_graph(X, 1, torch.zeros(3, 3)),
    "2 cells, but batch is None": lambda: periodic_knn_graph(X, 1, TWO),
    "names graph 2, but cell": lambda: periodic_knn_graph(X, 1, TWO, IDS),
    "names graph 2, but pbc": lambda: periodic_knn_graph(X, 1, X, IDS, pbc=[ALL] * 2),
    "pbc has 2 rows, but batch is None": lambda: periodic_knn_graph(X, 1, X, pbc=[ALL] * 2),
    r"pbc has shape \[2\]": lambda: periodic_knn_graph(X, 1, X, pbc=[True, False]),
    "pbc is 'xy'": lambda: periodic_knn_graph(X, 1, X, pbc="xy"),
    r"pbc is \[0, 1, 2\]": lambda: periodic_knn_graph(X, 1, X, pbc=[0, 1, 2]),
    "cells from the origin": lambda: periodic_knn_graph(X, 1, X * 1e-10),
    "images of its cell": lambda: periodic_radius_graph(X, 1e4, X),
    "distance of inf": lambda: periodic_radius_graph(X, math.inf, X),
    r"3e\+12 edges": lambda: periodic_knn_graph(X, 10**12, X),
    "cell is None": lambda: edge_vectors(EDGES, X, SHIFTS),
    "shifts is None": lambda: edge_vectors(EDGES, X, cell=X),
    "shifts has shape": lambda: edge_vectors(EDGES, X, SHIFTS[0], X),
    "pass the graph of each point": lambda: edge_vectors(EDGES, X, SHIFTS, TWO),
    "batch has shape": lambda: edge_vectors(EDGES, X, SHIFTS, TWO, IDS[:2]),
    "out of range": lambda: edge_vectors(EDGES, X, SHIFTS, TWO, IDS),
    "cell is on meta": lambda: edge_vectors(EDGES, X, SHIFTS, X.to("meta")),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named(message):
    with pytest.raises(InputError, match=message):
        BAD[message]()
