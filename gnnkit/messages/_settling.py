"""A call in which any deferred tensor can become a real one, whose history is fused too.

In `Call`, torch differentiates what precedes an operator that no kernel has, one operator at a time. Here
torch's functions are also seen above autograd, so one can be stopped, and called again on real tensors.
"""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from gnnkit.base import (
    InputError,
    exchange,
    has_tangents,
    is_traced,
    saved_tensor_hooks,
    unwatched,
    version_of,
)
from gnnkit.compiler import (
    Fixed,
    Goal,
    Misaligned,
    Node,
    Recipe,
    Source,
    Tape,
    Unfusable,
    flat,
    linearise,
    recipe_for,
)
from gnnkit.runtime import follow, gather
from gnnkit.structure import End

from ._deferred import Deferred, grad_fn_of, leave
from ._operands import over_rows, sparser_ends
from ._recording import Call, is_pending, laid_out, mapped

_OWN = ("recorder", "node", "per_edge", "is_aliased", "is_read", "state")  # of a Deferred
_FLIPPED = {Fixed("src"): Fixed("dst"), Fixed("dst"): Fixed("src")}


class _Stopped(Exception):
    """Its argument tells whether the operator writes to a tensor."""


def _refuse_gradient(*args: Any) -> NoReturn:
    raise InputError(
        "the gradient of this per-edge tensor is not known, since an accelerated layer used it in a fused "
        "kernel. Before it is aggregated, call retain_grad() on it, or keep it as an attribute of the layer"
    )


class _Unhookable:
    """The ``grad_fn`` of a `Bypassed`."""

    register_hook = register_prehook = _refuse_gradient

    def __init__(self, node: Any) -> None:
        self._node = node

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_node"), name)


