"""Questions about how torch is running the current call. All use of its private state is here."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .errors import InputError

# torch.compiler.disable, without importing Dynamo until the first call.
never_compiled = torch._disable_dynamo
_PLAIN = (Tensor, torch.nn.Parameter)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = tuple(getattr(torch.nn.modules.module, f"_global{kind}") for kind in _HOOKS)
_STRIDED, _has_storage = torch.strided, torch._C._has_storage
_is_compiling, _is_tracing = torch.compiler.is_compiling, torch._C._is_tracing
_dispatch_modes = torch._C._len_torch_dispatch_stack
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks
transforms_active = torch._C._are_functorch_transforms_active
# A view that autograd takes for a new tensor.
reshape_untracked = torch.ops.aten._unsafe_view.default
no_torch_function = torch._C._disabled_torch_function_impl


def without_storage(kind: Any, shape: tuple[int, ...], dtype: Any, device: torch.device) -> Any:
    """An instance of the tensor subclass `kind` that has a shape and no values."""
    return Tensor._make_wrapper_subclass(kind, shape, dtype=dtype, device=device)


def decompose(func: Any, args: Any, kwargs: Any) -> Any:
    """Call the operators that eager torch makes of `func`, or give NotImplemented if it is not composite."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key)
    return func._op_dk(key, *args, **kwargs) if is_composite else NotImplemented


def version_of(tensor: Tensor) -> int:
    """A count of the in-place edits that torch knows of."""
    return 0 if tensor.is_inference() else tensor._version


def watch(tensor: Tensor) -> Callable[[], bool]:
    """A test of whether `tensor` has since been edited in place, which does not keep its memory alive."""
    alias, version = tensor.detach(), tensor._version
    alias.data = tensor.new_empty(0)
    return lambda: alias._version != version


def has_hooks(module: Any) -> bool:
    """Whether a module has to be called, for its own hooks (as of pruning) or for a user's global ones.

    gnnkit's own global hooks only look for norms and modes, so they do not count.
    """
    if any(getattr(module, kind) for kind in _HOOKS):
        return True
    hooks = [hook for table in _GLOBAL_HOOKS if table for hook in tuple(table.values())]
    return any(not str(getattr(hook, "__module__", "")).startswith("gnnkit.") for hook in hooks)


def refuse_jit_trace() -> None:
    if not torch.compiler.is_compiling() and torch._C._is_tracing():
        raise InputError(
            "torch.jit.trace would fix this graph's sizes in the trace. It supports the functions "
            "of gnnkit.ops only; use torch.export, or dynamo=True for ONNX"
        )


def may_break_graph() -> bool:
    """While Dynamo traces: whether it may end its graph here, which fullgraph and export forbid."""
    from torch._dynamo import symbolic_convert

    frame = symbolic_convert.InstructionTranslator.current_tx()
    is_strict = getattr(symbolic_convert, "_get_error_on_graph_break", lambda: False)()
    return not (frame.one_graph or frame.export or is_strict)


# torch.compiler.assume_constant_result, without importing Dynamo: it calls this, and does not trace it.
may_break_graph._dynamo_marked_constant = True  # type: ignore[attr-defined]


def can_transform_function() -> bool:
    """Whether torch.func is active and can enter a Function, which it cannot from an operator."""
    if torch.compiler.is_compiling() or not transforms_active():
        return False
    front = torch._C.DispatchKey.FuncTorchDynamicLayerFrontMode
    return not torch._C._dispatch_tls_is_dispatch_key_excluded(front)


def nests_forward_mode() -> bool:
    """Whether one jvp runs inside another, which takes a Function's own jvp for a constant."""
    if torch.compiler.is_compiling() or not transforms_active():
        return False
    stack = torch._C._functorch.get_interpreter_stack()
    return sum(level.key() == torch._C._functorch.TransformType.Jvp for level in stack) > 1


def is_traced() -> bool:
    """Whether torch is recording or transforming operations, so it must see each kernel as one."""
    return _is_compiling() or transforms_active() or _dispatch_modes() > 0 or _is_tracing()


def is_opaque(tensor: Tensor) -> bool:
    """Whether a tensor is something other than numbers in memory: meta, batched or a subclass."""
    return type(tensor) not in _PLAIN or tensor.is_meta or not torch._C._has_storage(tensor)


def is_batched(tensor: Tensor) -> bool:
    return transforms_active() and torch.func.debug_unwrap(tensor).dim() > tensor.dim()


def is_in_host_memory(tensor: Any) -> bool:
    """Whether something is a dense CPU tensor that is not opaque."""
    return type(tensor) in _PLAIN and tensor.is_cpu and tensor.layout is _STRIDED and _has_storage(tensor)


def hooks_saved_tensors() -> bool:
    return _saved_tensor_hooks(False) is not None


def is_watched() -> bool:
    """Whether a call is traced, has tangents, or has hooks that skip torch's check of saved tensors."""
    return is_traced() or has_tangents() or hooks_saved_tensors()


def arithmetic_state() -> tuple[object, ...]:
    """The settings on which the operators behind an expression, and their dtypes, may depend."""
    casts = [torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda")]
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_default_dtype(), *casts


def has_tangents() -> bool:
    return forward_ad._current_level >= 0


def may_differentiate(*tensors: Tensor | None) -> bool:
    """Whether anyone could ask for a derivative of a result computed from `tensors`."""
    if is_traced() or has_tangents():
        return True
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def is_final_backward() -> bool:
    """Inside a backward formula: whether nothing will differentiate that formula in turn."""
    return not (torch.is_grad_enabled() or has_tangents() or transforms_active())


def is_exporting_onnx() -> bool:
    if torch.compiler.is_dynamo_compiling():
        return False
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def may_synchronise(tensor: Tensor) -> bool:
    """Whether the host may wait for a value, which it may not while a CUDA graph is captured."""
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def refusing(ids: Tensor, faults: Tensor) -> Tensor:
    """`ids`, if the count `faults` is 0. ONNX has no assertion, but a Gather out of bounds fails."""
    return ids + ids.new_zeros(1).index_select(0, faults.view(1))


def assert_on_device(condition: Tensor, message: str) -> None:
    """Fail when `condition` turns out false, without the host reading it."""
    if is_exporting_onnx():  # ONNX has no assertion
        return
    if not torch.compiler.is_compiling() and transforms_active():  # vmap has no rule for it
        condition = torch.func.debug_unwrap(condition).all()
    torch._assert_async(condition, f"gnnkit: {message}")
