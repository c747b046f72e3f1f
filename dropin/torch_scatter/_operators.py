"""The operators under ``torch.ops.torch_scatter``, which saved TorchScript programs call."""

import torch

from gnnkit import ops


def _cuda_version() -> int:
    """The version that torch was built with, in the form 12080 for 12.8, or -1."""
    if torch.version.cuda is None:
        return -1
    major, minor = torch.version.cuda.split(".")[:2]
    return 1000 * int(major) + 10 * int(minor)


CUDA_VERSION = _cuda_version()
_LIBRARY = torch.library.Library("torch_scatter", "FRAGMENT")
_LIBRARY.define("cuda_version() -> int")
_LIBRARY.impl("cuda_version", _cuda_version, "CompositeImplicitAutograd")


def _register(name: str, arguments: str) -> None:
    returns = "(Tensor(a!), Tensor)" if "_min" in name or "_max" in name else "Tensor(a!)"
    _LIBRARY.define(f"{name}(Tensor src, {arguments}) -> {returns}")
    _LIBRARY.impl(name, getattr(ops, name), "CompositeImplicitAutograd")


for _how in ("sum", "mul", "mean", "min", "max"):
    _register(f"scatter_{_how}", "Tensor index, int dim, Tensor(a!)? out, SymInt? dim_size")
    if _how != "mul":
        _register(f"segment_{_how}_coo", "Tensor index, Tensor(a!)? out, SymInt? dim_size")
        _register(f"segment_{_how}_csr", "Tensor indptr, Tensor(a!)? out")
_register("gather_coo", "Tensor index, Tensor(a!)? out")
_register("gather_csr", "Tensor indptr, Tensor(a!)? out")
