"""With default settings, regression targets are learned in any units."""

import pytest
import torch
from torch import nn

import gnnkit as gk
from gnnkit import models, training, transforms


def values(mean, deviation):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(200, 3, generator=generator)
    graph = gk.Graph(torch.randint(200, (2, 600), generator=generator), 200)
    return transforms.split_nodes(gk.Data(graph, {"x": x, "y": mean + deviation * x[:, 0]}))


def sage():
    torch.manual_seed(0)
    return models.GraphSAGE(3, 16, 2, 1)


@pytest.mark.parametrize("options", [{}, {"fanout": [3, 3]}])
@pytest.mark.parametrize(("mean", "deviation"), [(0, 1e-4), (0, 1e4), (30, 1), (1, 0.01), (4e5, 3e4)])
def test_any_units_are_learned(mean, deviation, options):
    data = values(mean, deviation)
    fitted = training.fit(sage(), data, epochs=60, **options)
    assert (training.predict(fitted, data) - data.y).square().mean().sqrt() < 0.2 * deviation


@pytest.mark.parametrize(("mean", "deviation", "asked"), [(0, 1, None), (30, 10, None), (4e5, 3e4, False)])
def test_otherwise_the_model_itself_gives_the_targets_units(mean, deviation, asked):
    data = values(mean, deviation)
    fitted = training.fit(sage(), data, epochs=2, standardize_targets=asked)
    torch.testing.assert_close(fitted.model(data.x, data.graph)[:, 0], training.predict(fitted, data))


@pytest.mark.parametrize(("mean", "deviation"), [(0, 1e-4), (0, 1e4), (4e5, 3e4)])
def test_a_model_that_scales_its_own_output_is_left_to(mean, deviation):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = sage()

        def forward(self, x, graph):
            return mean + deviation * self.net(x, graph)

    assert training.fit(Scaled(), values(mean, deviation), epochs=1).target_scale is None


@pytest.mark.parametrize("asked", [None, False])
def test_a_resumed_run_keeps_its_choice(asked, tmp_path):
    data, path = values(4e5, 3e4), tmp_path / "run.safetensors"
    training.fit(sage(), data, epochs=2, seed=0, standardize_targets=asked, checkpoint=path)
    resumed = training.fit(sage(), data, epochs=4, seed=0, checkpoint=path, resume=True)
    whole = training.fit(sage(), data, epochs=4, seed=0, standardize_targets=asked)
    assert resumed.history == whole.history and resumed.target_scale == whole.target_scale
