"""`predict`: run the job that a model was trained for."""

import dataclasses
from typing import TYPE_CHECKING, Any

import torch

from gnnkit._saving import load
from gnnkit.base import FilePath, InputError, as_path
from gnnkit.distributed import join
from gnnkit.training import Fitted

from . import _labelled, _links_predict, _related
from ._checks import check_output, present
from ._output import Output, holds_predictions
from ._request import Request, Voice
from ._train import Trained

if TYPE_CHECKING:
    from pandas import DataFrame


def predict(
    model: Trained | Fitted | FilePath,
    name: FilePath | None = None,
    *,
    edges: Any = None,
    nodes: Any = None,
    molecules: Any = None,
    tables: Any = None,
    labels: Any = None,
    pairs: Any = None,
    top: int | None = None,
    out: FilePath | None = None,
    device: str | torch.device = "cpu",
    verbose: bool = True,
    **reading: Any,
) -> "DataFrame":
    """Read data as it was read in training, and give the predictions as a table.

    This is ``gnnkit predict``, and each flag is a keyword. The data is given as for `train`.

    Args:
        model: What `train` returned or saved.
        labels: For related tables: the ids and dates to predict for.
        pairs: For a link model: a table of sources and destinations to score.
        top: For a link model: how many new destinations to list for each source.
        out: A CSV or Parquet file to write as well.
    """
    options = {key: value for key, value in locals().items() if key not in ("model", "verbose")}
    request = Request(**options, voice=Voice(verbose))
    output = run_prediction(model, request).kept()
    if request.out is not None and not join().rank:
        output.write(request.out)
    return output.frame()


def run_prediction(model: Trained | Fitted | FilePath, request: Request) -> Output:
    with (group := join()).guard():
        path = None if isinstance(model, (Trained, Fitted)) else as_path(model)
        kind = "a table of predictions", holds_predictions
        group.from_first(lambda: check_output("out", request.out, *kind, path, *request.files))
        request.device = group.place(present(request.device))
        fitted = model.fitted if isinstance(model, Trained) else model if path is None else load(path)
        label = str(path or "the model")
        if not isinstance(fitted, Fitted):
            raise InputError(f"{label} holds a {type(fitted).__name__}, not a model from gnnkit train")
        fitted = dataclasses.replace(fitted, model=fitted.model.to(request.device))
        if isinstance(fitted.encoder, dict) and fitted.encoder.get("job") == "links":
            return _links_predict.predict(fitted, label, request)
        is_related = (fitted.encoder or {}).get("job") in ("related", "edges")
        return (_related if is_related else _labelled).predict(fitted, label, request)
