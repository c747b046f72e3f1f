import weakref
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import InputError, InputTypeError, check_device, describe, is_traced
from gnnkit.graph import EdgeType, Graph, as_graph, check_all_here, derived
from gnnkit.messages import attend, private

from ._arguments import inferable, positive
from ._guard import Guarded
from ._linear import linear
from ._parameters import reset
from ._sparse import as_dense
from ._typed import Metadata, check_relation, checked_metadata, destination_rows, in_relation, state_names


class _TypeLinears(nn.Module):
    """A linear layer for each node type."""

    def __init__(self, widths: Mapping[str, int], out_width: int) -> None:
        super().__init__()
        self.names = state_names(list(widths), nn.ModuleDict)
        self.lins = nn.ModuleDict({self.names[kind]: linear(n, out_width) for kind, n in widths.items()})

    def forward(self, kind: str, x: Tensor) -> Tensor:
        try:
            return self.lins[self.names[kind]](x)
        except InputError as error:
            raise type(error)(f"for {kind!r}: {error}") from error


class _RelationLinears(nn.Module):
    """A square matrix for each head and edge type."""

    def __init__(self, heads: int, relations: int, width: int) -> None:
        super().__init__()
        self.relations, self.weight = relations, nn.Parameter(torch.empty(heads * relations, width, width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.weight.shape[1] ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, relation: int, h: Tensor, scale: Tensor | None = None) -> Tensor:
        """Map `h [N, H, D]`, and multiply each head by its `scale`."""
        weight = self.weight[relation :: self.relations]
        weight = weight if scale is None else weight * scale.view(-1, 1, 1)
        return torch.bmm(h.transpose(0, 1), weight).transpose(0, 1)


class HGTConv(Guarded):
    """The heterogeneous graph transformer of Hu et al. (2020).

    ```text
    alpha[:, i] = softmax(p_r q[i] . K_r k[j] / sqrt(D) for j -> i of every type r), for each head
    out[i]      = W gelu(sum(alpha[j, i] V_r v[j] for j -> i)) + b
    ```

    Each node type has its own linear layers for the queries `q`, the keys `k` and the values `v`. If `x[i]`
    is as wide as `out[i]`, a learned gate blends the two. The edge types are joined into one graph for a
    single call of `gk.attend`, and that graph is kept while you pass the same ones.

    Args:
        in_channels: The input width, a dict with one for each node type, or -1 to infer them.
        out_channels: The output width, which the heads share: `D = out_channels / heads`.
        metadata: The node types and the edge types, from `gk.HeteroData.metadata`.
    """

    def __init__(
        self, in_channels: int | Mapping[str, int], out_channels: int, metadata: Metadata, heads: int = 1
    ) -> None:
        super().__init__()
        self.node_types, self.edge_types = checked_metadata(metadata)
        self.out_channels, self.heads = positive("out_channels", out_channels), positive("heads", heads)
        if out_channels % heads:
            raise InputError(
                f"out_channels is {out_channels}; {heads} heads cannot share it equally. Pass a multiple "
                f"of {heads}"
            )
        widths = (
            in_channels if isinstance(in_channels, Mapping) else dict.fromkeys(self.node_types, in_channels)
        )
        if widths.keys() != set(self.node_types):
            raise InputError(
                f"in_channels has {list(widths)}; expected a width for each of {self.node_types}"
            )
        self.in_channels = {kind: inferable("in_channels", width) for kind, width in widths.items()}
        self.kqv_lin = _TypeLinears(self.in_channels, 3 * self.out_channels)
        self.out_lin = _TypeLinears(dict.fromkeys(self.node_types, self.out_channels), self.out_channels)
        shape = self.heads, len(self.edge_types), self.out_channels // self.heads
        self.k_rel, self.v_rel = _RelationLinears(*shape), _RelationLinears(*shape)
        self._names = state_names([*self.node_types, *self.edge_types], nn.ParameterDict)
        self.skip = nn.ParameterDict([(self._names[kind], torch.ones(1)) for kind in self.node_types])
        self.p_rel = nn.ParameterDict([(self._names[key], torch.ones(1, heads)) for key in self.edge_types])

    def reset_parameters(self) -> None:
        """Initialise the weights again."""
        reset(self)
        for parameter in (*self.skip.values(), *self.p_rel.values()):
            nn.init.ones_(parameter)

    def forward(
        self, x_dict: Mapping[str, Tensor], edge_index_dict: Mapping[EdgeType, Graph | Tensor]
    ) -> dict[str, Tensor]:
        """Attend over the edges of all types.

        Args:
            x_dict: Features `[N, F]` for each node type.
            edge_index_dict: A `gk.Graph` or a `[2, E]` tensor for each edge type, or one block of a sample.

        Returns:
            `[N, out_channels]` for each type of `x_dict` that an edge type of `metadata` leads to.
        """
        graphs, own = self._bind(x_dict, edge_index_dict)
        maps = {kind: self.kqv_lin(kind, x).unflatten(1, (3, self.heads, -1)) for kind, x in x_dict.items()}
        kqv = {kind: h.unbind(1) for kind, h in maps.items()}
        if not own:
            return {}
        rows = {kind: x.shape[0] for kind, x in own.items()}
        query = torch.cat([kqv[kind][1][:count] for kind, count in rows.items()])
        keys, values = [], []
        for key in graphs:
            relation = self.edge_types.index(key)
            scale = self.p_rel[self._names[key]] * query.shape[2] ** -0.5
            keys.append(self.k_rel(relation, kqv[key[0]][0], scale))
            values.append(self.v_rel(relation, kqv[key[0]][2]))
        if graphs:
            messages = attend(
                _joined(graphs, rows), _score, torch.cat(values), src=torch.cat(keys), dst=query
            )
        else:
            messages = torch.zeros_like(query)
        parts = nn.functional.gelu(messages.flatten(1)).split(list(rows.values()))
        return {kind: self._update(kind, own[kind], part) for kind, part in zip(own, parts, strict=True)}

    def _update(self, kind: str, x: Tensor, messages: Tensor) -> Tensor:
        out = self.out_lin(kind, messages)
        if x.shape[1] != self.out_channels:
            return out
        return torch.lerp(
            as_dense(x).to(out.dtype), out, self.skip[self._names[kind]].sigmoid().to(out.dtype)
        )

    def _bind(self, x_dict: Any, given: Any) -> tuple[dict[EdgeType, Graph], dict[str, Tensor]]:
        """Each relation's graph, and the destinations' features for each type that gets a result."""
        for name, values, known in (
            ("x_dict", x_dict, self.node_types),
            ("edge_index_dict", given, self.edge_types),
        ):
            if not isinstance(values, Mapping):
                advice = ". Give each layer its own block" if isinstance(values, list) else ""
                raise InputTypeError(f"{name} is {describe(values)}; expected a dict by type{advice}")
            for key in values:
                if key not in known:
                    raise InputError(f"{name} has {key!r}, which the metadata lacks; add it or leave it out")
        for kind, x in x_dict.items():
            if not isinstance(x, Tensor) or x.dim() != 2:
                raise InputTypeError(f"x_dict[{kind!r}] is {describe(x)}; expected a tensor [N, F]")
        receivers = [key[2] for key in self.edge_types]
        graphs, own = {}, {kind: x for kind, x in x_dict.items() if kind in receivers}
        for key in [key for key in self.edge_types if key in given]:
            check_relation(key, given[key])
            for kind in key[::2]:
                if kind not in x_dict:
                    raise InputError(
                        f"x_dict has no {kind!r}, which {key} needs. A layer gives nothing for a type that "
                        "no edge type leads to; data.with_reverses() adds those"
                    )
            own[key[2]] = destination_rows(given[key], own[key[2]])
        for key in [key for key in self.edge_types if key in given]:
            with in_relation(key):
                graphs[key] = _sized(given[key], x_dict[key[0]], own[key[2]])
        return graphs, own


def _sized(graph: Graph | Tensor, x_src: Tensor, x_dst: Tensor) -> Graph:
    sizes = x_src.shape[0], x_dst.shape[0]
    if not isinstance(graph, Graph):
        graph = as_graph(graph, sizes)
    check_all_here(graph, "HGTConv")
    if sizes != (graph.num_src, graph.num_dst):
        raise InputError(
            f"x_dict has {sizes[0]} sources and {sizes[1]} destinations, but the graph is {graph}"
        )
    check_device("x_dict", x_src, "the graph", graph.device)
    return graph


@private
def _score(key: Tensor, query: Tensor, edge: None) -> Tensor:
    return (key * query).sum(-1)


def _joined(graphs: dict[EdgeType, Graph], rows: dict[str, int]) -> Graph:
    """One graph from each relation's own copy of its sources to the destinations of all types.

    The first graph keeps the latest one, and so its layouts, for as long as the others are the same.
    """
    parts = list(graphs.values())
    starts = dict(zip(rows, accumulate(rows.values(), initial=0), strict=False))
    targets, total = [starts[key[2]] for key in graphs], sum(rows.values())
    if is_traced():
        return _side_by_side(parts, targets, total)
    kept: dict[str, Any] = parts[0]._end.edges.cached("joined", dict)
    made_of = [(weakref.ref(part._end.edges), part._end.side) for part in parts], targets, total
    if (latest := kept.get("latest")) is None or latest[0] != made_of:
        with torch.inference_mode(False):
            kept["latest"] = latest = made_of, _side_by_side(parts, targets, total)
    return latest[1]


def _side_by_side(parts: list[Graph], targets: list[int], total: int) -> Graph:
    sources = list(accumulate((part.num_src for part in parts), initial=0))
    pairs = [part.edge_index for part in parts]
    ends = [
        torch.cat([own[side] + start for own, start in zip(pairs, starts, strict=False)])
        for side, starts in enumerate((sources, targets))
    ]
    return derived(torch.stack(ends), (sources[-1], total))
