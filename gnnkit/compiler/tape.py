"""`Tape`: the steps of one call of a message, and the tensors and numbers that they read.

The steps hold no tensor, number or edge count, so they are the key under which the rest of the
compiler's work is remembered.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from gnnkit.base import is_opaque, version_of

from .expression import Unfusable

MOST_STEPS = 200  # compiling time grows faster than a kernel's length
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_DTYPES = (*FLOATS, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class Fixed(NamedTuple):
    """An argument that is part of the kernel."""

    value: Any


class Step(NamedTuple):
    op: str  # a key of RULES, or "input", "number", "view", "sum", "mean" or "norm"
    args: tuple[int | Fixed, ...]  # earlier steps
    keywords: tuple[str, ...]  # the names of the last arguments
    shape: tuple[int, ...]  # without the edge axis
    dtype: torch.dtype | None


class Tape:
    def __init__(self, edges: int, device: torch.device) -> None:
        self.edges, self.device = edges, device
        self.steps: list[Step] = []
        self.numbers: list[float] = []
        # By step. They are made only once the message is known to fuse, and outside the trace,
        # where autograd is off.
        self.tensors: dict[int, Callable[[], Tensor]] = {}
        self.draws: dict[int, Callable[[int], Tensor]] = {}  # random edge data, for so many edges
        self.refusal = ""
        self._seen: dict[tuple[str, int], tuple[int, Tensor, int]] = {}

    def refuse(self, reason: str) -> NoReturn:
        self.refusal = self.refusal or reason  # kept, in case the message catches the exception
        raise Unfusable(self.refusal)

    def add(
        self, op: str, args: Iterable[int | Fixed], shape: Sequence[int], dtype: Any, keywords: Any = ()
    ) -> int:
        if len(self.steps) == MOST_STEPS:
            self.refuse(f"its length, which is over {MOST_STEPS} steps")
        if 0 in shape:
            self.refuse("a tensor with no features")
        self.steps.append(Step(op, tuple(args), keywords, tuple(shape), dtype))
        return len(self.steps) - 1

    def number(self, value: float) -> int:
        self.numbers.append(float(value))
        return self.add("number", [Fixed(len(self.numbers) - 1)], (), None)

    def later(self, role: str, make: Callable[[], Tensor], shape: Sequence[int], dtype: Any) -> int:
        step = self.add("input", [Fixed(role)], shape, dtype)
        self.tensors[step] = make
        return step

    def drawn(self, draw: Callable[[int], Tensor], shape: Sequence[int], dtype: Any) -> int:
        step = self.later("edge", functools.partial(draw, self.edges), shape, dtype)
        self.draws[step] = draw
        return step

    def tensor(self, role: str, tensor: Tensor) -> int:
        """The step that reads `tensor` in a role: one step, however often it is used."""
        if (role, id(tensor)) not in self._seen:
            if is_opaque(tensor) or tensor.layout is not torch.strided or tensor.dtype not in _DTYPES:
                self.refuse(f"a {type(tensor).__name__} of {tensor.dtype} with layout {tensor.layout}")
            if tensor.device != self.device and (tensor.dim() or not tensor.is_cpu):
                self.refuse(f"a tensor on {tensor.device}")
            step = self.later(role, lambda: tensor, tensor.shape[role != "all" :], tensor.dtype)
            self._seen[role, id(tensor)] = step, tensor, version_of(tensor)
        return self._seen[role, id(tensor)][0]

    def places(self, tensors: Sequence[Tensor]) -> dict[int, int]:
        """For each step that reads one of `tensors`, which."""
        place = {id(tensor): i for i, tensor in enumerate(tensors)}
        return {step: place[id(tensor)] for step, tensor, _ in self._seen.values() if id(tensor) in place}

    def was_edited(self) -> bool:
        return any(version_of(tensor) != version for _, tensor, version in self._seen.values())
