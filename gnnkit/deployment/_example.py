"""`Example`: the arguments of a model as the flat list of tensors that its package takes."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from gnnkit.base import InputError, InputTypeError, check_tensor, describe
from gnnkit.graph import Graph

DynamicAxes = Mapping[str, Sequence[int]]
_CONSTANTS = type(None), bool, int, float, str


class Input(NamedTuple):
    """`axes` are those that vary. The model may fix all but one guessed axis, but no chosen one."""

    name: str
    tensor: Tensor
    axes: tuple[int, ...]
    is_guess: bool


class Example:
    """Each tensor is an input, and so is a `Graph`'s edge_index. Numbers, strings and None are fixed."""

    def __init__(self, model: nn.Module, given: Any, dynamic_axes: DynamicAxes | None) -> None:
        if not (dynamic_axes is None or isinstance(dynamic_axes, Mapping)):
            raise InputTypeError(
                f"dynamic_axes is {describe(dynamic_axes)}; expected a dict, as {{'x': [0]}}"
            )
        chosen, (args, kwargs) = dynamic_axes or {}, _arguments(given)
        names = [*_positional_names(model, args, kwargs), *kwargs]
        found, self._spec = pytree.tree_flatten_with_path([*args, *kwargs.values()])
        self._keywords, self._leaves = list(kwargs), [leaf for _, leaf in found]
        self.inputs: list[Input] = []
        self.counts: list[tuple[str, int]] = []  # the node counts of each Graph in turn, with its name
        for (first, *rest), leaf in found:
            if isinstance(leaf, _CONSTANTS):
                continue
            name = names[first.idx] + pytree.keystr(tuple(rest))  # type: ignore[attr-defined]
            tensor = _tensor_of(name, leaf)
            if name in chosen:
                axes = _checked_axes(name, tensor, chosen[name])
            else:
                axes = (1,) if isinstance(leaf, Graph) else _likely_axes(tensor)
            self.inputs.append(Input(name, tensor, _large_enough(name, tensor, axes), name not in chosen))
            if isinstance(leaf, Graph):
                self.counts += [(name, leaf.num_src), (name, leaf.num_dst)][: 1 + leaf.is_bipartite]
        known = [entry.name for entry in self.inputs]
        if not known:
            raise InputError("example_inputs holds no tensor or Graph; pass the model's arguments as a tuple")
        if unknown := [name for name in chosen if name not in known]:
            raise InputError(f"dynamic_axes names {unknown[0]!r}, but the inputs are {', '.join(known)}")

    def tensors(self) -> tuple[Tensor, ...]:
        """Copies, since a model may edit its inputs, and torch takes one tensor given twice for one input."""
        return tuple(entry.tensor.clone(memory_format=torch.contiguous_format) for entry in self.inputs)

    def call(self, model: nn.Module, tensors: Sequence[Tensor], counts: Sequence[int]) -> tuple[Tensor, ...]:
        """The model's results, flat and contiguous, on other tensors and node counts."""
        next_tensor, next_count = iter(tensors).__next__, iter(counts).__next__

        def rebuilt(leaf: Any) -> Any:
            if isinstance(leaf, Graph):
                return Graph(
                    next_tensor(), (next_count(), next_count()) if leaf.is_bipartite else next_count()
                )
            return next_tensor() if isinstance(leaf, Tensor) else leaf

        values = pytree.tree_unflatten([rebuilt(leaf) for leaf in self._leaves], self._spec)
        split = len(values) - len(self._keywords)
        out = model(*values[:split], **dict(zip(self._keywords, values[split:], strict=True)))
        results = [leaf for leaf in pytree.tree_leaves(out) if leaf is not None] or [None]
        results = [leaf.edge_index if isinstance(leaf, Graph) else leaf for leaf in results]
        for result in results:
            check_tensor("each result of the model", result)
        return tuple(result.contiguous() for result in results)


def _arguments(given: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    if isinstance(given, dict):
        return (), given
    return given if isinstance(given, (tuple, list)) else (given,), {}


def _positional_names(model: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    signature = inspect.signature(model.forward)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(
            f"example_inputs does not fit {type(model).__name__}.forward({', '.join(signature.parameters)}): "
            f"{error}. Pass a tuple of its arguments, or a dict of them by name"
        ) from None
    names: list[str] = []
    for name, parameter in signature.parameters.items():
        is_starred = parameter.kind is parameter.VAR_POSITIONAL
        names += [f"{name}[{i}]" for i in range(len(args))] if is_starred else [name]
    return names[: len(args)]


def _tensor_of(name: str, leaf: Any) -> Tensor:
    if isinstance(leaf, Graph):
        if leaf._parent is not None:
            raise InputError(
                f"{name} is a sampled block or a partition, and a package cannot take its link to the full "
                f"graph; pass {name}.edge_index"
            )
        leaf = leaf.edge_index
    if not isinstance(leaf, Tensor):
        raise InputTypeError(
            f"{name} is {describe(leaf)}, but a package takes only tensors. Give the model tensors and "
            "graphs, as in (data.x, data.graph)"
        )
    check_tensor(name, leaf)
    if not leaf.is_cpu:
        raise InputError(f"{name} is on {leaf.device}, but a package runs on the CPU; pass {name}.to('cpu')")
    return leaf.detach()


def _likely_axes(tensor: Tensor) -> tuple[int, ...]:
    """The axes that may count nodes, edges or graphs. Sizes that happen to be equal play no part."""
    if tensor.dim() == 2 and len(tensor) == 2 and not tensor.is_floating_point():
        return 0, 1  # an edge_index, or the categories of two nodes
    if tensor.dim() > 2:
        return tuple(axis for axis in range(tensor.dim() - 1) if tensor.shape[axis] > 1) or (0,)
    return (0,) if tensor.dim() else ()


def _checked_axes(name: str, tensor: Tensor, axes: Any) -> tuple[int, ...]:
    rank = tensor.dim()
    if not (isinstance(axes, (tuple, list)) and all(type(a) is int and -rank <= a < rank for a in axes)):
        raise InputError(
            f"dynamic_axes[{name!r}] is {axes!r}, and {name} has shape {list(tensor.shape)}; expected a list "
            "of its axes, which may be empty"
        )
    return tuple(sorted({axis % rank for axis in axes}))


def _large_enough(name: str, tensor: Tensor, axes: tuple[int, ...]) -> tuple[int, ...]:
    """Torch records other operations for an axis of size 0 or 1, which are wrong at any other size."""
    for axis in axes:
        if tensor.shape[axis] < 2:
            raise InputError(
                f"{name} has shape {list(tensor.shape)}, but an axis that varies needs a size of at least 2 "
                "in the example. Use a larger one, or if this shape never changes, "
                f"dynamic_axes={{{name!r}: []}}"
            )
    return axes
