"""`PerType`: a value for each node type or edge type, on which a model computes as if it were one."""

import dis
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, describe
from gnnkit.graph import Graph, as_graph
from gnnkit.layers import in_relation, pool_nodes

COMBINE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "sum": torch.add,
    "mean": torch.add,
    "max": torch.maximum,
    "min": torch.minimum,
    "mul": torch.mul,
}


class Run(NamedTuple):
    """What the values of one call share. A rehearsal has types but no numbers."""

    aggr: str
    is_rehearsal: bool


class PerType:
    """Operators, methods and torch's functions apply to the value of each type in turn.

    The level is "node" or "edge". In a rehearsal, "graph" stands for what will be a plain tensor.
    """

    def __init__(self, run: Run, level: str, values: dict[Any, Any]) -> None:
        self._run, self._level, self._values = run, level, values

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = for_each(lambda _: func, args, kwargs or {})
        return pooled(out) if func is pool_nodes else out

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _apply(getattr, self, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _apply(lambda method, *rest, **named: method(*rest, **named), self, *args, **kwargs)

    def __iter__(self) -> Iterator[Any]:
        if not self._run.is_rehearsal:
            count = min(map(len, self._values.values()), default=0)
            return (_apply(operator.getitem, self, position) for position in range(count))
        caller = sys._getframe(1)  # only the statement that unpacks a value says how many parts it has
        for step in dis.get_instructions(caller.f_code):
            if step.offset == caller.f_lasti and step.opname == "UNPACK_SEQUENCE":
                return iter([self] * step.argval)
        raise InputTypeError("it loops over an input or a result, whose length is not known beforehand")

    def __bool__(self) -> bool:
        found = set(map(bool, self._values.values()))
        if self._run.is_rehearsal or len(found) != 1:
            raise InputTypeError("it branches on a tensor or its shape, which may differ among the types")
        return found.pop()

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<a value for each of {list(self._values)}>"


def _add_operators() -> None:
    def add(name: str, function: Any) -> None:
        setattr(PerType, f"__{name}__", lambda *args: _apply(function, *args))

    for name in "eq ne lt le gt ge neg pos abs invert getitem setitem".split():
        add(name, getattr(operator, name))
    for name in "add sub mul truediv floordiv mod pow matmul and or xor".split():
        add(name, function := getattr(operator, f"__{name}__"))
        add(f"r{name}", lambda own, other, function=function: function(other, own))


_add_operators()


class Hop(PerType):
    """The graphs of one hop, with what a stack asks of a `Graph`."""

    def __init__(self, graphs: Any, x: Any) -> None:
        if not isinstance(graphs, PerType) or graphs._level != "edge":
            raise InputTypeError(f"edge_index is {describe(graphs)}; expected a dict by edge type")
        super().__init__(graphs._run, "edge", dict(graphs._values))
        for key, graph in graphs._values.items():  # a plain edge_index is looked up once for all layers
            ends = [x._values.get(kind) for kind in key[::2]]
            if isinstance(graph, Tensor) and all(isinstance(end, Tensor) and end.dim() > 1 for end in ends):
                sizes = ends[0].shape[-2], ends[1].shape[-2]
                with in_relation(key):
                    self._values[key] = as_graph(graph, sizes[0] if key[0] == key[2] else sizes)
        sampled = {key: g for key, g in self._values.items() if isinstance(g, Graph) and g._is_sample}
        self._is_sample = self._narrows = bool(sampled)
        self.num_dst = PerType(self._run, "node", {key[2]: g.num_dst for key, g in sampled.items()})


def replaced(value: Any, function: Callable[[PerType], Any]) -> Any:
    """`value`, with each `PerType` in it put through `function`."""
    if isinstance(value, PerType):
        return function(value)
    if isinstance(value, slice):
        return slice(*replaced((value.start, value.stop, value.step), function))
    if type(value) is dict:
        return {key: replaced(part, function) for key, part in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(replaced(part, function) for part in value)
    return type(value)(replaced(part, function) for part in value) if type(value) in (list, tuple) else value


def found_in(*values: Any) -> list[PerType]:
    found: list[PerType] = []
    replaced(values, found.append)
    return found


def _apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return for_each(lambda _: function, args, kwargs)


def for_each(function_of: Callable[[Any], Any], args: Any, kwargs: Any) -> PerType:
    """Call each type's function on its share of the arguments, for the types that all of them have."""
    found = found_in(args, kwargs)
    run, typed = found[0]._run, [value for value in found if value._level != "graph"]
    if len({value._level for value in typed}) > 1:
        raise InputTypeError(
            "it combines values on nodes with values on edges outside a layer. Move that into a module, or "
            "say which input is which in input_map"
        )
    if not typed:
        return found[0]
    keys = [key for key in typed[0]._values if all(key in value._values for value in typed)]
    out = dict.fromkeys(keys)
    for key in () if run.is_rehearsal else keys:
        given, named = replaced((args, kwargs), lambda value: value._values[key])  # noqa: B023
        try:
            out[key] = function_of(key)(*given, **named)
        except InputError as error:
            raise type(error)(f"for {key!r}: {error}") from error
    return PerType(run, typed[0]._level, out)


def combined(run: Run, parts: list[Any], what: str) -> Any:
    """One tensor from the results of several relations or node types."""
    if run.is_rehearsal:
        return None
    if not all(isinstance(part, Tensor) and part.shape == parts[0].shape for part in parts):
        raise InputError(f"{what} give {', '.join(map(describe, parts))}; expected tensors of one shape")
    out = parts[0]
    for part in parts[1:]:
        out = COMBINE[run.aggr](out, part)
    return out / len(parts) if run.aggr == "mean" and len(parts) > 1 else out


def pooled(pools: PerType) -> Any:
    """One row for each graph, from such a row for each node type."""
    if pools._run.is_rehearsal:
        return PerType(pools._run, "graph", {})
    if not pools._values:
        raise InputError("no node type has both features and a batch vector; pass data.batch_dict as batch")
    return combined(pools._run, list(pools._values.values()), f"the pools of {list(pools._values)}")
