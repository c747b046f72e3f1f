"""Record a message, by calling it on *stand-ins*: tensors that have shapes but no values.

Stand-ins see operators through ``__torch_dispatch__``, below autograd. There every spelling of an operation
(method, function, module or symbol) has become the same ATen operator. Each call gives a `Node` and a new
stand-in, with the dtype and strides that torch would give. `messages` subclasses `Recorder` to compute real
values when an operator cannot be recorded.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import FLOATS, KERNEL_DTYPES, InputError, decompose, no_torch_function, without_storage

from .expression import Unfusable
from .rules import COMPARISONS, LOGIC, POWERS, RULES
from .shaped import SHAPED, arranged
from .tape import MOST_STEPS, Fixed, Node, Source, call_with

MANY_EDGES = 2**36 + 31  # stands for a symbolic number of edges, and equals no real size
_aten = torch.ops.aten
# These copy a number into their result. It is rounded to that dtype first, so that `==` finds it again.
_FILLS = ("masked_fill", "full_like", "clamp", "clamp_min", "clamp_max", "hardtanh")
_VIEWS = ("view", "_unsafe_view", "_reshape_alias")  # these may merge the edge axis with others
_RESHAPES = (*_VIEWS, "unsqueeze", "squeeze", "alias", "expand", "detach")
# What `explain` calls the operators whose ATen names would not help a user.
_FRIENDLY = {
    "bmm": "a matrix product with a matrix that differs from edge to edge",
    **dict.fromkeys(["_local_scalar_dense", "equal"], "Python control flow on values"),
    **dict.fromkeys(["native_dropout", "empty_like", "bernoulli_"], "random numbers"),
    "_softmax": "a softmax over features",
    "native_batch_norm": "batch norm",
    **{name: f"{name} over all edges" for name in ("sum", "mean")},
}


class Misaligned(InputError):
    """A broadcast that is a mistake whether or not the message is fused."""


class StandIn(Tensor):
    """Stands for ``[E, ...]``, or if it is not `per_edge`, for a tensor that the message captures."""

    recorder: "Recorder"
    node: Node
    per_edge = True
    is_aliased = False  # editing it in place would change another tensor

    __torch_function__ = no_torch_function  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        given = args[:1] if args and isinstance(args[0], StandIn) else flat(args, kwargs or {})
        first = next(value for value in given if isinstance(value, StandIn))
        return first.recorder.dispatch(func, args, kwargs or {})


def flat(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """An operator's arguments, with its lists spelled out."""
    values = (*args, *kwargs.values())
    return [item for value in values for item in (value if isinstance(value, (list, tuple)) else [value])]


def _kind(value: Any) -> Any:
    """The part of an argument that type promotion depends on."""
    if isinstance(value, Tensor):
        return value.dtype, min(value.dim(), 1)
    return next((kind for kind in (bool, int, float, complex) if isinstance(value, kind)), Fixed(value))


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
        if isinstance(kind, Fixed):
            return kind.value
        return torch.ones([1] * kind[1], dtype=kind[0], device="cpu")

    result = call_with(func, [*map(example, kinds)], keywords)
    return (result[0] if isinstance(result, tuple) else result).dtype


def rounded(number: float, dtype: torch.dtype) -> float:
    """`number` as `dtype` holds it. One that is too large becomes infinite."""
    return torch.scalar_tensor(number, dtype=torch.float64, device="cpu").to(dtype).item()


def _probe(x: Tensor) -> Tensor:
    """A tensor with the layout of `x`, to find that of a view."""
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")


