"""Convert a model: rehearse its `forward` to see how each layer is used, then copy the layers."""

import copy
import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import nn

from gnnkit import layers
from gnnkit.base import InputError, InputTypeError, check_choice, describe
from gnnkit.layers import Guarded, Metadata, checked_metadata, reset

from .._base import Model, unwrapped
from .._graph_level import GraphPredictor
from .._mlp import MLP
from .._per_type import COMBINE, PerType, Run, replaced
from .._stack import Stack
from ._copies import Noting, passes_messages, pools, stand_in

_GRAPHS = ("edge_index", "graph", "g", "adj", "adj_t", "blocks")
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


class Conversion(NamedTuple):
    """The class of the model that was converted, and the other arguments of `to_hetero`."""

    kind: type[nn.Module]
    metadata: Metadata
    aggr: str
    input_map: dict[str, str]

    def level(self, name: str) -> str:
        is_on_edges = "edge" in name or "adj" in name or name in _GRAPHS
        return self.input_map.get(name, "edge" if is_on_edges else "node")

    def keys(self, name: str) -> list[Any]:
        return self.metadata[1] if self.level(name) == "edge" else self.metadata[0]


class HeteroModel(Guarded):
    """What `to_hetero` gives. It has the converted model's attributes, and so its state_dict keys."""

    _conversion: Conversion

    @property
    def _inner(self) -> Any:
        """The same state, as an object of the converted model's class."""
        inner = object.__new__(self._conversion.kind)
        object.__setattr__(inner, "__dict__", self.__dict__)
        return inner

    @property
    def forward(self) -> Callable[..., Any]:  # type: ignore[override]
        """The converted model's `forward`, with a dict by type in place of each tensor or graph."""
        inner, run = self._inner, Run(self._conversion.aggr, False)
        signature = inspect.signature(inner.forward)

        def forward(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            for name, value in bound.arguments.items():
                kind = signature.parameters[name].kind
                if kind is inspect.Parameter.VAR_KEYWORD:
                    bound.arguments[name] = {key: self._typed(run, key, own) for key, own in value.items()}
                else:
                    bound.arguments[name] = self._typed(run, name, value)
            return replaced(inner.forward(*bound.args, **bound.kwargs), lambda value: dict(value._values))

        plain = [own.replace(annotation=own.empty) for own in signature.parameters.values()]
        forward.__signature__ = inspect.Signature(plain)  # type: ignore[attr-defined]
        return forward

    def _typed(self, run: Run, name: str, value: Any) -> Any:
        if type(value) in (list, tuple) and all(isinstance(part, Mapping) for part in value):
            return type(value)(self._typed(run, name, part) for part in value)
        level, keys = self._conversion.level(name), self._conversion.keys(name)
        if not isinstance(value, Mapping):
            if value is not None and name in ("x", *_GRAPHS):
                raise InputTypeError(f"{name} is {describe(value)}; expected a dict by {level} type")
            return value
        unknown = [key for key in value if key not in keys]
        if unknown and (name in _GRAPHS or len(unknown) == len(value)):
            raise InputError(
                f"{name} has {unknown[0]!r}, but the model's {level} types are {keys}; add it to the "
                "metadata, leave it out, or mark the input as 'node' or 'edge' in input_map"
            )
        return PerType(run, level, {key: value[key] for key in keys if value.get(key) is not None})

    def reset_parameters(self) -> None:
        reset(self)

    def _unused_inputs(self) -> tuple[str, ...]:
        return _unused_inputs(self._inner)

    def _get_name(self) -> str:
        return f"Hetero{self._conversion.kind.__name__}"


def to_hetero(
    model: nn.Module, metadata: Metadata, aggr: str = "sum", input_map: Mapping[str, str] | None = None
) -> nn.Module:
    """Convert a model for one type of node and edge into one for a heterogeneous graph.

    `model` is left as it is. The result has the `state_dict` keys of PyG's `to_hetero`, so a checkpoint from
    there loads and gives the same values.

    ```python
    buys = ("user", "buys", "item")
    nodes = {"user": {"x": torch.randn(2, 5)}, "item": {"x": torch.randn(3, 7)}}
    data = gk.HeteroData({buys: torch.tensor([[0, 1, 1], [0, 0, 2]])}, nodes).with_reverses()
    model = gk.models.to_hetero(gk.models.GraphSAGE(-1, 16, 2), data.metadata())
    assert model(data.x_dict, data.graphs)["item"].shape == (3, 16)
    ```

    Each piece of the model is converted by how `forward` uses it:

    - A message-passing layer, or another module that is given both node values and the graph, is copied for
      each edge type. Between two node types it gets `(x_src, x_dst)`.
    - A module that holds message-passing layers has its children converted.
    - Any other module is copied for each node type, or for each edge type if it is given edge values. In
      training, a batch norm uses its running statistics for a type that has a single node.
    - A torch function, a method or an operator is applied to each type that all of its arguments have.
    - A global pool of gnnkit's, `layers.AttentionalAggregation` or an aggregation module of PyG's pools each
      node type, and combines them by `aggr`. What follows is not copied, and gives a tensor.
    - A parameter of the model itself is shared by all types.

    Copies are initialised by their `reset_parameters`, and are indexed by type, as in `model.conv[buys]`.
    Where the types differ in width, use a width of -1. `GATConv` and `GAT` then need `(-1, -1)`, and
    `GINConv` needs a linear layer before it. PyG's layers need `add_self_loops=False` between two types.

    An edge type that the dict of graphs lacks is skipped. One with no edges still gives its root term and
    bias, which compete in "max" and "min", as in PyG and unlike in `layers.HeteroConv`.

    `forward` may branch on `self.training` and on whether an argument is None, but not on a tensor or its
    shape. It may index nodes by edges, or call `gk.propagate`, only inside a layer.

    Args:
        model: A stack, a `models.GraphPredictor`, a `models.MLP`, or your own module of gnnkit's or PyG's
            layers.
        metadata: The node types and the edge types, from `gk.HeteroData.metadata`.
        aggr: How to combine the results for one node type: "sum", "mean", "max", "min" or "mul".
        input_map: "node" or "edge" for parameters of `forward`, as in `{"weights": "edge"}`. By default, one
            is by edge type if it is named `graph`, `g` or `blocks`, or has "edge" or "adj" in its name.

    Returns:
        A module whose `forward` has the same parameters, each as a dict by type, and gives such a dict.

    Raises:
        InputTypeError: If the model holds `GPSConv`, `DynamicEdgeConv`, `TopKPooling`, `SAGPooling` or one of
            gnnkit's other models. A layer such as `GCNConv`, which needs one node set, raises only when it is
            called between two types.
    """
    if not isinstance(model, nn.Module):
        raise InputTypeError(f"model is {describe(model)}; expected an instance of torch.nn.Module")
    check_choice("aggr", aggr, tuple(COMBINE))
    model = unwrapped(model)
    _check_convertible(model)
    conversion = Conversion(type(model), checked_metadata(metadata), aggr, _checked_map(input_map, model))
    inner, blank = copy.deepcopy(model), PerType(Run(aggr, True), "graph", {})
    _swap(inner, "", lambda _, module: Noting(module, blank), {})
    _rehearse(inner, conversion)
    _swap(inner, "", lambda place, noted: stand_in(place, noted, conversion.metadata), {})
    result = HeteroModel()
    vars(result).update(vars(inner), _conversion=conversion)
    for name in ("_preparation", "_compiled_call_impl"):  # these were for the model as it was
        vars(result).pop(name, None)
    return result


def _unused_inputs(model: nn.Module) -> tuple[str, ...]:
    return model._unused_inputs() if isinstance(model, Model) else ()


def _checked_map(input_map: Any, model: nn.Module) -> dict[str, str]:
    if not isinstance(input_map, Mapping | None):
        raise InputTypeError(f"input_map is {describe(input_map)}; expected a dict such as {{'e': 'edge'}}")
    names = list(inspect.signature(model.forward).parameters)
    for name, level in (input_map or {}).items():
        check_choice("a key of input_map", name, tuple(names))
        check_choice(f"input_map[{name!r}]", level, ("node", "edge"))
    return dict(input_map or {})


def _check_convertible(model: nn.Module) -> None:
    if passes_messages(model):
        raise InputTypeError(
            f"model is one {type(model).__name__}; for a single layer, use layers.HeteroConv"
        )
    for place, module in model.named_modules():
        is_known = (
            isinstance(module, (Stack, GraphPredictor, MLP)) or passes_messages(module) or pools(module)
        )
        if isinstance(module, layers.DynamicEdgeConv) or (
            isinstance(module, Guarded | Model) and not is_known
        ):
            is_typed = isinstance(module, (HeteroModel, layers.HeteroConv, layers.HGTConv))
            reason = "is heterogeneous already" if is_typed else "is defined on one node set only"
            raise InputTypeError(
                f"{place or 'model'} is a {module._get_name()}, which {reason}; to_hetero takes layers that "
                "work on a bipartite graph, such as SAGEConv and GATConv"
            )


def _is_followed(module: nn.Module) -> bool:
    """Whether a module's `forward` runs as the model's does, with its children copied and not itself."""
    if isinstance(module, _CONTAINERS):
        return True
    is_whole = isinstance(module, Noting) or passes_messages(module) or pools(module)
    return not is_whole and any(isinstance(m, Noting) or passes_messages(m) for m in module.modules())


def _swap(
    parent: nn.Module, prefix: str, make: Callable[[str, Any], nn.Module], made: dict[Any, Any]
) -> None:
    """Replace each layer below `parent`. One that is held in two places stays one."""
    for name, child in list(parent._modules.items()):
        if child is None:
            continue
        if child not in made:
            if _is_followed(child):
                _swap(made.setdefault(child, child), f"{prefix}{name}.", make, made)
            else:
                made[child] = make(prefix + name, child)
        parent._modules[name] = made[child]


def _rehearse(model: nn.Module, conversion: Conversion) -> None:
    """Run `forward` on no numbers: in both modes, and with and without its optional inputs."""
    run, unused = Run(conversion.aggr, True), _unused_inputs(model)
    found = inspect.signature(model.forward).parameters.values()
    parameters = [own for own in found if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)]
    hops = sum(isinstance(m, Noting) and passes_messages(m.module) for m in model.modules())

    def blank(name: str) -> Any:
        value = PerType(run, conversion.level(name), dict.fromkeys(conversion.keys(name)))
        return [value] * hops if name == "blocks" else value

    required = [own.name for own in parameters if own.default is own.empty]
    optional = [own.name for own in parameters if own.default is None and own.name not in unused]
    modes, errors = {module: module.training for module in model.modules()}, []
    trials = list(itertools.product((True, False), (optional, [])))
    for is_training, names in trials:
        for module in modes:
            module.training = is_training
        try:
            model.forward(**{name: blank(name) for name in (*required, *names)})
        except Exception as error:  # the model's own code, which may refuse some of these trials
            errors.append(error)
    for module, mode in modes.items():
        module.training = mode
    if len(errors) == len(trials):
        kind = type(errors[0]) if isinstance(errors[0], InputError) else InputTypeError
        raise kind(f"to_hetero cannot convert {type(model).__name__}.forward: {errors[0]}") from errors[0]
