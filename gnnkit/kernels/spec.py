"""The types and errors that the back ends share with their callers."""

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
    """Items listed group by group. Kernels trust it, so it is never a tensor that a user could edit."""

    ptr: Tensor  # [N + 1] or [1 or B, N + 1], contiguous: group n holds positions ptr[n] to ptr[n + 1]
    perm: Tensor | None  # [E], of ptr's dtype: the item at each position, or None if in order
    covers: bool = True  # every item is in a group

    def walk(self, length: int, far: Tensor | None = None, sources: int = 0) -> "Walk":
        """This layout for a generated kernel. `far` has each position's other end, of `sources` nodes."""
        ptr, perm, covers = self
        rows = ptr.shape[-1]
        sizes = ptr.dtype, rows - 1, length, sources, perm is not None, ptr.numel() > rows, covers
        return sizes, ptr, far, perm


# All that a launcher's `bind` depends on, as a plain tuple because it is made and hashed on every call:
# (index dtype, nodes, edges, far nodes, has a permutation, has pointers for each batch, covers every edge).
Sizes = tuple[torch.dtype, int, int, int, bool, bool, bool]
# A layout as a generated kernel takes it: (sizes, ptr, the far node at each position, the edge at each).
Walk = tuple[Sizes, Tensor, Tensor | None, Tensor | None]
# The least and greatest values of an index that is not empty, and whether it is sorted.
Summary = tuple[int, int, bool]


class Rows(NamedTuple):
    """Each node's incoming edges. A position is an index into `sources`. All are contiguous."""

    ptr: Tensor  # int64 [N + 1]
    sources: Tensor  # [E]
    weights: Tensor | None = None  # float32 [E], finite and not negative


class Excluded(NamedTuple):
    """Edges that sampling must skip: ascending positions in `Rows`, for a sample's first few nodes."""

    ptr: Tensor  # int64 [nodes + 1]
    positions: Tensor  # int64


class Hop(NamedTuple):
    """The edges sampled in one hop, grouped by destination."""

    ptr: Tensor  # [1, destinations + 1]
    pairs: Tensor  # [2, edges], numbered by `ids`
    positions: Tensor  # int64 [edges]: where each sampled edge is in `Rows`
    ids: Tensor  # int64: the destinations, and then the other sources as they were first met
    num_loops: int
    bounds: Tensor  # int64 [destinations, 2]: the range in `Rows` of all its edges, sampled or not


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
        advice = "run `gnnkit doctor` to check it again"
        super().__init__(device, kernel, f"failed its check on {device} ({problem}; {advice})")


class UncheckedError(KernelError):
    """Its first-use check is due, but cannot run during CUDA graph capture or while torch traces."""

    def __init__(self, device: torch.device, kernel: str, is_captured: bool) -> None:
        capture = "a CUDA graph is being captured (run the step once before capturing it)"
        when = capture if is_captured else "torch is tracing"
        super().__init__(device, kernel, f"needs its first-use check on {device}, but {when}")
        self.is_captured = is_captured


def bits_of(number: float) -> int:
    """The bits of a float64 as an int64, since all of a kernel's scalar arguments are integers."""
    return struct.unpack("q", struct.pack("d", number))[0]


def index_dtype(*bounds: int) -> torch.dtype:
    """The narrowest index type that holds every value up to the bounds."""
    return torch.int32 if max(bounds) < 2**31 - 1 else torch.int64
