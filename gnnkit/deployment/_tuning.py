"""Two speed-ups of Inductor's graph, which by then has no in-place operations. Neither changes a value."""

from typing import Any

import torch
from torch import Tensor, fx
from torch._inductor import test_operators  # noqa: F401 (defines the operator that stores a value)
from torch._inductor.custom_graph_pass import CustomGraphPass

aten = torch.ops.aten


class Tuning(CustomGraphPass):
    def __call__(self, graph: fx.Graph) -> None:
        _share_structure(graph)
        _store_weights(graph)

    def uuid(self) -> None:
        """No key, so nothing is cached."""


def _share_structure(graph: fx.Graph) -> None:
    """Each layer checks the edges, adds self-loops and counts degrees. Do each of these once."""
    seen: dict[Any, fx.Node] = {}
    for node in list(graph.nodes):
        value = node.meta.get("val")
        is_integer = isinstance(value, Tensor) and value.dtype in (torch.int64, torch.int32, torch.bool)
        if is_integer and _is_repeatable(node):
            first = seen.setdefault((node.target, repr(fx.map_arg((node.args, node.kwargs), _meaning))), node)
            if first is not node:
                node.replace_all_uses_with(first)
                graph.erase_node(node)


def _meaning(node: fx.Node) -> Any:
    """A size is known by its formula, however it was computed."""
    value = node.meta.get("val")
    return [value.node.expr] if isinstance(value, torch.SymInt) else node


def _is_repeatable(node: fx.Node) -> bool:
    """Whether an equal node may replace this one. Results stay separate, since the caller may edit one."""
    if not isinstance(node.target, torch._ops.OpOverload) or node.target._schema.is_mutable:
        return False
    is_random = torch.Tag.nondeterministic_seeded in node.target.tags
    is_result = any(user.op == "output" for user in node.users)
    return not (is_random or is_result or node.meta.get("unbacked_bindings"))


def _store_weights(graph: fx.Graph) -> None:
    """Store a number that scales a whole row. Inductor would compute it again for every few columns."""
    for node in list(graph.nodes):
        if node.target not in (aten.mul.Tensor, aten.expand.default) or _width(node) in (None, 1):
            continue
        for factor in [factor for factor in node.all_input_nodes if _width(factor) == 1]:
            with graph.inserting_before(node):
                stored = graph.call_function(torch.ops._inductor_test.realize.default, (factor,))
            stored.meta["val"] = factor.meta["val"]
            node.replace_input_with(factor, stored)


def _width(node: fx.Node) -> int | None:
    """The size of the last axis, if it is fixed and there are rows of floats."""
    value = node.meta.get("val")
    has_rows = isinstance(value, Tensor) and value.dim() > 1 and value.is_floating_point()
    return value.shape[-1] if has_rows and type(value.shape[-1]) is int else None  # type: ignore[union-attr]
