"""Call a message once, on tensors that defer.

An operator that a kernel has is recorded. Any other runs for real, on values that are computed when it asks
for them, and its result is edge data for what follows. Autograd sees all of them as usual, so hooks and
custom Functions need no help. At the end, one plan replaces the part of that graph that nothing has touched.
"""

import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import (
    FLOATS,
    InputError,
    as_subclass,
    is_opaque,
    reads_missing_memory,
    take_memory,
    tracking_edits,
    version_of,
    with_autograd,
)
from gnnkit.compiler import Goal, Node, Recorder, Source, Unfusable, flat, linearise, recipe_for
from gnnkit.runtime import annotate, copy, follow, gather
from gnnkit.structure import End

from ._deferred import Deferred, enter, leave, state_of
from ._operands import over_rows, sparser_ends
from ._saved import Saved

_MOST_COPIED = 1 << 16  # elements of captured edge data
_CONSTANT = ("detach", "zeros_like", "ones_like", "full_like", "log_sigmoid_buffer", "statistic", "empty")
_COSTLY = ("product", "lookup", "normalise", "statistic")
_aten = torch.ops.aten
_FACTORIES = {getattr(_aten, f"new_{name}").default for name in ("empty", "zeros", "ones", "full")}


class Call(Recorder):
    """One call of a message, as a context in which to make it."""

    kind = Deferred

    def __init__(self, end: End, stores: bool) -> None:
        super().__init__(end.length, end.edges.pairs.device)
        self.end, self.stores, self.grad_mode, self.is_open = end, stores, torch.is_grad_enabled(), True
        self.reasons: list[str] = []
        self.saved = Saved(self.value, lambda x: x.node if self._is_mine(x) else None)
        self._made_here: list[weakref.ref[Deferred]] = []
        self._read: list[tuple[Tensor, int]] = []  # the caller's tensors that are read later, with versions
        self._edge_data: list[tuple[Tensor, Deferred]] = []

    def stand_in(self, node: Node, like: Tensor | None = None) -> Deferred:
        made = super().stand_in(node, like)
        self._made_here.append(weakref.ref(made))
        return made

    def _is_mine(self, x: Any) -> bool:
        return isinstance(x, Deferred) and x.recorder is self

    def alive(self) -> list[Deferred]:
        return [x for ref in self._made_here if (x := ref()) is not None]

    def rows(self, role: str, tensor: Tensor) -> Tensor:
        """The deferred rows of an operand."""
        # Wide edge data is copied for the backward pass only where the result is as large.
        source = Source(role, tensor, role != "edge" or self.stores or tensor.shape[1:].numel() <= 8)
        self._read.append((tensor, version_of(tensor)))

        made = self._entered(source, tensor if role == "edge" else None)
        if role == "edge":
            made.node.value = tensor.detach()
            self._edge_data.append((tensor, made))
        return made

    def _entered(self, source: Source, like: Tensor | None) -> Deferred:
        tensor = source.base

        def make() -> Deferred:
            return self.operand(source, tensor.shape[1:], tensor.dtype, like)

        wants_grad = self.grad_mode and tensor.requires_grad
        made: Any = enter(tensor, self._side(source.role), make) if wants_grad else make()
        made.state = wants_grad, 0, wants_grad
        return made

    def _side(self, role: str) -> Any:
        return None if role == "edge" else self.end if role == "dst" else self.end.other

    def blame(self, reason: str) -> None:
        if self.is_open and reason not in self.reasons:
            self.reasons.append(reason)
            annotate("message", f"of {reason}", is_step=True)

    # Recording

    def dispatch(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if func in _FACTORIES:
            return func(torch.empty(0, dtype=args[0].dtype, device=self.device), *args[1:], **kwargs)
        try:
            is_same_mode = torch.is_grad_enabled() == self.grad_mode or func is torch.ops.aten.detach.default
            if not (self.is_open and is_same_mode):
                raise Unfusable("another grad mode, as inside an autograd.Function or cosine_similarity")
            if (
                func in _DRAWS
                and self.owns(args[0])
                and (drawn := _DRAWS[func](self, *args, **kwargs)) is not None
            ):
                return drawn
            return super().dispatch(func, args, kwargs)
        except Unfusable as obstacle:
            self.blame(str(obstacle))
        return self._run(func, args, kwargs)

    def _blank(self, x: Deferred, **options: Any) -> Deferred | None:
        """Dropout on the CPU starts from `empty_like`, which needs no values."""
        if not x.is_contiguous() or x.dtype not in FLOATS or options.get("dtype") or options.get("device"):
            return None
        made = self.stand_in(Node("empty", (), x.shape[1:], x.dtype))
        made.node.call = _aten.empty.memory_format, (x.shape,), {"dtype": x.dtype, "device": x.device}
        made.state = False, 0, False
        return made

    def _fill(self, x: Deferred, chance: float = 0.5, **options: Any) -> Deferred | None:
        """The same draws as into `x`, in a byte each."""
        if x.node.op != "empty" or x.node.value is not None or x.is_aliased:
            return None
        mask = torch.empty(x.shape, dtype=torch.bool, device=x.device).bernoulli_(chance, **options)
        rows = Node("input", (), x.shape[1:], torch.bool, Source("edge", mask))
        x.node, x.state = Node("clone", [rows], x.shape[1:], x.dtype), (False, version_of(x) + 1, False)
        x.node.call = _aten._to_copy.default, (rows,), {"dtype": x.dtype}
        return x

    def _drop(self, x: Deferred, chance: float, is_training: bool | None) -> Any:
        """Dropout on a GPU, whose draws depend only on the layout."""
        if is_training is False or chance == 1 or not x.is_contiguous():
            return None
        mask = torch.native_dropout(torch.empty(x.shape, dtype=x.dtype, device=x.device), chance, True)[1]
        return super().dispatch(_aten.native_dropout_backward.default, (x, mask, 1 / (1 - chance)), {}), mask

    def _is_stale(self, x: Deferred) -> bool:
        """Whether its node no longer tells how autograd sees it."""
        return x.state is None or (self.grad_mode and x.state != state_of(x))

    def rows_of(self, x: Any) -> Node | None:
        if self._is_mine(x):
            if x.node.is_folded and self._is_stale(x):
                return None
            x.is_read = True
        return super().rows_of(x)

    def node_of(self, x: Deferred) -> Node:
        if self._is_stale(x):
            if x.state is not None:
                self.blame("Python code that edits a tensor's autograd state")
            old, x.state = x.node, state_of(x)
            with with_autograd():
                x.node = Node("input", (), x.shape[1:], x.dtype, Source("edge", leave(x)))
            x.node.value = old.value
        x.is_read = True
        return x.node

    def root(self, result: Tensor) -> Node:
        """The node of what a message returns."""
        if self.owns(result):
            return self.node_of(result)  # type: ignore[arg-type]
        return Node("input", (), result.shape[1:], result.dtype, Source("edge", _plain(result)))

    def captured(self, tensor: Tensor, role: str) -> Source:
        if is_opaque(tensor) and not isinstance(tensor, Deferred):
            raise Unfusable(f"a captured {type(tensor).__name__}")
        is_large = role == "edge" and tensor.numel() > _MOST_COPIED
        if is_large and not (tensor.is_inference() or is_opaque(tensor)):
            self._read.append((tensor, tensor._version))
            return Source(role, tensor, self.stores)
        with with_autograd():  # the message may edit it next
            return Source(role, copy(_plain(tensor)).to(self.device))

    def _remember(
        self, made: Deferred, node: Node, func: Any, args: Sequence[Any], kwargs: dict[str, Any], version: int
    ) -> None:
        """Keep the call that gives a node for real, and foresee what autograd makes of its result."""
        inputs = iter([arg for arg in node.args if type(arg) is Node] or [args[0].node])
        given = flat(args, kwargs)
        node.call = (
            func,
            *mapped(lambda value: next(inputs) if isinstance(value, Tensor) else value, args, kwargs),
        )
        wants_grad = self.grad_mode and node.dtype.is_floating_point and node.op not in _CONSTANT
        wants_grad = wants_grad and any(isinstance(t, Tensor) and t.requires_grad for t in given)
        made.node, made.state = node, (wants_grad, version, False)

    def _made(
        self, node: Node, func: Any, args: Sequence[Any], kwargs: dict[str, Any], like: Any = None
    ) -> Deferred:
        made = self.stand_in(node, like)
        self._remember(made, node, func, args, kwargs, version_of(args[0]) if func.is_view else 0)
        return made

    def _rebound(
        self, target: Any, node: Node, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        self._remember(target, node, func, args, kwargs, version_of(target) + 1)
        target.is_read = False
        return target

    # Computing

    def check_unedited(self) -> None:
        if any(version_of(tensor) != version for tensor, version in self._read):
            raise InputError(
                "the message edits an operand or captured edge data in place, through a variable other than "
                "its own arguments, before gnnkit has read it. Edit a clone"
            )

    def value(self, node: Node) -> Tensor:
        if node.value is None:
            self.check_unedited()
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False), tracking_edits():
                node.value = self._compute(node)
        return node.value

    def _compute(self, node: Node) -> Tensor:
        if node.call is None:
            role, rows = node.source.role, node.source.base.detach()
            return over_rows(gather, self._side(role), rows) if role in ("src", "dst") else rows
        func, args, kwargs = node.call
        is_view = func.is_view or node.op == "view"
        is_whole = node.op in _COSTLY and self.grad_mode
        if not (is_view or is_whole) and node.dtype.is_floating_point and any(map(is_pending, node.args)):
            with contextlib.suppress(Unfusable):
                tape = linearise([node], self._stored)
                recipe = recipe_for(tape.steps, tape.roots, Goal("edgewise", ends=sparser_ends(self.end)))
                (result,) = follow(recipe, self.end, "edgewise", tape.read, tape.numbers)
                return laid_out(result, node.like)
        args, kwargs = mapped(lambda arg: self.value(arg) if type(arg) is Node else arg, args, kwargs)
        result = func(args[0].clone() if func._schema.is_mutable else args[0], *args[1:], **kwargs)
        result = result[node.output] if isinstance(result, tuple) else result
        return result if is_view else laid_out(result, node.like)

    def _stored(self, node: Node) -> Source | None:
        """Torch's own backward pass will want the values around a product, so torch makes each, once."""
        if node.call is None or (node.value is None and not (node.op in _COSTLY and self.grad_mode)):
            return None
        return Source("edge", self.value(node).reshape(self.edges, *node.shape))

    def flush(self) -> None:
        """Compute all that may be needed, before something edits its memory or watches a gradient."""
        self.saved.compute()
        for x in self.alive():
            self.value(x.node)
            x.state = None
        self._read.clear()

    def observe(self) -> None:
        self.blame("a hook, or Python code that reads a tensor's autograd state")
        self.flush()

    def _run(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Run an operator for real."""
        given, schema = flat(args, kwargs), func._schema
        named = {**dict(zip((a.name for a in schema.arguments), args, strict=False)), **kwargs}
        written = flat([named.get(a.name) for a in schema.arguments if a.is_write], {})
        if any(t is not None and (not isinstance(t, Deferred) or t.is_aliased or t.is_read) for t in written):
            self.flush()
        real_args, real_kwargs = mapped(_computed, args, kwargs)
        with tracking_edits():
            result = func(*real_args, **real_kwargs)
        edited = {id(t.node.value): t for t in written if isinstance(t, Deferred)}
        for target in edited.values():
            self._hold(target, target.node.value)
        is_view = func.is_view or "unsafe" in schema.name

        def wrapped(value: Any) -> Any:
            if not isinstance(value, Tensor) or id(value) in edited or any(value is t for t in written):
                return edited.get(id(value), value)
            per_edge = self._has_edges(value, func, given)
            is_plain = not is_opaque(value) and value.device == self.device and value.layout is torch.strided
            if not (self.is_open and (per_edge or is_view) and is_plain):
                return value
            made = as_subclass(Deferred, value)
            made.recorder, made.node = self, Node("input", (), value.shape[1:], value.dtype)
            self._made_here.append(weakref.ref(made))
            made.node.value, made.per_edge = value, per_edge
            made.is_aliased = is_view
            return made

        if is_view and isinstance(args[0], Deferred):
            args[0].is_aliased = True
        return mapped(wrapped, [result], {})[0][0]

    def _has_edges(self, result: Tensor, func: Any, given: Sequence[Any]) -> bool:
        """Whether a result's first axis surely runs over the edges, even if a width equals their number."""
        if result.shape[:1] != (self.edges,) or not any(map(self.owns, given)):
            return False
        if func in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
            return self.owns(given[func is torch.ops.aten.addmm.default])
        tensors = [t for t in given if isinstance(t, Tensor)]
        if torch.Tag.pointwise in func.tags and all(t.ndim == result.ndim for t in filter(self.owns, given)):
            return True
        is_like_first = result.shape == tensors[0].shape and self.owns(tensors[0]) and not func.is_view
        return is_like_first or all(self.edges not in t.shape[self.owns(t) :] for t in tensors)

    def _hold(self, x: Deferred, value: Any) -> None:
        """Give `x` the memory and the shape of `value`."""
        x.per_edge = x.per_edge and value.shape[:1] == (self.edges,)
        take_memory(x, value)
        x.node, x.state = Node("input", (), value.shape[1:], value.dtype), None
        x.node.value = value

    def replace(self, x: Deferred, new: Tensor) -> None:
        self.blame("Python code that edits a tensor's autograd state")
        self.saved.compute()
        self._hold(x, _plain(new).detach())
        x.is_aliased = True

    def expose(self, x: Deferred) -> Tensor:
        """The real tensor, for code that may write to its memory unseen. Nothing is deferred after that."""
        self.blame("Python code that reads a tensor's values")
        self.flush()
        self.is_open = False
        self._hold(x, x.node.value)
        return leave(x)

    def __enter__(self) -> "Call":
        self.saved.__enter__()
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self.saved.__exit__()
        self.is_open = self.is_open and error is None
        if reads_missing_memory(error):
            raise InputError(
                "C code in the message reads a tensor's memory without going through torch, and gnnkit has "
                "not computed it yet. Call tensor.data_ptr() first, which does"
            ) from error

    def _write_back(self) -> None:
        """Edge data that the message edited in place has its new values already, but not their history."""
        while self._edge_data:
            original, x = self._edge_data.pop()
            if self.grad_mode and version_of(x):
                original.copy_(leave(x))

    def close(self) -> None:
        """Compute what outlives the call: tensors that the message kept, and those that autograd did."""
        self._write_back()
        for x in self.alive():
            self.value(node := x.node)
            if self.grad_mode and x.requires_grad and x.state == state_of(x):
                # The gradient of all that was made from it must pass through it, where a hook may yet see it.
                self.blame("a tensor that the message keeps")
                node.op, node.source = "input", Source("edge", leave(x))
                if node.is_folded:
                    node.source = node.source.then(_aten.reshape.default, (-1, *node.shape))
        self.check_unedited()
        self.saved.close()
        self.is_open, self._read = False, []


_DRAWS: dict[Any, Callable[..., Any]] = {
    _aten.empty_like.default: Call._blank,
    _aten.bernoulli_.float: Call._fill,
    _aten.native_dropout.default: Call._drop,
}


def laid_out(x: Tensor, like: Tensor | None) -> Tensor:
    if like is None or like.is_contiguous():
        return x.contiguous() if like is None else x.contiguous().view(like.shape)
    return x.new_empty_strided(like.shape, like.stride()).copy_(x)


def _plain(x: Tensor) -> Tensor:
    return leave(x) if isinstance(x, Deferred) else x


def _computed(arg: Any) -> Any:
    return arg.recorder.value(arg.node) if isinstance(arg, Deferred) else arg


def is_pending(arg: Any) -> bool:
    """Whether computing an argument would take a pass over the edges."""
    if type(arg) is not Node or arg.value is not None:
        return False
    return arg.call is not None or (arg.source is not None and arg.source.role in ("src", "dst"))


def mapped(change: Callable[[Any], Any], args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    def one(arg: Any) -> Any:
        return type(arg)(map(change, arg)) if type(arg) in (list, tuple) else change(arg)

    return [one(arg) for arg in args], {name: one(arg) for name, arg in kwargs.items()}
