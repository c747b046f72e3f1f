"""`gnnkit predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gnnkit.base import InputError
from gnnkit.jobs import Request, run_prediction

from . import _options, _output
from ._options import DATA, OUTPUT, AsJson, Device, EdgeFile, NodeFile, option

_FIXED = ("target", "task", "unlabelled", "features", "ignore", "categorical", "split_column")


@_options.reads_tables(*_FIXED, "bipartite", "node_side", **_options.ANY_TABLES)
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file that gnnkit train --out saved.")],
    name: _options.Name = None,
    edges: EdgeFile = None,
    nodes: NodeFile = None,
    molecules: _options.MoleculeFile = None,
    tables: _options.Tables = None,
    labels: _options.LabelFile = None,
    top: Annotated[
        int | None,
        option(
            OUTPUT, "N", "For a recommender: how many new links to list for each source. Default: 20.", min=1
        ),
    ] = None,
    pairs: Annotated[
        list[Path] | None,
        option(
            DATA,
            "FILE",
            "For a recommender: a table of sources and destinations to score, in place of --top.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        option(
            OUTPUT,
            "FILE",
            "Write here: Parquet for a .parquet name, else CSV. By default CSV goes to stdout.",
        ),
    ] = None,
    device: Device = "cpu",
    as_json: AsJson = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Write a saved model's predictions or recommendations.

    Give the data as for gnnkit train. Tables are encoded as they were in training, so they may hold new
    rows and need no target. The model fixes the target, the task and the features.

    The output has a row for each node, graph, molecule or label: its id, the prediction, each class's
    probability, and the split that it was in during training. --json needs --out.
    """
    options = {key: value for key, value in locals().items() if key not in ("model", "as_json")}
    with _output.together() as group:
        if as_json and out is None:
            raise InputError("--json uses stdout, so the predictions need --out FILE")
        table = run_prediction(model, Request(**options, voice=(voice := _output.voice())))
    if group.rank:
        return
    if out is None:
        for text in table.texts():
            print(text.replace("\r\n", "\n"), end="")
    else:
        table.write(out)
    if table.escaped:
        voice.note(
            f"in {table.escaped:,} of the rows, an id or a class that a spreadsheet would run as a formula "
            "was escaped with an apostrophe; a .parquet file holds them exactly (out=)",
        )
    if as_json:
        report = {"out": str(out), "rows": table.rows, **table.facts, "columns": table.header}
        _output.print_json({**report, "escaped": table.escaped, "assumptions": voice.notes})
    elif out is not None:
        count = table.facts.get("splits", {}).get("train")
        trained = f"; {count:,} are of rows that were trained on" if count else ""
        print(f"wrote {table.rows:,} predictions to {out}{trained}")
