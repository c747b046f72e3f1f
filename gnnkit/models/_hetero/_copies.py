"""The modules that stand in for a layer: a copy of it for each type, or a note of how it is called."""

import copy
from typing import Any

from torch import Tensor, nn

from gnnkit import layers
from gnnkit.base import InputError, InputTypeError
from gnnkit.graph import EdgeType, Graph
from gnnkit.layers import Metadata, check_relation, destination_rows, in_relation, reset, state_names

from .._per_type import PerType, combined, for_each, found_in, pooled, replaced

_BATCH_NORMS = (nn.BatchNorm1d, nn.SyncBatchNorm)


def _is_pygs(module: nn.Module, name: str) -> bool:
    kinds = type(module).__mro__
    return any(kind.__name__ == name and kind.__module__.startswith("torch_geometric.") for kind in kinds)


def passes_messages(module: nn.Module) -> bool:
    return isinstance(module, layers.MessagePassing) or _is_pygs(module, "MessagePassing")


def pools(module: nn.Module) -> bool:
    return isinstance(module, layers.AttentionalAggregation) or _is_pygs(module, "Aggregation")


def _role(module: nn.Module, found: list[PerType]) -> str:
    """What a call does: it goes along each "relation", or works on each "node", "edge" or "graph"."""
    levels = {value._level for value in found} - {"graph"}
    if len(levels) == 2 or ("edge" in levels and passes_messages(module)):
        return "relation"
    return levels.pop() if levels else "graph"


class StandIn(nn.Module):
    """Answers for the module that it replaces, whose attributes a model may read."""

    def _example(self) -> nn.Module:
        raise NotImplementedError

    def _copy(self, key: Any) -> nn.Module:
        return self._example()

    def _call(self, key: Any, *args: Any, **kwargs: Any) -> Any:
        return self._copy(key)(*args, **kwargs)

    def _lends(self) -> bool:
        """Whether a model may read the module's weights and methods, which would be those of one type."""
        return False

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or not self.__dict__.get("_modules"):
                raise
            value = getattr(self._example(), name)
            if (callable(value) or isinstance(value, Tensor)) and not self._lends():
                raise
            return value

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        example, found = self._example(), found_in(args, kwargs)
        if not found:
            return self._call(None, *args, **kwargs)
        if _role(example, found) == "relation":
            return _along_relations(self, found, args, kwargs)
        out = for_each(lambda key: lambda *given, **named: self._call(key, *given, **named), args, kwargs)
        return pooled(out) if pools(example) else out


