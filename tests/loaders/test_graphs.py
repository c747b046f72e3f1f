import pytest
import torch

import gnnkit as gk
from gnnkit.loaders import DataLoader
from tests.graph.test_batch import assert_same, graph


@pytest.fixture
def graphs(_same_start):
    return [graph(n % 4, 2 * (n % 4), n) for n in range(10)]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("collection", [list, gk.Batch])
def test_each_graph_comes_once_with_its_own_fields(graphs, collection, workers):
    batches = list(DataLoader(collection(graphs), 4, shuffle=True, num_workers=workers))
    labels = [batch.class_index.tolist() for batch in batches]
    order = [label for group in labels for label in group]
    assert [len(batch) for batch in batches] == [4, 4, 2] and sorted(order) == list(range(10)) != order
    for batch, group in zip(batches, labels, strict=True):
        assert_same(batch, gk.Batch([graphs[label] for label in group]))


def test_a_seed_fixes_the_order(graphs):
    def order():
        torch.manual_seed(3)
        return [batch.class_index.tolist() for batch in DataLoader(gk.Batch(graphs), 3, True, drop_last=True)]

    assert order() == order() and len(order()) == 3


def test_batches_that_are_made_ahead_keep_their_order():
    graphs = gk.Batch([graph(1, 0, n) for n in range(70)])
    assert [int(batch.class_index) for batch in DataLoader(graphs)] == list(range(70))


def test_one_graph_is_not_a_data_set(graphs):
    with pytest.raises(ValueError, match="one graph"):
        DataLoader(graphs[1])


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([0.5, 0.25, 1 / 3, 0.1], torch.float32),
        ([0.1, 0.25, 1700000001.0, 1700000002.0], torch.float64),
        ([1, 2, 0.5, 3], torch.float32),
    ],
    ids=str,
)
def test_a_field_has_one_dtype_in_every_mini_batch(values, dtype):
    graph = gk.Graph([[0], [0]], 1)
    parts = [gk.Data(graph, {"x": torch.tensor([y])}, globals={"y": y}) for y in values]
    batches = list(DataLoader(parts, batch_size=2))
    assert {(batch.x.dtype, batch.y.dtype) for batch in batches} == {(torch.float32, dtype)}
    assert torch.cat([batch.y for batch in batches]).equal(torch.tensor(values, dtype=dtype))
