"""Let TorchScript call the functions that do the work behind the public ops."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch.overrides import handle_torch_function, has_torch_function_unary

from gnnkit.base import InputError, is_exporting_onnx, is_jit_tracing
from gnnkit.compiler import StandIn
from gnnkit.runtime import LIBRARY

F = TypeVar("F", bound=Callable[..., Any])


def scriptable(schema: str) -> Callable[[F], F]:
    """Register a function as an operator, which scripted and traced code then calls."""

    def register(function: F) -> F:
        name = "script" + function.__name__
        # A size such as x.size(0) is a tensor while tracing, and must not become a constant.
        overloads = {name: schema, name + "_traced": schema.replace("int? dim_size", "Tensor dim_size")}
        for overload, text in overloads.items():
            LIBRARY.define(overload + text)
            LIBRARY.impl(overload, function, "CompositeImplicitAutograd")
        names = list(inspect.signature(function).parameters)
        position = names.index("dim_size") if "dim_size" in names else None

        @functools.wraps(function)
        def call(*args: Any) -> Any:
            if isinstance(args[0], StandIn) and has_torch_function_unary(args[0]):  # it may fuse
                return handle_torch_function(call, args[:1], *args)
            if not is_jit_tracing():
                return function(*args)
            if is_exporting_onnx():
                raise InputError("the tracing ONNX exporter cannot record gnnkit.ops; pass dynamo=True")
            is_dynamic = position is not None and isinstance(args[position], torch.Tensor)
            return getattr(torch.ops.gnnkit, name + "_traced" if is_dynamic else name)(*args)

        if hasattr(torch.jit, "script"):  # torch 2.16 has no TorchScript
            from torch.jit._builtins import _register_builtin

            _register_builtin(call, f"gnnkit::{name}")
        return cast(F, call)

    return register
