import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import InputError, InputTypeError, check_choice, describe
from gnnkit.graph import EdgeType, Graph, is_edge_type

from ._guard import Guarded
from ._parameters import reset
from ._typed import check_relation, destination_rows, in_relation


class ByRelation(nn.ModuleDict):
    """Modules under the names that PyG gives relations in a state_dict."""

    def __getitem__(self, key: EdgeType | str) -> nn.Module:
        return super().__getitem__(key if isinstance(key, str) else _name(key))


class HeteroConv(Guarded):
    """One layer for each edge type of a heterogeneous graph.

    ```text
    out[t] = aggr(convs[s, r, t]((x[s], x[t]), graph[s, r, t]) for each edge type (s, r, t))
    ```

    ```python
    buys = ("user", "buys", "item")
    conv = gk.layers.HeteroConv({buys: gk.layers.SAGEConv(-1, 4)})
    x = {"user": torch.randn(2, 5), "item": torch.randn(3, 7)}
    out = conv(x, {buys: torch.tensor([[0, 1, 1], [0, 0, 2]])})
    assert out["item"].shape == (3, 4)
    ```

    Args:
        convs: A layer for each `(src_type, relation, dst_type)`.
        aggr: How to combine the results for one node type: "sum", "mean", "max", "min", "cat", or None to
            stack them on axis 1. The mean divides by the number of edge types that ran.

    Attributes:
        convs: The layers. Index it by edge type; iterating gives their `state_dict` names.
        relations: The edge types.

    Differences from PyG:
        - In "max" and "min", an edge type competes only at nodes that it has an edge into, counting added
          self-loops. At a node with no edge at all, every type competes, as it always does in PyG.
        - An edge type that a positional dict lacks gets None there. PyG moves the later arguments up.
        - An edge type that has no layer is an error. PyG ignores it.
    """

    def __init__(self, convs: Mapping[EdgeType, nn.Module], aggr: str | None = "sum") -> None:
        super().__init__()
        if aggr is not None:
            check_choice("aggr", aggr, ("sum", "add", "mean", "max", "min", "cat"))
        for relation in convs:
            if not is_edge_type(relation):
                raise InputError(f"convs has the key {relation!r}; expected (src_type, relation, dst_type)")
        self.relations, self.aggr = list(convs), aggr
        self.convs = ByRelation({_name(relation): conv for relation, conv in convs.items()})
        if len(self.convs) != len(convs):
            raise InputError(f"two of {self.relations} would share a state_dict key; rename one")

    def reset_parameters(self) -> None:
        """Initialise the weights of every layer again."""
        reset(self)

    def forward(self, *args_dict: Mapping[Any, Any], **kwargs_dict: Mapping[Any, Any]) -> dict[str, Tensor]:
        """Run each layer on its edge type. One that appears in no argument is skipped.

        Args:
            *args_dict: The layers' arguments, each as a dict by node type or by edge type: usually `x_dict`
                and `edge_index_dict`. A `gk.Graph` between two node types must be bipartite.
            **kwargs_dict: Their keywords, as such dicts, with the suffix `_dict`, as in `edge_attr_dict`.

        Returns:
            A tensor for each node type that an edge type leads to, with a row for each destination.
        """
        self._check(args_dict, kwargs_dict)
        outs: dict[str, list[Tensor]] = {}
        reached: dict[str, list[Tensor]] = {}
        for relation in self.relations:
            # In every layer, the graph is the first argument that is about edges.
            ordered = [kwargs_dict.get("edge_index_dict", {}), *args_dict, *kwargs_dict.values()]
            on_edges = [values[relation] for values in ordered if relation in values]
            if not on_edges:
                continue
            conv, graph = self.convs[relation], on_edges[0]
            out = _apply(conv, relation, graph, args_dict, kwargs_dict)
            outs.setdefault(relation[2], []).append(out)
            if self.aggr in ("max", "min"):
                reached.setdefault(relation[2], []).append(_reached(conv, relation, graph, out))
        return {kind: self._combine(kind, parts, reached.get(kind, [])) for kind, parts in outs.items()}

    def _check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        for name in kwargs:
            if not name.endswith("_dict"):
                raise InputError(f"HeteroConv got the keyword {name}; pass a dict as {name}_dict")
        for name, values in [*[(f"argument {i + 1}", arg) for i, arg in enumerate(args)], *kwargs.items()]:
            if not isinstance(values, Mapping):
                raise InputTypeError(
                    f"{name} is {describe(values)}; expected a dict by node type or relation"
                )
            for key in values:
                if isinstance(key, tuple) and key not in self.relations:
                    raise InputError(
                        f"{name} has the relation {key}, which has no layer; add one or leave it out"
                    )

    def _combine(self, kind: str, parts: list[Tensor], reached: list[Tensor]) -> Tensor:
        shapes = [list(part.shape[:-1] if self.aggr == "cat" else part.shape) for part in parts]
        if any(shape != shapes[0] for shape in shapes):
            found = [list(part.shape) for part in parts]
            raise InputError(
                f"the relations into {kind!r} give shapes {found}, which aggr={self.aggr!r} cannot combine"
            )
        if self.aggr is None:
            return torch.stack(parts, 1)
        if len(parts) == 1:
            return parts[0]
        if self.aggr == "cat":
            return torch.cat(parts, -1)
        stacked = torch.stack(parts)
        if self.aggr not in ("max", "min"):
            return (stacked.mean(0) if self.aggr == "mean" else stacked.sum(0)).to(stacked.dtype)
        has_edge = torch.stack(reached)
        is_absent = (~has_edge & has_edge.any(0)).view(
            len(parts), *[1] * (stacked.dim() - 3), has_edge.shape[1], 1
        )
        if self.aggr == "max":
            return stacked.masked_fill(is_absent, -math.inf).max(0).values
        return stacked.masked_fill(is_absent, math.inf).min(0).values


def _name(relation: EdgeType) -> str:
    return ("<" + "___".join(relation) + ">").replace(".", "#")


def _pick(values: Mapping[Any, Any], relation: EdgeType, graph: Any) -> Any:
    """A relation's share of one argument, or None."""
    src, _, dst = relation
    if relation in values:
        return values[relation]
    if src == dst or not (src in values or dst in values):
        return values.get(src)
    return values.get(src), destination_rows(graph, values.get(dst))


def _apply(conv: nn.Module, relation: EdgeType, graph: Any, args: Any, kwargs: Any) -> Tensor:
    check_relation(relation, graph)
    given = [_pick(values, relation, graph) for values in args]
    while given and given[-1] is None:
        given.pop()
    named = {name.removesuffix("_dict"): _pick(values, relation, graph) for name, values in kwargs.items()}
    with in_relation(relation):
        out = conv(*given, **{name: value for name, value in named.items() if value is not None})
    if not isinstance(out, Tensor):
        raise InputTypeError(
            f"the result for {relation} is {describe(out)}; HeteroConv combines only tensors"
        )
    return out


def _reached(conv: nn.Module, relation: EdgeType, graph: Graph | Tensor, out: Tensor) -> Tensor:
    """Which rows of `out` have received a message, counting loops that the layer adds."""
    reached = torch.zeros(out.shape[-2], dtype=torch.bool, device=out.device)
    if relation[0] == relation[2] and getattr(conv, "add_self_loops", False):
        return ~reached
    is_reversed = getattr(conv, "flow", None) == "target_to_source"
    if isinstance(graph, Graph):
        return (graph.out_degree() if is_reversed else graph.in_degree()) > 0
    return reached.index_fill(0, graph[0 if is_reversed else 1].long(), True)
