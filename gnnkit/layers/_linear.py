"""The linear layer inside the convolutions: it takes sparse features and can infer its input width."""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from gnnkit.base import (
    InputError,
    InputTypeError,
    any_autocast,
    check_device,
    has_hooks,
    is_traced,
    never_compiled,
)
from gnnkit.graph import as_graph
from gnnkit.messages import fn, propagate, pure
from gnnkit.runtime import product

from ._arguments import integer
from ._sparse import as_coo, is_sparse

_LEAST_TO_WIDEN = 1 << 12


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    """The dtype that autocast would turn `x` into, if it would."""
    if (x.is_cpu or x.is_cuda) and not any_autocast():  # naming a device is slow
        return None
    kind = x.device.type
    is_cast = x.is_floating_point() and x.dtype != torch.float64 and kind != "meta"
    return torch.get_autocast_dtype(kind) if is_cast and torch.is_autocast_enabled(kind) else None


def wrong_width(expected: int, x: Tensor) -> InputError:
    return InputError(
        f"the layer takes {expected} features, but got shape {list(x.shape)}; build it for the width of "
        "its input"
    )


def compute_dtype(x: Tensor, weight: Tensor) -> torch.dtype:
    """Check `x` against a weight `[out, in]`, and return the dtype of their product."""
    if x.shape[-1] != weight.shape[1]:
        raise wrong_width(weight.shape[1], x)
    check_device("the input", x, "the layer", weight.device)
    dtype = autocast_dtype(x)
    if dtype is not None and weight.dtype != torch.float64:
        return dtype
    if x.dtype != weight.dtype:
        raise InputTypeError(
            f"the input is {x.dtype} but the layer is {weight.dtype}; convert one with .to()"
        )
    return x.dtype


def project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`. A sparse x is a graph from features to nodes, with weights."""
    dtype = compute_dtype(x, weight)
    if is_sparse(x):
        return add_bias(_sparse_product(x, weight, dtype), bias)
    if dtype.itemsize == 2 and _is_emulated(x, dtype):
        with torch.autocast("cpu", enabled=False):
            wide: Any = [None if t is None else t.to(dtype).float() for t in (x, weight, bias)]
            return dense_product(*wide).to(dtype)
    return dense_product(x, weight, bias)


def dense_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    out = product(x, weight, bias)
    return nn.functional.linear(x, weight, bias) if out is None else out


def _is_emulated(x: Tensor, dtype: torch.dtype) -> bool:
    """Whether torch would multiply a half type in slow loops. Those too add in float32 and round once."""
    return x.is_cpu and not is_traced() and x.numel() >= _LEAST_TO_WIDEN and not _has_products(dtype)


@functools.cache
def _has_products(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return True  # nothing says otherwise
    name = "bf16" if dtype is torch.bfloat16 else "fp16"
    return bool(getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")())


@never_compiled  # Dynamo cannot trace the views of a sparse tensor
def _sparse_product(x: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    x = as_coo(x)
    entries = as_graph(x.indices(), (x.shape[0], x.shape[1])).reverse()
    return propagate(entries, fn.src_mul_edge, src=weight.T.to(dtype), edge=x.values().to(dtype))


def add_bias(out: Tensor, bias: Tensor | None) -> Tensor:
    """Add to a result that nothing else holds, keeping its dtype as `nn.Linear` does in autocast."""
    if bias is None:
        return out
    if is_traced() or out._is_view():  # in place, the backward pass of a view would copy it
        return out + bias.to(out.dtype)
    return out.add_(bias)


def is_plain(module: Any) -> bool:
    """Whether a module is a linear layer whose weights may be used without calling it."""
    return type(module) in (Linear, nn.Linear) and not has_hooks(module)


def plus_map(out: Tensor, lin: nn.Module, x: Tensor) -> Tensor:
    """`out + lin(x)`. If it can, it makes one new tensor, not two."""
    own = lin(x)
    if is_traced() or not is_plain(lin) or own._is_view() or own.dtype != out.dtype:
        return out + own
    return own.add_(out)


def sum_of_maps(first: nn.Module, a: Tensor, second: nn.Module, b: Tensor) -> Tensor:
    """`first(a) + second(b)`, where `second` has no bias. If it can, it makes one output, not three."""
    out = first(a)
    is_flat = b.dim() == out.dim() == 2 and not is_sparse(b)
    if is_flat and not is_traced() and is_plain(first) and is_plain(second):
        weight: Any = second.weight
        if compute_dtype(b, weight) == weight.dtype == b.dtype == out.dtype and b.itemsize > 2:
            total = product(b, weight, out)
            return out.addmm_(b, weight.T) if total is None else total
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

    def check(self, x: Tensor, copies: int = 1) -> None:
        """Raise now if so many `copies` of `x`, side by side, would be refused later."""
        if self.in_features != -1:
            compute_dtype(x, self.weight if copies == 1 else self.weight[:, : self.in_features // copies])

    @pure
    def forward(self, x: Tensor, with_bias: bool = True) -> Tensor:
        return project(x, self.weight, self.bias if with_bias else None)


class LazyLinear(LazyModuleMixin, Linear):
    cls_to_become = Linear
    bias: Any

    def __init__(self, out_features: int, bias: bool, glorot: bool) -> None:
        super().__init__(1, max(out_features, 1), bias, glorot)
        self.in_features, self.out_features, self.weight = -1, out_features, nn.UninitializedParameter()
        if bias and out_features == -1:
            self.bias = nn.UninitializedParameter()

    def initialize_parameters(self, x: Tensor, **options: Any) -> None:
        if isinstance(self.weight, nn.UninitializedParameter):
            with torch.inference_mode(False):  # or the weights could never be trained
                self.weight.materialize((self.out_features, x.shape[-1]))
                if isinstance(self.bias, nn.UninitializedParameter):
                    self.bias.materialize((self.out_features,))
                self.reset_parameters()
        self.out_features, self.in_features = self.weight.shape

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        with torch.inference_mode(False):  # loading makes the weights too
            super()._load_from_state_dict(*args, **kwargs)


def infer(lin: nn.Module, in_features: int, out_features: int = -1) -> None:
    """Give a lazy linear layer its widths without an input. Any other module is left alone."""
    if isinstance(lin, LazyLinear):
        if lin.out_features == -1:
            lin.out_features = out_features
        width = in_features if nn.parameter.is_lazy(lin.weight) else lin.weight.shape[1]
        lin(torch.empty(0, width, dtype=lin.weight.dtype, device=lin.weight.device))


def linear(in_channels: int, out_channels: int, bias: bool = True, glorot: bool = False) -> Linear:
    """A linear layer. With `in_channels=-1` it takes the width of its first input."""
    in_channels, out_channels = integer("in_channels", in_channels), integer("out_channels", out_channels)
    if not (in_channels == -1 or in_channels > 0) or out_channels <= 0:
        raise InputError(
            f"the input width is {in_channels} and the output width {out_channels}; both must be positive, "
            "but the input width may be -1 to infer it"
        )
    if in_channels == -1:
        return LazyLinear(out_channels, bias, glorot)
    return Linear(in_channels, out_channels, bias, glorot)


def joint_linear(in_widths: list[int], out_width: int, bias: bool = True) -> Linear:
    """A linear layer on concatenated inputs. If any width is -1, it waits for `infer`."""
    if -1 in (*in_widths, out_width):
        return LazyLinear(out_width, bias, False)
    return linear(sum(in_widths), out_width, bias)
