"""Each of PyG's MessagePassing classes gives its own outputs and gradients, and fuses as the manual says."""

import re
from pathlib import Path

import pytest
import torch

from benchmarks.pyg_layers import NAMES, NEED_BINARIES, case, find

from .support import EDGES, NODES, WIDTH, compare, features, graph, pyg

pytestmark = pytest.mark.parity
MANUAL = (Path(__file__).parents[2] / "docs" / "guides" / "speed-up-pyg.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^- \*\*(Fused|Partly fused)\b.*?: (.*(?:\n  .*)*)", MANUAL, re.MULTILINE)
LISTED = {name: status.lower() for status, names in ROWS for name in re.findall(r"`(\w+)`", names)}


def subclasses(kind):
    return {found for child in kind.__subclasses__() for found in (child, *subclasses(child))}


def test_no_class_is_left_out():
    known = [find(name) for name in NAMES]
    own = {c for c in subclasses(pyg.nn.MessagePassing) if c.__module__.startswith("torch_geometric.")}
    assert {kind.__name__ for kind in own.difference(known)} == NEED_BINARIES
    assert sorted(LISTED) == sorted(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_outputs_and_gradients(name):
    if find(name) is None:
        pytest.skip(f"PyG {pyg.__version__} has no {name}")
    layer, args = case(name, graph(), NODES, WIDTH, torch.float64)
    report = compare(layer, *args)[0]
    assert report.status == LISTED[name], report


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GATConv", {"edge_dim": 8, "dropout": 0.3}),
        ("GATv2Conv", {"edge_dim": 8, "concat": False, "add_self_loops": False}),
        ("TransformerConv", {"edge_dim": 8, "dropout": 0.3, "beta": True}),
        ("PNAConv", {"edge_dim": 8, "towers": 2, "divide_input": True}),
        ("GENConv", {"edge_dim": 8, "learn_t": True, "msg_norm": True}),
        ("ResGatedGraphConv", {"edge_dim": 8}),
    ],
)
def test_with_edge_features(name, options):
    layer, args = case(name, graph(), NODES, WIDTH, torch.float64, **options)
    weights = {"return_attention_weights": True} if "heads" in vars(layer) else {}
    assert compare(layer, *args, features(EDGES, 8), **weights)[0].status == "fused"


def test_weights_that_are_learned_and_cached():
    layer, args = case("GCNConv", graph(), NODES, WIDTH, torch.float64)
    compare(layer, *args, features(EDGES).detach().abs().requires_grad_())
    layer.cached = True
    layer(*args)
    assert compare(layer, *args)[0].status == "fused"
