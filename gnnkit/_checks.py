"""Report the installation, and check each kernel family against the reference back end."""

import contextlib
import importlib.metadata
import os
import platform
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from gnnkit import __version__, ops
from gnnkit.base import InputError, cache_folder
from gnnkit.graph import Graph
from gnnkit.jobs import devices
from gnnkit.kernels import backend_for, forced
from gnnkit.messages import attend, edge_softmax, edgewise, fn, propagate

_NODES, _EDGES = 40, 1500  # node 0 takes most edges, which reaches the paths for long rows

# Each takes a graph with shuffled edges, node features [N, 2, 8] and edge features [E, 2].
FAMILIES: dict[str, Callable[[Graph, Tensor, Tensor], Tensor]] = {
    "scatter sum": lambda g, x, e: ops.scatter_sum(e, g.edge_index[1], 0),
    "scatter max": lambda g, x, e: ops.scatter_max(e, g.edge_index[1], 0)[0],
    "segment mean": lambda g, x, e: ops.segment_mean_coo(e, g.edge_index[1].sort().values),
    "gather": lambda g, x, e: ops.gather_coo(x, g.edge_index[0]),
    "softmax": lambda g, x, e: edge_softmax(g, e),
    "spmm sum": lambda g, x, e: propagate(g, fn.src_mul_edge, src=x, edge=e),
    "spmm max": lambda g, x, e: propagate(g, fn.copy_src, src=x, reduce="max"),
    "sddmm": lambda g, x, e: edgewise(g, fn.src_dot_dst, src=x, dst=x),
    "message": lambda g, x, e: propagate(
        g, lambda s, d, w: (s - d).tanh() * w[..., None], src=x, dst=x, edge=e
    ),
    "message max": lambda g, x, e: propagate(g, lambda s, d, _: s * d, src=x, dst=x, reduce="max"),
    "message MLP": lambda g, x, e: propagate(
        g, lambda s, d, _: ((s * d).flatten(1) @ x[:16].flatten(1) / 16).tanh(), src=x, dst=x
    ),
    "attention": lambda g, x, e: attend(g, fn.src_dot_dst, x, src=x, dst=x / 4),
}


def versions() -> dict[str, str | None]:
    def installed(name: str) -> str | None:
        try:
            return importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            return None

    own = {"gnnkit": __version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    return {**own, **{name: installed(name) for name in ("numba", "llvmlite", "triton")}}


@contextlib.contextmanager
def _forcing(backend: str) -> Iterator[None]:
    chosen = forced()
    os.environ["GNNKIT_BACKEND"] = backend
    try:
        yield
    finally:
        os.environ["GNNKIT_BACKEND"] = chosen or "auto"


def _outcome(family: str, device: torch.device) -> list[Tensor]:
    """The result and the gradients, on fixed input."""
    seeded: dict[str, Any] = {"generator": torch.Generator().manual_seed(0), "device": "cpu"}
    edge_index = torch.randint(_NODES, (2, _EDGES), **seeded)
    edge_index[1, 300:] = 0
    inputs = [torch.randn(shape, **seeded) for shape in ((_NODES, 2, 8), (_EDGES, 2))]
    inputs = [tensor.to(device).requires_grad_() for tensor in inputs]
    out = FAMILIES[family](Graph(edge_index.to(device), _NODES), *inputs)
    grad = torch.randn(out.shape, **seeded).to(device)
    return [t.cpu() for t in (out, *torch.autograd.grad(out, inputs, grad, materialize_grads=True))]


def check(family: str, device: torch.device) -> dict[str, Any]:
    backend, problem = None, None
    try:
        with _forcing("reference"):
            expected = _outcome(family, torch.device("cpu"))
        backend = backend_for(torch.empty(0, device=device)).NAME
        with _forcing(backend):  # a kernel that fails its first-use check is then an error, not a fallback
            found = _outcome(family, device)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
    except Exception as error:  # whatever goes wrong is this command's answer
        problem = " ".join(f"{type(error).__name__}: {error}".split())
    return {"device": str(device), "family": family, "backend": backend, "problem": problem}


def check_afresh(device: torch.device) -> Iterator[dict[str, Any]]:
    """Check each family. Triton's cached first-use results are dropped, so those checks run again."""
    with contextlib.suppress(InputError):  # a back end that cannot run here fails each check below
        if (backend := backend_for(torch.empty(0, device=device))).NAME == "triton":
            backend.forget_verdicts(device)
    return (check(family, device) for family in FAMILIES)


def report() -> dict[str, Any]:
    checks = [found for device in devices() for found in check_afresh(device)]
    return {
        "versions": versions(),
        "threads": torch.get_num_threads(),
        "backend": forced() or "auto",
        "cache": str(cache_folder()),
        "devices": {
            str(d): torch.cuda.get_device_name(d) if d.type == "cuda" else platform.machine()
            for d in devices()
        },
        "checks": checks,
        "ok": not any(found["problem"] for found in checks),
    }
