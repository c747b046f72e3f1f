import numpy
import pytest
import torch

from gnnkit import Batch, Data, Graph
from gnnkit.base.errors import InputError
from gnnkit.transforms import split_graphs, split_nodes

NAN = float("nan")
NO_EDGES = torch.empty(2, 0, dtype=torch.int64)


def labelled(y):
    return Data(Graph(NO_EDGES, len(y)), {"y": torch.as_tensor(y)})


def collection(y):
    union = Data(Graph(NO_EDGES, 2 * len(y)), globals={"y": torch.as_tensor(y)})
    return Batch.from_union(union, [2] * len(y), {"name": "set"})


def masks(data):
    return torch.stack([data.train_mask, data.val_mask, data.test_mask])


def of_sizes(*sizes):
    y = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return y[torch.randperm(len(y))]


@pytest.mark.parametrize(
    "y",
    [
        [-1, 0, 1, 2] * 10,
        [[-1], [0], [1], [2]] * 10,
        [[-1, -1], [0, -1], [1, 1], [0, 0]] * 10,
        [NAN, -1.0, 0.5, -7.0] * 10,
        [[NAN, NAN], [NAN, 1.0], [0.0, 0.0], [-1.0, -1.0]] * 10,
    ],
)
def test_forty_nodes_of_which_ten_have_no_label(y):
    data = labelled(y)
    found = masks(split_nodes(data))
    assert found.dtype is torch.bool and found.sum(1).tolist() == [18, 6, 6]
    assert found.sum(0).tolist() == [0, 1, 1, 1] * 10
    assert list(data.nodes) == ["y"]


@pytest.mark.parametrize("sizes", [(10, 20, 70), (33, 1, 18, 101, 30), (2,) * 30 + (140,), (3,) * 20])
@pytest.mark.parametrize("seed", range(3))
def test_classes_and_parts_keep_their_proportions(sizes, seed):
    y = of_sizes(*sizes)
    found = masks(split_nodes(labelled(y), seed=seed))
    counts = torch.stack([y[mask].bincount(minlength=len(sizes)) for mask in found])
    assert counts[1:].sum(1).tolist() == [round(0.2 * len(y))] * 2
    assert (counts[0] > 0).all()
    assert ((counts[2] - torch.tensor(sizes) * counts[2].sum() / len(y)).abs() <= 1).all()
    rest = counts[:2].sum(0)
    if min(rest[rest > 0]) > 1 or len(sizes) < 10:  # otherwise keeping one for training comes first
        assert ((counts[1] - rest * counts[1].sum() / rest.sum()).abs() <= 1).all()


def test_every_small_problem_gets_exact_counts():
    rng = numpy.random.default_rng(0)
    for _ in range(200):
        size = int(rng.integers(3, 25))
        y = torch.from_numpy(rng.integers(rng.integers(1, size + 1), size=size))
        val = int(rng.integers(size))
        test = int(rng.integers(size - val))
        found = masks(split_nodes(labelled(y), val=val, test=test))
        assert found.sum(1).tolist() == [size - val - test, val, test] and (found.sum(0) == 1).all()
        if size - val - test >= len(y.unique()):
            assert y[found[0]].unique().equal(y.unique())


@pytest.mark.parametrize(
    ("size", "val", "test", "expected"),
    [(3, 0.2, 0.2, [1, 1, 1]), (4, 0.45, 0.45, [1, 1, 2]), (1, 0, 0.0, [1, 0, 0]), (10, 3, 0.5, [2, 3, 5])],
)
def test_rounding_empties_no_part(size, val, test, expected):
    assert masks(split_nodes(labelled([0] * size), val=val, test=test)).sum(1).tolist() == expected


def test_the_seed_alone_fixes_the_split_and_val_does_not_move_the_test_part():
    data = labelled(of_sizes(50, 50))
    state = torch.get_rng_state()
    first = split_nodes(data, seed=3)
    assert torch.get_rng_state().equal(state)
    assert masks(split_nodes(first, seed=3)).equal(masks(first))
    assert not masks(split_nodes(first, seed=4)).equal(masks(first))
    assert split_nodes(data, seed=3, val=0.4).test_mask.equal(first.test_mask)


