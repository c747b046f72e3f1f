"""Call a message once, on tensors that defer.

An operator that a kernel has is recorded. Any other runs for real, on values that are computed when it asks
for them, and its result is edge data for what follows. Autograd sees all of them as usual, so hooks and custom
Functions need no help. Only at the end does one plan replace the part of that graph that nothing has touched.
"""

import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import (
    InputError,
    as_subclass,
    bare,
    is_opaque,
    take_memory,
    tracking_edits,
    version_of,
    with_autograd,
)
from gnnkit.compiler import Goal, Node, Recorder, Source, StandIn, Unfusable, flat, linearise, plan_for
from gnnkit.runtime import annotate, copy, gather, planned, reduce
from gnnkit.structure import End

from ._operands import over_rows
from ._saved import Saved

_MOST_COPIED = 1 << 16  # elements of captured edge data
_CONSTANT = ("detach", "zeros_like", "ones_like", "full_like", "log_sigmoid_buffer")


def _for_real(name: str) -> Callable[..., Any]:
    """A method that reads memory or speaks to autograd, above the level at which operators are seen."""

    def method(self: "Deferred", *args: Any, **kwargs: Any) -> Any:
        return getattr(self.recorder.expose(self), name)(*args, **kwargs)

    return method


def _observing(action: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: "Deferred", *args: Any) -> Any:
        self.recorder.blame("a hook, or Python code that reads a tensor's autograd state")
        self.recorder.flush()
        return action(self, *args)

    return method


class Deferred(StandIn):
    """A tensor that a message is given or makes. Its values are computed when something needs them."""

    recorder: "Call"
    state: Any = None  # what autograd should know of it, if its node is still the whole truth
    is_read = False  # by a value that may not have been computed yet

    data_ptr, numpy, tolist, untyped_storage = map(
        _for_real, ("data_ptr", "numpy", "tolist", "untyped_storage")
    )  # type: ignore[assignment]
    __dlpack__, __reduce_ex__, __deepcopy__, __repr__ = map(
        _for_real, ("__dlpack__", "__reduce_ex__", "__deepcopy__", "__repr__")
    )  # type: ignore[assignment]
    register_hook, retain_grad = _observing(Tensor.register_hook), _observing(Tensor.retain_grad)  # type: ignore[assignment]
    grad_fn = property(_observing(Tensor.grad_fn.__get__))  # type: ignore[assignment,attr-defined]
    data = property(Tensor.data.__get__, lambda self, new: self.recorder.replace(self, new))  # type: ignore[assignment,attr-defined]


def _state(x: Tensor) -> tuple[bool, int, bool]:
    """Whether it has a gradient, its version, and whether that gradient is not one of torch's own operators'."""
    node = Tensor.grad_fn.__get__(x)  # type: ignore[attr-defined]
    return (
        x.requires_grad,
        version_of(x),
        x.requires_grad and (node is None or isinstance(node, torch.autograd.function.BackwardCFunction)),
    )


class _Enter(torch.autograd.Function):
    """From an operand to its deferred rows. This backward pass runs only for what is not fused."""

    @staticmethod
    def forward(ctx: Any, operand: Tensor, end: End | None, make: Callable[[], Tensor]) -> Tensor:
        ctx.end = end
        return make()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return grad if ctx.end is None else over_rows(reduce, ctx.end, grad, "sum"), None, None


class _Leave(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Deferred) -> Tensor:
        return x.recorder.value(x.node).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


_enter, leave = bare(_Enter), bare(_Leave)


