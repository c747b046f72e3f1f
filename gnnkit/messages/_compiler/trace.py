"""Record a message on a tape, by calling it on tensors that have shapes but no values.

The stand-ins see operators below autograd, where every spelling of one (method, function, module
or symbol) has become the same ATen name.
"""

import contextlib
import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from gnnkit.base import (
    InputError,
    decompose,
    has_hooks,
    hooks_saved_tensors,
    no_torch_function,
    without_storage,
)
from gnnkit.compiler import COMPARISONS, FLOATS, LOGIC, POWERS, RULES, Fixed, Tape

_FRIENDLY = {
    **dict.fromkeys(["addmm", "mm", "bmm", "mv"], "a matrix product, as in Linear"),
    **dict.fromkeys(["_local_scalar_dense", "equal"], "Python control flow on values"),
    **dict.fromkeys(["native_dropout", "empty_like"], "dropout or empty_like"),
    **{name: f"{name} over all edges" for name in ("sum", "mean")},
}
# Their numbers end up in the result, where a later comparison has to find them.
_FILLS = ("masked_fill", "full_like", "clamp", "clamp_min", "clamp_max", "hardtanh")


class Misaligned(InputError):
    """A broadcast that is a mistake whether or not the message is fused."""


class Traced(Tensor):
    """A stand-in for ``[E, ...]``."""

    tracer: "Tracer"
    step: int
    viewed: tuple[str, Callable[[], Tensor]] | None  # if it is a view of an operand: its role, and that view
    is_aliased: bool  # editing it in place would change another tensor

    __torch_function__ = no_torch_function  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        flat = [*args, *(kwargs or {}).values()]
        flat += [item for group in flat if isinstance(group, (list, tuple)) for item in group]
        return next(t for t in flat if isinstance(t, Traced)).tracer.dispatch(func, args, kwargs or {})

    def _read(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.tracer.refuse("Python code that reads a tensor's values")

    __repr__ = __dlpack__ = __reduce_ex__ = data_ptr = numpy = tolist = untyped_storage = _read  # type: ignore[assignment]

    # These speak to autograd, above the level at which a stand-in sees operators.
    def _meddle(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.tracer.refuse("Python code that reads or edits a tensor's autograd state")

    detach_ = requires_grad_ = register_hook = retain_grad = _meddle
    data = property(Tensor.detach, _meddle)
    requires_grad = grad_fn = is_leaf = property(_meddle, _meddle)


def _kind(value: Any) -> Any:
    """All that the dtype of a result can depend on."""
    if isinstance(value, Tensor):
        return value.dtype, min(value.dim(), 1)
    return next((kind for kind in (bool, int, float) if isinstance(value, kind)), None) or Fixed(value)


@functools.lru_cache(maxsize=1024)
def _result_dtype(
    func: Any, kinds: tuple[Any, ...], keywords: tuple[str, ...], default: torch.dtype
) -> torch.dtype:
    """Torch's own promotion, and its errors, from a call on tensors of one element.

    They depend on the `default` dtype, so it is part of the key.
    """

    def example(kind: Any) -> Any:
        if isinstance(kind, type):
            return kind(1)
        return (
            kind.value if isinstance(kind, Fixed) else torch.ones([1] * kind[1], dtype=kind[0], device="cpu")
        )

    values, positional = [*map(example, kinds)], len(kinds) - len(keywords)
    result = func(*values[:positional], **dict(zip(keywords, values[positional:], strict=True)))
    return (result[0] if isinstance(result, tuple) else result).dtype


def _rounded(number: float, dtype: torch.dtype) -> float:
    return torch.scalar_tensor(number, dtype=torch.float64, device="cpu").to(dtype).item()


def _probe(x: Tensor) -> Tensor:
    """A real tensor of this shape in the memory of one element, to find the shape of a view."""
    return torch.empty_strided(x.shape, [0] * x.dim(), dtype=x.dtype, device="cpu")


class Tracer(Tape):
    def __init__(self, edges: int, device: torch.device) -> None:
        super().__init__(edges, device)
        self._grad_mode, self._is_over = torch.is_grad_enabled(), False
        self._stand_ins: list[weakref.ref[Traced]] = []

    def run(self, record: Callable[["Tracer"], Sequence[Any]]) -> tuple[int, ...]:
        """The steps of the tensors that `record` returns."""
        hook = nn.modules.module.register_module_forward_pre_hook(self._before_module)
        try:
            with self._own_saving() if hooks_saved_tensors() else contextlib.nullcontext():
                roots = tuple(root.step if self._owns(root) else -1 for root in record(self))
        except Misaligned:
            raise
        except Exception as error:  # if it is the user's own, the unfused call raises it again
            self.refuse(f"{type(error).__name__} while tracing")
        finally:
            hook.remove()
            self._is_over = True
        if self.refusal or -1 in roots:
            self.refuse("a result that depends on no operand")
        if any(ref() is not None for ref in self._stand_ins):
            self.refuse("a tensor that the message keeps after it returns")
        if self.was_edited():
            self.refuse("a captured tensor that the message edits")
        return roots

    def _own_saving(self) -> Any:
        """Keep stand-ins from checkpointing and offloading, which would count or copy them."""
        return torch.autograd.graph.saved_tensors_hooks(
            lambda t: None if self._owns(t) else t.detach(), lambda t: t
        )

    def _owns(self, value: Any) -> bool:
        return isinstance(value, Traced) and value.tracer is self

    def _before_module(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        """Stop short of a module that would change its state, since it will be called again."""
        if any(map(self._owns, args)):
            if hasattr(module, "track_running_stats") or hasattr(module, "parametrizations"):
                self.refuse(type(module).__name__)
            if has_hooks(module):
                self.refuse(f"{type(module).__name__}, which has hooks")

    def stand_in(self, step: int, viewed: Any = None, shares: Traced | None = None) -> Traced:
        *_, shape, dtype = self.steps[step]
        traced: Traced = without_storage(Traced, (self.edges, *shape), dtype, self.device)
        traced.tracer, traced.step, traced.viewed = self, step, viewed
        # Node operands are gathered into a copy, but edge data is the caller's own tensor.
        traced.is_aliased = shares is not None or (viewed is not None and viewed[0] == "edge")
        if shares is not None:
            shares.is_aliased = True
        self._stand_ins.append(weakref.ref(traced))
        return traced

    def operand(self, role: str, operand: Any) -> Any:
        if isinstance(operand, (tuple, list)):
            return tuple(self.operand(role, part) for part in operand)
        return None if operand is None else self.stand_in(self.tensor(role, operand), (role, lambda: operand))

    def dispatch(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self._is_over:
            raise InputError("this tensor has no values: it was kept from a message that gnnkit traced")
        name = func.overloadpacket.__name__
        if torch.is_grad_enabled() != self._grad_mode:
            self.refuse(f"{name} in another grad mode, as inside an autograd.Function or cosine_similarity")
        if "out" in kwargs:
            self.refuse(f"{name} with out=")
        if name in RULES:
            step = self._elementwise(func, name, args, kwargs)
            result = self.stand_in(step, shares=args[0] if name == "detach" else None)
            return (result, self.stand_in(step)) if name == "log_sigmoid_forward" else result
        if name.endswith("_") and name[:-1] in RULES:
            return self._in_place(func, name[:-1], args, kwargs)
        if name in ("view", "_unsafe_view", "unsqueeze", "squeeze", "alias", "expand"):
            return self._reshape(name, args[0], func(_probe(args[0]), *args[1:], **kwargs))
        if name in ("select", "slice", "split", "split_with_sizes", "unbind"):
            return self._part(func, name, *args)
        if name in ("sum", "mean") and len(args) > 1:
            return self._reduce(name, *args, **kwargs)
        if name == "linalg_vector_norm" and len(args) > 2 and args[1] == 2:
            return self._reduce("norm", args[0], *args[2:], **kwargs)
        if name == "_to_copy":
            return self._cast(args[0], **kwargs)
        # Inference mode hands over composite operators whole.
        result = NotImplemented if self._grad_mode else decompose(func, args, kwargs)
        return self.refuse(_FRIENDLY.get(name, name)) if result is NotImplemented else result

    def _argument(self, value: Any, rank: int) -> int | Fixed:
        if self._owns(value):
            return value.step
        if not isinstance(value, Tensor):
            return self.number(value) if isinstance(value, (int, float)) else Fixed(value)
        if value.dim() > rank or (value.dim() == rank and len(value) not in (1, self.edges)):
            self.refuse(f"a captured tensor of shape {list(value.shape)}")
        return self.tensor("edge" if value.dim() == rank and len(value) > 1 else "all", value)

    def _elementwise(self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> int:
        dtype, device = kwargs.get("dtype"), kwargs.get("device")
        kwargs = {} if name == "clone" or name.endswith("_like") else kwargs
        values, keywords = [*args, *kwargs.values()], tuple(kwargs)
        tensors = [value for value in values if isinstance(value, Tensor)]
        *others, widest = sorted(filter(self._owns, tensors), key=Tensor.dim)
        if others and others[0].dim() != widest.dim():
            raise Misaligned(
                f"the message calls {name} on tensors of shape {list(widest.shape)} and "
                f"{list(others[0].shape)}, which lines the edge axis of the second up with a feature "
                "axis. Give both the same number of axes, as with .unsqueeze(-1)"
            )
        kinds, shape, default = tuple(map(_kind, values)), list(widest.shape), torch.get_default_dtype()
        dtype = dtype or _result_dtype(func, kinds, keywords, default)
        is_logic = dtype is torch.bool and name in LOGIC
        if not (dtype in FLOATS or is_logic) or device not in (None, self.device):
            self.refuse(f"{name} with a result of {dtype}")
        if name in COMPARISONS:
            values[1] = self._comparable(name, _result_dtype(torch.mul, kinds, (), default), *values)
        elif name in _FILLS and dtype in FLOATS:
            values = [_rounded(v, dtype) if isinstance(v, (int, float)) else v for v in values]
        if name == "pow" and not isinstance(values[1], Tensor) and values[1] in POWERS:
            steps = [values[0].step, Fixed(values[1])]
        else:
            steps = [self._argument(value, len(shape)) for value in values]
        for tensor in tensors:
            for axis in range(-tensor.dim(), 0):
                if tensor.shape[axis] != 1 and shape[axis] not in (1, tensor.shape[axis]):
                    self.refuse("shapes that do not broadcast")
                shape[axis] = max(shape[axis], tensor.shape[axis])
        return self.add(name, steps, shape[1:], dtype, keywords)

    def _comparable(self, name: str, common: torch.dtype, a: Tensor, b: Any) -> Any:
        """`b`, such that comparing in a kernel's floats agrees with comparing in the `common` dtype."""
        if common not in FLOATS:
            is_inexact = common.itemsize > 2 and (isinstance(b, Tensor) or abs(b) >= 2**24)
            limits = torch.iinfo(torch.uint8 if common is torch.bool else common)
            if is_inexact or not (isinstance(b, Tensor) or limits.min <= b <= limits.max):
                self.refuse(f"{name} between integers that a float may not hold, or that wrap")
        elif not isinstance(b, Tensor):
            return _rounded(b, common)
        elif common.itemsize < max(a.dtype.itemsize, b.dtype.itemsize):
            self.refuse(f"{name} between {a.dtype} and {b.dtype}")
        return b

    def _in_place(self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Traced:
        target = args[0]
        if not self._owns(target) or target.is_aliased:
            self.refuse(f"{name}_ on a tensor that shares its memory")
        step = self._elementwise(func, name, args, kwargs)
        if self.steps[step].shape != target.shape[1:]:
            self.refuse("shapes that do not broadcast")
        target.step, target.viewed = step, None
        return target

    def _reshape(self, name: str, x: Traced, like: Tensor) -> Traced:
        features, viewed = like.shape[1:], x.viewed
        if (
            like.shape[:1] != x.shape[:1]
            or like.dtype != x.dtype
            or (name == "expand" and like.dim() != x.dim())
        ):
            self.refuse(f"{name} across the edge axis")
        if name == "expand":
            return self.stand_in(self.add("clone", [x.step], features, x.dtype), shares=x)
        view = viewed and (viewed[0], lambda: (whole := viewed[1]()).reshape(len(whole), *features))
        return self.stand_in(self.add("view", [x.step], features, x.dtype), view, x)

    def _part(self, func: Any, name: str, x: Traced, *options: Any) -> Any:
        """Some of an operand's features are a new operand, taken before the gather."""
        parts = func(_probe(x), *options)
        if name == "slice" and parts.shape == x.shape:
            return self._reshape(name, x, parts)
        axis = (*options, 0, 0)[name.startswith("split")] % x.dim()
        if x.viewed is None or axis == 0:
            self.refuse(f"{name} " + ("of a computed value" if axis else "across the edge axis"))
        role, whole = x.viewed
        split = functools.cache(lambda: func(whole(), *options))

        def part(like: Tensor, pick: Callable[[Any], Tensor]) -> Traced:
            def make() -> Tensor:
                return pick(split())

            return self.stand_in(self.later(role, make, like.shape[1:], x.dtype), (role, make), x)

        if isinstance(parts, Tensor):
            return part(parts, lambda only: only)
        return [part(like, operator.itemgetter(i)) for i, like in enumerate(parts)]

    def _reduce(self, name: str, x: Traced, dim: Any, keepdim: bool = False, dtype: Any = None) -> Traced:
        axes = sorted(axis + x.dim() * (axis < 0) for axis in dim or [0])
        kept = x.dim() - len(axes)
        if kept < 1 or axes != list(range(kept, x.dim())):
            self.refuse(f"{name} over an axis that is not the last feature axis")
        if x.dtype not in FLOATS or dtype not in (None, x.dtype):
            self.refuse(f"{name} of {x.dtype}")
        shape = (*x.shape[1:kept], *[1] * (len(axes) * keepdim))
        return self.stand_in(self.add(name, [x.step], shape, x.dtype))

    def _cast(self, x: Traced, dtype: Any = None, device: Any = None, **options: Any) -> Traced:
        dtype = dtype or x.dtype
        # A kernel does not round between steps, so a cast must not either.
        is_exact = dtype in FLOATS[2:] or x.dtype in (dtype, torch.bool)
        if not is_exact or dtype not in FLOATS or torch.promote_types(x.dtype, dtype) != dtype:
            self.refuse(f"a cast from {x.dtype} to {dtype}")
        if device not in (None, self.device):
            self.refuse(f"a move to {device}")
        return self.stand_in(self.add("clone", [x.step], x.shape[1:], dtype))
