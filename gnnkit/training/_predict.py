"""`predict`."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import InputError, check_choice, describe, evaluating
from gnnkit.graph import Batch, HeteroBatch, HeteroData, as_tensor
from gnnkit.models import GraphPredictor
from gnnkit.storage import GraphStore
from gnnkit.transforms import LinkSplit, checked_pairs, has_force_labels

from ._calling import Forward
from ._data import Dataset, as_dataset, choose_task, labelled_level
from ._feed_choice import Fanout, feed_for, group_for
from ._feeds import Feed
from ._fitted import Fitted
from ._forces import ForceFeed
from ._objectives import TASKS
from ._preparation import known_task, preparation_of


def predict(
    model: nn.Module | Fitted,
    data: Dataset,
    pairs: Tensor | None = None,
    *,
    task: str | None = None,
    batch_size: int | None = None,
    fanout: Fanout = None,
    forward: Forward | None = None,
    seed_times: Tensor | None = None,
) -> Any:
    """Predict for every node or graph, with or without a label, or for pairs of nodes.

    | Task | Result, on the CPU |
    |---|---|
    | Classification | Probabilities `[N, classes]` |
    | Multilabel | Probabilities `[N, T]` |
    | Regression | Values, in the units of the labels |
    | Link | A probability for each pair, `[P]` |
    | Forces | The named tuple `(energy, forces)`: total energies `[G]` in float64, and `[N, 3]` |

    On a bipartite graph, the rows are those of the side that had the labels. On a `gk.HeteroData` they are
    those of the labelled type, or of its global `seed_ids`. On a `distributed.Part`, every rank must call it,
    and gets the rows of `part.global_ids`. A model for graphs or forces also takes a single `gk.Data`.

    ```python
    data = gk.transforms.split_nodes(gk.datasets.load("karate"))
    fitted = gk.training.fit(gk.models.GCN(-1, 16, 2, 2), data, epochs=10)
    classes = gk.training.predict(fitted, data).argmax(1)
    ```

    Args:
        pairs: For links, the `[2, P]` pairs to score; by default the test pairs of a `transforms.LinkSplit`.
            On a bipartite graph, sources and destinations are each numbered within their side.
        batch_size: As for `evaluate`.
        fanout: As for `evaluate`.
        seed_times: For a model trained on a `gk.HeteroData` with times, the time at which to predict each row
            or pair. By default a row uses its own time, and given `pairs` come after everything in the data.

    Raises:
        InputError: If a prediction is NaN or infinite.
    """
    given = as_dataset(data)
    data = given.test if isinstance(given, LinkSplit) else given
    if pairs is None and isinstance(given, LinkSplit):
        pairs = data.pairs
    elif isinstance(data, HeteroData) and pairs is not None and seed_times is None:
        seed_times = _now(model, data, pairs)
    if seed_times is not None:
        data = _asked_at(model, data, as_tensor("seed_times", seed_times), pairs is None)
    pools = model.level == "graph" if isinstance(model, Fitted) else isinstance(model, GraphPredictor)
    task = task or known_task(model, data)
    pools = pools or task == "forces"
    data = Batch([data]) if pools and not isinstance(data, (Batch, HeteroBatch)) else data  # type: ignore[list-item]
    if task is None and (pairs is not None or isinstance(given, LinkSplit)):
        task = "link"
    if task is None and "y" not in labelled_level(data) and not has_force_labels(data):
        raise InputError(
            "neither the model nor the data says what to predict; pass task=, or the result of fit"
        )
    task = task or choose_task(data, None)
    check_choice("task", task, TASKS)
    if (pairs is None) == (task == "link"):
        raise InputError(
            f"the task is {task}, but pairs is {describe(pairs)}; pass pairs [2, P] for links, and no pairs "
            "for any other task"
        )
    with group_for(data).guard():
        feed = feed_for(model, data, task, forward, batch_size, fanout)
        if isinstance(feed, ForceFeed):
            return feed.predictions()
        predictions = _predictions(feed, pairs)
    y: Any = None if task == "link" else labelled_level(data).get("y")
    fits = task in ("regression", "multilabel") and isinstance(y, Tensor) and y.numel() == predictions.numel()
    return predictions.reshape(y.shape) if fits else predictions


def _now(model: nn.Module | Fitted, data: HeteroData, pairs: Tensor) -> Tensor | None:
    """For each pair, the first moment after every row."""
    name, levels = preparation_of(model).get("time") or "", (*data.nodes.values(), *data.edges.values())
    if not (times := [own[name].flatten().cpu() for own in levels if name in own]):
        return None
    dtype = torch.float64 if len({own.dtype for own in times}) > 1 else times[0].dtype
    known = torch.cat([own.to(dtype) for own in times])
    last = known[known.isfinite()].max() if known.isfinite().any() else known.new_zeros(())
    after = last.nextafter(last.new_tensor(torch.inf)) if dtype.is_floating_point else last.long() + 1
    return after.expand(as_tensor("pairs", pairs).shape[-1:])


def _asked_at(model: nn.Module | Fitted, data: Any, times: Tensor, is_for_nodes: bool) -> HeteroData:
    if not isinstance(data, HeteroData) or preparation_of(model).get("time") is None:
        raise InputError(
            "seed_times is for a model that was trained on a HeteroData with times; leave it out"
        )
    asked: dict[str, Any] = {"seed_times": times}
    if (
        is_for_nodes
        and "seed_ids" not in data.globals
        and (kind := preparation_of(model).get("node_type", "")) in data
    ):
        asked |= {"seed_type": kind, "seed_ids": torch.arange(data.nodes[kind].num_nodes, device="cpu")}
    return data._with(data.graphs, data.nodes, data.edges, {**data.globals, **asked})


def _predictions(feed: Feed, pairs: Tensor | None) -> Tensor:
    with evaluating(feed.model):
        if pairs is None:
            outputs: Iterable[Tensor] = (out for out, _ in feed.outputs(None))
        else:
            outputs = [feed.link_scores(feed.data, _checked_pairs(pairs, feed))]
        parts = [feed.objective.predictions(out).cpu() for out in outputs]
    predictions = parts[0] if len(parts) == 1 else torch.cat(parts)
    if len(bad := (~predictions.isfinite()).nonzero()):
        raise InputError(
            f"the model gives {predictions[tuple(bad[0])]} for row {int(bad[0, 0])}. Look for NaN or huge "
            "values in the features of that row or of its neighbours"
        )
    return predictions


def _checked_pairs(pairs: Tensor, feed: Feed) -> Tensor:
    pairs, data = as_tensor("pairs", pairs), feed.data
    if pairs.dim() != 2 or len(pairs) != 2 or pairs.is_floating_point():
        raise InputError(f"pairs is {describe(pairs)}; expected integers [2, P]")
    if isinstance(data, HeteroData) and feed.fitted.edge_type:
        return checked_pairs(pairs, data.graphs[feed.fitted.edge_type])
    return checked_pairs(pairs, data if isinstance(data, GraphStore) else data.graph)