class Call(Recorder):
    """One call of a message, as a context in which to make it."""

    kind = Deferred

    def __init__(self, end: End, stores: bool) -> None:
        super().__init__(end.length, end.edges.pairs.device)
        self.end, self.stores, self.grad_mode, self.is_open = end, stores, torch.is_grad_enabled(), True
        self.reasons: list[str] = []
        self.saved = Saved(
            self.value, lambda x: x.node if isinstance(x, Deferred) and x.recorder is self else None
        )
        self._made_here: list[weakref.ref[Deferred]] = []
        self._read: list[
            tuple[Tensor, int]
        ] = []  # the caller's tensors that are read later, with their versions
        self._edge_data: list[tuple[Tensor, Deferred]] = []

    def stand_in(self, node: Node, like: Tensor | None = None) -> Deferred:
        made = super().stand_in(node, like)
        self._made_here.append(weakref.ref(made))
        return made

    def alive(self) -> list[Deferred]:
        return [x for ref in self._made_here if (x := ref()) is not None]

    def rows(self, role: str, tensor: Tensor) -> Tensor:
        """The deferred rows of an operand."""
        # Wide edge data is copied for the backward pass only where the result is as large.
        source = Source(role, tensor, role != "edge" or self.stores or tensor.shape[1:].numel() <= 8)
        self._read.append((tensor, version_of(tensor)))

        def make() -> Deferred:
            return self.operand(source, tensor.shape[1:], tensor.dtype, tensor if role == "edge" else None)

        wants_grad = self.grad_mode and tensor.requires_grad
        made: Any = _enter(tensor, self._side(role), make) if wants_grad else make()
        made.state = wants_grad, 0, wants_grad
        if role == "edge":
            made.node.value = tensor.detach()
            self._edge_data.append((tensor, made))
        return made

    def _side(self, role: str) -> End | None:
        return None if role == "edge" else self.end if role == "dst" else self.end.other

    def blame(self, reason: str) -> None:
        if self.is_open and reason not in self.reasons:
            self.reasons.append(reason)
            annotate("message", f"of {reason}", is_step=True)

    # Recording

    def dispatch(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            if not self.is_open or (
                torch.is_grad_enabled() != self.grad_mode and func is not torch.ops.aten.detach.default
            ):
                raise Unfusable("another grad mode, as inside an autograd.Function or cosine_similarity")
            return super().dispatch(func, args, kwargs)
        except Unfusable as obstacle:
            self.blame(str(obstacle))
        return self._run(func, args, kwargs)

    def node_of(self, x: Deferred) -> Node:
        if x.state is None or (self.grad_mode and x.state != _state(x)):
            if x.state is not None:
                self.blame("Python code that edits a tensor's autograd state")
            old, x.state = x.node, _state(x)
            with with_autograd():
                x.node = Node("input", (), x.shape[1:], x.dtype, Source("edge", leave(x)))
            x.node.value = old.value
        x.is_read = True
        return x.node

    def root(self, result: Tensor) -> Node:
        """The node of what a message returns."""
        if self.owns(result):
            return self.node_of(result)  # type: ignore[arg-type]
        return Node(
            "input",
            (),
            result.shape[1:],
            result.dtype,
            Source("edge", leave(result) if isinstance(result, Deferred) else result),
        )

    def captured(self, tensor: Tensor, role: str) -> Source:
        if is_opaque(tensor) and not isinstance(tensor, Deferred):
            raise Unfusable(f"a captured {type(tensor).__name__}")
        if (
            role == "edge"
            and tensor.numel() > _MOST_COPIED
            and not (tensor.is_inference() or is_opaque(tensor))
        ):
            self._read.append((tensor, tensor._version))
            return Source(role, tensor, self.stores)
        with with_autograd():  # the message may edit it next
            return Source(
                role, copy(leave(tensor) if isinstance(tensor, Deferred) else tensor).to(self.device)
            )

    def _remember(
        self, made: Deferred, node: Node, func: Any, args: Sequence[Any], kwargs: dict[str, Any], version: int
    ) -> None:
        """Keep the call that gives a node for real, and foresee what autograd makes of its result."""
        inputs = iter([arg for arg in node.args if type(arg) is Node] or [args[0].node])
        values = [next(inputs) if isinstance(value, Tensor) else value for value in (*args, *kwargs.values())]
        node.call = func, tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :], strict=True))
        wants_grad = self.grad_mode and node.dtype.is_floating_point and node.op not in _CONSTANT
        made.node = node
        made.state = (
            wants_grad and any(isinstance(t, Tensor) and t.requires_grad for t in (*args, *kwargs.values())),
            version,
            False,
        )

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
                "the message edits an operand or captured edge data in place, through another name than the "
                "one it was given, before gnnkit has read it. Edit a clone"
            )

    def value(self, node: Node) -> Tensor:
        if node.value is None:
            self.check_unedited()
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False), tracking_edits():
                node.value = self._compute(node)
        return node.value

    def _compute(self, node: Node) -> Tensor:
        if node.call is None:
            rows, side = (
                node.source.base.detach(),
                None if node.source.role == "all" else self._side(node.source.role),
            )
            return rows if side is None else over_rows(gather, side, rows)
        func, args, kwargs = node.call
        is_view = func.is_view or node.op == "view"
        if (
            not is_view
            and node.dtype.is_floating_point
            and any(
                (type(arg) is Node and arg.call is not None and arg.value is None)
                or (
                    type(arg) is Node
                    and arg.source is not None
                    and arg.source.role in ("src", "dst")
                    and arg.value is None
                )
                for arg in node.args
            )
        ):
            with contextlib.suppress(Unfusable):
                tape = linearise(
                    [node], lambda n: None if n.value is None or n.call is None else Source("edge", n.value)
                )
                plan, slots = plan_for(tape.steps, tape.roots, Goal("edgewise"))
                return planned(plan, "edgewise")(
                    self.end, *[tape.sources[slot].read() for slot in slots], numbers=tape.numbers
                )[0]
        args, kwargs = _mapped(lambda arg: self.value(arg) if type(arg) is Node else arg, args, kwargs)
        result = (
            func(args[0].clone(), *args[1:], **kwargs) if func._schema.is_mutable else func(*args, **kwargs)
        )
        return (
            result
            if is_view
            else (
                result[node.op == "log_sigmoid_buffer"] if isinstance(result, tuple) else result
            ).contiguous()
        )

    def flush(self) -> None:
        """Compute all that may be needed, before something changes memory that it reads or watches a gradient."""
        self.saved.compute()
        for x in self.alive():
            self.value(x.node)
            x.state = None
        self._read.clear()

    def _run(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Run an operator for real."""
        given, schema = flat(args, kwargs), func._schema
        named = {**dict(zip((a.name for a in schema.arguments), args, strict=False)), **kwargs}
        written = flat([named.get(a.name) for a in schema.arguments if a.is_write], {})
        if any(t is not None and (not isinstance(t, Deferred) or t.is_aliased or t.is_read) for t in written):
            self.flush()
        real_args, real_kwargs = _mapped(
            lambda x: x.recorder.value(x.node) if isinstance(x, Deferred) else x, args, kwargs
        )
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
            if (
                not (self.is_open and (per_edge or is_view))
                or is_opaque(value)
                or value.device != self.device
                or value.layout is not torch.strided
            ):
                return value
            made = as_subclass(Deferred, value)
            made.recorder, made.node = self, Node("input", (), value.shape[1:], value.dtype)
            self._made_here.append(weakref.ref(made))
            made.node.value, made.per_edge = value, per_edge
            made.is_aliased = is_view
            return made

        if is_view and isinstance(args[0], Deferred):
            args[0].is_aliased = True
        return _mapped(wrapped, [result], {})[0][0]

    def _has_edges(self, result: Tensor, func: Any, given: Sequence[Any]) -> bool:
        """Whether the first axis of a result surely runs over the edges, even where a width equals their number."""
        if result.shape[:1] != (self.edges,) or not any(map(self.owns, given)):
            return False
        if func in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
            return self.owns(given[func is torch.ops.aten.addmm.default])
        tensors = [t for t in given if isinstance(t, Tensor)]
        keeps_axes = torch.Tag.pointwise in func.tags and all(
            t.dim() == result.dim() for t in filter(self.owns, tensors)
        )
        return (
            keeps_axes
            or all(self.edges not in t.shape[self.owns(t) :] for t in tensors)
            or (result.shape == tensors[0].shape and self.owns(tensors[0]) and not func.is_view)
        )

    def _hold(self, x: Deferred, value: Any) -> None:
        """Give `x` the memory and the shape of `value`."""
        x.per_edge = x.per_edge and value.shape[:1] == (self.edges,)
        take_memory(x, value)
        x.node, x.state = Node("input", (), value.shape[1:], value.dtype), None
        x.node.value = value

    def replace(self, x: Deferred, new: Tensor) -> None:
        self.blame("Python code that edits a tensor's autograd state")
        self.saved.compute()
        self._hold(x, leave(new).detach() if isinstance(new, Deferred) else new.detach())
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
        if kind is RuntimeError and "Cannot access data pointer" in str(error):
            raise InputError(
                "C code in the message reads a tensor's memory without going through torch, and gnnkit has not "
                "computed it yet. Call tensor.data_ptr() first, which does"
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
            if self.grad_mode and x.requires_grad and x.state == _state(x):
                # The gradient of all that was made from it must pass through it, where a hook may yet see it.
                self.blame("a tensor that the message keeps")
                node.op, node.source = "input", Source("edge", leave(x))
        self.check_unedited()
        self.saved.close()
        self.is_open, self._read = False, []


def _mapped(change: Callable[[Any], Any], args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    def one(arg: Any) -> Any:
        return type(arg)(map(change, arg)) if type(arg) in (list, tuple) else change(arg)

    return [one(arg) for arg in args], {name: one(arg) for name, arg in kwargs.items()}
