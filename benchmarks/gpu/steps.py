"""What `make gpu` runs, the most informative first."""

from .running import Step

_KERNELS, _PYG = ("triton",), ("triton", "torch_geometric")
_CUDA, _MESSAGES = "tests/kernels/cuda/test_", "tests/messages/test_"


def _tests(name, *paths, is_table=True, needs=()):
    return Step(name, "benchmarks.gpu.testing:run", (paths, is_table), ("pytest", "triton", *needs))


def _timing(name, needs=_KERNELS):
    return Step(name, f"benchmarks.gpu.timings:{name.replace(' ', '_')}", (), needs)


MACHINE = Step("machine", "benchmarks.gpu.machine:describe")
# These run side by side, since building kernels takes most of their time.
TESTS = [
    Step("kernel families", "benchmarks.gpu.machine:check_families", (), _KERNELS),
    _tests("races, streams and capture", _CUDA + "gpu.py"),
    _tests("layers and training", "tests/test_on_gpu.py", is_table=False, needs=("numba",)),
    _tests("first use", _CUDA + "first_use.py"),
    _tests("hubs and offsets", _CUDA + "triton.py"),
    _tests("scatter and segment tables", "tests/ops/test_tables.py"),
    _tests("attention tables", _MESSAGES + "attention.py", _MESSAGES + "propagate.py"),
    _tests("message tables", _MESSAGES + "fused_kernels.py"),
    _tests("function tables", _MESSAGES + "fused_functions.py"),
    _tests("product tables", _MESSAGES + "products.py"),
    _tests("other ops", "tests/ops", "--ignore=tests/ops/test_tables.py"),
    _tests(
        "other tables", "tests/messages", "tests/graph", "tests/layers", "--ignore-glob=*/test_fused_*",
        *(f"--ignore={_MESSAGES}{name}.py" for name in ("attention", "propagate", "products")),
    ),
]  # fmt: skip
# These have the card to themselves.
TIMINGS = [
    _timing("reductions"),
    _timing("attention", _PYG),
    _timing("edge mlps"),
    _timing("accelerate", _PYG),
]
# A dry run beside the tests fills Triton's and Inductor's caches, so that the timings have time to time.
DRY_RUNS = [step._replace(name=f"dry run of {step.name}") for step in TIMINGS[1:]]
