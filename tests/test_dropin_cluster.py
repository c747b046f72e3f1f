"""The torch_cluster drop-in. It is imported only in subprocesses, so that no other test finds it."""

import importlib.util

import pytest
import torch

from gnnkit import transforms
from tests.support import ROOT, succeeds


def with_dropin(check):
    program = f"from tests import test_dropin_cluster_checks as checks; checks.{check}()"
    return succeeds("-c", program, PYTHONPATH=ROOT / "dropin" / "cluster")


def test_it_follows_torch_clusters_rules():
    with_dropin("without_pyg")


@pytest.mark.parity
@pytest.mark.skipif(not importlib.util.find_spec("torch_geometric"), reason="needs torch-geometric")
def test_torch_geometric_runs_on_it():
    with_dropin("with_pyg")


@pytest.mark.parametrize("cap", [260, 1100])
def test_a_generous_cap_keeps_the_nearest_in_a_cloud_of_uneven_density(cap):
    """Code for torch-cluster lifts its cap of 32 like this, and the tree is then asked in stages."""
    generator = torch.Generator().manual_seed(0)
    x = torch.rand(2500, 3, dtype=torch.float64, generator=generator) ** 8
    y = x[::25]
    distances, rows = (y[:, None] - x).norm(dim=2).sort(stable=True)
    degrees = (distances < 0.2).sum(1)
    assert degrees.min() < 64 and ((degrees > 64) & (degrees < 256)).any() and degrees.max() > cap
    graph = transforms.radius_graph((x, y), 0.2, max_num_neighbors=cap)
    assert torch.equal(graph.in_degree(), degrees.clamp(max=cap))
    assert torch.equal(graph.edge_index[0], rows[:, :cap][distances[:, :cap] < 0.2])
