"""Questions about how torch is running the current call. All use of its private state is here."""

import concurrent.futures
import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .errors import InputError

# torch.compiler.disable, without importing Dynamo until the first call.
never_compiled = torch._disable_dynamo
_PLAIN = (Tensor, torch.nn.Parameter)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = tuple(getattr(torch.nn.modules.module, f"_global{kind}") for kind in _HOOKS)
T = TypeVar("T")
_Key, _has_storage = torch._C.DispatchKey, torch._C._has_storage
_AUTOGRAD = _Key.AutogradFunctionality, _Key.AutogradOther, _Key.AutogradNestedTensor, _Key.ADInplaceOrView
# From a shape, strides and a dtype, at half the cost of torch.empty.
empty_on_cpu = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
below_autograd = torch._C._AutoDispatchBelowAutograd
frame_compiler = torch._C._dynamo.eval_frame.get_eval_frame_callback  # None, unless under torch.compile
_is_compiling, _is_tracing = torch.compiler.is_compiling, torch._C._is_tracing
_dispatch_modes = torch._C._len_torch_dispatch_stack
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks
transforms_active = torch._C._are_functorch_transforms_active
# A view that autograd takes for a new tensor.
reshape_untracked = torch.ops.aten._unsafe_view.default
no_torch_function = torch._C._disabled_torch_function_impl
# A context in which no mode or subclass sees torch's functions, and the mode that sees them first.
unwatched, function_mode = torch._C.DisableTorchFunction, torch.overrides._get_current_function_mode
function_modes = torch._C._len_torch_function_stack
without_top_mode = torch.overrides._pop_mode_temporarily


def any_autocast() -> bool:
    """Torch's own answer leaves out Apple's MPS."""
    return torch._C._is_any_autocast_enabled() or torch.is_autocast_enabled("mps")


def without_storage(kind: Any, shape: Any, strides: Any, dtype: Any, device: torch.device) -> Any:
    """An instance of the tensor subclass `kind` that has a layout and no values."""
    tensor = Tensor._make_wrapper_subclass(kind, shape, strides=strides, dtype=dtype, device=device)
    torch._C._set_throw_on_mutable_data_ptr(tensor)  # C code would follow a null pointer
    return tensor


def reads_missing_memory(error: Any) -> bool:
    """Whether it is what torch raises when C code asks a tensor `without_storage` for its values."""
    signs = "Cannot access data pointer", "its data is not allocated yet"
    return type(error) is RuntimeError and any(sign in str(error) for sign in signs)


def as_subclass(kind: Any, tensor: Tensor) -> Any:
    """An instance of `kind` in the memory of `tensor`, with no history."""
    return Tensor._make_subclass(kind, tensor.data)


def take_memory(holder: Tensor, tensor: Tensor) -> None:
    """Give an instance of a subclass the memory and the shape of `tensor`. Its history stays."""
    with torch._C._DisableTorchDispatch():
        Tensor.data.__set__(holder, as_subclass(type(holder), tensor))  # type: ignore[attr-defined]


def exchange(a: Tensor, b: Tensor) -> None:
    """Each object becomes the other tensor, with its class and history, for all who hold it."""
    torch._C._swap_tensor_impl(a, b)
    a.__class__, b.__class__ = b.__class__, a.__class__
    a.__dict__, b.__dict__ = b.__dict__, a.__dict__


def bare(function: Any) -> Callable[..., Any]:
    """``function.apply``, less the half of its cost that only serves torch.func."""
    return super(torch.autograd.Function, function).apply


def tracking_edits() -> Any:
    """Below autograd: a context in which views share their versions, and edits count."""
    return torch._C._SetExcludeDispatchKeyGuard(_Key.ADInplaceOrView, False)


@contextlib.contextmanager
def with_autograd() -> Iterator[None]:
    """Below autograd: a context in which operators have derivatives again."""
    included, excluded = (
        torch._C._dispatch_tls_local_include_set(),
        torch._C._dispatch_tls_local_exclude_set(),
    )
    for key in () if torch.is_inference_mode_enabled() else _AUTOGRAD:
        excluded = excluded.remove(key)
    with torch._C._ForceDispatchKeyGuard(included, excluded):
        yield


