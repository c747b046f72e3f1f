"""Whatever a release saved opens whole in every later one."""

import json
import shutil

import pytest
import torch

from gnnkit import models, storage
from gnnkit._saving import load
from gnnkit.storage.container import VERSION

from . import examples
from .support import assert_same, contents

V1 = examples.FOLDER / "v1"


def assert_as_saved(model, name, make):
    expected = examples.filled(make())
    assert type(model) is type(expected) and not model.training
    assert_same(dict(model.state_dict()), dict(expected.state_dict()))
    recorded = torch.tensor(json.loads((V1 / f"{name}.json").read_text()))
    assert recorded.std() > 0.01
    torch.testing.assert_close(examples.output(model), recorded)  # rounding may differ between machines


@pytest.mark.parametrize("name", examples.GRAPHS)
def test_graphs(name):
    assert_same(contents(load(V1 / f"{name}.safetensors")), contents(examples.GRAPHS[name]()))


@pytest.mark.parametrize("name", examples.MODELS)
def test_models(name):
    assert_as_saved(load(V1 / f"{name}.safetensors"), name, examples.MODELS[name])


def test_weights_only():
    assert_as_saved(load(V1 / "own.safetensors", model=examples.own_module()), "own", examples.own_module)


def test_fitted():
    fitted = load(V1 / "fitted.safetensors")
    assert_as_saved(fitted.model, "GCN", examples.MODELS["GCN"])
    assert_same({name: getattr(fitted, name) for name in examples.FITTED}, examples.FITTED)


def test_checkpoint():
    assert_same(storage.read(V1 / "checkpoint.safetensors"), ("checkpoint", examples.checkpoint()))


def test_every_model_has_a_file_of_the_current_version():
    kept = {path.stem for path in (examples.FOLDER / f"v{VERSION}").glob("*.safetensors")}
    assert not set(models.__all__) - kept, "add it to MODELS and run python -m tests.storage.examples"


def test_a_training_run_continues(tmp_path):
    path, epochs = shutil.copy(V1 / "run.checkpoint", tmp_path), []
    saved = storage.read(path)[1]["history"]
    fitted = examples.training_run(
        5, checkpoint=path, resume=True, progress=lambda row: epochs.append(row["epoch"])
    )
    assert epochs == [4, 5] and fitted.history[:3] == saved
