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
    """Read data as it was read in training, and return a model's predictions as a DataFrame.

    This is the command `gnnkit predict` as one call. Give `name`, `edges`, `nodes`, `molecules`, `tables`,
    `device` and `verbose` as for `gk.train`. Tables may hold new rows, need no target, and may differ in
    file format from those of training. A store or a partition must have the features that the model was
    trained on. A `gae` model is refused: score its pairs with `training.predict`.

    ```python
    trained = gk.train("karate", epochs=20)
    print(gk.predict(trained, "karate").head())
    ```

    Args:
        model: What `gk.train` returned, its `fitted`, or the file that it saved.
        labels: For related tables: the ids and dates to predict for.
        pairs: For a recommender: a table of sources and destinations to score. Their ids must be in `edges`.
        top: For a recommender: how many new destinations to list for each source; by default 20.
        out: A file to write as well: Parquet if its name ends in `.parquet`, and otherwise CSV in UTF-8.
        **reading: The reader's options for columns and file format. The model fixes the target, the task,
            the features, the split and the node types.

    Returns:
        A row for each node, graph, molecule or label, with the columns below. A recommender gives `source`,
        `rank`, `destination` and `score`, or with `pairs` the same without `rank`, in the order of `pairs`.

    | Column | Holds |
    |---|---|
    | `id` | The id as it was spelled; a molecule's name or SMILES; or a graph's position |
    | `date` | For labels with dates: the date as it was spelled |
    | `prediction` | The most likely class, or the value |
    | `prediction_0`, `prediction_1`, ... | Instead, for several targets. Binary ones give probabilities |
    | `probability_<class>` | One for each class |
    | `split` | `train`, `val`, `test`, `none` or `unknown`, as `training.splits_of` gives it |

    In a CSV file, text that a spreadsheet would run as a formula gets a leading apostrophe: `@ann` is written
    as `'@ann`. That applies to `=`, `+`, `-` and `@` at the start of a cell or after a semicolon, tab or line
    break, but not to plain numbers. The command counts such rows in a note, and as `escaped` in its JSON. The
    DataFrame and a Parquet file hold every id and class exactly.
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
