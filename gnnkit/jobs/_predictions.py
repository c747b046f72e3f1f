"""The columns of predictions for nodes, graphs or rows of labels."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy
from torch import Tensor

from gnnkit.training import Fitted

from ._output import Columns, Output

_CHUNK_CELLS = 1 << 18


def prediction_table(
    fitted: Fitted,
    ids: Sequence[Any],
    predictions: Tensor,
    splits: list[str],
    dates: list[str] | None = None,
    is_blank: numpy.ndarray | None = None,
) -> Output:
    """A row that `is_blank`, as one with no molecule is, keeps its place with an empty class or NaN."""
    labels: Any = ids.tolist() if isinstance(ids, Tensor) else ids
    values = predictions.reshape(len(predictions), predictions.shape[1:].numel()).numpy()
    if is_blank is not None:
        values = numpy.where(is_blank[:, None], numpy.nan, values)
    names = list(fitted.classes or ())
    names = [*map(str, [*names, *range(len(names), values.shape[1])])]

    def columns(rows: slice) -> Columns:
        if fitted.task == "classification":
            best = values[rows].argmax(1)
            if is_blank is not None:
                best[is_blank[rows]] = -1
            own = {"prediction": [names[n] if n >= 0 else "" for n in best]}
            own |= {f"probability_{name}": column for name, column in zip(names, values[rows].T, strict=True)}
        else:
            own = {"prediction" + f"_{n}" * (values.shape[1] > 1): v for n, v in enumerate(values[rows].T)}
        keys = (
            numpy.asarray(labels[rows], numpy.int64)
            if isinstance(labels, range)
            else [*map(str, labels[rows])]
        )
        return {"id": keys, **({} if dates is None else {"date": dates[rows]}), **own, "split": splits[rows]}

    def parts() -> Iterator[Columns]:
        step = max(1, _CHUNK_CELLS // (values.shape[1] + 3))
        return (columns(slice(start, start + step)) for start in range(0, max(len(labels), 1), step))

    return Output(parts, {"task": fitted.task, "splits": dict(collections.Counter(splits))})
