"""Record a model in torch's own operators, for graphs of any size."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from gnnkit.base import InputError, deploying, evaluating

from ._example import Example
from ._sizes import any_size, conditions, input_shapes

Counts = Callable[[Sequence[Tensor]], list[int]]


class _Flat(nn.Module):
    def __init__(self, model: nn.Module, example: Example, counts: Counts) -> None:
        super().__init__()
        self.model, self.example, self.counts = model, example, counts

    def forward(self, *tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
        with deploying():
            results = self.example.call(self.model, tensors, self.counts(tensors))
        return results[0] if len(results) == 1 else results


@contextlib.contextmanager
def undisturbed(model: nn.Module) -> Iterator[None]:
    """Eval mode, with no gradients or autocast. The random state comes back after."""
    with evaluating(model), torch.autocast("cpu", enabled=False), torch.random.fork_rng([]):
        yield


def export(model: nn.Module, example: Example) -> ExportedProgram:
    """The program takes `Example.tensors`, and checks its ids."""
    counts = _node_counts(model, example)
    program = _record(model, example, counts, ())
    if _settle_edge_lists(program, example):
        program = _record(model, example, counts, ())
    _check_dynamic(program, example)
    graphs = [part.graph for part in program.graph_module.modules() if isinstance(part, torch.fx.GraphModule)]
    for node in (node for graph in graphs for node in graph.nodes):
        if isinstance(node.target, torch._ops.OpOverload) and node.target.namespace not in ("aten", "prims"):
            raise InputError(
                f"the model calls the operator {node.target.name()}, which libtorch does not have. Use "
                "torch's and gnnkit's functions, and pass the model itself rather than an exported one"
            )
    return program


def _record(model: nn.Module, example: Example, counts: Counts, extra: Sequence[Tensor]) -> ExportedProgram:
    """Each axis starts with a size of its own, so only the model's operations can make two of them equal."""
    axes = [*(entry.axes for entry in example.inputs), *[(0,)] * len(extra)]
    shapes = (tuple(dict.fromkeys(own, Dim.AUTO) for own in axes),)
    flat, tensors = _Flat(model, example, counts), (*example.tensors(), *extra)
    try:
        with any_size():
            return torch.export.export(flat, tensors, dynamic_shapes=shapes, strict=False)
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:400]
        advice = "Its Python code must not depend on a tensor's values, as `if x.any()` and `x.numpy()` do"
        raise InputError(
            f"{type(model).__name__} cannot be exported: {cause}"
            + ("" if isinstance(error, InputError) else f". {advice}; the traceback above shows where")
        ) from error


def _node_counts(model: nn.Module, example: Example) -> Counts:
    """For each `Graph`, find the axis of another input that has its node count, which an edge_index lacks.

    A trial export takes each count from a spare input, and torch then equates it with that axis.
    """
    if not example.counts:
        return lambda tensors: []
    start, spares = len(example.inputs), [torch.empty(count, 0) for _, count in example.counts]
    shapes = input_shapes(_record(model, example, lambda given: [t.shape[0] for t in given[start:]], spares))
    places: dict[Any, tuple[int, int]] = {}
    for slot, shape in enumerate(shapes[:start]):
        for axis, size in enumerate(shape):
            places.setdefault(size, (slot, axis))
    sizes = [shape[0] for shape in shapes[start:]]
    for (name, _), size in zip(example.counts, sizes, strict=True):
        if not size.is_number and size not in places:
            raise InputError(
                f"the package takes {name} as an edge_index, but no other input tells how many nodes it has. "
                "Give the model a tensor with a row for each node, or have it build its Graph from an "
                "edge_index"
            )
    return lambda given: [
        int(size) if size.is_number else given[places[size][0]].shape[places[size][1]] for size in sizes
    ]


def _settle_edge_lists(program: ExportedProgram, example: Example) -> bool:
    """Stop the rows of a `[2, E]` input from varying if the model unpacks them. True if any did change."""
    asked = {symbol for holds, _ in conditions(program) for symbol in holds.free_symbols}
    before = list(example.inputs)
    for slot, (entry, shape) in enumerate(zip(before, input_shapes(program), strict=True)):
        if entry.is_guess and entry.axes == tuple(range(len(shape))) == (0, 1) and shape[0] in asked:
            example.inputs[slot] = entry._replace(axes=(1,))
    return any(old is not new for old, new in zip(before, example.inputs, strict=True))


def _check_dynamic(program: ExportedProgram, example: Example) -> None:
    for (name, tensor, axes, is_guess), shape in zip(example.inputs, input_shapes(program), strict=True):
        fixed = [axis for axis in axes if shape[axis].is_number]
        if fixed and (len(fixed) == len(axes) or not is_guess):
            raise InputError(
                f"the model fixes axis {fixed[-1]} of {name} at {tensor.shape[fixed[-1]]}. If that size is "
                "to vary, read it as x.shape[0], not len(x) or int(...), and do not loop over it. If not, "
                f"list the axes that do vary, as in dynamic_axes={{{name!r}: []}}"
            )
