"""The linear map inside the layers: it takes sparse features and can infer its input width."""

import operator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from gnnkit._errors import InputError, InputTypeError, check_device
from gnnkit.ops._core import modes
from gnnkit.ops._core.edges import End
from gnnkit.ops._core.lookup import edges_of
from gnnkit.ops._core.sparse import spmm


def is_sparse(x: Tensor) -> bool:
    return x.layout is not torch.strided


def as_coo(x: Tensor) -> Tensor:
    if x.dim() != 2 or x.dense_dim() != 0:
        raise InputError(f"sparse x has shape {list(x.shape)}; expected [N, F], sparse in both axes")
    return x.to_sparse_coo().coalesce()


def as_dense(x: Tensor) -> Tensor:
    return x.to_dense() if is_sparse(x) else x


def compute_dtype(x: Tensor, weight: Tensor) -> torch.dtype:
    """Check `x` against a weight ``[out, in]``, and return the dtype of their product."""
    if x.shape[-1] != weight.shape[1]:
        raise InputError(f"the layer takes {weight.shape[1]} features, but got shape {list(x.shape)}")
    check_device("the input", x, "the layer", weight.device)
    kind = x.device.type
    is_cast = x.is_floating_point() and torch.float64 not in (x.dtype, weight.dtype)
    if is_cast and kind != "meta" and torch.is_autocast_enabled(kind):
        return torch.get_autocast_dtype(kind)
    if x.dtype != weight.dtype:
        raise InputTypeError(
            f"the input is {x.dtype} but the layer is {weight.dtype}; convert one with .to()"
        )
    return x.dtype


def project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``x @ weight.T + bias``. A sparse x is a graph from features to nodes, so spmm does it."""
    dtype = compute_dtype(x, weight)
    if not is_sparse(x):
        return nn.functional.linear(x, weight, bias)
    return add_bias(_sparse_product(x, weight, dtype), bias)


@modes.never_compiled  # Dynamo cannot trace the views of a sparse tensor
def _sparse_product(x: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    x = as_coo(x)
    rows = End(edges_of(x.indices(), (x.shape[0], x.shape[1])), 0)
    columns = weight.T.to(dtype).unsqueeze(1)
    return spmm(rows, columns, x.values().to(dtype).unsqueeze(1), "sum").squeeze(1)


def add_bias(out: Tensor, bias: Tensor | None) -> Tensor:
    """Add to a result that nothing else holds, keeping its dtype as `nn.Linear` does in autocast."""
    if bias is None:
        return out
    if modes.is_traced() or out._is_view():  # in place, the backward pass of a view would copy it
        return out + bias.to(out.dtype)
    return out.add_(bias)


def has_hooks(module: Any) -> bool:
    """Pruning and spectral norm compute a weight in a hook, so their module has to be called."""
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return any(getattr(module, kind) for kind in kinds)


def sum_of_maps(first: nn.Module, a: Tensor, second: nn.Module, b: Tensor) -> Tensor:
    """``first(a) + second(b)``, where `second` has no bias. If it can, it makes one output, not three."""
    out = first(a)
    is_plain = not modes.is_traced() and type(first) is type(second) is Linear and b.dim() == out.dim() == 2
    if is_plain and not (is_sparse(b) or has_hooks(first) or has_hooks(second)):
        weight: Any = second.weight
        if compute_dtype(b, weight) == weight.dtype == b.dtype == out.dtype:
            return out.addmm_(b, weight.T)
    return out + second(b)


class Linear(nn.Linear):
    def __init__(self, in_features: int, out_features: int, bias: bool, glorot: bool) -> None:
        self.glorot = glorot
        super().__init__(in_features, out_features, bias)

    def reset_parameters(self) -> None:
        if not nn.parameter.is_lazy(self.weight):
            super().reset_parameters()
            if self.glorot:
                nn.init.xavier_uniform_(self.weight)

    def check(self, x: Tensor) -> None:
        """Raise now if `x` would be refused later."""
        if self.in_features != -1:
            compute_dtype(x, self.weight)

    def forward(self, x: Tensor, with_bias: bool = True) -> Tensor:
        return project(x, self.weight, self.bias if with_bias else None)


class LazyLinear(LazyModuleMixin, Linear):
    cls_to_become = Linear

    def __init__(self, out_features: int, bias: bool, glorot: bool) -> None:
        super().__init__(1, out_features, bias, glorot)
        self.in_features, self.weight = -1, nn.UninitializedParameter()

    def initialize_parameters(self, x: Tensor, **options: Any) -> None:
        if isinstance(self.weight, nn.UninitializedParameter):
            self.weight.materialize((self.out_features, x.shape[-1]))
            self.reset_parameters()
        self.in_features = self.weight.shape[1]


def whole(name: str, value: Any) -> int:
    """A size as a Python int, which is what a compiler needs it to be."""
    if not hasattr(value, "__index__"):
        raise InputTypeError(f"{name} is {value!r}; expected one integer")
    return operator.index(value)


def linear(in_channels: int, out_channels: int, bias: bool = True, glorot: bool = False) -> Linear:
    """A linear map. With ``in_channels=-1`` it takes the width of its first input."""
    in_channels, out_channels = whole("in_channels", in_channels), whole("out_channels", out_channels)
    if not (in_channels == -1 or in_channels > 0) or out_channels <= 0:
        raise InputError(
            f"the channels are {in_channels} in and {out_channels} out; they must be positive, or "
            "-1 in to infer the width"
        )
    if in_channels == -1:
        return LazyLinear(out_channels, bias, glorot)
    return Linear(in_channels, out_channels, bias, glorot)


def reset(module: nn.Module) -> None:
    """Reinitialise every submodule that knows how to."""
    for child in module.children():
        if hasattr(child, "reset_parameters"):
            child.reset_parameters()  # type: ignore[operator]
        else:
            reset(child)