def test_stratifying_can_be_turned_off():
    data = labelled(of_sizes(50, 50))

    def ones(**options):
        return {int(data.y[split_nodes(data, seed=s, **options).test_mask].sum()) for s in range(10)}

    assert ones() == {10} and len(ones(stratify=False)) > 1


def test_nodes_of_a_batch_and_of_a_bipartite_graph():
    batch = split_nodes(Batch([labelled([0, 1] * 3), labelled([0, 1] * 2)]))
    assert len(batch) == 2 and batch[1].train_mask.equal(batch.train_mask[6:])
    ids = (list("abc"), range(10))
    data = split_nodes(Data(Graph(NO_EDGES, (3, 10)), {"y": (None, of_sizes(5, 5))}, node_ids=ids))
    assert data.val_mask[0] is None and data.val_mask[1].sum() == 2 and data.node_ids == ids


def test_graphs_are_split_in_the_globals():
    batch = collection([0] * 30 + [1] * 10 + [-1] * 5)
    split = split_graphs(batch)
    assert masks(split).sum(0).tolist() == [1] * 40 + [0] * 5
    assert split[split.test_mask].y.tolist() == split[split.val_mask].y.tolist() == [0, 0, 0, 1]
    assert not split.nodes and split.name == "set" and list(batch.globals) == ["y"]


def test_folds_test_each_graph_once():
    y = of_sizes(33, 70)
    found = torch.stack([masks(split_graphs(collection(y), folds=5, fold=k, val=0.25)) for k in range(5)])
    assert (found[:, 2].sum(0) == 1).all() and (found.sum(1) == 1).all()
    assert {tuple(y[fold[2]].bincount().tolist()) for fold in found} == {(7, 14), (6, 14)}
    assert all(fold[1].sum() == round(0.25 * int((~fold[2]).sum())) for fold in found)
    assert not split_graphs(collection(y), folds=5, seed=1).test_mask.equal(found[0, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: split_nodes(labelled([0, 1])), "2 labelled nodes.*none to train on"),
        (lambda: split_nodes(labelled([-1] * 5)), "no label in any of its 5"),
        (lambda: split_nodes(labelled([0, 1, -100])), "holds -100"),
        (lambda: split_nodes(labelled([0] * 9), val=0.5, test=0.5), "sum below 1"),
        (lambda: split_nodes(labelled([0] * 9), val=1.0), "val is 1.0"),
        (lambda: split_nodes(labelled([0] * 9), test=NAN), "test is nan"),
        (lambda: split_nodes(labelled([0] * 9), test=-1), "test is -1"),
        (lambda: split_nodes(labelled([0] * 9), val="0.1"), "val is of type str"),
        (lambda: split_nodes(labelled([0] * 9), seed=None), "seed must be an integer"),
        (lambda: split_nodes(Data(Graph(NO_EDGES, 1), {"y": ["a"]})), "class numbers"),
        (lambda: split_nodes(Graph(NO_EDGES, 1)), "expected a Data"),
        (lambda: split_nodes(collection([0] * 9)), "use split_graphs"),
        (lambda: split_graphs(Batch([labelled([0])])), "use split_nodes"),
        (lambda: split_graphs([labelled([0])]), "expected a Batch"),
        (lambda: split_graphs(collection([0] * 9), fold=1), "folds is not given"),
        (lambda: split_graphs(collection([0] * 9), folds=3, fold=3), "expected 0 to 2"),
        (lambda: split_graphs(collection([0] * 9), folds=10), "folds is 10"),
        (lambda: split_graphs(collection([0] * 9), folds=3, test=0.3), "the test part is a fold"),
    ],
)
def test_errors(call, message):
    with pytest.raises(InputError, match=message):
        call()
