import ast

import pytest

from tests.support import ROOT, succeeds

# Each part may import only from those after it.
ORDER = [
    "__main__",
    "cli",
    "_doctor",
    "plot",
    "_saving",
    "training",
    "distributed",
    "models",
    "layers",
    "messages",
    "datasets",
    "loaders",
    "transforms",
    "_store",
    "graph",
    "ops",
    "runtime",
    "structure",
    "kernels",
    "compiler",
    "_archive",
    "base",
]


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


def test_every_part_has_its_place():
    found = {
        path.stem for path in (ROOT / "gnnkit").iterdir() if path.suffix == ".py" or any(path.glob("*.py"))
    }
    assert found == {*ORDER, "__init__"}


@pytest.mark.parametrize("part", ORDER[2:])
def test_imports_go_one_way(part):
    files = [*(ROOT / "gnnkit" / part).rglob("*.py"), *(ROOT / "gnnkit").glob(f"{part}.py")]
    assert files
    nodes = [(file, node) for file in files for node in ast.walk(ast.parse(file.read_text("utf-8")))]
    for file, node in nodes:
        if isinstance(node, ast.ImportFrom) and not node.level and node.module.split(".")[0] == "gnnkit":
            used = node.module.split(".")[1:2] or [alias.name for alias in node.names]
            assert set(used) <= {*ORDER[ORDER.index(part) :], "__version__"}
        elif isinstance(node, ast.ImportFrom):
            depth = len(file.relative_to(ROOT / "gnnkit").parents) - 1
            assert node.level <= max(depth, 1)  # so that it stays inside its part
        elif isinstance(node, ast.Import):
            assert not any(alias.name.split(".")[0] == "gnnkit" for alias in node.names)


@pytest.mark.parity
def test_the_gpu_benchmark_runs_in_miniature_on_the_cpu(capsys):
    pytest.importorskip("torch_geometric")
    from benchmarks import gpu

    gpu.benchmark("cpu", scale=500, repeats=1)
    assert "| large: GATConv |" in capsys.readouterr().out