class Shared(StandIn):
    """A module without weights, which serves every type."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, self.training = module, module.training

    def _example(self) -> nn.Module:
        return self._modules["module"]  # type: ignore[return-value]


class Noting(Shared):
    """Notes the roles in which a module is called during a rehearsal, without calling it."""

    def __init__(self, module: nn.Module, blank: PerType) -> None:
        super().__init__(module)
        self._blank, self._roles = blank, set[str]()

    def _lends(self) -> bool:
        self._roles.add("graph")  # its weights are read directly, so there can be only one set
        return True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        self._roles.add(role := _role(self.module, found_in(args, kwargs)))
        return self._blank if role == "graph" else super().forward(*args, **kwargs)


class Copies(StandIn, nn.ModuleDict):
    """A module with weights of its own for each type. It is indexed by type or by state_dict name."""

    def __init__(self, module: nn.Module, keys: list[Any]) -> None:
        super().__init__()
        self._names, self.training = state_names(keys, Copies, " -:"), module.training
        for name in self._names.values():
            self._modules[name] = copy.deepcopy(module)
        if len(keys) > 1:
            reset(self)

    def __getitem__(self, key: str | EdgeType) -> nn.Module:
        return super().__getitem__(self._names.get(key, key))  # type: ignore[arg-type]

    def _example(self) -> nn.Module:
        return next(iter(self.values()))

    def _copy(self, key: Any) -> nn.Module:
        if key not in self._names:
            raise InputTypeError(
                f"a {type(self._example()).__name__} has a copy for each of {list(self._names)}, so its "
                "input must come from a dict with those keys"
            )
        return self[key]

    def _call(self, key: Any, *args: Any, **kwargs: Any) -> Any:
        module, x = self._copy(key), args[0] if args else None
        x = x[-1] if isinstance(x, tuple) and x else x
        graph = next((value for value in args if isinstance(value, Graph)), None)
        rows = graph.num_dst if graph else x.shape[0] if isinstance(x, Tensor) and x.dim() == 2 else 2
        if rows > 1 or not module.training:
            return module(*args, **kwargs)
        # A sample may hold a single node of some type, from which batch norm can take no statistics.
        norms = [part for part in module.modules() if isinstance(part, _BATCH_NORMS) and part.training]
        try:
            for norm in norms:
                norm.training = False
            return module(*args, **kwargs)
        finally:
            for norm in norms:
                norm.training = True


def stand_in(place: str, noted: Noting, metadata: Metadata) -> nn.Module:
    """What replaces a module, now that its roles are known."""
    module, roles = noted.module, noted._roles
    if roles <= {"graph"}:
        return module
    if "relation" not in roles and not [*module.parameters(), *module.buffers()]:
        return Shared(module)
    adds_loops = _is_pygs(module, "MessagePassing") and getattr(module, "add_self_loops", False)
    if adds_loops and any(key[0] != key[2] for key in metadata[1]):
        raise InputError(
            f"{place} is PyG's {type(module).__name__} with add_self_loops=True, which would join unrelated "
            "nodes of two types; pass add_self_loops=False"
        )
    if "graph" in roles:
        raise InputError(
            f"{place} is used both for each type and apart from the types, so to_hetero cannot tell whether "
            "to copy it; use two modules"
        )
    return Copies(module, [*metadata[0] * ("node" in roles), *metadata[1] * (roles != {"node"})])


def _along_relations(layer: StandIn, found: list[PerType], args: Any, kwargs: Any) -> PerType:
    """Call a layer on each relation, and combine what arrives at each node type."""
    run, is_pygs = found[0]._run, _is_pygs(layer._example(), "MessagePassing")
    on_edges = [value for value in found_in(kwargs.get("edge_index"), found) if value._level == "edge"]
    features = next((value for value in found if value._level == "node"), None)
    outs: dict[str, list[Any]] = {}
    for key, graph in on_edges[0]._values.items():  # in every layer, the graph comes before its edge data
        for kind in key[::2]:
            if features is not None and kind not in features._values:
                raise InputError(
                    f"{key} needs features for {kind!r}, but there are none. A layer gives nothing for a "
                    "type that no edge type leads to; data.with_reverses() adds those"
                )
        out = None
        if not run.is_rehearsal:
            check_relation(key, graph)
            given, named = replaced((args, kwargs), lambda value: _share(value, key, graph, is_pygs))  # noqa: B023
            if isinstance(batch := kwargs.get("batch"), PerType):  # it is for the layer's result
                named["batch"] = destination_rows(graph, batch._values.get(key[2]))
            with in_relation(key):
                _check_widths(layer._copy(key), given[0] if given else named.get("x"))
                out = layer._call(key, *given, **named)
        outs.setdefault(key[2], []).append(out)
    results = {kind: combined(run, parts, f"the relations into {kind!r}") for kind, parts in outs.items()}
    return PerType(run, "node", results)


def _share(value: PerType, key: EdgeType, graph: Any, is_pygs: bool) -> Any:
    """A relation's share of one argument. PyG's layers know neither a `Graph` nor a block."""
    if value._level == "edge":
        own = value._values.get(key)
        return own.edge_index if is_pygs and isinstance(own, Graph) else own
    source, target = value._values.get(key[0]), value._values.get(key[2])
    is_pair = key[0] != key[2] or (is_pygs and isinstance(graph, Graph) and graph._narrows)
    if not is_pair or (source is None and target is None):
        return source
    return source, destination_rows(graph, target)


def _check_widths(layer: nn.Module, x: Any) -> None:
    """Name the fix for the layers that need sources and destinations of one width."""
    if not (isinstance(x, tuple) and all(isinstance(part, Tensor) for part in x)):
        return
    shares_weights = isinstance(layer, layers.GATConv) and layer.lin is not None
    needs_one_width = shares_weights or isinstance(layer, (layers.GINConv, layers.GINEConv))
    if needs_one_width and x[0].shape[-1] != x[1].shape[-1]:
        advice = "give it in_channels=(-1, -1)" if shares_weights else "put a linear layer before it"
        raise InputError(
            f"the sources have {x[0].shape[-1]} features and the destinations {x[1].shape[-1]}, but the "
            f"layer needs one width for both; {advice}"
        )
