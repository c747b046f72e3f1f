"""The records that every back end shares."""

import struct
from typing import NamedTuple

import torch
from torch import Tensor


class Reduction(NamedTuple):
    name: str  # sum, mean, mul, min or max
    selects: bool = False  # the result is one of the inputs: min and max
    skips_nan: bool = False


REDUCTIONS = {
    "sum": Reduction("sum"),
    "mean": Reduction("mean"),
    "mul": Reduction("mul"),
    "min": Reduction("min", selects=True),
    "max": Reduction("max", selects=True),
    "nanmin": Reduction("min", selects=True, skips_nan=True),
    "nanmax": Reduction("max", selects=True, skips_nan=True),
}


class Csr(NamedTuple):
    """Items listed group by group. Kernels trust it: it is never the caller's memory."""

    ptr: Tensor  # [N + 1] or [1 or B, N + 1], contiguous: group n holds positions ptr[n] to ptr[n + 1]
    perm: Tensor | None  # [E], of ptr's dtype: the item at each position, or None if in order
    covers: bool = True  # every item is in a group

    def walk(self, length: int, far: Tensor | None = None, sources: int = 0) -> "Walk":
        ptr, perm, covers = self
        rows = ptr.shape[-1]
        sizes = ptr.dtype, rows - 1, length, sources, perm is not None, ptr.numel() > rows, covers
        return sizes, ptr, far, perm


# The dtype of a layout; its numbers of groups, items and far ends; and whether it has a permutation, has
# pointers for each batch, and covers every item.
Sizes = tuple[torch.dtype, int, int, int, bool, bool, bool]
# A layout as a generated kernel takes it: its sizes, its pointers, and any far ends and items by position.
Walk = tuple[Sizes, Tensor, Tensor | None, Tensor | None]
# The least and greatest values of an index that is not empty, and whether it is sorted.
Summary = tuple[int, int, bool]


class Rows(NamedTuple):
    """Each node's incoming edges. A position is an index into `sources`. All are contiguous."""

    ptr: Tensor  # int64 [N + 1]
    sources: Tensor  # [E]
    weights: Tensor | None = None  # float32 [E], finite and not negative


class Excluded(NamedTuple):
    """Positions to leave out, ascending for each of the first few nodes of a sample."""

    ptr: Tensor  # int64 [nodes + 1]
    positions: Tensor  # int64


class Hop(NamedTuple):
    ptr: Tensor  # [1, destinations + 1]
    pairs: Tensor  # [2, edges], numbered by `ids`
    positions: Tensor  # int64 [edges]
    ids: Tensor  # int64: the destinations, and then the other sources as they were first met
    num_loops: int
    bounds: Tensor  # int64 [destinations, 2]: where all of each one's edges start and end in the rows


class KernelError(RuntimeError):
    """A Triton kernel cannot be used on a device."""

    def __init__(self, device: torch.device, kernel: str, what: str) -> None:
        super().__init__(f"the Triton kernel {kernel} {what}")
        self.device = device


class BuildError(KernelError):
    """It could not be built or started."""

    def __init__(self, device: torch.device, kernel: str, cause: BaseException) -> None:
        last_line = (str(cause).strip().splitlines() or [""])[-1]
        super().__init__(device, kernel, f"failed on {device} ({type(cause).__name__}: {last_line})")


class WrongResultError(KernelError):
    """It disagreed with plain torch."""

    def __init__(self, device: torch.device, kernel: str, problem: str) -> None:
        advice = "`gnnkit doctor` has it checked again"
        super().__init__(device, kernel, f"failed its check on {device} ({problem}; {advice})")


class UncheckedError(KernelError):
    """It has no verdict, and cannot get one now: a CUDA graph is being captured, or torch is tracing."""

    def __init__(self, device: torch.device, kernel: str, is_captured: bool) -> None:
        when = (
            "in a CUDA graph (run the step once before capturing it)" if is_captured else "while torch traces"
        )
        super().__init__(device, kernel, f"is not yet checked on {device}, and cannot be {when}")
        self.is_captured = is_captured


def bits_of(number: float) -> int:
    """A float as the integer in which a kernel's arguments carry it."""
    return struct.unpack("q", struct.pack("d", number))[0]


def index_dtype(*bounds: int) -> torch.dtype:
    """The narrowest index type that holds every value up to the bounds."""
    return torch.int32 if max(bounds) < 2**31 - 1 else torch.int64
