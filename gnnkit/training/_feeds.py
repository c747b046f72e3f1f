"""Run a model over one split of the data: the nodes of a graph, a set of graphs, or pairs of nodes."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit._errors import InputError, InputTypeError, check_choice, describe
from gnnkit.graph import Batch, Data, Graph
from gnnkit.loaders._graphs import made_ahead
from gnnkit.messages import edgewise, fn
from gnnkit.models._base import Model
from gnnkit.transforms import LinkSplit, negative_edges

from ._calling import Forward, as_weights, caller, unwrapped
from ._fitted import Fitted
from ._objectives import Objective, objective_for

SPLITS = ("train", "val", "test")
Dataset = Data | LinkSplit | Sequence[Data]
# Above this share of non-zeros, a dense matrix product is faster than spmm.
_SPARSE_BELOW = 0.15


def as_dataset(data: Any) -> Data | LinkSplit:
    if isinstance(data, (list, tuple)) and not isinstance(data, LinkSplit):
        return Batch(data)
    if not isinstance(data, (Data, LinkSplit)):
        raise InputTypeError(
            f"data is {describe(data)}; expected a Data, a Batch, a list of Data or a LinkSplit"
        )
    return data


def labelled_level(data: Data) -> Any:
    """The fields beside y: a batch is labelled by graph, unless only its nodes are."""
    return (
        data.globals
        if isinstance(data, Batch) and ("y" in data.globals or "y" not in data.nodes)
        else data.nodes
    )


def level_of(data: Data | LinkSplit) -> str:
    if isinstance(data, LinkSplit):
        return "link"
    return "node" if labelled_level(data) is data.nodes else "graph"


def about(data: Data | LinkSplit) -> Any:
    """The facts that hold for all rows, such as the class names."""
    if isinstance(data, LinkSplit):
        return {"encoder": data.train.globals.get("encoder")}
    return data.info if isinstance(data, Batch) else data.globals


def labels_of(data: Data) -> Tensor:
    y = labelled_level(data).get("y")
    if not isinstance(y, Tensor):
        level = "globals" if isinstance(data, Batch) else "nodes"
        raise InputError(f"data.{level}['y'] is {describe(y)}; expected a tensor of labels")
    return y.long() if y.dtype is torch.bool else y


def _takes_sigmoid(model: Any) -> bool:
    decoders = model.decode, getattr(getattr(model, "decoder", None), "forward", model.decode)
    return any("sigmoid" in inspect.signature(decoder).parameters for decoder in decoders)


class Feed:
    """A model and its data, on the model's device. Graphs move there a mini-batch at a time."""

    def __init__(
        self, fitted: Fitted, data: Data | LinkSplit, forward: Forward | None, batch_size: int
    ) -> None:
        self.fitted, self.model, self.batch_size = fitted, fitted.model, batch_size
        first = next(iter([*self.model.parameters(), *self.model.buffers()]), None)
        self.device = torch.device("cpu") if first is None else first.device
        self.forward = forward or caller(self.model)
        self.by_graph = isinstance(data, Batch) and (fitted.level or level_of(data)) == "graph"
        self._takes_sparse = (
            forward is None and isinstance(unwrapped(self.model), Model) and not isinstance(data, Batch)
        )
        self.data: Any = (
            LinkSplit(*map(self._prepared, data)) if isinstance(data, LinkSplit) else self._prepared(data)
        )
        self._rows: dict[str, Tensor] = {}

    @property
    def objective(self) -> Objective:
        return objective_for(self.fitted.task, self.fitted.target_scale)

    def _prepared(self, data: Data) -> Data:
        nodes, edges, x = dict(data.nodes), dict(data.edges), data.nodes.get("x")
        if isinstance(x, Tensor) and x.is_floating_point():
            if self.fitted.normalize_features:
                x = nn.functional.normalize(x.to_dense(), p=1, dim=-1)
            if self._takes_sparse and x.layout is torch.strided and x.dim() == 2:
                x = x.to_sparse() if x.count_nonzero() < _SPARSE_BELOW * x.numel() else x
            nodes["x"] = x
        if self.fitted.use_weights:
            if (weights := as_weights(data)) is None:
                raise InputError("the model is given edge weights, but the data has no edges['weight']")
            edges["edge_weight"] = weights
        data = data._with(data.graph, nodes, edges, data.globals)
        return data if self.by_graph else data.to(self.device)

    def has(self, split: str) -> bool:
        if isinstance(self.data, LinkSplit):
            return getattr(self.data, split).pairs.shape[1] > 0
        mask = labelled_level(self.data).get(f"{split}_mask")
        return mask is not None and (split == "train" or bool(mask.any()))

    def rows(self, split: str) -> Tensor:
        """The labelled rows of a split, or with "all" every labelled row."""
        check_choice("split", split, (*SPLITS, "all"))
        if split not in self._rows:
            chosen, name = self.objective.labelled(labels_of(self.data)), f"{split}_mask"
            mask = chosen if split == "all" else labelled_level(self.data).get(name)
            if mask is None:
                raise InputError(
                    f"the data has no {name}; make one with transforms.split_nodes or split_graphs, "
                    "or evaluate with split='all'"
                )
            if not isinstance(mask, Tensor) or mask.dtype is not torch.bool or mask.dim() != 1:
                raise InputError(f"{name} is {describe(mask)}; expected one boolean for each row")
            if not (chosen & mask).any():
                raise InputError(f"the {split} split has no labelled row")
            self._rows[split] = (chosen & mask).nonzero().flatten()
        return self._rows[split]

    def call(self, data: Data, rows: int, what: str) -> Tensor:
        out = self.forward(self.model, data)
        if not isinstance(out, Tensor) or out.shape[:1] != (rows,):
            mend = "; pool its nodes, as models.GraphPredictor does" if what == "graphs" else ""
            raise InputError(f"the model's output is {describe(out)}, but there are {rows} {what}{mend}")
        return out.float() if out.dtype in (torch.float16, torch.bfloat16) else out

    def outputs(self, rows: Tensor | None) -> Iterator[tuple[Tensor, Tensor | None]]:
        """The outputs for some rows, or for all, a mini-batch at a time and with the rows of each."""
        data = self.data
        if not self.by_graph:
            out = self.call(data, data.graph.num_dst, "nodes")
            yield (out if rows is None else out.index_select(0, rows)), rows
            return
        groups = (torch.arange(len(data)) if rows is None else rows).split(self.batch_size)
        for chosen, batch in zip(groups, made_ahead(data[group] for group in groups), strict=True):
            moved = batch if batch.graph.device == self.device else batch.to(self.device)
            yield self.call(moved, len(chosen), "graphs"), chosen

    def link_scores(self, data: Data, pairs: Tensor) -> Tensor:
        """Logits: the model's own ``decode(z, pairs)``, or the dot products of its node embeddings."""
        z, pairs = self.call(data, data.graph.num_nodes, "nodes"), pairs.to(self.device)
        decode: Any = getattr(self.model, "decode", None)
        if decode is None:
            scores = edgewise(Graph(pairs, len(z)), fn.src_dot_dst, src=z, dst=z)
        else:  # PyG's gives probabilities unless it is told not to
            scores = decode(z, pairs, **({"sigmoid": False} if _takes_sigmoid(self.model) else {}))
        if scores.numel() != pairs.shape[1]:
            raise InputError(
                f"the scores have shape {list(scores.shape)}, but there are {pairs.shape[1]} pairs"
            )
        return scores.flatten()

    def steps(self, split: str, training: bool = False) -> Iterator[tuple[Tensor, Tensor]]:
        """Outputs and labels. In training, graphs are shuffled and negative links drawn afresh."""
        if isinstance(self.data, LinkSplit):
            check_choice("split", split, SPLITS)
            part = getattr(self.data, split)
            pairs, labels = part.pairs, part.labels
            if split == "train":
                nodes = part.graph.num_nodes  # a dense graph has fewer gaps than edges
                count = min(pairs.shape[1], max(0, nodes * (nodes - 1) - part.graph.num_edges))
                negatives = negative_edges(part.graph, count, seed=None if training else 0)
                pairs, labels = torch.cat([pairs, negatives], 1), torch.cat([labels, labels.new_zeros(count)])
            yield self.link_scores(part, pairs), labels
            return
        rows, y = self.rows(split), labels_of(self.data)
        if training and self.by_graph:
            rows = rows[torch.randperm(len(rows), device="cpu").to(rows.device)]
        for out, chosen in self.outputs(rows):
            yield out, y[chosen].to(self.device)
