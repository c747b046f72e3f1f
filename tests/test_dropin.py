"""The torch_scatter drop-in, always in a subprocess so that it never meets the real one."""

import importlib.util

import pytest

from tests.support import ROOT, succeeds


def with_dropin(program):
    check = "import torch, torch_scatter\nassert torch_scatter.__version__ == '2.1.2+gnnkit'\n"
    return succeeds("-c", check + program, PYTHONPATH=ROOT / "dropin")


def test_the_package_has_torch_scatters_layout():
    with_dropin("""
from gnnkit import ops
from torch_scatter import *
from torch_scatter.composite import scatter_softmax
from torch_scatter.composite.logsumexp import scatter_logsumexp
from torch_scatter.composite.softmax import scatter_log_softmax
from torch_scatter.composite.std import scatter_std
from torch_scatter.scatter import scatter_sum
from torch_scatter.segment_coo import gather_coo
from torch_scatter.segment_csr import gather_csr
from torch_scatter.testing import devices, dtypes, grad_dtypes, reductions, tensor

names = [name for name in torch_scatter.__all__ if name.startswith(("scatter", "segment", "gather"))]
assert len(names) == 25
assert all(globals()[name] is getattr(torch_scatter, name) is getattr(ops, name) for name in names)
assert torch_scatter.composite.scatter_std is scatter_std
assert torch_scatter.cuda_version == torch.ops.torch_scatter.cuda_version()
assert (torch_scatter.cuda_version == -1) == (torch.version.cuda is None)
assert reductions == ["sum", "add", "mean", "min", "max"] and len(dtypes) == 6 and len(grad_dtypes) == 2
assert tensor(None, dtypes[0], devices[0]) is None and tensor([1], dtypes[0], devices[0]).dtype == torch.half
plain = torch_scatter.utils.broadcast
for broadcast in [plain, torch.jit.script(plain)] if hasattr(torch.jit, "script") else [plain]:
    assert broadcast(torch.arange(2), torch.ones(1, 2, 2), -2).tolist() == [[[0, 0], [1, 1]]]
    assert broadcast(torch.tensor([[0], [1]]), torch.ones(2, 1, 2), 2).tolist() == [[[0, 0]], [[1, 1]]]
""")


def test_the_registered_operators():
    with_dropin("""
src = torch.tensor([1.0, 2, 4], requires_grad=True)
index, ptr = torch.tensor([0, 0, 2]), torch.tensor([0, 2, 2, 3])
calls = {"gather_coo": (index, None), "gather_csr": (ptr, None), "scatter_mul": (index, 0, None, None)}
for how in ("sum", "mean", "min", "max"):
    calls[f"scatter_{how}"] = (index, 0, None, 4)
    calls[f"segment_{how}_coo"] = (index, None, 4)
    calls[f"segment_{how}_csr"] = (ptr, None)
for name, args in calls.items():
    found = getattr(torch.ops.torch_scatter, name)(src, *args)
    torch.testing.assert_close(found, getattr(torch_scatter, name)(src, *args))
    assert (found[0] if isinstance(found, tuple) else found).requires_grad
""")


def test_gnnkit_alone_claims_none_of_torch_scatters_names():
    succeeds(
        "-c",
        "import sys, torch, gnnkit; assert 'torch_scatter' not in sys.modules; "
        "assert not hasattr(torch.ops.torch_scatter, 'scatter_max')",
    )


@pytest.mark.parity
@pytest.mark.skipif(not importlib.util.find_spec("torch_geometric"), reason="needs torch-geometric")
def test_torch_geometric_runs_on_it():
    with_dropin("""
import gnnkit, torch_geometric.typing
from torch_geometric import EdgeIndex, nn, utils

assert torch_geometric.typing.WITH_TORCH_SCATTER
torch.manual_seed(0)
x, pairs = torch.randn(30, 8, requires_grad=True), torch.randint(30, (2, 200))
edge_index = EdgeIndex(pairs, sparse_size=(30, 30)).sort_by("col")[0]
gat, sage, pool = nn.GATConv(8, 4, heads=2), nn.SAGEConv(8, 8, "max"), nn.aggr.SoftmaxAggregation()

def step():
    hidden = sage(gat(x, edge_index), edge_index)
    out = pool(hidden, ptr=torch.tensor([0, 10, 30]))
    out = out + utils.segment(hidden, torch.tensor([0, 5, 30]), "mean")
    arg = utils._scatter.scatter_argmax(x[:, 0].detach(), pairs[0, :30])
    return out, torch.autograd.grad(out.sin().sum(), x), arg

with gnnkit.explain() as plan:
    found = step()
assert len(plan.steps) >= 4
torch_geometric.typing.WITH_TORCH_SCATTER = False
expected = step()
torch.testing.assert_close(found[:2], expected[:2])
filled = found[2] < 30
assert torch.equal(found[2][filled], expected[2][filled])
""")


@pytest.mark.parity
def test_a_program_scripted_with_the_real_package_loads_on_it(tmp_path):
    import torch

    real = pytest.importorskip("torch_scatter")
    path = str(tmp_path / "real.pt")
    torch.jit.save(torch.jit.script(real.segment_csr), path)
    program = f"print(torch.jit.load({path!r})(torch.arange(3), torch.tensor([0, 3]), None, 'max'))"
    assert with_dropin(program).strip() == "tensor([2])"
