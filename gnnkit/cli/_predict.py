"""``gnnkit predict``."""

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
from gnnkit.training._data import about
from gnnkit.training._digests import digest_of
from gnnkit.training._parts import is_part

from . import _options, _output, _sources
from ._csv import PredictionTable
from ._options import AsJson, Device, EdgeFile, NodeFile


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
    with _output.together() as group:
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
    table = PredictionTable(fitted, ids, predictions)
    if out is None:
        for text in table.texts():
            print(text.replace("\r\n", "\n"), end="")
        return
    replace(out, table)  # type: ignore[arg-type]
    if as_json:
        report = {"out": str(out), "rows": len(ids), "task": fitted.task, "columns": table.header}
        _output.print_json({**report, "assumptions": notes})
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
        return data, _output.assumptions_of(data)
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
