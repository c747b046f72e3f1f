"""Define and launch Triton kernels."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnkit.kernels.spec import BuildError

INTERPRETED = bool(triton.knobs.runtime.interpret)
# One warp of 32 threads in each Triton program. A program lasts as long as its longest row, and more warps
# would wait for each other at barriers.
WARPS, WARP = 1, 32
# Left to itself, ptxas serialises loads and even spills to stay at 48 registers.
OPTIONS = {"num_warps": WARPS} if torch.version.hip else {"num_warps": WARPS, "maxnreg": 128}
# Driver errors that are about the device's state, which plain torch operators would meet as well.
_NOT_THE_KERNEL = ("assert", "illegal", "capture", "out of memory")


def kernel(*indices: str) -> Callable[[Callable[..., None]], Any]:
    """`triton.jit`, without the specialisations that would recompile when a size changes.

    Triton otherwise compiles anew for an integer that is 1 or a multiple of 16, and for a pointer
    that is aligned, which a row of an edge list is for some lengths. `indices` names those.
    """

    def define(function: Callable[..., None]) -> Any:
        parameters = inspect.signature(function).parameters
        sizes = [name for name, parameter in parameters.items() if parameter.annotation is tl.int64]
        return triton.jit(function, do_not_specialize=sizes, do_not_specialize_on_alignment=list(indices))

    return define


# Compiled kernels, by function, device, constants and dtypes. Triton's own lookup costs more than the launch.
_built: dict[tuple[Any, ...], Any] = {}


def run(function: Any, programs: int, args: tuple[Any, ...], constants: dict[str, Any]) -> None:
    device = args[0].get_device()
    key = (id(function), device, *constants.values(), *[arg.dtype for arg in args if type(arg) is not int])
    if (found := _built.get(key)) and device == torch.cuda.current_device():
        found[0][programs, 1, 1](*args, *found[1])
        return
    with torch.cuda.device(device):
        built = function[(programs,)](*args, **{**OPTIONS, **constants})
    if not INTERPRETED:
        _built[key] = built, [constants[name] for name in function.arg_names[len(args) :]]


def launch(function: Any, lanes: int, *args: Any, per_thread: float = 1, **constants: Any) -> None:
    """Run enough programs for `lanes` units of work, on the tensors' device and current stream."""
    if not lanes:
        return
    constants["LANES"] = per_program = int(per_thread * constants.get("num_warps", WARPS) * WARP)
    try:
        run(function, -(-lanes // per_program), args, constants)
    except Exception as error:  # Triton, ptxas, the C compiler and the driver each have their own
        if "Triton Error" in str(error) and any(word in str(error) for word in _NOT_THE_KERNEL):
            raise
        raise BuildError(args[0].device, function.fn.__name__, error) from error


def dense(tensor: Tensor) -> Tensor:
    """`tensor` contiguous and on a 16-byte boundary, which kernels count on for wide loads."""
    is_lazy = tensor.is_neg() or tensor._is_zerotensor()
    if tensor.is_contiguous() and not is_lazy and tensor.data_ptr() and tensor.data_ptr() % 16 == 0:
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


def operand(tensor: Tensor) -> Tensor:
    """`dense`, with every integer type as int64, so that one kernel serves them all."""
    return dense(tensor if tensor.is_floating_point() else tensor.long())


def accumulator(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype
