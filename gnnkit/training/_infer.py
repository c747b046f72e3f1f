"""`infer`: exact outputs for a whole graph, one layer at a time."""

import contextlib
import inspect
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import InputError, InputTypeError, describe, evaluating, rounded_onto
from gnnkit.graph import Data, Graph, converted
from gnnkit.layers import positive
from gnnkit.loaders import NeighborLoader, Source, gathered
from gnnkit.models import EDGE_DATA, Layered, State
from gnnkit.storage import GraphStore

from ._fitted import Fitted
from ._modules import model_device, model_dtype
from ._preparation import normalised, preparation_of
from ._same_inputs import check_given

Layer = Callable[..., Tensor]


def _modules_named_by(layer: Any) -> list[nn.Module]:
    """A function may read their mode, as in ``dropout(x, training=net.training)``, without calling them."""
    named = [layer, getattr(layer, "__self__", None)]
    if inspect.isfunction(layer):
        with contextlib.suppress(ValueError):  # it names a variable that has no value yet
            found = inspect.getclosurevars(layer)
            named += [*found.nonlocals.values(), *found.globals.values()]
    return [value for value in named if isinstance(value, nn.Module)]


class _Chain(Layered):
    """A user's layers, in the form of gnnkit's own models."""

    def __init__(self, layers: Any) -> None:
        super().__init__()
        for position, layer in enumerate(layers):
            if not callable(layer) or type(layer).__module__.startswith("torch.nn."):
                raise InputTypeError(
                    f"layer {position} is {describe(layer)}, which does not take (x, block). Join it to its "
                    "convolution, as in lambda x, block: conv(x, block).relu()"
                )
        self.layers = list(layers)
        self.parts = nn.ModuleList(module for layer in layers for module in _modules_named_by(layer))

    @property
    def _depth(self) -> int:
        return len(self.layers)

    def _edge_arguments(self, **given: Any) -> dict[str, Any]:
        return {name: data for name, data in given.items() if data is not None}

    def _enter(self, x: Tensor) -> State:
        return [x]

    def _hop(self, depth: int, state: State, graph: Graph, **edge_data: Any) -> State:
        out = self.layers[depth](state[0], graph, **edge_data)
        if not isinstance(out, Tensor) or out.shape[:1] != (graph.num_dst,):
            raise InputError(
                f"layer {depth} gave {describe(out)} for a block with {graph.num_dst} destinations"
            )
        return [out]

    def _leave(self, state: State, **unused: Any) -> Tensor:
        return state[0]


def infer(
    model: nn.Module | Fitted | Sequence[Layer],
    data: Data | GraphStore,
    *,
    batch_size: int = 4096,
    edge_weight: str | None = None,
    edge_attr: str | None = None,
    edge_type: str | None = None,
    prepare: Callable[[Tensor], Tensor] | None = None,
    device: torch.device | str | None = None,
) -> Tensor:
    """Compute a model's exact output for every node of a graph that is too large for one pass.

    Each layer runs over all nodes, in mini-batches, before the next begins. So each edge is visited once a
    layer. Only two layers' results are held (all of them with `jk`), and `x` is never loaded whole. Modules
    run in evaluation mode, including those that a function calls. A model that `fit` trained gets the same
    edge fields and normalised features as in training, unless the arguments here replace them.

    ```python
    data = gk.datasets.load("karate")
    logits = gk.training.infer(gk.models.GraphSAGE(34, 16, 2, 2), data, batch_size=8)
    ```

    Args:
        model: One of gnnkit's layer stacks (such as `models.GCN`), `models.GCNII` or `models.SGC`, or its
            `Fitted`; or a list of layers or functions, each called as `layer(x, block)`. A model trained
            with times needs `predict` instead.
        data: A graph or store with the node field `x`.
        batch_size: The number of destination nodes in a block.
        edge_weight: The name of the edge field that each layer gets as `edge_weight`.
        edge_attr: The same for `edge_attr`.
        edge_type: The same for `edge_type`.
        prepare: A function to apply to each mini-batch of rows of `x`.
        device: Where to compute; by default, where the model is. The model is moved there.

    Returns:
        The model's raw output `[N, out]`, on the CPU. For probabilities, or values in the units of the
            labels, use `predict`.
    """
    model = model.model if isinstance(model, Fitted) else model
    is_chain = isinstance(model, (list, tuple, nn.ModuleList))
    net = _Chain(model) if is_chain else getattr(model, "_orig_mod", model)
    if not isinstance(net, Layered):
        raise InputTypeError(
            f"model is {describe(model)}, and not one of gnnkit's graph networks for nodes; pass a list of "
            "functions of (x, block)"
        )
    data = converted(data)
    named: Any = {"edge_weight": edge_weight, "edge_attr": edge_attr, "edge_type": edge_type}
    fields = net._edge_arguments(**named)
    if known := preparation_of(net):
        if known.get("time"):
            raise InputError("the model was trained with timestamps, which infer would ignore; use predict")
        fields = edge_fields(net, Source(data).edges, known["use_weights"]) | fields
        if not known.get("uses_forward"):
            check_given(known.get("inputs", ()), fields, "add that field to the data")
        elif prepare is None:
            raise InputError(
                "the model was trained through a forward= function, which infer would ignore; use predict, "
                "or pass what that function did to x as prepare="
            )
        prepare = prepare or (normalised if known["normalize_features"] else None)
    if device is not None:
        with torch.inference_mode(False):  # or the moved weights could never be trained again
            net.to(device)
    return by_layer(net, data, positive("batch_size", batch_size), fields, prepare, device)


def edge_fields(net: Layered, edges: Collection[str], use_weights: bool) -> dict[str, Any]:
    """The field that `fit` gives each edge argument of a model."""
    fields = {"edge_type": "relation"} if "relation" in edges else {}
    fields |= {name: name for name in EDGE_DATA if name in edges}
    fields |= {"edge_weight": "weight"} if use_weights else {}
    return {name: fields[name] for name in net._edge_data if name in fields.keys() - net._unused_inputs()}


def by_layer(
    net: Layered,
    data: Data | GraphStore,
    batch_size: int,
    fields: dict[str, Any],
    prepare: Callable[[Tensor], Tensor] | None,
    device: torch.device | str | None = None,
) -> Tensor:
    source = Source(data)
    if not isinstance(source.nodes.get("x"), Tensor):
        raise InputError(
            f"data.nodes['x'] is {describe(source.nodes.get('x'))}; expected a tensor of features"
        )
    for name, field in fields.items():
        if not isinstance(field, str) or field not in source.edges:
            raise InputError(f"{name} must name one of the edge fields, which are {list(source.edges)}")
    if device is None:
        device = model_device(net, source.device)
    hides_modules = isinstance(net, _Chain) and not all(isinstance(part, nn.Module) for part in net.layers)
    with evaluating(net), _evaluating_whatever_runs() if hides_modules else contextlib.nullcontext():
        return _Passes(net, source, data, batch_size, fields, prepare, device).run()


@contextlib.contextmanager
def _evaluating_whatever_runs() -> Iterator[None]:
    """A function does not say which modules it calls, so each is switched as this thread reaches it."""
    thread = threading.get_ident()

    def switch(module: nn.Module, args: Any) -> None:
        if module.training and threading.get_ident() == thread:
            stack.enter_context(evaluating(module))

    with contextlib.ExitStack() as stack:
        stack.callback(nn.modules.module.register_module_forward_pre_hook(switch).remove)
        yield


class _Passes:
    def __init__(
        self,
        net: Layered,
        source: Source,
        data: Data | GraphStore,
        batch_size: int,
        fields: dict[str, str],
        prepare: Callable[[Tensor], Tensor] | None,
        device: torch.device | str,
    ) -> None:
        self.net, self.source, self.fields, self.prepare, self.device = net, source, fields, prepare, device
        self.data, self.loader, self.batch_size = (
            data,
            NeighborLoader(data, None, [-1], batch_size),
            batch_size,
        )
        self.loader._source.stays_unedited = True

    def run(self) -> Tensor:
        if not self.source.num_nodes:
            raise InputError("the graph has no nodes")
        if not self.net._depth:
            groups = torch.arange(self.source.num_nodes, device="cpu").split(self.batch_size)
            return self._joined([self.net._leave(self._entered(ids))] for ids in groups)[0]
        state = None
        for depth in range(self.net._depth):
            state = self._joined(self._hop(depth, state, sample) for sample in self.loader)
        assert state is not None
        return state[0]

    def _entered(self, ids: Tensor) -> State:
        """The first state is made afresh for each block, so that x is never held whole."""
        x = gathered(self.source.nodes["x"], ids)
        if isinstance(self.data, GraphStore) and x.is_floating_point():  # its rows cannot be converted first
            x = x.to(model_dtype(self.net, x.dtype))
        x = rounded_onto(x, self.device)
        return self.net._enter(x if self.prepare is None else self.prepare(x))

    def _hop(self, depth: int, state: State | None, sample: Any) -> State:
        inputs, seeds = sample.input_ids.cpu(), sample.seed_ids.cpu()
        if state is None:
            rows = self._entered(inputs)
        else:
            rows = [gathered(h, seeds if i else inputs).to(self.device) for i, h in enumerate(state)]
        edge_data = {
            name: rounded_onto(sample.edges[own][0], self.device) for name, own in self.fields.items()
        }
        rows = self.net._hop(depth, rows, sample.blocks[0].to(self.device), **edge_data)
        return [self.net._leave(rows)] if depth + 1 == self.net._depth else rows

    def _joined(self, parts: Iterable[State]) -> State:
        """Consecutive rows, written into place so that they are not held twice."""
        whole: State = []
        done = 0
        for part in parts:
            whole = whole or [h.new_empty(self.source.num_nodes, *h.shape[1:], device="cpu") for h in part]
            for table, h in zip(whole, part, strict=True):
                table[done : done + len(h)] = h
            done += len(part[0])
        return whole
