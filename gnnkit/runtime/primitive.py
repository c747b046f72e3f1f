"""`Primitive`: one definition of an operation, behind every way that torch may call it.

A plain eager call runs the kernel directly, or through the cheapest kind of
``autograd.Function``. Tracing, compiling and ``torch.func`` need the tensors spelled out, so they
go through a registered operator, whose arguments start with `Groups.describe`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import (
    InputError,
    can_transform_function,
    has_tangents,
    is_exporting_onnx,
    is_opaque,
    is_traced,
    nests_forward_mode,
    refuse_jit_trace,
    transforms_active,
)
from gnnkit.kernels import BuildError, recover
from gnnkit.structure import Groups, lookup

from . import steps

LIBRARY = torch.library.Library("gnnkit", "DEF")


class Primitive:
    """Subclasses give the maths. An instance is called as ``(groups, *tensors, *options)``."""

    name: str
    arguments = ""  # the operator schema of the tensors and options
    returns = "Tensor"  # only the first result has derivatives
    tensors = 1
    one_dtype = True
    batch_axis: int | None = 0  # the axis of every tensor and result that vmap's can be merged into

    def forward(self, groups: Any, *args: Any) -> Any:
        """Run the kernels on checked groups and real tensors."""
        return self.native(groups, *args)

    def native(self, groups: Any, *args: Any) -> Any:
        """The same result from standard operators, which torch can trace and differentiate."""
        raise NotImplementedError

    def fake(self, groups: Any, *args: Any) -> Any:
        """Empty results of the right shape."""
        raise NotImplementedError

    def fits(self, groups: Any, *args: Any) -> bool:
        """Whether the shapes agree. Callers check; a saved program can be fed anything."""
        return True

    def save(self, needs: Sequence[bool], out: Any, *args: Any) -> Sequence[Tensor | None]:
        """The tensors that the derivatives need, given which inputs want one."""
        return ()

    def backward(
        self, groups: Any, needs: Sequence[bool], saved: Any, grad: Tensor, *options: Any
    ) -> Sequence[Tensor | None]:
        raise NotImplementedError(f"gnnkit::{self.name} has no derivative")

    def jvp(self, groups: Any, saved: Any, tangents: Any, *options: Any) -> Tensor:
        raise NotImplementedError(f"gnnkit::{self.name} has no derivative")

    def __init__(self) -> None:
        arguments = ", ".join(filter(None, ["Tensor key, str kind, SymInt[] sizes", self.arguments]))
        LIBRARY.define(f"{self.name}({arguments}) -> {self.returns}", tags=torch.Tag.pt2_compliant_tag)
        self.op = getattr(torch.ops.gnnkit, self.name).default
        self._eager, self._described = _eager_function(self), _described_function(self)
        LIBRARY.impl(self.name, self._run_operator, "CompositeExplicitAutograd")
        LIBRARY.impl(self.name, self._differentiate_operator, "Autograd")
        torch.library.register_fake(self.op, self._fake_operator, lib=LIBRARY)
        torch.library.register_vmap(self.op, self._vmap, lib=LIBRARY)

    def __call__(self, groups: Groups, *args: Any) -> Any:
        if is_traced() or not groups.checked:
            return self._call_described(groups, args)
        wants_grad = False
        for tensor in args[: self.tensors]:
            if tensor is not None:
                if is_opaque(tensor):
                    return self._call_described(groups, args)
                wants_grad = wants_grad or tensor.requires_grad
        if (wants_grad and torch.is_grad_enabled()) or has_tangents():
            if args and args[0].is_complex():  # the formulas here do not conjugate
                return self.native(groups, *args)
            return self._eager(*args, groups)
        return self.run(groups, *args)

    def run(self, groups: Groups, *args: Any) -> Any:
        if self.tensors == 2 and self.one_dtype and args[1] is not None and args[0].dtype != args[1].dtype:
            raise InputError(f"gnnkit::{self.name} got both {args[0].dtype} and {args[1].dtype}")
        recorded = steps.mark()
        try:
            return self.forward(groups, *args)
        except BuildError as error:
            recover(error)
            steps.retract(recorded)
        return self.forward(groups, *args)

    def _call_described(self, groups: Groups, args: tuple[Any, ...]) -> Any:
        refuse_jit_trace()
        if is_exporting_onnx() or (args and args[0].is_complex()):
            return self.native(groups, *args)
        if self.tensors and nests_forward_mode():
            return self.native(groups, *args)
        if can_transform_function():
            return self._described(*groups.describe(), *args)
        return self.op(*groups.describe(), *args)

    def _run_operator(self, key: Tensor, kind: str, sizes: list[int], *args: Any) -> Any:
        groups = lookup.checked(key, kind, sizes)
        tensors = [t for t in args[: self.tensors] if t is not None]
        alike = all(t.device == key.device for t in tensors)
        if not (alike and self.fits(groups, *args)):
            found = [(list(t.shape), t.dtype, t.device) for t in (key, *tensors)]
            raise InputError(f"gnnkit::{self.name} was recorded for other inputs than {found}")
        return self.run(groups, *args)

    def _fake_operator(self, key: Tensor, kind: str, sizes: list[int], *args: Any) -> Any:
        return self.fake(lookup.unchecked(key, kind, sizes), *args)

    def _differentiate_operator(self, key: Tensor, kind: str, sizes: list[int], *args: Any) -> Any:
        if self.tensors and transforms_active():
            # torch.func inside a compiled or exported program cannot enter a Function from here.
            return self.native(lookup.unchecked(key, kind, sizes), *args)
        wants_grad = any(t is not None and t.requires_grad for t in args[: self.tensors])
        if (wants_grad and torch.is_grad_enabled()) or (self.tensors and has_tangents()):
            return self._described(key, kind, sizes, *args)
        return self.below_autograd(key, kind, sizes, *args)

    def below_autograd(self, *args: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self.op(*args)

    def _vmap(self, info: Any, dims: Any, key: Tensor, kind: str, sizes: Any, *args: Any) -> Any:
        size, axis, count = info.batch_size, self.batch_axis, self.tensors

        def leading(tensor: Any, dim: int | None) -> Any:
            if tensor is None:
                return None
            return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)

        tensors = [leading(t, d) for t, d in zip(args[:count], dims[3:], strict=False)]
        on_graph = kind.startswith("edges")
        if axis is None or (dims[0] is not None and (on_graph or not count)):  # one sample at a time
            keys, runs = leading(key, dims[0]), []
            for i in range(size):
                sample = [None if t is None else t[i] for t in tensors]
                runs.append(self(lookup.unchecked(keys[i], kind, sizes), *sample, *args[count:]))
            if isinstance(runs[0], Tensor):
                return torch.stack(runs), 0
            return tuple(torch.stack(results) for results in zip(*runs, strict=True)), (0,) * len(runs[0])

        inner = tensors[0].shape[axis + 1]
        if not on_graph and (dims[0] is not None or key.shape[0] != 1):
            key = leading(key, dims[0])
            key = key.expand(size, inner, *key.shape[2:]).flatten(0, 1)
        merged = [None if t is None else t.movedim(0, axis).flatten(axis, axis + 1) for t in tensors]
        out = self(lookup.unchecked(key, kind, sizes), *merged, *args[count:])
        if isinstance(out, Tensor):
            return out.unflatten(axis, (size, inner)), axis
        return tuple(t.unflatten(axis, (size, inner)) for t in out), (axis, axis)


def _tangents(primitive: Primitive, ctx: Any, groups: Groups, saved: Any, tangents: Any) -> Any:
    # torch lets a tangent's dtype differ from its primal's. Kernels do not.
    alike = [t if t is None else t.to(dtype) for t, dtype in zip(tangents, ctx.dtypes, strict=False)]
    result = primitive.jvp(groups, saved, alike, *ctx.options)
    return result if primitive.returns == "Tensor" else (result, None)


def _eager_function(primitive: Primitive) -> Any:
    count = primitive.tensors
    everything = (True,) * count

    def forward(ctx: Any, *inputs: Any) -> Any:
        *args, groups = inputs
        out = primitive.run(groups, *args)
        ctx.groups, ctx.options = groups, args[count:]
        if has_tangents():
            saved = primitive.save(everything, out, *args)
            ctx.save_for_forward(*saved)
            ctx.dtypes = [None if t is None else t.dtype for t in args[:count]]
        else:
            saved = primitive.save(ctx.needs_input_grad, out, *args)
        if saved:
            ctx.save_for_backward(*saved)
        if not isinstance(out, Tensor):
            ctx.mark_non_differentiable(out[1])
            ctx.set_materialize_grads(False)  # or each backward pass would zero a gradient for arg
        return out

    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> Any:
        needs = ctx.needs_input_grad
        if grad is None:
            return (None,) * len(needs)
        ctx.groups.check_unchanged()
        grads = primitive.backward(ctx.groups, needs, ctx.saved_tensors, grad, *ctx.options)
        return *grads, *(None,) * (len(needs) - count)

    def jvp(ctx: Any, *tangents: Any) -> Any:
        return _tangents(primitive, ctx, ctx.groups, ctx.saved_tensors, tangents)

    return _function(primitive, forward=forward, backward=backward, jvp=jvp)


def _described_function(primitive: Primitive) -> Any:
    count = primitive.tensors

    def forward(*inputs: Any) -> Any:
        return primitive.below_autograd(*inputs)

    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        key, ctx.kind, ctx.sizes, *args = inputs
        ctx.options, ctx.dtypes = args[count:], [None if t is None else t.dtype for t in args[:count]]
        saved = primitive.save((True,) * count, output, *args)
        ctx.save_for_backward(key, *saved)
        ctx.save_for_forward(key, *saved)
        if not count or not isinstance(output, Tensor):
            ctx.mark_non_differentiable(output[1] if count else output)

    def backward(ctx: Any, grad: Tensor, *_: Any) -> Any:
        key, *saved = ctx.saved_tensors
        groups = lookup.unchecked(key, ctx.kind, ctx.sizes)
        needs = ctx.needs_input_grad[3:]
        grads = primitive.backward(groups, needs, saved, grad, *ctx.options)
        return None, None, None, *grads, *(None,) * len(ctx.options)

    def jvp(ctx: Any, *tangents: Any) -> Any:
        key, *saved = ctx.saved_tensors
        groups = lookup.unchecked(key, ctx.kind, ctx.sizes)
        return _tangents(primitive, ctx, groups, saved, tangents[3:])

    methods = {"forward": forward, "setup_context": setup_context, "backward": backward}
    return _function(primitive, jvp=jvp, vmap=primitive._vmap, **methods)


def _function(primitive: Primitive, **methods: Any) -> Any:
    members = {name: staticmethod(method) for name, method in methods.items()}
    function: Any = type(type(primitive).__name__.strip("_"), (torch.autograd.Function,), members)
    return function.apply
