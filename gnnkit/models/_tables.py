"""`TableGNN`: a model of related tables in time."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit import layers
from gnnkit.base import InputError, check_probability
from gnnkit.graph import EdgeType, Graph, HeteroData, reverse_of
from gnnkit.layers import Guarded, positive, whole_degree
from gnnkit.messages import edge_softmax, fn, propagate

from ._base import Model

_SCALES = 8  # time scales, each a quarter of the last
_HEADS = 4  # weighted means of each row's history
_DECAYS = (0.7, 0.2, 0.06, 0.02)  # at first, a head's weights fall by this much for each row further back


class TableGNN(Model, Guarded):
    """A model that predicts for a row of a table from the related rows, as they were at the seed's time.

    Each row is embedded from its features and the ages of its dates. Each layer adds the rows that it refers
    to and, for each table that refers to it, four weighted means and the counts of those rows. At first the
    means reach back over about 1, 5, 15 and 50 rows. Training changes how far, and which rows count most.

    Build one with `TableGNN.like`, and give it the blocks of a sample taken with `recent=True`.

    Args:
        in_channels: The width of each node type's `x`.
        edge_types: The types that lead from rows to the rows that they refer to, and their `rev_` types.
        dropout: The dropout probability of the features, and between layers.
        span: The length of the training period, which sets the scale of the ages.
        dates: For each node type, the mean and standard deviation of the age of each column of its `dates`. A
            date that is not before the seed's time counts as missing, as it may not have been known then.
    """

    def __init__(
        self,
        in_channels: Mapping[str, int],
        edge_types: Sequence[EdgeType],
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        dropout: float = 0.0,
        span: float = 1.0,
        dates: Mapping[str, Sequence[Sequence[float]]] | None = None,
    ) -> None:
        super().__init__()
        check_probability("dropout", dropout)
        width = positive("hidden_channels", hidden_channels)
        self.node_types, self.edge_types = list(in_channels), [tuple(key) for key in edge_types]
        self.span, self.dates, self.dropout = float(span), dict(dates or {}), layers.Dropout(dropout)
        extra = {kind: _SCALES + len(self.dates.get(kind, ())) * (_SCALES + 2) for kind in in_channels}
        self.embed = nn.ModuleList(nn.Linear(own + extra[kind], width) for kind, own in in_channels.items())
        self.hops = nn.ModuleList(
            _Hop(self.node_types, self.edge_types, width) for _ in range(positive("num_layers", num_layers))
        )
        self.head = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Linear(width, positive("out_channels", out_channels))
        )

    @classmethod
    def like(
        cls, data: HeteroData, hidden_channels: int, num_layers: int, out_channels: int, dropout: float = 0.0
    ) -> "TableGNN":
        """Build a model for `data`, as `datasets.read_tables` or `datasets.read_labelled_edges` gave it."""
        encoder = data.globals.get("encoder") or {}
        dates = {
            name: [[own["mean"], own["scale"]] for own in known["dates"]]
            for name, known in encoder.get("tables", {}).items()
        }
        widths = {kind: x.shape[1] for kind, x in data.x_dict.items()}
        span = encoder.get("span", 1.0)
        return cls(widths, data.edge_types, hidden_channels, num_layers, out_channels, dropout, span, dates)

    def _nearness(self, ages: Tensor) -> Tensor:
        """`[..., scales]`: 1 for now, falling to 0 for long ago and for never."""
        rates = 4.0 ** torch.arange(_SCALES, device=ages.device, dtype=ages.dtype) / self.span
        return (ages.nan_to_num(math.inf).unsqueeze(-1) * -rates).clamp(min=-30).exp()

    def _ages(
        self, kind: str, now: Tensor, time: Tensor | None, dates: Tensor | None, like: Tensor
    ) -> Tensor:
        """The nearness of the row's own time, and then what is known of its other dates."""
        own = like.new_full(now.shape, math.inf) if time is None else _age(now, time, like)
        parts = [self._nearness(own)]
        if spread := self.dates.get(kind):
            assert dates is not None
            ages, (mean, scale) = _age(now.unsqueeze(1), dates, like), like.new_tensor(spread).T
            ages = ages.where(ages > 0, math.nan)
            parts += [
                self._nearness(ages).flatten(1),
                ((ages - mean) / scale).nan_to_num(0).clamp(-4, 4),
                ages.isnan(),
            ]
        return torch.cat(parts, 1)

    def forward(
        self,
        x: Mapping[str, Tensor],
        blocks: Sequence[Mapping[EdgeType, Graph]],
        seed_time: Mapping[str, Tensor],
        time: Mapping[str, Tensor] | None = None,
        dates: Mapping[str, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """Give `[seeds, out_channels]` for each node type that has seeds.

        Args:
            x: The features of the sample's input nodes, by node type.
            blocks: The sample's blocks, one for each layer.
            seed_time: For each of those nodes, the time of the seed that it was sampled for.
            time: Their own times, for the types that have one.
            dates: Their other dates, for the types that have some.
        """
        if len(blocks) != len(self.hops):
            raise InputError(
                f"there are {len(blocks)} blocks for {len(self.hops)} layers; fanout needs one per layer"
            )
        h, near, time, dates = {}, {}, time or {}, dates or {}
        for kind, embed in zip(self.node_types, self.embed, strict=True):
            if len(rows := x[kind].to(next(embed.parameters()).dtype)):
                ages = self._ages(kind, seed_time[kind], time.get(kind), dates.get(kind), rows)
                h[kind] = embed(torch.cat([self.dropout(rows), ages], 1)).relu()
                near[kind] = ages[:, :_SCALES]
        for hop, block in zip(self.hops, blocks, strict=True):
            h = {kind: self.dropout(own) for kind, own in hop(h, near, block).items()}
        return {kind: self.head(own) for kind, own in h.items()}


def _age(now: Tensor, then: Tensor, like: Tensor) -> Tensor:
    """`now - then`, rounded only afterwards. Times that the device cannot hold are subtracted on the CPU."""
    if now.device != then.device:
        now, then = now.cpu(), then.cpu()
    return (now - then).to(like.dtype).to(like.device)


class _Hop(nn.Module):
    def __init__(self, node_types: list[str], edge_types: list[Any], width: int) -> None:
        super().__init__()
        self.node_types, self.edge_types = node_types, edge_types
        self.own = nn.ModuleList(nn.Linear(width, width) for _ in node_types)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in node_types)
        self.relations = nn.ModuleList(
            _Parent(width) if key in map(reverse_of, edge_types) else _History(width) for key in edge_types
        )

    def forward(
        self, h: dict[str, Tensor], near: dict[str, Tensor], block: Mapping[EdgeType, Graph]
    ) -> dict[str, Tensor]:
        sizes = {key[2]: graph.num_dst for key, graph in block.items()}
        out = {}
        for kind, own, norm in zip(self.node_types, self.own, self.norms, strict=True):
            if kind not in h or not len(rows := h[kind][: sizes.get(kind)]):
                continue
            total = own(rows)
            for key, relation in zip(self.edge_types, self.relations, strict=True):
                # A relation adds exactly 0 to a row that it has no edge into, so an empty one is passed over.
                if key[2] == kind and block[key].num_edges:
                    total = total + relation(h[key[0]], near[key[0]][: block[key].num_src], block[key])
            out[kind] = rows + norm(total).relu()
        return out


class _Parent(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lin = nn.Linear(width, width, bias=False)

    def forward(self, h: Tensor, near: Tensor, graph: Graph) -> Tensor:
        return propagate(graph, fn.copy_src, src=self.lin(h))


class _History(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.log_decay = nn.Parameter(torch.empty(_HEADS))
        self.score = nn.Linear(width, _HEADS, bias=False)
        self.lin = nn.Linear(_HEADS * width + _SCALES + 1, width, bias=False)
        self._start()

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        self._start()

    @torch.no_grad()
    def _start(self) -> None:
        self.log_decay.copy_(torch.tensor(_DECAYS).log())
        self.score.weight.zero_()

    def forward(self, h: Tensor, near: Tensor, graph: Graph) -> Tensor:
        sources, owners = graph.edge_index
        # Each row's edges are in order of time, so this counts back from its latest.
        ranks = graph.in_degree().cumsum(0)[owners] - torch.arange(1, len(owners) + 1, device=h.device)
        scores = self.score(h)[sources] - ranks.unsqueeze(1) * self.log_decay.exp()
        weights = edge_softmax(graph, scores).unsqueeze(2)
        means = propagate(graph, lambda src, dst, edge: src * edge, src=h.unsqueeze(1), edge=weights)
        counts = torch.cat([propagate(graph, fn.copy_src, src=near), whole_degree(graph).unsqueeze(1)], 1)
        return self.lin(torch.cat([means.flatten(1), counts.log1p()], 1))
