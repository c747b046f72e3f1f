"""`gk.train` and `gk.predict` with ``device=``."""

import functools
import tempfile
from pathlib import Path

import pandas as pd
import pytest
import torch

import gnnkit as gk
from gnnkit.jobs import devices
from tests.jobs.shop import payments, shop
from tests.jobs.test_links import ratings

from .device import DEVICE


def related():
    tables, labels = shop(customers=40)
    tables["customers"]["renewal"] = labels.date[::-1].to_numpy()
    return {"tables": tables, "labels": labels}, {"target": "y", "dropout": 0.0}, {}


def labelled_edges():
    return {"edges": payments(120)}, {"target": "is_fraud", "dropout": 0.0, "layers": 1}, {}


def links():
    return {"edges": ratings(20)}, {"task": "link"}, {"top": 3}


def molecules():
    pytest.importorskip("rdkit")
    smiles = ["C" * length + end for length in range(1, 9) for end in ("O", "N", "Cl", "c1ccccc1")]
    table = pd.DataFrame({"smiles": smiles, "y": [len(text) + text.count("O") / 3 for text in smiles]})
    return {"molecules": table}, {"target": "y", "dropout": 0.0, "layers": 1}, {}


def nodes():
    return {"name": "karate"}, {"dropout": 0.0}, {}


def test_the_accelerator_is_listed():
    assert devices() == [torch.device("cpu"), torch.device(DEVICE)]
    with pytest.raises(
        gk.InputError, match=f"there is no device 'cuda'; set device= to one of cpu, {DEVICE}"
    ):
        gk.train("karate", device="cuda")


def predicted(job, device):
    files, settings, asked = job()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "model.safetensors")
        result = gk.train(**files, **settings, epochs=1, hidden=4, out=out, device=device, verbose=False)
        assert next(result.fitted.model.parameters()).device.type == device
        return gk.predict(out, **files, **asked, device=device, verbose=False)


remembered = functools.cache(predicted)


@pytest.mark.parametrize("job", [related, links, molecules])
def test_a_job_gives_the_table_of_the_cpu(job, device):
    pd.testing.assert_frame_equal(predicted(job, device), remembered(job, "cpu"), atol=2e-3)


@pytest.mark.parametrize("job", [labelled_edges, nodes])
def test_other_jobs_run_without_float64(job, like_mps):
    pd.testing.assert_frame_equal(predicted(job, like_mps), predicted(job, "cpu"), atol=2e-3)
