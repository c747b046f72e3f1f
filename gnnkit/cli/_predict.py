"""``gnnkit predict``."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from torch import Tensor

import gnnkit
from gnnkit import training
from gnnkit._archive._replace import replace
from gnnkit._errors import InputError
from gnnkit.distributed._group import Group
from gnnkit.graph import Batch
from gnnkit.training._checkpoint import digest_of
from gnnkit.training._feeds import about
from gnnkit.training._parts import is_part

from . import _options, _sources
from ._options import AsJson, Device, EdgeFile, NodeFile

_CHUNK_CELLS = 1 << 18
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


class _Table:
    """The CSV file, a few rows at a time: as text, all of it would take many times the numbers' memory."""

    def __init__(self, fitted: training.Fitted, ids: Sequence[Any], predictions: Tensor) -> None:
        self.fitted, self.ids, self.predictions = fitted, ids, predictions
        self.header = ["id", *_columns(fitted, predictions[:0])]

    def texts(self) -> Iterator[str]:
        step = max(1, _CHUNK_CELLS // len(self.header))
        for start in range(0, max(len(self.ids), 1), step):
            text, rows = io.StringIO(), slice(start, start + step)
            columns = map(inert, self.ids[rows]), *_columns(self.fitted, self.predictions[rows]).values()
            csv.writer(text).writerows([*[self.header] * (not start), *zip(*columns, strict=True)])
            yield text.getvalue()

    def __iter__(self) -> Iterator[bytes]:
        return (text.encode("utf-8", "backslashreplace") for text in self.texts())


@_options.reads_tables("target", "task", "features", "ignore", "categorical", "split_column")
def predict(
    model: Annotated[Path, typer.Argument(help="A file from gnnkit train --out.")],
    name: _sources.Name = None,
    edges: EdgeFile = None,
    nodes: NodeFile = None,
    out: Annotated[Path | None, typer.Option(help="The CSV file to write; by default stdout.")] = None,
    device: Device = "cpu",
    as_json: AsJson = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Write the id, prediction and class probabilities of every node, seen in training or not."""
    with _options.together() as group:
        source = _sources.source(name, edges, nodes, reading)
        group.from_first(lambda: _options.check_output("--out", out, model, *source.files))
        if as_json and out is None:
            raise InputError("--json takes stdout, so the predictions need --out FILE")
        if group.size > 1 and source.kind != "partition":
            raise InputError(f"only a partition is predicted by several processes; run one for {source.name}")
        fitted = _fitted(model, group.place(_options.present(device)))
        data, notes = _data(source, fitted, model)
        ids = range(len(data)) if isinstance(data, Batch) else data.node_ids
        if is_part(data):
            group.check_same({"model": digest_of(fitted.model.state_dict().values())})
        predictions = training.predict(fitted, data)
        if is_part(data):
            ids, predictions = _in_order(group, data, predictions)
    if group.rank:
        return
    table = _Table(fitted, ids, predictions)
    if out is None:
        for text in table.texts():
            print(text.replace("\r\n", "\n"), end="")
        return
    replace(out, table)  # type: ignore[arg-type]
    if as_json:
        report = {"out": str(out), "rows": len(ids), "task": fitted.task, "columns": table.header}
        _options.print_json({**report, "assumptions": notes})
    else:
        print(f"wrote {len(ids):,} predictions to {out}")


def _fitted(model: Path, device: torch.device) -> training.Fitted:
    fitted = gnnkit.load(model, device=device)
    if not isinstance(fitted, training.Fitted) or fitted.task == "link":
        held = (
            "link model, which training.predict uses"
            if isinstance(fitted, training.Fitted)
            else type(fitted).__name__
        )
        raise InputError(f"{model} holds a {held}, not a model of nodes or graphs from gnnkit train")
    return fitted


def _data(source: _sources.Source, fitted: training.Fitted, model: Path) -> tuple[Any, list[str]]:
    """Data whose features are the model's, and what was assumed in reading it."""
    if source.kind == "tables":
        if fitted.encoder is None:
            origin = fitted.dataset or "data that was not read from tables"
            raise InputError(f"{model} was trained on {origin}, so pass its name in place of --edges")
        data = source.load(encoder=fitted.encoder)
        data.assumptions = [  # labels play no part here
            said for said in data.assumptions if not said.endswith(("(target=)", "(split_column=)"))
        ]
        return data, _options.assumptions_of(data)
    data = source.load()
    encoder, dataset = about(data).get("encoder"), source.dataset(data)
    if fitted.encoder is not None and encoder != fitted.encoder:
        raise InputError(
            f"{model} was trained on tables, and {source.name} was not encoded as they were; pass --edges"
        )
    if fitted.dataset not in (None, dataset) and (dataset or encoder):
        raise InputError(
            f"{model} was trained on {fitted.dataset}, whose features are not those of {source.name}"
        )
    return data, []


def _in_order(group: Group, part: Any, predictions: Tensor) -> tuple[list[str], Tensor]:
    """All the parts' ids and predictions, in the order of the whole graph."""
    order = group.joined(part.global_ids).argsort()
    ids = [label for own in group.gather(list(map(str, part.node_ids))) for label in own]
    return [ids[row] for row in order.tolist()], group.joined(predictions)[order]