class Recorder:
    """Records one call of a message. `dispatch` raises `Unfusable` at an operator that no kernel has."""

    kind: Any = StandIn
    # Record a lookup in a stack of matrices as a "matrices" node. No kernel has it: a subclass handles it.
    multiplies_by_kind = False

    def __init__(self, edges: int, device: torch.device) -> None:
        self.edges, self.device = edges, device

    def stand_in(self, node: Node, like: Tensor | None = None) -> Any:
        """It is contiguous, unless it has the layout of `like`."""
        shape, strides = ((self.edges, *node.shape), None) if like is None else (like.shape, like.stride())
        made = without_storage(self.kind, shape, strides, node.dtype, self.device)
        made.recorder, made.node, made.per_edge = self, node, not node.is_folded
        return made

    def operand(
        self, source: Source, shape: Sequence[int], dtype: torch.dtype, like: Tensor | None = None
    ) -> Any:
        """A stand-in whose rows have this shape."""
        node = Node("input", (), shape, dtype, source)
        made = self.stand_in(node, torch.empty(shape, device="meta") if source.role == "all" else like)
        # Node operands are gathered into a copy, but edge data is the caller's own tensor.
        made.per_edge, made.is_aliased = source.role != "all", source.role == "edge"
        return made

    def owns(self, value: Any) -> bool:
        """Whether `value` is one of this recorder's stand-ins, with a row for each edge."""
        return isinstance(value, StandIn) and value.recorder is self and value.per_edge

    def node_of(self, x: Any) -> Node:
        return x.node

    def rows_of(self, x: Any) -> Node | None:
        """The node of a stand-in for per-edge data, even if a product has folded its axes. Else None."""
        if self.owns(x):
            return self.argument(x)
        return x.node if isinstance(x, StandIn) and x.recorder is self and x.node.is_folded else None

    def captured(self, tensor: Any, role: str) -> Source:
        """The source of a tensor that is not one of these stand-ins for edges."""
        if tensor.node.is_folded:
            raise Unfusable("view across the edge axis")
        return tensor.node.source._replace(role=role)

    def dispatch(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name, x = func.overloadpacket.__name__, args[0] if args else None
        if func.namespace != "aten" or "out" in kwargs:
            raise Unfusable(func.name().replace("aten::", ""))
        # Inference mode hands over composite operators whole.
        whole = decompose(func, args, kwargs) if torch.is_inference_mode_enabled() else NotImplemented
        if whole is not NotImplemented:
            return whole
        if (self.owns(x) and name in _RESHAPES) or (name in _VIEWS and self.rows_of(x)):
            return self._reshape(name, func, args, kwargs)
        if name == "log_sigmoid_forward":  # torch's own backward pass reads its second result
            node = self._elementwise(func, name, args, kwargs)
            buffer = Node("log_sigmoid_buffer", node.args, node.shape, node.dtype)
            return self._several([node, buffer], func, args, kwargs)
        if name in SHAPED and any(map(self.rows_of, flat(args, kwargs))):
            nodes = SHAPED[name](self, *args, **kwargs)
            if isinstance(nodes, list):
                return self._several(nodes, func, args, kwargs)
            if nodes.is_folded:
                nodes.like = torch.empty(len(args[-2]), *args[-1].shape[1:], device="meta")
            return self._made(nodes, func, args, kwargs, nodes.like)
        if name in RULES:
            node = self._elementwise(func, name, args, kwargs)
            if kwargs.get("memory_format") in (None, torch.preserve_format):
                node.like = self._order(node, args)
            return self._made(node, func, args, kwargs, node.like)
        if torch.Tag.pointwise in func.tags:
            self.check_alignment(name, args)
        if not self.owns(x):
            return self._of_captured(name, func, args, kwargs)
        if name.endswith("_") and name[:-1] in RULES:
            return self._in_place(func, name[:-1], args, kwargs)
        if name in ("select", "slice"):
            return self._part(func, *args)
        if name in ("split", "split_with_sizes", "unbind"):
            return self._parts(func, name, *args)
        if name in ("sum", "mean") and len(args) > 1:
            return self._made(self._reduce(name, *args, **kwargs), func, args, kwargs)
        if name == "linalg_vector_norm" and len(args) > 2 and args[1] in (1, 2):
            return self._made(self._reduce(f"norm{int(args[1])}", x, *args[2:], **kwargs), func, args, kwargs)
        if name in ("transpose", "permute"):
            return self._permuted(func, *args)
        if name == "_to_copy":
            return self._made(self._cast(x, **kwargs), func, args, kwargs)
        raise Unfusable(_FRIENDLY.get(name, name))

    def _order(self, node: Node, args: Sequence[Any]) -> Tensor | None:
        """Torch lays a result out like its first whole argument. Views and random draws depend on that."""
        for x in args:
            if isinstance(x, Tensor) and x.shape == (self.edges, *node.shape):
                like = None if x.is_contiguous() else torch.empty_like(_probe(x))
                return None if like is None or like.is_contiguous() else like
        return None

    def _of_captured(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Record a transpose or cast of a captured stand-in, as Linear and autocast do to weights."""
        x: Any = args[0] if args else None
        is_operand = type(x) is StandIn and x.node.source is not None
        if not is_operand or name not in ("t", "_to_copy") or len(kwargs) > 1:
            raise Unfusable(_FRIENDLY.get(name, name))
        like, source = func(_probe(x), **kwargs), x.node.source
        source = source.then(func) if name == "t" else source.then(_aten.to.dtype, kwargs["dtype"])
        return self.operand(source, like.shape, like.dtype)

    def _several(self, nodes: Sequence[Node], func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        for output, node in enumerate(nodes):
            node.output = output
        return tuple([self._made(node, func, args, kwargs) for node in nodes])

    def _made(
        self, node: Node, func: Any, args: Sequence[Any], kwargs: dict[str, Any], like: Any = None
    ) -> Any:
        """The stand-in for the result of a call."""
        return self.stand_in(node, like)

    def argument(self, value: Any, rank: int = 0) -> Any:
        """An operator's argument as a `Node` takes it: a node, a float or a `Fixed`.

        A captured tensor counts as edge data if it has `rank` axes and a row for each edge.
        """
        if not isinstance(value, Tensor):
            return float(value) if isinstance(value, (int, float)) else Fixed(value)
        if value.dtype not in KERNEL_DTYPES or value.layout is not torch.strided or 0 in value.shape[1:]:
            raise Unfusable(f"a tensor of {value.dtype}, shape {list(value.shape)} and layout {value.layout}")
        if self.owns(value):
            if (node := self.node_of(value)).depth > MOST_STEPS // 2:
                raise Unfusable(f"its length, which is over {MOST_STEPS // 2} operations in a row")
            return node
        if value.dim() > rank or (value.dim() == rank and len(value) not in (1, self.edges)):
            raise Unfusable(f"a captured tensor of shape {list(value.shape)}")
        if value.device != self.device and (value.dim() or not value.is_cpu):
            raise Unfusable(f"a tensor on {value.device}")
        is_edge = value.dim() == rank and len(value) != 1
        source = self.captured(value, "edge" if is_edge else "all")
        return Node("input", (), value.shape[is_edge:], value.dtype, source)

    def check_alignment(self, name: str, values: Sequence[Any]) -> None:
        tensors = sorted(filter(self.owns, values), key=Tensor.dim)
        if tensors and tensors[0].dim() != tensors[-1].dim():
            raise Misaligned(
                f"the message calls {name} on tensors of shape {list(tensors[-1].shape)} and "
                f"{list(tensors[0].shape)}, which lines the edge axis of the second up with a feature "
                "axis. Give both the same number of axes, as with .unsqueeze(-1)"
            )

    def _elementwise(self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Node:
        dtype, device = kwargs.get("dtype"), kwargs.get("device")
        kwargs = {} if name == "clone" or name.endswith("_like") else kwargs
        values, keywords = [*args, *kwargs.values()], tuple(kwargs)
        self.check_alignment(name, values)
        widest = next(filter(self.owns, values), None)
        if widest is None or kwargs.get("rounding_mode"):
            raise Unfusable(name + " with a rounding_mode" * (widest is not None))
        kinds, shape, default = tuple(map(_kind, values)), list(widest.shape), torch.get_default_dtype()
        dtype = dtype or _result_dtype(func, kinds, keywords, default)
        is_known = dtype in FLOATS or (dtype is torch.bool and name in LOGIC)
        if not is_known or complex in kinds or device not in (None, self.device):
            raise Unfusable(f"{name} with a result of {dtype}")
        if name in COMPARISONS:
            values[1] = self._comparable(name, _result_dtype(torch.mul, kinds, (), default), *values)
        elif name in _FILLS:
            if name == "masked_fill" and isinstance(values[2], Tensor) and values[2].dtype != dtype:
                raise Unfusable(f"masked_fill of {dtype} with {values[2].dtype}")
            values = [rounded(v, dtype) if isinstance(v, (int, float)) else v for v in values]
        arguments = [self.argument(value, len(shape)) for value in values]
        if name == "pow" and type(arguments[1]) is float and arguments[1] in POWERS:
            arguments[1] = Fixed(arguments[1])
        for tensor in (value for value in values if isinstance(value, Tensor)):
            for axis, size in enumerate(tensor.shape, len(shape) - tensor.dim()):
                if size != 1:
                    if shape[axis] not in (1, size) or (axis and not size):
                        raise Unfusable("shapes that do not broadcast")
                    shape[axis] = size
        return Node(name, arguments, shape[1:], dtype, None, keywords)

    def _comparable(self, name: str, common: torch.dtype, a: Tensor, b: Any) -> Any:
        """`b`, such that comparing in a kernel's floats agrees with comparing in the `common` dtype."""
        if common not in FLOATS:
            is_inexact = common.itemsize > 2 and (isinstance(b, Tensor) or abs(b) >= 2**24)
            limits = torch.iinfo(torch.uint8 if common is torch.bool else common)
            if is_inexact or not (isinstance(b, Tensor) or limits.min <= b <= limits.max):
                raise Unfusable(f"{name} of integers that may be too large for a float, or for their dtype")
        elif not isinstance(b, Tensor):
            return rounded(b, common)
        elif common.itemsize < max(a.dtype.itemsize, b.dtype.itemsize):
            raise Unfusable(f"{name} between {a.dtype} and {b.dtype}")
        return b

    def _in_place(self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        target = args[0]
        self.check_alignment(name, args)
        if target.is_aliased or not target.is_contiguous():
            raise Unfusable(f"{name}_ on a tensor that shares its memory")
        node = self._elementwise(func, name, args, kwargs)
        if node.shape != target.shape[1:]:
            raise Unfusable("shapes that do not broadcast")
        return self._rebound(target, node, func, args, kwargs)

    def _rebound(
        self, target: Any, node: Node, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        target.node = node
        return target

    def _view(self, node: Node, like: Tensor, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        made = self._made(node, func, args, kwargs, like)
        if func is not _aten._unsafe_view.default:  # torch's sign that nothing else holds the argument
            made.is_aliased = args[0].is_aliased = True
        return made

    def _reshape(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        x = args[0]
        like = func(_probe(x), *args[1:], **kwargs)
        old, op = self.rows_of(x), {"expand": "clone", "detach": "detach"}.get(name, "view")
        # A product takes [E, 3, F] as [3 E, F].
        folds = self.owns(x) and name in _VIEWS and x.dim() > 2 and like.shape[1:] == x.shape[-1:]
        has_edges = like.shape[:1] == (self.edges,) and (name != "expand" or like.dim() == x.dim())
        if old is None or not (has_edges or folds) or like.dtype != x.dtype or 0 in like.shape[1:]:
            raise Unfusable(f"{name.removeprefix('_unsafe_')} across the edge axis")
        features = like.shape[1:] if has_edges else old.shape
        source = old.source and op == "view" and old.source.then(_aten.reshape.default, (-1, *features))
        node = Node(op, [old], features, x.dtype, source or None)
        node.is_folded = not has_edges
        return self._view(node, like, func, args, kwargs)

    def _permuted(self, func: Any, x: Any, *axes: Any) -> Any:
        like, order = func(_probe(x), *axes), [*range(x.dim())]
        if len(axes) == 2:
            order[axes[0]], order[axes[1]] = order[axes[1]], order[axes[0]]
        else:
            order = [order[axis] for axis in axes[0]]
        if order[0]:
            raise Unfusable("a transpose across the edge axis")
        node = arranged("transpose", (tuple(order),), [self.argument(x)], like.shape[1:])
        return self._view(node, like, func, (x, *axes), {})

    def _part(self, func: Any, x: Any, axis: int = 0, *options: Any) -> Any:
        """A slice or index of features. That of an operand is a new operand, taken before the gather."""
        like, args = func(_probe(x), axis, *options), (x, axis, *options)
        if like.shape == x.shape:
            return self._reshape("slice", func, args, {})
        if axis % x.dim() == 0 or 0 in like.shape[1:]:
            raise Unfusable("a slice or index across the edge axis")
        if (old := self.argument(x)).source is None:
            bounds = options if like.dim() < x.dim() else (*options, None)[:3]
            node = arranged("part", (axis % x.dim(), *bounds), [old], like.shape[1:])
        else:
            node = Node("input", (), like.shape[1:], x.dtype, old.source.then(func, axis, *options))
        return self._view(node, like, func, args, {})

    def _parts(self, func: Any, name: str, x: Any, *options: Any) -> list[Any]:
        parts = func(_probe(x), *options)
        if name == "unbind":
            axis = options[0] if options else 0
            return [self._part(_aten.select.int, x, axis, i) for i in range(len(parts))]
        axis = options[1] if len(options) > 1 else 0
        ends = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
        return [self._part(_aten.slice.Tensor, x, axis, *pair) for pair in itertools.pairwise(ends)]

    def _reduce(self, name: str, x: Any, dim: Any, keepdim: bool = False, dtype: Any = None) -> Node:
        axes = tuple(sorted(axis + x.dim() * (axis < 0) for axis in dim or [0]))
        if axes[0] < 1 or axes[-1] >= x.dim() or len({*axes}) < len(axes):
            raise Unfusable(f"{name.rstrip('12')} over the edge axis")
        if x.dtype not in FLOATS:
            raise Unfusable(f"{name.rstrip('12')} of {x.dtype}")
        if (cast := self._cast(x, dtype)).op != "clone":
            raise Unfusable(f"a cast from {x.dtype} to {dtype}")
        shape = [
            1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdim or axis not in axes
        ]
        name = "norm1" if name == "norm2" and all(x.shape[axis] == 1 for axis in axes) else name
        return Node(name, [self.argument(x), Fixed(axes)], shape[1:], cast.dtype)

    def _cast(self, x: Any, dtype: Any = None, device: Any = None, **options: Any) -> Node:
        dtype = dtype or x.dtype
        # A kernel rounds only where a cast to a half type tells it to.
        is_exact = dtype in (torch.float32, torch.float64) or x.dtype in (dtype, torch.bool)
        rounds = not is_exact and dtype in (torch.float16, torch.bfloat16) and x.dtype in FLOATS
        if not (rounds or (is_exact and dtype in FLOATS and torch.promote_types(x.dtype, dtype) == dtype)):
            raise Unfusable(f"a cast from {x.dtype} to {dtype}")
        if device not in (None, self.device):
            raise Unfusable(f"a move to {device}")
        return Node(KERNEL_DTYPES[dtype] if rounds else "clone", [self.argument(x)], x.shape[1:], dtype)