class Bypassed(Tensor):
    """A kernel has computed this tensor for itself, so part of its gradient does not pass through it."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        asked = args[1] if func is torch.autograd.grad else kwargs.get("inputs")
        asked = args[0] if func in (Tensor.register_hook, Tensor.retain_grad) else asked
        if any(isinstance(tensor, Bypassed) for tensor in flat([asked], {})):
            _refuse_gradient()
        with torch._C.DisableTorchFunctionSubclass():
            if func in (Tensor.__reduce_ex__, Tensor.__deepcopy__, Tensor.__repr__):
                args = args[0].as_subclass(Tensor), *args[1:]
            result = func(*args, **kwargs)
        return _Unhookable(result) if func == grad_fn_of and result is not None else result


class SettlingCall(Call):
    """Its end is that of row 1, so "src" stands for row 0 and "dst" for row 1."""

    def __init__(self, end: End) -> None:
        super().__init__(end, True)
        self._real: weakref.WeakKeyDictionary[Node, Tensor] = weakref.WeakKeyDictionary()
        self._shown: weakref.WeakSet[Node] = weakref.WeakSet()  # the caller has their real tensors
        self._bypassed: weakref.WeakSet[Node] = weakref.WeakSet()
        self._may_stop = False

    def alive(self) -> list[Deferred]:
        self._made_here = [ref for ref in self._made_here if isinstance(ref(), Deferred)]
        return super().alive()

    def is_usual(self) -> bool:
        """Whether torch is as it was at the start, and not inside a Function, a checkpoint or a transform."""
        if not self.is_open or torch.is_grad_enabled() != self.grad_mode or is_traced() or has_tangents():
            return False
        return saved_tensor_hooks() == self.saved.outer

    # Stopping a function

    def attempt(self, func: Any, args: Any, kwargs: Any, given: Sequence[Deferred], writes: bool) -> Any:
        """Record a function of the `given` deferred tensors, or else call it on real ones."""
        if not self.is_usual():
            with self.saved if saved_tensor_hooks() == self.saved.outer else contextlib.nullcontext():
                return func(*args, **kwargs)
        if writes and any(x.is_aliased or not x.is_contiguous() for x in given if args and x is args[0]):
            self.blame("an in-place edit of a tensor that shares its memory")
            self.settle()  # rather than stop after it has drawn random numbers
            return func(*args, **kwargs)
        self._may_stop = True
        try:
            with self.saved:
                return func(*args, **kwargs)
        except _Stopped as stop:
            writes = writes or stop.args[0]
        finally:
            self._may_stop = False
        self.settle(None if writes else given)
        return func(*args, **kwargs)

    def dispatch(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with unwatched():
            result = super().dispatch(func, args, kwargs)
        if func._schema.is_mutable or torch.Tag.nondeterministic_seeded in func.tags:
            self._may_stop = False  # that cannot be done twice
        return result

    def check_alignment(self, name: str, values: Sequence[Any]) -> None:
        try:
            super().check_alignment(name, values)
        except Misaligned:
            raise Unfusable("a broadcast across the edge axis") from None

    def _run(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self._may_stop:
            raise _Stopped(func._schema.is_mutable)
        for x in filter(self._is_mine, flat(args, kwargs)):
            self._bypassed.update(self.ancestors(x.node, whole=True))
        return super()._run(func, args, kwargs)

    def node_of(self, x: Deferred) -> Node:
        old = x.node
        if super().node_of(x) is not old:
            self._bypassed.update(self.ancestors(old, whole=True))
        return x.node

    # Computing, with gradients

    def ancestors(self, root: Node, whole: bool = False) -> set[Node]:
        """With `root`. Unless they are wanted `whole`, they end before the nodes that are real."""
        found: set[Node] = set()
        waiting = [root]
        while waiting:
            if (node := waiting.pop()) not in found and (whole or node not in self._real):
                found.add(node)
                waiting += [arg for arg in flat(*node.call[1:]) if type(arg) is Node] if node.call else []
        return found

    def _source(self, node: Node) -> Source | None:
        if (real := self._real.get(node)) is None:
            return None
        rows = real.reshape(self.edges, *node.shape) if node.is_folded else real
        return Source("edge", rows, node in self._shown)

    def lowered(self, node: Node, how: str, side: int = 1, winners: str = "") -> tuple[Recipe, Tape, End]:
        """What reduces `node` onto one row of the edge index."""
        tape, end = linearise([node], self._source), End(self.end.edges, side)
        steps = tape.steps
        if not side:
            steps = tuple(
                s._replace(args=(_FLIPPED.get(s.args[0], s.args[0]), *s.args[1:])) if s.op == "input" else s
                for s in steps
            )
        return recipe_for(steps, tape.roots, Goal(how, winners, ends=sparser_ends(end))), tape, end

    def launch(self, node: Node, how: str, side: int = 1) -> Tensor:
        recipe, tape, end = self.lowered(node, how, side)
        self.check_unedited()
        (result,) = follow(recipe, end, "", tape.read, tape.numbers)
        self.note_fused(node, result)
        return result

    def note_fused(self, node: Node, result: Tensor) -> None:
        if result.requires_grad:
            self._bypassed.update(self.ancestors(node))

    def is_real(self, node: Node) -> bool:
        return node in self._real

    def real(self, node: Node) -> Tensor:
        """The value of a node, which later kernels read instead of computing it."""
        if node not in self._real:
            was_bypassed = node in self._bypassed
            self._real[node] = self._make(node)
            if not was_bypassed:
                self._bypassed.discard(node)
        return self._real[node]

    def _make(self, node: Node) -> Tensor:
        if node.call is None:
            role, rows = node.source[:2]
            if role in ("src", "dst"):
                return over_rows(gather, self._side(role), rows)
            return rows.view_as(rows)  # an object of its own, to exchange
        func, args, kwargs = node.call
        is_view = func.is_view or node.op == "view"
        if not is_view and node.dtype.is_floating_point and any(map(self._is_pending, node.args)):
            try:
                result = self.launch(node, "edgewise")
                return laid_out(result, node.like) if node.like is not None else result
            except Unfusable as obstacle:
                self.blame(str(obstacle))
        args, kwargs = mapped(lambda arg: self.real(arg) if type(arg) is Node else arg, args, kwargs)
        with torch.autocast(self.device.type, enabled=False):
            result = func(args[0].clone() if func._schema.is_mutable else args[0], *args[1:], **kwargs)
        return result[node.output] if isinstance(result, tuple) else result

    def _is_pending(self, arg: Any) -> bool:
        return is_pending(arg) and arg not in self._real

    def _compute(self, node: Node) -> Tensor:
        with unwatched():
            return self._real[node].detach() if node in self._real else super()._compute(node)

    # Becoming real

    @contextlib.contextmanager
    def _as_at_the_start(self) -> Iterator[None]:
        """A checkpoint that began since must not count what is saved here, as it would not be saved again."""
        hooks = self.saved.outer or (Tensor.detach, lambda saved: saved)
        is_same = saved_tensor_hooks() == self.saved.outer or not self.grad_mode
        saving = contextlib.nullcontext() if is_same else torch.autograd.graph.saved_tensors_hooks(*hooks)
        with unwatched(), torch.set_grad_enabled(self.grad_mode), saving:
            yield

    def settle(self, tensors: Sequence[Deferred] | None = None) -> None:
        """Make these deferred tensors real, or all of them."""
        with self._as_at_the_start():
            chosen = None if tensors is None else {*map(id, tensors)}
            # The earlier first, so that the later are computed from them.
            found = [x for x in self.alive() if chosen is None or id(x) in chosen]
            nodes = [self.node_of(x) if x.per_edge else x.node for x in found]
            reals = [
                self.real(node) if node.call or node.source else leave(x)
                for x, node in zip(found, nodes, strict=True)
            ]
            for x, node, real in zip(found, nodes, reals, strict=True):
                is_whole = not (real.requires_grad and node in self._bypassed)
                plain, real = (x, real) if is_whole else (real, real.as_subclass(Bypassed))
                vars(real).update({name: value for name, value in vars(x).items() if name not in _OWN})
                exchange(x, real)
                self._real[node] = plain
                self._shown.add(node)
                self._read.append((plain, version_of(plain)))
            del found, reals
            x = real = None  # type: ignore[assignment] # these held the old histories, and so their boxes
            if tensors is None:
                self.saved.compute()
                self._read.clear()

    def before_edit(self, tensor: Tensor) -> None:
        """Compute all that would read the memory of a real tensor later."""
        storage = tensor.untyped_storage()
        if any(read.untyped_storage() is storage for read, _ in self._read):
            self.blame("an in-place edit of per-edge data")
            self.settle() if self.is_usual() else self.flush()

    def observe(self) -> None:
        if self.is_usual():
            self.blame("a hook, or Python code that reads a tensor's autograd state")
            self.settle()
        else:
            with unwatched():
                super().observe()

    def _may_settle(self, x: Deferred) -> bool:
        """Settle all if torch is as usual. Otherwise `x` is about to be used with its own history."""
        if is_usual := self.is_usual():
            self.blame("Python code that reads or replaces a tensor's memory")
            self.settle()
        else:
            self._bypassed.update(self.ancestors(x.node, whole=True))
        return is_usual

    def replace(self, x: Deferred, new: Tensor) -> None:
        if self._may_settle(x):
            x.data = new
        else:
            with unwatched():
                super().replace(x, new)

    def expose(self, x: Deferred) -> Tensor:
        with unwatched():
            return x if self._may_settle(x) else super().expose(x)

    def close(self) -> None:
        self.settle()
        self.saved.close()
        self.is_open = False
