"""`Job`: one definition of an operation on groups, which serves every way that torch may call it.

`Job.__call__` picks the cheapest path that is correct:

- Eager, with no gradient: it runs the kernels directly.
- Eager, with a gradient: through `_Eager`, which keeps the `Groups` and its cached layouts for the backward
  pass.
- Under tracing, compiling or ``torch.func``: through the operator ``gnnkit::run``, since torch must see every
  input as a tensor. `Described` is its autograd function, and `Groups.describe` gives those tensors.
- For ONNX export, `deploy`, complex numbers and some forward-mode derivatives: through `native`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import (
    bare,
    below_autograd,
    can_transform_function,
    has_tangents,
    is_awaited,
    is_opaque,
    is_standalone,
    is_traced,
    nests_forward_mode,
    refuse_jit_trace,
    trusting_lookups,
)
from gnnkit.kernels import KernelError, plain_torch, recover
from gnnkit.structure import Groups, unchecked

Tensors = Sequence[Tensor]
Gradients = Sequence[Tensor | None]
Numbers = Sequence[float]


class Job:
    """Subclasses give the maths. Either all tensors and results have a leading batch axis, or none has."""

    text: str  # its name in a call of gnnkit::run, which saved programs hold
    rank = 2  # the axes of the first tensor, without a batch axis
    constants: tuple[int, ...] = ()  # the results that have no derivative
    has_jvp = True  # if not, forward-mode derivatives go through `native`
    prunes = False  # `backward` takes one more argument: which gradients this backward pass will use

    def forward(self, groups: Any, tensors: Tensors, numbers: Numbers) -> Tensors:
        """Run the kernels on checked groups and real tensors."""
        return [result.contiguous() for result in self.native(groups, tensors, numbers)]

    def native(self, groups: Any, tensors: Tensors, numbers: Numbers) -> Tensors:
        """The same results from operations that torch can trace and differentiate."""
        raise NotImplementedError

    def fake(self, groups: Any, tensors: Tensors) -> Tensors:
        """Empty results of the right shape."""
        raise NotImplementedError

    def fits(self, groups: Any, tensors: Tensors, numbers: Numbers) -> bool:
        """Whether the kernels can trust these arguments. A saved program may be given anything."""
        raise NotImplementedError

    def guard(self, tensors: Tensors) -> Tensors:
        """The tensors, with copies of any that the caller might edit before the backward pass reads them."""
        return tensors

    def save(self, needs: tuple[bool, ...], tensors: Tensors, results: Tensors) -> Tensors:
        """The tensors to save for `backward` and `jvp`, given which inputs need a gradient."""
        return ()

    def backward(self, groups: Any, needs: Any, saved: Tensors, grads: Any, numbers: Numbers) -> Gradients:
        """The gradient of each input. At least one of `grads` is not None."""
        raise NotImplementedError(f"gnnkit's {self.text} has no derivative")

    def jvp(self, groups: Any, saved: Tensors, tangent: Tensor, numbers: Numbers) -> Tensor:
        """For a job of one tensor: the tangent of its first result."""
        raise NotImplementedError(f"gnnkit's {self.text} has no derivative")

    def __call__(self, groups: Groups, *tensors: Tensor, numbers: Numbers = ()) -> Tensors:
        if is_traced() or not groups.checked:
            return self._call_described(groups, tensors, numbers)
        wants_grad = False
        for tensor in tensors:
            if is_opaque(tensor):
                return self._call_described(groups, tensors, numbers)
            wants_grad = wants_grad or tensor.requires_grad
        if not ((wants_grad and torch.is_grad_enabled()) or has_tangents()):
            return self.run(groups, tensors, numbers)
        if self.needs_native(tensors):
            return self.native(groups, tensors, numbers)
        return _eager(self, groups, numbers, *self.guard(tensors))

    def needs_native(self, tensors: Tensors) -> bool:
        """`backward` does not conjugate, and nested forward mode would see `jvp` as a constant."""
        if has_tangents() and (not self.has_jvp or nests_forward_mode()):
            return len(tensors) > 0
        return len(tensors) > 0 and tensors[0].is_complex()

    def run(self, groups: Groups, tensors: Tensors, numbers: Numbers) -> Tensors:
        """`forward`, repeated in plain torch if a Triton kernel cannot be used."""
        try:
            return self.forward(groups, tensors, numbers)
        except KernelError as error:
            recover(error)
        with plain_torch():
            return self.forward(groups, tensors, numbers)

    def _call_described(self, groups: Groups, tensors: Tensors, numbers: Numbers) -> Tensors:
        refuse_jit_trace()
        if is_standalone():
            with trusting_lookups():
                return self.native(groups, tensors, numbers)
        if self.needs_native(tensors):
            return self.native(groups, tensors, numbers)
        if can_transform_function():
            return Described.apply(self, numbers, *groups.describe(), *self.guard(tensors))
        return call_operator(self.text, groups, tensors, numbers)

    def vmap(
        self, size: int, dims: Any, key: Tensor, kind: str, sizes: Any, tensors: Tensors, numbers: Numbers
    ) -> Tensors:
        """The batching rule, which folds vmap's axis into the kernels' batch axis where it can.

        `dims` has that axis, or None, for the key and each tensor. The results have it first.
        """
        keys, *tensors = (
            t.expand(size, *t.shape) if dim is None else t.movedim(dim, 0)
            for t, dim in zip((key, *tensors), dims, strict=True)
        )
        on_graph = kind.startswith("edges")
        if dims[0] is not None and (on_graph or not tensors):  # one sample at a time
            samples = zip(keys, *tensors, strict=True)
            runs = [self(unchecked(one, kind, sizes), *rest, numbers=numbers) for one, *rest in samples]
            return [torch.stack(results) for results in zip(*runs, strict=True)]
        inner = tensors[0].shape[1 : tensors[0].dim() - self.rank]
        if not on_graph and (dims[0] is not None or key.shape[0] != 1):
            key = keys.expand(size, *inner or [1], *keys.shape[2:]).flatten(0, 1)
        flat = [tensor.flatten(0, len(inner)) for tensor in tensors]
        results = self(unchecked(key, kind, sizes), *flat, numbers=numbers)
        return [result.unflatten(0, (size, *inner)) for result in results]


def call_operator(text: str, groups: Groups, tensors: Tensors, numbers: Numbers) -> Tensors:
    return torch.ops.gnnkit.run.default(*groups.describe(), text, list(tensors), list(numbers))


def _prepare(ctx: Any, job: Job, needs: Any, key: Tensors, tensors: Tensors, results: Tensors) -> None:
    ctx.job, ctx.needs = job, needs
    if saved := (*key, *job.save(needs, tensors, results)):
        ctx.save_for_backward(*saved)
    if len(results) > 1 or job.constants:
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*[results[slot] for slot in job.constants])
    if key or has_tangents():
        ctx.save_for_forward(*saved)
        ctx.like = tensors and tensors[0].dtype, len(results)


def _jvp(ctx: Any, groups: Groups, saved: Tensors, tangent: Tensor) -> Any:
    dtype, count = ctx.like  # torch lets a tangent's dtype differ from its primal's. Kernels do not.
    return ctx.job.jvp(groups, saved, tangent.to(dtype), ctx.numbers), *[None] * (count - 1)


def _backward(ctx: Any, groups: Groups, saved: Tensors, grads: Gradients, *wanted: Any) -> Gradients:
    if len(grads) > 1 and all(grad is None for grad in grads):
        return [None] * len(ctx.needs)
    return ctx.job.backward(groups, ctx.needs, saved, grads, ctx.numbers, *wanted)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: Job, groups: Groups, numbers: Numbers, *tensors: Tensor) -> Any:
        results = job.run(groups, tensors, numbers)
        ctx.groups, ctx.numbers = groups.kept(), numbers
        _prepare(ctx, job, ctx.needs_input_grad[3:], (), tensors, results)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        ctx.groups.check_unchanged()
        wanted = [tuple([is_awaited(node) for node, _ in ctx.next_functions])] if ctx.job.prunes else []
        return None, None, None, *_backward(ctx, ctx.groups, ctx.saved_tensors, grads, *wanted)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return _jvp(ctx, ctx.groups, ctx.saved_tensors, tangents[3])


_eager = bare(_Eager)


class Described(torch.autograd.Function):
    """Its arguments are a job, its numbers, `Groups.describe` and the tensors."""

    @staticmethod
    def forward(job: Job, numbers: Numbers, key: Tensor, kind: str, sizes: Any, *tensors: Tensor) -> Any:
        with below_autograd():
            return tuple(call_operator(job.text, unchecked(key, kind, sizes), tensors, numbers))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        job, ctx.numbers, key, ctx.kind, ctx.sizes, *tensors = inputs
        _prepare(ctx, job, ctx.needs_input_grad[5:], [key], tensors, output)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        key, *saved = ctx.saved_tensors
        return *[None] * 5, *_backward(ctx, unchecked(key, ctx.kind, ctx.sizes), saved, grads)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        key, *saved = ctx.saved_tensors
        return _jvp(ctx, unchecked(key, ctx.kind, ctx.sizes), saved, tangents[5])

    @staticmethod
    def vmap(
        info: Any, dims: Any, job: Job, numbers: Numbers, key: Tensor, kind: str, sizes: Any, *tensors: Tensor
    ) -> Any:
        results = tuple(job.vmap(info.batch_size, (dims[2], *dims[5:]), key, kind, sizes, tensors, numbers))
        return results, (0,) * len(results)
