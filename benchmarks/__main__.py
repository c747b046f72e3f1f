import argparse
import importlib
import platform
import warnings

import torch

SUITES = (
    "calls",
    "ops",
    "layers",
    "hetero_layers",
    "fusion",
    "edge_mlp",
    "accelerate",
    "deploy",
    "scaling",
    "memory",
    "cora",
    "proteins",
    "sampling",
    "store",
    "geometry",
    "ethanol",
    "recommending",
    "tables",
    "related",
    "importance",
    "startup",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
suites = parser.parse_args().suites or SUITES
if unknown := set(suites) - set(SUITES):
    parser.error(f"no such suite: {', '.join(unknown)}")
warnings.filterwarnings("ignore", message="Sparse")
print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {platform.machine()}")
for suite in suites:
    importlib.import_module(f"benchmarks.{suite}").main()