def isolated(function: Callable[[], T], keeps_autocast: bool = False) -> T:
    """Call a function on a thread of its own, which has none of this thread's modes."""
    kinds = ["cpu", "cuda", "mps", "xpu", torch._C._get_privateuse1_backend_name()] if keeps_autocast else []
    kinds = [kind for kind in kinds if torch.is_autocast_enabled(kind)]
    dtypes = [torch.get_autocast_dtype(kind) for kind in kinds]

    def call() -> T:
        for kind, dtype in zip(kinds, dtypes, strict=True):
            torch.set_autocast_enabled(kind, True)
            torch.set_autocast_dtype(kind, dtype)
        return function()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


class Dispatching:
    """A context that hands operators straight to a tensor subclass. Torch would first import DTensor."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return types[0].__torch_dispatch__(func, types, args, kwargs) if types else func(*args, **kwargs)

    def __enter__(self) -> None:
        torch._C._push_on_torch_dispatch_stack(self)  # type: ignore[arg-type]

    def __exit__(self, *error: Any) -> None:
        torch._C._pop_torch_dispatch_stack(None)


def decompose(func: Any, args: Any, kwargs: Any) -> Any:
    """Call the operators that eager torch makes of `func`, or give NotImplemented if it is not composite."""
    key = _Key.CompositeImplicitAutograd
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key)
    return func._op_dk(key, *args, **kwargs) if is_composite else NotImplemented


def version_of(tensor: Tensor) -> int:
    """A count of the in-place edits that torch knows of."""
    return 0 if tensor.is_inference() else tensor._version


def has_hooks(module: Any) -> bool:
    """Whether a module has to be called, for its own hooks (as of pruning) or for a user's global ones.

    gnnkit's own global hooks only look for norms and modes, so they do not count.
    """
    if (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    ):
        return True
    hooks = [hook for table in _GLOBAL_HOOKS if table for hook in tuple(table.values())]
    return bool(hooks) and not all(str(getattr(h, "__module__", "")).startswith("gnnkit.") for h in hooks)


def is_jit_tracing() -> bool:
    return not _is_compiling() and _is_tracing()


def refuse_jit_trace() -> None:
    if is_jit_tracing():
        raise InputError(
            "torch.jit.trace would hard-code this graph's sizes. It supports the functions "
            "of gnnkit.ops only; use torch.export, or dynamo=True for ONNX"
        )


def constant_when_compiled(function: T) -> T:
    """torch.compiler.assume_constant_result, without importing Dynamo, which will call it untraced."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant_when_compiled
def may_break_graph() -> bool:
    """While torch is compiling: whether it is content to leave some code to run eagerly."""
    from torch._dynamo import symbolic_convert, utils

    frame = getattr(symbolic_convert.tls, "current_tx", None)
    return frame is not None and not (frame.one_graph or frame.export or utils._get_error_on_graph_break())


def traced_nodes() -> list[Any]:
    """The nodes so far of the graph that Dynamo or torch.export is building, if either is."""
    from torch._dynamo import symbolic_convert
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    frame, mode = getattr(symbolic_convert.tls, "current_tx", None), get_proxy_mode()
    if mode is not None:  # below autograd, the backward pass would not follow a change
        return list(mode.tracer.graph.nodes) if mode.pre_dispatch else []
    return [] if frame is None else list(frame.output.graph.nodes)


def can_transform_function() -> bool:
    """Whether torch.func is active and can enter a Function, which it cannot from an operator."""
    if torch.compiler.is_compiling() or not transforms_active():
        return False
    front = _Key.FuncTorchDynamicLayerFrontMode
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
    return type(tensor) not in _PLAIN or tensor.is_meta or not _has_storage(tensor)


def is_batched(tensor: Tensor) -> bool:
    return transforms_active() and torch.func.debug_unwrap(tensor).dim() > tensor.dim()


def saved_tensor_hooks() -> Any:
    """The functions that pack and unpack what autograd saves, or None."""
    return _saved_tensor_hooks(False)


def is_awaited(node: Any) -> bool:
    """Whether the backward pass that is running uses the gradient that goes to a node of autograd's."""
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except RuntimeError:  # as torch says of a leaf that autograd.grad is asked about
        return True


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


def assert_on_device(condition: Tensor, message: str) -> None:
    """Fail when `condition` turns out false, without the host reading it. ONNX drops this: see `refusing`."""
    if not torch.compiler.is_compiling() and transforms_active():  # vmap has no rule for it
        condition = torch.func.debug_unwrap(condition).all()
    torch._assert_async(condition, f"gnnkit: {message}")


@contextlib.contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode and no gradients, after which each submodule has the mode that it had."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes:  # parents come first, and `train` may do more than set the flag
            if module.training != mode:
                module.train(mode)
