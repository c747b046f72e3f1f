"""What autograd saves while a message runs on deferred tensors."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import saved_tensor_hooks, tracking_edits, version_of
from gnnkit.compiler import Node


class _Box:
    node: Node | None = None
    held: Any = None  # a tensor, or what the caller's hooks made of it
    version: int | None = 0  # None once those hooks have it


class Saved:
    """Autograd holds boxes instead of tensors. A box that is gone when the call ends is never computed.

    The caller's own hooks, as of checkpointing, then get the same real tensors each time the call is made.
    """

    def __init__(self, value: Callable[[Node], Tensor], node_of: Callable[[Any], Node | None]) -> None:
        self._value, self._node_of, self.outer = value, node_of, saved_tensor_hooks()
        self._boxes: list[weakref.ref[_Box]] = []
        self._is_needed, self._entered = torch.is_grad_enabled(), list[Any]()

    def __enter__(self) -> None:
        if self._is_needed:
            self._entered.append(torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack))
            self._entered[-1].__enter__()

    def __exit__(self, *error: Any) -> None:
        if self._is_needed:
            self._entered.pop().__exit__()

    def _pack(self, tensor: Tensor) -> _Box:
        box = _Box()
        box.node = self._node_of(tensor)
        if box.node is None or box.node.value is not None:
            self._fill(box, tensor if box.node is None else box.node.value)
        self._boxes.append(weakref.ref(box))
        return box

    def _fill(self, box: _Box, tensor: Any) -> None:
        with tracking_edits():
            box.node, box.held, box.version = None, tensor.detach(), version_of(tensor)

    def _unpack(self, box: _Box) -> Tensor:
        if box.version is None:
            return self.outer[1](box.held)
        if box.node is not None:
            self._fill(box, self._value(box.node))
        if version_of(box.held) != box.version:
            raise RuntimeError(
                f"a tensor of shape {list(box.held.shape)} that a message needs for its gradient has been "
                "modified by an inplace operation"
            )
        return box.held

    def compute(self) -> None:
        for ref in self._boxes:
            if (box := ref()) is not None and box.node is not None:
                self._fill(box, self._value(box.node))

    def close(self) -> None:
        self.compute()
        for ref in self._boxes if self.outer else ():
            if (box := ref()) is not None:
                box.held, box.version = self.outer[0](box.held), None
        self._value = self._node_of = None  # type: ignore[assignment]
