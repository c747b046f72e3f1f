"""`importance`: the edges and features on which one prediction rests."""

import contextlib
import dataclasses
import math
import numbers
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import (
    InputError,
    InputIndexError,
    InputTypeError,
    check_choice,
    check_count,
    describe,
    evaluating,
)
from gnnkit.graph import Batch, Data, Graph, converted
from gnnkit.layers import positive

from ._calling import Forward
from ._data import about, choose_task, labelled_level
from ._feed_choice import feed_for
from ._fitted import Fitted
from ._objectives import class_logits
from ._preparation import known_task
from ._question import Question, Score
from ._random import restoring_generators

_TASKS = ("classification", "multilabel", "regression")
_STEPS = {"mask": 100, "gradients": 32}
_RATE, _FIDELITY = 0.1, 3
_START = 2.0  # a weight of 0.88: far from 1, a model may be flat, and give no gradient to follow


@dataclasses.dataclass(repr=False, eq=False)
class Importance:
    """How much each edge and feature matters to one prediction.

    `importance` returns it, and `plot.importance` draws it. The scores are on the CPU.

    Attributes:
        edges: `[E]` scores, in the order of the edges of `data`. An edge outside a node's receptive field has
            0, unless it shares the score of its reverse.
        features: Scores in the shape of `x`, or `None` if the model reads no floating-point `x`. An entry
            that is 0 in `x` has 0.
        data: The graph that was explained. With `graph=i`, it is that graph of the set.
        node: The node that was explained, or `None` for a whole graph.
        target: The class, or the column of the output.
        label: The name of that class, or else text such as `"output 0"`.
        method: `"mask"` or `"gradients"`.
    """

    edges: Tensor
    features: Tensor | None
    data: Data
    node: int | None
    target: int
    label: str
    method: str

    def __repr__(self) -> str:
        features = None if self.features is None else list(self.features.shape)
        about = f"node={self.node}, label={self.label!r}, method={self.method!r}"
        return f"Importance(edges={list(self.edges.shape)}, features={features}, {about})"


def importance(
    model: nn.Module | Fitted,
    data: Data | Sequence[Data],
    *,
    node: int | None = None,
    graph: int | None = None,
    target: int | None = None,
    method: str = "mask",
    steps: int | None = None,
    sparsity: float = 1.0,
    directed: bool = False,
    task: str | None = None,
    forward: Forward | None = None,
) -> Importance:
    """Score how much each edge and each feature matters to the prediction for one node or graph.

    It multiplies each entry of `x` by a weight, and each message of `gk.propagate` and `gk.attend` by its
    edge's weight. That happens before the aggregation, and in attention after the softmax. So a weight of 0
    silences an edge but does not remove it: degrees and attention weights stay those of the whole graph.

    - The weights follow edges that the model selects, reorders, reverses or groups. Self-loops that it adds
      keep the weight 1. Your own self-loops score 0 if a layer replaces them, as `layers.GCNConv` does.
    - Integer messages are not weighted. Nor is `propagate(graph, fn.copy_edge, edge=w)` with `w` of shape
      `[E]`, which is taken for a degree.
    - Messages are left out, with a warning, if they come from PyG's layers, run on a graph that the model
      builds itself (as in `models.SchNet`), or run on only some copies of a repeated edge.
    - Messages summed by `ops` or plain torch, or cached from an earlier call, are left out **silently**.

    The model runs in evaluation mode. Its mode, its gradients and torch's random state are left as they were,
    and neither method is random. Compiled models run uncompiled meanwhile, in every thread. On a large graph,
    a node costs about two passes over the whole. The steps then run on its neighbourhood, if the model gives
    the same output and gradients there. Links, forces, times, bipartite and heterogeneous graphs, stores and
    parts are not supported.

    ```python
    data = gk.transforms.split_nodes(gk.datasets.load("karate"))
    fitted = gk.training.fit(gk.models.GCN(-1, 16, 2, 2), data, epochs=20)
    found = gk.training.importance(fitted, data, node=8)
    print(data.edge_index[:, found.edges.topk(4).indices])
    ```

    Args:
        data: A graph, or a set of graphs.
        node: The index of the node to explain.
        graph: The index of the graph to explain. With neither, `data` must be a single graph.
        target: The class whose log-odds are explained; by default the predicted one. For a multilabel or
            regression model with several outputs, the column.
        method: `"mask"` learns small weights from 0 to 1 that leave the output as it is (GNNExplainer, Ying
            et al. 2019). It keeps strong evidence both for and against. `"gradients"` gives signed scores,
            where positive raises the output (integrated gradients, Sundararajan et al. 2017). The edges'
            scores then add up to about the change in output from no messages to all, and the features' to
            the change from `x = 0`.
        steps: Forward and backward passes for the edges: by default 100 for `"mask"` and 32 for
            `"gradients"`. The features take as many again.
        sparsity: For `"mask"`, a greater value keeps fewer edges and features.
        directed: Score an edge and its reverse separately. By default they share a score if every edge has a
            reverse.

    Raises:
        InputError: If the graph has edges, but none of the model's messages can be weighted.
    """
    check_choice("method", method, tuple(_STEPS))
    steps = _STEPS[method] if steps is None else positive("steps", steps)
    if not isinstance(sparsity, numbers.Real) or not 0 < sparsity < math.inf:
        raise InputError(f"sparsity is {sparsity!r}; expected a number above 0")
    with torch.inference_mode(False):
        shown, given, node, classes = _subject(model, data, node, graph)
        task = _task(model, given, task)
        whole_graph = dataclasses.replace(model, fanout=None) if isinstance(model, Fitted) else model
        feed = feed_for(whole_graph, given, task, forward)
        with evaluating(feed.model), restoring_generators(feed.device), _uncompiled():
            whole = Question(lambda data: feed.forward(feed.model, data), feed.data.to(feed.device), node)
            target, score = _score(whole.answer, task, target, feed.fitted.target_scale)
            slopes = whole.slopes(score)
            _check_reach(whole, feed.model, slopes[0])
            part = whole.narrowed(score, slopes)
            partners = whole.edge_ids if directed else _partners(whole.data.graph)
            groups = partners.minimum(whole.edge_ids)[part.edge_ids].unique(return_inverse=True)[1]
            # One kind at a time: weighed together, either can stand in for the other and hide it.
            edges, *features = (
                _integrated(part, score, kind, steps)
                if method == "gradients"
                else _learned(part, score, kind, steps, float(sparsity), None if kind else groups)
                for kind in range(len(slopes))
            )
        if not all(values.isfinite().all() for values in (edges, *features)):
            raise InputError("the model's gradient is NaN or infinite when edges or features are scaled down")
        edges = edges.new_zeros(len(partners)).index_copy_(0, part.edge_ids, edges)
        edges = edges.maximum(edges[partners]) if method == "mask" else (edges + edges[partners]) / 2
        found = None
        if features and (read := slopes[1]) is not None:
            found = torch.zeros_like(read).index_copy_(0, part.node_ids, features[0]).cpu()
    has_edges = len(edges) if node is None else shown.graph.in_degree()[node]
    if has_edges and not edges.any():
        warnings.warn(
            "every edge has importance 0: this output does not depend on the messages, as when the model "
            "gives this answer by default",
            stacklevel=2,
        )
    label = _label(task, target, feed.fitted.classes or classes)
    return Importance(edges.cpu(), found, shown, node, target, label, method)


