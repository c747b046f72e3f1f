"""`split_nodes` keeps groups of nodes on one side."""

import pytest
import torch

import gnnkit as gk
from gnnkit.transforms import split_nodes

NODES = torch.arange(300)
MOLECULE, INNER = NODES // 6, NODES[NODES % 6 > 0]
BONDS = gk.Graph(torch.stack([INNER, INNER - 1]), 300)


def parts(y, **options):
    data = split_nodes(gk.Data(BONDS, {"y": y}), **options)
    return (data.val_mask + 2 * data.test_mask).view(-1, 6)


def is_together(parts):
    return bool((parts == parts[:, :1]).all())


@pytest.mark.parametrize(
    "y", [MOLECULE % 2, MOLECULE.sin(), torch.stack([MOLECULE % 2, MOLECULE % 3 // 2], 1)]
)
def test_components_with_one_label_each_stay_together(y):
    assert is_together(parts(y)) and parts(y)[:, 0].bincount().tolist() == [30, 10, 10]
    assert not is_together(parts(y, groups=False))
    assert parts(y, val=7, test=8).flatten().bincount().tolist() == [285, 7, 8]


def test_given_groups_stay_together_and_are_counted():
    assert torch.equal(parts(NODES % 2), parts(NODES % 2, groups=False))
    found = parts(NODES % 2, groups=MOLECULE * 7 - 3, val=4, test=5)
    assert is_together(found) and found[:, 0].bincount().tolist() == [41, 4, 5]
    with pytest.raises(ValueError, match="one for each of 300 nodes"):
        parts(NODES % 2, groups=MOLECULE[1:])


def test_a_component_that_is_a_whole_class_is_split_by_node():
    inner = NODES[(NODES % 6 > 0) | ((NODES > 0) & (NODES < 180))]
    data = split_nodes(gk.Data(gk.Graph(torch.stack([inner, inner - 1]), 300), {"y": (NODES >= 180).long()}))
    found = data.val_mask + 2 * data.test_mask
    assert found[:180].bincount().tolist() == [108, 36, 36]
    assert is_together(found[180:].view(-1, 6)) and found[180:].bincount().tolist() == [72, 24, 24]
