"""Fuse a message inside the FX graph that torch.compile or torch.export is building.

While torch traces, the message runs on gathered ``[E, ...]`` tensors, and a call of ``gnnkit::run`` only
reduces its result. `fold` replays the message's FX nodes on a `Recorder`, and replaces that call by the fused
recipe. The original nodes are then erased, unless something else uses them.

A call's arguments are ``(key, kind, sizes, job, tensors, numbers)``, as `runtime.operator` describes.
"""

import contextlib
import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from .expression import Unfusable, ordered
from .lower import Goal, recipe_for
from .plan import Plan
from .record import MANY_EDGES, Misaligned, Recorder, rounded
from .tape import Source, Tape, linearise
from .text import parse

aten = torch.ops.aten
_NUMBERS = (torch.Size, torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
_SHAPING = ("view", "reshape", "expand", "unflatten", "broadcast_to")


def _example(node: fx.Node) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def _name(node: fx.Node) -> str:
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    return name.partition(".")[0]


def _is_in_place(node: fx.Node) -> bool:
    is_same = isinstance(_example(node), Tensor) and _example(node) is _example(node.all_input_nodes[0])
    return is_same or _name(node).endswith("_")


def _may_edit(node: fx.Node) -> bool:
    """Whether a call may change a tensor or a mode. Dynamo's examples have been through the same edits."""
    value, inputs = _example(node), [_example(arg) for arg in node.all_input_nodes]
    if hasattr(node.target, "_schema"):
        return node.target._schema.is_mutable or value is None
    is_edited = any(value is t if t.is_inference() else t._version for t in inputs if isinstance(t, Tensor))
    return value is None or is_edited or _name(node).endswith("_")


class _Folder:
    """Replays FX nodes. `known` maps them to stand-ins, and `taken` lists those that fusing may erase."""

    def __init__(self, run: Any) -> None:
        from torch.fx.experimental import symbolic_shapes

        self.shapes, self.run, rows = symbolic_shapes, run, _example(run.args[4][0])
        self.known: dict[Any, Any] = {}
        self.taken: list[fx.Node] = []
        self.edges, self.device = rows.shape[0], rows.device
        count = int(self.edges) if self.shapes.has_static_value(self.edges) else MANY_EDGES
        self.recorder = Recorder(count, rows.device)

    def size(self, value: Any, may_be_edges: bool) -> int:
        if self.shapes.has_static_value(value):
            return int(value)
        if may_be_edges and self.shapes.statically_known_true(value == self.edges):
            return MANY_EDGES
        raise Unfusable("a size that is not fixed")

    def operand(self, role: str, node: fx.Node) -> Any:
        value, is_captured = _example(node), role == "all"
        sizes = value.shape if is_captured else value.shape[1:]
        shape = [self.size(n, is_captured and not axis) for axis, n in enumerate(sizes)]
        return self.recorder.operand(Source(role, node, role != "edge"), shape, value.dtype)

    def argument(self, node: fx.Node, is_shape: bool) -> Any:
        value = _example(node)
        if node in self.known:
            return self.known[node]
        if isinstance(value, Tensor) and (value.device, value.layout) == (self.device, torch.strided):
            return self.operand("all", node)
        if isinstance(value, torch.Size):
            return [self.size(n, is_shape) for n in value]
        if isinstance(value, (int, torch.SymInt)):
            return self.size(value, is_shape)
        if isinstance(value, (float, torch.SymFloat)) and not self.shapes.free_unbacked_symbols(value):
            return float(value)
        raise Unfusable("an argument that is not fixed")

    def gathered(self, node: Any) -> Any:
        """The stand-in for a gather by the sources or destinations of the same graph."""
        (key, kind, _, job, tensors, _), (own_key, own_kind, *_) = node.args, self.run.args
        if job != "gather sum" or key is not own_key or kind.split()[::2] != own_kind.split()[::2]:
            raise Unfusable("another job")
        return [self.operand("dst" if kind == own_kind else "src", tensors[0])]

    def recorded(self, node: Any) -> Any:
        if node.target is self.run.target:
            return self.gathered(node)
        if node.target is aten.alias.default and node.args[0] not in self.known:  # marks edge data
            self.size(_example(node).shape[0], True)
            return self.operand("edge", node) if self.has_edges(_example(node)) else None
        if node.op == "call_module" or not any(arg in self.known for arg in node.all_input_nodes):
            return None
        is_shape, value = _name(node) in _SHAPING, _example(node)
        args, kwargs = fx.map_arg((node.args, node.kwargs), lambda arg: self.argument(arg, is_shape))
        function = getattr(Tensor, node.target) if node.op == "call_method" else node.target
        if function is torch.ops.gnnkit.linear.default:
            function, args = torch.nn.functional.linear, args[:3]
        made = function(*args, **kwargs)
        return made if isinstance(value, (tuple, list)) or made.dtype == value.dtype else None

    def has_edges(self, value: Any) -> bool:
        has_rows = isinstance(value, Tensor) and value.dim() > 0
        return has_rows and self.shapes.statically_known_true(value.shape[0] == self.edges)

    def visit(self, node: fx.Node) -> None:
        value, made = _example(node), None
        is_attribute = node.target is getattr and not isinstance(value, Tensor)
        if is_attribute or node.op in ("placeholder", "get_attr"):
            return
        if isinstance(value, _NUMBERS):
            self.taken += [node] * bool(node.all_input_nodes and _name(node) != "item")
            return
        try:
            made = self.recorded(node)
        except Misaligned:
            raise
        except Exception:  # what cannot be recorded simply stays in the graph, unfused
            pass
        if made is not None:
            self.taken.append(node)
        elif _may_edit(node):
            self.known.clear()
        # A 1-D result may have E elements by chance. It is edge data only if it comes from 1-D edge data.
        known = [arg for arg in node.all_input_nodes if isinstance(self.known.get(arg), Tensor)]
        ranks = {_example(arg).dim() for arg in known}
        if made is None and self.has_edges(value) and (value.dim() > 1 or ranks == {1}):
            with contextlib.suppress(Unfusable):
                made = self.operand("edge", node)
        if made is not None:
            self.known[node] = made

    def emit(self, func: Any, *args: Any, **kwargs: Any) -> fx.Node:
        with self.run.graph.inserting_before(self.run):
            node = self.run.graph.call_function(func, args, kwargs)
        key = "example_value" if "example_value" in self.run.meta else "val"
        node.meta = {**self.run.meta, key: func(*fx.map_arg(args, _example), **kwargs)}
        return node

    def apply(self, tape: Tape, name: str, func: Any, *args: Any) -> Any:
        """Write one call of a recipe into the graph. `Call` lists the functions."""
        run = functools.partial(self.emit, self.run.target, *self.run.args[:3])

        def per_node(job: str, shape: list[int]) -> fx.Node:
            return self.emit(aten.view.default, self.emit(operator.getitem, run(job, [], []), 0), shape)

        if type(func) is Plan:
            return run(f"{'edgewise' if func.is_edgewise else name} {func.text}", list(args), tape.numbers)
        if func == "source":
            return tape.sources[args[0]].read(self.emit)
        if func == "number":
            return tape.numbers[args[0]]
        if func == "used":
            return self.emit(aten.index_select.default, args[1], 0, per_node(f"stand_ins {args[0]}", [-1]))
        if func == "reached":
            is_isolated = self.emit(aten.eq.Scalar, per_node("count", [-1, 1]), 0)
            return self.emit(aten.masked_fill.Scalar, args[0], is_isolated, 0)
        if func == "full":
            dtype, like = getattr(torch, args[1]), self.run.args[0]
            return self.emit(aten.new_full.default, like, [], rounded(args[0], dtype), dtype=dtype)
        return self.emit(func, *args)


def _prune_when_whole(graph: Any, nodes: Sequence[fx.Node]) -> None:
    """Erase the unused ones among `nodes`, which torch.export would otherwise keep and run.

    Their users are known only when tracing ends, so this hooks the creation of the graph's output node.
    """
    earlier, create = graph.__dict__.get("create_node"), graph.create_node

    def create_node(op: str, *args: Any, **kwargs: Any) -> fx.Node:
        if op != "output":
            return create(op, *args, **kwargs)
        graph.__dict__.pop("create_node")
        graph.__dict__.update({"create_node": earlier} if earlier else {})
        output = create(op, *args, **kwargs)
        for node in reversed(nodes):
            edited = [node]  # an edit in place has users through the names that its tensor had before
            while edited[-1] in nodes and not edited[-1]._erased and _is_in_place(edited[-1]):
                edited.append(edited[-1].all_input_nodes[0])
            if not node._erased and not any(user > node for name in edited for user in name.users):
                graph.erase_node(node)
        return output

    graph.create_node = create_node


def _stored(run: Any, goal: Goal) -> list[fx.Node]:
    """The FX nodes of the messages that `run` reduces. Equal messages may share one operand."""
    plan = parse(run.args[3].partition(" ")[2])
    leaves = [[n for n in ordered([value]) if n.op == "input"] for value in plan.expressions()[0]]
    return [run.args[4][found[0].key] for found in leaves[: len(leaves) // (1 + goal.keeps)]]


def fold(nodes: Sequence[fx.Node], name: str, goal: Goal) -> None:
    """Fuse the message that `nodes` compute into their last ``gnnkit::run``, if that is the job `name`."""
    run: Any = next((node for node in reversed(nodes) if node.target is torch.ops.gnnkit.run.default), None)
    if run is None or not str(run.args[3]).startswith(name):
        return
    folder = _Folder(run)
    for node in nodes[: nodes.index(run)]:
        folder.visit(node)
    with contextlib.suppress(Unfusable):
        tensors = _stored(run, goal)
        roots = [folder.known[n] if n in folder.known else folder.operand("edge", n) for n in tensors]
        tape = linearise([root.node for root in roots])
        results = recipe_for(tape.steps, tape.roots, goal).run(functools.partial(folder.apply, tape, name))
        for user in list(run.users):  # a softmax's first two results are only for its backward pass
            if 0 <= (slot := user.args[1] - 2 * (goal.how == "softmax")) < len(results):
                user.target, user.args = aten.alias.default, (results[slot],)
        folder.taken += [run, *run.users]
    _prune_when_whole(run.graph, folder.taken)
