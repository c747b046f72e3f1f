"""Run a model over one split of the data: the nodes of a graph, a set of graphs, or pairs of nodes."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError, check_choice, describe, widened
from gnnkit.distributed import Group
from gnnkit.graph import Batch, Data, HeteroBatch, on_device
from gnnkit.loaders import made_ahead
from gnnkit.models import Model, unwrapped
from gnnkit.transforms import LinkSplit, joined_pairs

from ._bipartite import as_one_set, side_rows, takes_sides, with_features
from ._calling import Blocks, Forward, as_weights, caller
from ._data import SPLITS, Labelled, device_of, is_bipartite, labelled_level, labels_of, level_of
from ._digests import fingerprint
from ._fitted import Fitted
from ._links import Negatives, decoded, in_order, order_of
from ._modules import model_device, takes_blocks
from ._objectives import Objective, objective_for
from ._preparation import normalised
from ._trials import counting_norms, starves_a_norm

# Above this share of non-zeros, a dense matrix product is faster than spmm.
_FIXES = {
    "graphs": "; pool its nodes, as models.GraphPredictor does",
    "seeds": "; fanout needs one number for each layer",
}
_SPARSE_BELOW = 0.15
NO_WEIGHTS = "use_weights is True for this model, but the data has no edges['weight']; add that field"


class Feed:
    """A model and its data, on the model's device. Graphs move there a mini-batch at a time.

    In a group, each rank takes its share of every mini-batch. One whose share is empty runs the model on
    a stand-in and keeps none of its rows, so that it takes part in all that the others do.
    """

    _may_sparsify, is_sampled = True, False

    def __init__(
        self,
        fitted: Fitted,
        data: Labelled | LinkSplit,
        forward: Forward | None,
        batch_size: int,
        group: Group,
    ) -> None:
        self.fitted, self.model, self.batch_size = fitted, fitted.model, batch_size
        self.group, self.stands_in = group, False
        self.device = model_device(self.model)
        self.forward = forward or caller(self.model, fitted.inputs)
        self.by_graph = isinstance(data, (Batch, HeteroBatch)) and (fitted.level or level_of(data)) == "graph"
        is_own = forward is None and isinstance(unwrapped(self.model), Model)
        self._takes_sparse = self._may_sparsify and is_own and not isinstance(data, Batch)
        self.data: Any = (
            LinkSplit(*map(self._held, data)) if isinstance(data, LinkSplit) else self._held(data)
        )
        self._rows: dict[str, Tensor] = {}
        self._forms: dict[int, Data] = {}
        self._starving: dict[int, bool] = {}
        # None until a bipartite graph has been tried.
        is_one_set = forward is None and takes_blocks(self.model)
        self._takes_sides: bool | None = False if is_one_set else None

    @property
    def objective(self) -> Objective:
        fitted = self.fitted
        return objective_for(fitted.task, fitted.target_scale, fitted.class_weights, fitted.energy_weight)

    def _held(self, data: Any) -> Any:
        data = self._prepared(data)
        return data if self.by_graph else data.to(self.device)

    def _prepared(self, data: Data) -> Data:
        nodes, edges = self._changes(data)
        return data._with(data.graph, {**data.nodes, **nodes}, {**data.edges, **edges}, data.globals)

    def _changes(self, data: Data | Blocks) -> tuple[dict[str, Any], dict[str, Any]]:
        """The node and edge fields that the model gets in another form."""
        nodes = {"x": self._features(x)} if isinstance(x := data.nodes.get("x"), Tensor) else {}
        if not self.fitted.use_weights:
            return nodes, {}
        if (weights := as_weights(data)) is None:
            raise InputError(NO_WEIGHTS)
        return nodes, {"edge_weight": weights}

    def _features(self, x: Tensor) -> Tensor:
        if not x.is_floating_point():
            return x
        if self.fitted.normalize_features:
            x = normalised(x)
        if self._takes_sparse and x.layout is torch.strided and x.dim() == 2:
            x = x.to_sparse() if x.count_nonzero() < _SPARSE_BELOW * x.numel() else x
        return x

    def digest(self) -> str:
        return fingerprint(list(self.data) if isinstance(self.data, LinkSplit) else [self.data])

    def _anywhere(self, holds: bool) -> bool:
        """Whether something holds of the data, of which a rank may have only a part."""
        return holds

    def has(self, split: str) -> bool:
        if isinstance(self.data, LinkSplit):
            return getattr(self.data, split).pairs.shape[1] > 0
        mask = labelled_level(self.data).get(f"{split}_mask")
        return self._anywhere(mask is not None and (split == "train" or bool(mask.any())))

    def labels(self, split: str) -> Tensor:
        if isinstance(self.data, LinkSplit):
            return getattr(self.data, split).labels
        return self._labels_at(self.rows(split))

    def _labels_at(self, rows: Any) -> Tensor:
        y = labels_of(self.data)
        return y[rows.to(y.device) if isinstance(rows, Tensor) else rows]

    def _labelled(self) -> Tensor:
        return self.objective.labelled(labels_of(self.data))

    def rows(self, split: str) -> Tensor:
        """The labelled rows of a split, or with "all" every labelled row."""
        check_choice("split", split, (*SPLITS, "all"))
        if split not in self._rows:
            chosen, name = self._labelled(), f"{split}_mask"
            mask = chosen if split == "all" else labelled_level(self.data).get(name)
            if mask is None:
                raise InputError(
                    f"the data has no {name}; make one with transforms.split_nodes or split_graphs, "
                    "or evaluate with split='all'"
                )
            if not isinstance(mask, Tensor) or mask.dtype is not torch.bool or mask.dim() != 1:
                raise InputError(f"{name} is {describe(mask)}; expected one boolean for each row")
            chosen = chosen.to(mask.device) & mask
            if not self._anywhere(bool(chosen.any())):
                raise InputError(f"the {split} split has no labelled row")
            self._rows[split] = chosen.nonzero().flatten()
        return self._rows[split]

    def call(self, data: Data | Blocks, rows: int, what: str) -> Tensor:
        try:
            out = self.forward(self.model, data)
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise InputError(
                "a batch norm in the model got one row, and needs at least two; raise "
                f"batch_size={self.batch_size}, or use a layer norm"
            ) from error
        if not isinstance(out, Tensor) or out.shape[:1] != (rows,):
            fix = _FIXES.get(what, "")
            raise InputError(f"the model's output is {describe(out)}, but there are {rows} {what}{fix}")
        return widened(out)

    def outputs(self, rows: Tensor | None) -> Iterator[tuple[Tensor, Tensor | None]]:
        """The outputs for some rows, or for all, a mini-batch at a time and with the rows of each."""
        if self.by_graph:
            return self._graph_outputs(rows)
        return self._side_outputs(rows) if is_bipartite(self.data) else self._outputs(self.data, rows)

    def _outputs(self, data: Any, rows: Tensor | None) -> Iterator[tuple[Tensor, Any]]:
        """Those of a graph on one node set."""
        out = self.call(data, data.graph.num_dst, "nodes")
        yield (out if rows is None else out.index_select(0, rows)), rows

    def _side_outputs(self, rows: Tensor | None) -> Iterator[tuple[Tensor, Tensor | None]]:
        seen, graph, side = self._seen(self.data), self.data.graph, self.fitted.side
        if self._takes_sides:
            out = side_rows(self.forward(self.model, seen), seen, 1 if side is None else side)
            yield (out if rows is None else out.index_select(0, rows)), rows
            return
        if side is None:
            raise InputError(
                "neither the model nor the data says which side of the bipartite graph to predict for; "
                "pass the result of fit, or data with y on one side"
            )
        if rows is None:
            rows = torch.arange(graph.num_dst if side else graph.num_src, device=graph.device)
        for out, chosen in self._outputs(seen, rows + self._first_row):
            yield out, chosen - self._first_row

    @property
    def _first_row(self) -> int:
        """Where the labelled nodes start in the one node set."""
        return self.data.graph.num_src if self.fitted.side and is_bipartite(self.data) else 0

    def _graph_outputs(self, rows: Tensor | None) -> Iterator[tuple[Tensor, Tensor | None]]:
        data = self.data
        groups = self._mini_batches(torch.arange(len(data)) if rows is None else rows)
        shares = [group[self.group.share(len(group))] for group in groups]
        run = (share if len(share) else group[:1] for share, group in zip(shares, groups, strict=True))
        for chosen, batch in zip(shares, made_ahead(data[positions] for positions in run), strict=True):
            moved = batch if device_of(batch) == self.device else batch.to(self.device)
            self.stands_in = not len(chosen)
            out = self.call(moved, len(moved), "graphs")
            yield (out[:0] if self.stands_in else out), chosen

    def _mini_batches(self, graphs: Tensor) -> list[Tensor]:
        """A graph that alone would give a batch norm one row joins the mini-batch beside it."""
        groups = list(graphs.split(self.batch_size))
        if not counting_norms(self.model):
            return groups
        merged = groups[:1]
        for group in groups[1:]:
            merged.append(torch.cat([merged.pop(), group]) if self._starves(merged[-1]) else group)
        if len(merged) > 1 and self._starves(merged[-1]):
            merged[-2:] = [torch.cat(merged[-2:])]
        return merged

    def _starves(self, group: Tensor) -> bool:
        if len(group) != 1:
            return False
        if (graph := int(group)) not in self._starving:
            self._starving[graph] = starves_a_norm(self.model, self.forward, self.data[group].to(self.device))
        return self._starving[graph]

    def _seen(self, data: Any) -> Any:
        """A bipartite graph in the form that the model takes. Any other is as it was."""
        if not is_bipartite(data):
            return data
        if id(data) not in self._forms:
            sides = with_features(data, self.model)
            if self._takes_sides is None:
                wanted = None if self.fitted.task == "link" else int(self.fitted.side != 0)
                given = self._prepared(sides).to(self.device)
                self._takes_sides = takes_sides(self.model, self.forward, given, wanted)
            self._forms[id(data)] = (
                self._two_sides(sides) if self._takes_sides else self._held(as_one_set(sides, self.model))
            )
        return self._forms[id(data)]

    def _two_sides(self, data: Data) -> Data:
        x = tuple(self._features(side) if isinstance(side, Tensor) else side for side in data.nodes["x"])
        return data._with(data.graph, {**data.nodes, "x": x}, data.edges, data.globals)

    def link_scores(self, data: Any, pairs: Tensor) -> Tensor:
        """The logits of pairs. On a bipartite graph, each end has its number within its side."""
        seen, pairs = self._seen(data), pairs.to(self.device)
        if self._takes_sides:
            out = self.forward(self.model, seen)
            return decoded(self.model, (side_rows(out, seen, 0), side_rows(out, seen, 1)), pairs)
        return self._scores(seen, pairs if seen is data else joined_pairs(pairs, data.graph.num_src))

    def _scores(self, data: Any, pairs: Tensor) -> Tensor:
        return decoded(self.model, self.call(data, data.graph.num_nodes, "nodes"), pairs)

    @functools.cached_property
    def _negatives(self) -> Negatives:
        return Negatives(self.data)

    @functools.cached_property
    def _order(self) -> int:
        return order_of(self.data)

    def draw(self) -> Any:
        """What makes this epoch's mini-batches, in a form that one rank can send to the others."""
        return torch.randperm(len(self.rows("train")), device="cpu") if self.by_graph else None

    def steps(self, split: str, training: bool = False, drawn: Any = None) -> Iterator[tuple[Tensor, Tensor]]:
        """This rank's outputs and labels. In training, `drawn` is from `draw`, and negatives are fresh.

        Labels in float64 stay on the CPU if the device has none.
        """
        if isinstance(self.data, LinkSplit):
            check_choice("split", split, SPLITS)
            part = getattr(self.data, split)
            pairs, labels = part.pairs, part.labels
            if split == "train":
                negatives = in_order(self.model, self._negatives.draw(None if training else 0), self._order)
                pairs = torch.cat([pairs, negatives], 1)
                labels = torch.cat([labels, labels.new_zeros(negatives.shape[1])])
            share = self.group.share(len(labels))
            yield self.link_scores(part, pairs)[share], on_device(labels[share], self.device)
            return
        rows = self.rows(split)
        if training and self.by_graph:
            rows = rows[drawn.to(rows.device)]
        for out, chosen in self.outputs(rows):
            yield out, on_device(self._labels_at(chosen), self.device)
