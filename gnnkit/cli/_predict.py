"""``gnnkit predict``."""

import collections
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from torch import Tensor

import gnnkit
from gnnkit import training
from gnnkit.base import InputError
from gnnkit.distributed import Group
from gnnkit.training import about, digest_of, is_part, row_ids

from . import _options, _output, _sources
from ._options import AsJson, Device, EdgeFile, NodeFile
from ._predictions import PredictionTable, holds_predictions

_FIXED = ("target", "task", "unlabelled", "features", "ignore", "categorical", "split_column")


@_options.reads_tables(*_FIXED, "bipartite", "node_side")
def predict(
    model: Annotated[Path, typer.Argument(help="A file from gnnkit train --out.")],
    name: _sources.Name = None,
    edges: EdgeFile = None,
    nodes: NodeFile = None,
    out: Annotated[
        Path | None, typer.Option(help="The CSV or .parquet file to write; by default stdout.")
    ] = None,
    device: Device = "cpu",
    as_json: AsJson = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Write the id, prediction and class probabilities of every node, and the split that it was in."""
    with _output.together() as group:
        source = _sources.source(name, edges, nodes, reading)
        kind = "a table of predictions", holds_predictions
        group.from_first(lambda: _options.check_output("--out", out, *kind, model, *source.files))
        if as_json and out is None:
            raise InputError("--json takes stdout, so the predictions need --out FILE")
        if group.size > 1 and source.kind != "partition":
            raise InputError(f"only a partition is predicted by several processes; run one for {source.name}")
        fitted = _fitted(model, group.place(_options.present(device)))
        data, notes = _data(source, fitted, model)
        if is_part(data):
            group.check_same({"model": digest_of(fitted.model.state_dict().values())})
        predictions = training.predict(fitted, data)
        ids, splits = row_ids(data, fitted), training.splits_of(fitted, data)
        if is_part(data):
            order = group.joined(data.global_ids).argsort()
            ids, splits = (_in_order(group, order, rows) for rows in (map(str, ids), splits))
            predictions = group.joined(predictions)[order]
    if group.rank:
        return
    table = PredictionTable(fitted, ids, predictions, splits)
    if out is None:
        for text in table.texts():
            print(text.replace("\r\n", "\n"), end="")
    else:
        table.write(out)
    if table.escaped:
        notes += _output.assumptions_of(
            None,
            f"in {table.escaped:,} of the rows, an id or a class that a spreadsheet would run as a formula "
            "got an apostrophe; a .parquet file holds them exactly (--out)",
        )
    counts = dict(collections.Counter(splits))
    if as_json:
        report = {"out": str(out), "rows": len(ids), "task": fitted.task, "columns": table.header}
        _output.print_json({**report, "splits": counts, "escaped": table.escaped, "assumptions": notes})
    elif out is not None:
        trained = f"; {counts['train']:,} are of rows that were trained on" if "train" in counts else ""
        print(f"wrote {len(ids):,} predictions to {out}{trained}")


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


def _in_order(group: Group, order: Tensor, own: Iterable[str]) -> list[str]:
    """Something of each node of every part, in the order of the whole graph."""
    values = [value for part in group.gather(list(own)) for value in part]
    return [values[row] for row in order.tolist()]
