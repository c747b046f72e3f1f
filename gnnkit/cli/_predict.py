"""``gnnkit predict``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gnnkit.base import InputError
from gnnkit.jobs import Request, run_prediction

from . import _options, _output
from ._options import AsJson, Device, EdgeFile, NodeFile

_FIXED = ("target", "task", "unlabelled", "features", "ignore", "categorical", "split_column")


@_options.reads_tables(*_FIXED, "bipartite", "node_side")
def predict(
    model: Annotated[Path, typer.Argument(help="A file from gnnkit train --out.")],
    name: _options.Name = None,
    edges: EdgeFile = None,
    nodes: NodeFile = None,
    molecules: _options.MoleculeFile = None,
    tables: _options.Tables = None,
    labels: _options.LabelFile = None,
    top: Annotated[int | None, typer.Option(min=1, help="List so many new links for each source.")] = None,
    pairs: Annotated[list[Path] | None, typer.Option(help="A table of links to score.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The CSV or .parquet file to write; by default stdout.")
    ] = None,
    device: Device = "cpu",
    as_json: AsJson = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Write a prediction for every node, graph or row of labels, or recommend links."""
    options = {key: value for key, value in locals().items() if key not in ("model", "as_json")}
    with _output.together() as group:
        if as_json and out is None:
            raise InputError("--json takes stdout, so the predictions need --out FILE")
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
            "got an apostrophe; a .parquet file holds them exactly (out=)",
        )
    if as_json:
        report = {"out": str(out), "rows": table.rows, **table.facts, "columns": table.header}
        _output.print_json({**report, "escaped": table.escaped, "assumptions": voice.notes})
    elif out is not None:
        count = table.facts.get("splits", {}).get("train")
        trained = f"; {count:,} are of rows that were trained on" if count else ""
        print(f"wrote {table.rows:,} predictions to {out}{trained}")
