"""``gnnkit predict``."""

import csv
import io
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from torch import Tensor

import gnnkit
from gnnkit import datasets, training
from gnnkit._errors import InputError
from gnnkit._files import write_atomically
from gnnkit.datasets._catalogue import entry
from gnnkit.graph import Batch

from . import _options
from ._options import AsJson, Device, EdgeFile, NodeFile

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# A spreadsheet may split at a semicolon or tab too, so a formula can also start after one.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"']*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def inert(value: Any) -> str:
    """Text that a spreadsheet will not run: an apostrophe goes before what would start a formula."""
    text = str(value)
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", text)


def _columns(fitted: training.Fitted, predictions: Tensor) -> dict[str, list[str]]:
    def numbers(column: Tensor) -> list[str]:
        return column.numpy().astype(str).tolist()

    table = predictions.reshape(len(predictions), predictions.shape[1:].numel())
    if fitted.task != "classification":
        names = ["prediction"] if table.shape[1] == 1 else [f"prediction_{n}" for n in range(table.shape[1])]
        return dict(zip(names, map(numbers, table.T), strict=True))
    classes = [*(fitted.classes or ()), *range(len(fitted.classes or ()), table.shape[1])]
    names = [inert(name) for name in classes]
    chances = {
        inert(f"probability_{name}"): numbers(column) for name, column in zip(classes, table.T, strict=True)
    }
    return {"prediction": [names[n] for n in table.argmax(1).tolist()], **chances}


@_options.reads_tables("target", "task", "features", "ignore", "categorical", "split_column")
def predict(
    model: Annotated[Path, typer.Argument(help="A file from gnnkit train --out.")],
    name: Annotated[str | None, typer.Argument(help="The data set, if the model was trained on one.")] = None,
    edges: EdgeFile = None,
    nodes: NodeFile = None,
    out: Annotated[Path | None, typer.Option(help="The CSV file to write; by default stdout.")] = None,
    device: Device = "cpu",
    as_json: AsJson = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Write the id, prediction and class probabilities of every node, seen in training or not."""
    _options.check_one_source(name, edges, nodes, reading)
    _options.check_output("--out", out, model, edges, nodes)
    if as_json and out is None:
        raise InputError("--json takes stdout, so the predictions need --out FILE")
    fitted = gnnkit.load(model, device=_options.present(device))
    if not isinstance(fitted, training.Fitted) or fitted.task == "link":
        held = (
            "link model, which training.predict uses"
            if isinstance(fitted, training.Fitted)
            else type(fitted).__name__
        )
        raise InputError(f"{model} holds a {held}, not a model of nodes or graphs from gnnkit train")
    if (fitted.encoder is None) != (edges is None):
        source, mend = ("a named data set", "its name") if fitted.encoder is None else ("tables", "--edges")
        raise InputError(f"{model} was trained on {source}, so pass {mend}")
    if name and fitted.dataset not in (None, entry(name).name):
        raise InputError(f"{model} was trained on {fitted.dataset}, whose features are not those of {name}")
    data = (
        datasets.load(name) if name else datasets.read_graph(edges, nodes, encoder=fitted.encoder, **reading)
    )
    if not name:  # labels play no part here
        data.assumptions = [
            said for said in data.assumptions if not said.endswith(("(target=)", "(split_column=)"))
        ]
    notes = [] if name else _options.assumptions_of(data)
    ids = range(len(data)) if isinstance(data, Batch) else data.node_ids
    columns = {"id": [inert(label) for label in ids], **_columns(fitted, training.predict(fitted, data))}

    text = io.StringIO()
    csv.writer(text).writerows([list(columns), *zip(*columns.values(), strict=True)])
    if out is None:
        print(text.getvalue().replace("\r\n", "\n"), end="")
        return
    write_atomically(out, text.getvalue().encode("utf-8", "backslashreplace"))
    if as_json:
        report = {"out": str(out), "rows": len(ids), "task": fitted.task, "columns": list(columns)}
        _options.print_json({**report, "assumptions": notes})
    else:
        print(f"wrote {len(ids):,} predictions to {out}")