def _position(name: str, value: Any, count: int, what: str) -> int:
    if isinstance(value, bool):
        raise InputTypeError(f"{name} is {value}; expected an index")
    if (position := check_count(name, value)) >= count:
        raise InputIndexError(f"{name} is {position}, but there are {count} {what}")
    return position


def _subject(model: Any, data: Any, node: Any, graph: Any) -> tuple[Data, Data, int | None, Any]:
    """The graph to explain, the same as the model takes it, the node, and the names of the classes."""
    data = converted(data)
    data = Batch(data) if type(data) in (list, tuple) else data
    if not isinstance(data, Data):
        raise InputTypeError(f"data is {describe(data)}; expected a Data, a Batch or a list of Data")
    if data.graph.is_bipartite:
        raise InputError("the graph is bipartite, which importance does not support")
    if node is not None and graph is not None:
        raise InputError("node and graph are both given; pass one, as in importance(model, data[i], node=j)")
    level, classes = model.level if isinstance(model, Fitted) else None, about(data).get("classes")
    if level == ("node" if node is None else "graph"):
        raise InputError(f"the model predicts for {level}s; say which to explain with {level}=")
    if node is not None:
        return data, data, _position("node", node, data.graph.num_nodes, "nodes"), classes
    graphs = data if isinstance(data, Batch) else Batch([data])
    if graph is None and len(graphs) != 1:
        raise InputError(f"data has {len(graphs)} graphs; say which to explain with graph=, or pass node=")
    position = _position("graph", 0 if graph is None else graph, len(graphs), "graphs")
    return graphs[position] if graphs is data else data, graphs[[position]], None, classes


def _task(model: Any, data: Data, task: str | None) -> str:
    task = task or known_task(model, data)
    if task is None and "y" not in labelled_level(data):
        raise InputError("neither the model nor the data says what is predicted; pass task=")
    check_choice("task", task := task or choose_task(data, None), _TASKS)
    return task


def _label(task: str, target: int, classes: Any) -> str:
    if task == "regression":
        return f"output {target}"
    if classes is not None and target < len(classes):
        return str(classes[target])
    return f"class {target}" if task == "classification" else f"label {target}"


