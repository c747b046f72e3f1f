from tests.support import succeeds


def test_a_first_call_loads_no_heavy_part_of_torch():
    program = """
import sys, torch, gnnkit as gk
x, edges = torch.ones(2, 4), torch.tensor([[0], [1]])
gk.layers.GATConv(4, 4)(gk.layers.GCNConv(4, 4)(x, edges), edges)
print("sympy" in sys.modules)
gk.propagate(edges, lambda s, d, e: s.tanh(), src=x)
print("torch._dynamo" in sys.modules)
"""
    assert succeeds("-c", program).split() == ["False", "False"]


def test_importing_loads_no_heavy_library():
    listing = "print(*set(sys.modules) - before)"
    program = f"import sys, torch; before = set(sys.modules); import gnnkit; {listing}"
    first, loaded = map(str.split, succeeds("-c", f"{program}; from gnnkit import *; {listing}").splitlines())
    assert "gnnkit.layers" in first and "gnnkit.training" not in first and "gnnkit.training" in loaded
    assert not set(loaded) & {
        "numba",
        "llvmlite",
        "triton",
        "scipy",
        "networkx",
        "pooch",
        "pandas",
        "pyarrow",
        "safetensors",
        "sklearn",
        "matplotlib",
        "typer",
        "rich",
        "torch._dynamo",
    }