def _score(answer: Tensor, task: str, target: Any, scale: Any) -> tuple[int, Score]:
    """The target and its log-odds, which unlike a probability do not level off; or its value."""
    if not answer.isfinite().all():
        raise InputError(
            f"the model gives {answer.tolist()[:9]}; look for NaN or huge values in the features"
        )
    if task == "classification":

        def odds(row: Tensor) -> Tensor:
            row = class_logits(row[None])[0]
            return row[at] - torch.cat([row[:at], row[at + 1 :]]).logsumexp(0)

        first = class_logits(answer[None])[0]
        at = int(first.argmax()) if target is None else _position("target", target, len(first), "classes")
        return at, odds
    if target is None and len(answer) > 1:
        raise InputError(f"the model gives {len(answer)} values; say which to explain with target=")
    at = _position("target", 0 if target is None else target, len(answer), "outputs")
    unit = answer.new_tensor(scale[1] if scale and task == "regression" else 1).flatten().expand_as(answer)
    return at, lambda row: row[at] * unit[at]


def _check_reach(question: Question, model: nn.Module, slope: Tensor | None) -> None:
    mask, name, first = question.mask, type(model).__name__, "".join(question.mask.missed[:1])
    others = f"a graph that is not the data's, or only some of its repeated edges ({first})"
    if question.data.graph.num_edges and slope is None:
        if mask.reached:
            reason = "gives an output with no gradient to its messages; is there a detach or a no_grad?"
        elif mask.missed:
            reason = f"passes its messages on {others}; build that graph first, and put it in the data"
        else:
            reason = "never calls gnnkit's propagate or attend on them, or has kept an earlier result"
        raise InputError(f"importance cannot weight any edge of the data: {name} {reason}")
    if mask.missed:
        warnings.warn(
            f"{name} also passes messages on {others}; the importance leaves those out", stacklevel=3
        )
    pyg = sys.modules.get("torch_geometric.nn")
    if pyg is not None and any(isinstance(part, pyg.MessagePassing) for part in model.modules()):
        warnings.warn(f"{name} also has PyG's layers; the importance leaves out their messages", stacklevel=3)


def _partners(graph: Graph) -> Tensor:
    """The position of each edge's reverse, if all have one, and otherwise its own."""
    (src, dst), count = graph.edge_index, graph.num_nodes
    (keys, order), (turned, reverse) = (
        (a * count + b).sort(stable=True) for a, b in ((src, dst), (dst, src))
    )
    return torch.empty_like(order).index_copy_(0, order, reverse if keys.equal(turned) else order)


def _integrated(question: Question, score: Score, kind: int, steps: int) -> Tensor:
    """By the midpoint rule."""
    ones = question.ones()[kind]
    total = torch.zeros_like(ones)
    for step in range(steps):
        total += question.slope(score, kind, ones * ((step + 0.5) / steps))
    return total / steps


def _learned(
    question: Question, score: Score, kind: int, steps: int, sparsity: float, groups: Tensor | None
) -> Tensor:
    """Weights that are small and keep the score. Each of `groups` shares one."""
    ones, kept = question.ones()[kind], score(question.answer)
    # The loss is in units of what is at stake, so that one sparsity suits any model and any target.
    gaps = torch.stack([question.value(score, kind, ones * level) - kept for level in (0, 0.5)])
    stake = float(gaps.nan_to_num(0, 0, 0).abs().max()) or 1.0

    def loss(row: Tensor) -> Tensor:
        return _FIDELITY * ((score(row) - kept) / stake).square()

    logits = ones * _START
    optimiser = torch.optim.Adam([logits], lr=_RATE)
    # What never moves the answer, as outside a node's receptive field, has no price and ends at 0.
    matters = torch.zeros_like(ones, dtype=torch.bool)
    for _ in range(steps):
        mask = logits.sigmoid()
        slope = question.slope(loss, kind, mask if groups is None else mask[groups])
        slope = slope if groups is None else torch.zeros_like(mask).index_add_(0, groups, slope)
        matters |= slope != 0
        logits.grad = (slope + sparsity * matters / matters.sum().clamp(min=1)) * mask * (1 - mask)
        optimiser.step()
    mask = logits.sigmoid() * matters
    return mask if groups is None else mask[groups]


_lock, _stance, _users = threading.Lock(), contextlib.ExitStack(), [0]


@contextlib.contextmanager
def _uncompiled() -> Iterator[None]:
    """Run compiled parts as Python. Torch has one switch for all threads, so the last to leave resets it."""
    with _lock:
        _users[0] += 1
        if "torch._dynamo" in sys.modules:
            _stance.enter_context(torch.compiler.set_stance("force_eager"))
    try:
        yield
    finally:
        with _lock:
            _users[0] -= 1
            if not _users[0]:
                _stance.close()
