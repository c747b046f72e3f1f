"""``gnnkit train``."""

import enum
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from gnnkit.jobs import Request, run_training
from gnnkit.training import MODELS

from . import _options, _output
from ._options import AsJson, Device, EdgeFile, NodeFile

Model = enum.Enum("Model", {name: name for name in (*MODELS, "lightgcn")})  # type: ignore[misc]


def _setting(text: str, least: float = 1, most: float = 2**31) -> Any:
    return typer.Option(min=least, max=most, help=f"{text}, in place of the model's usual one.")


@_options.reads_tables()
def train(
    name: _options.Name = None,
    edges: EdgeFile = None,
    nodes: NodeFile = None,
    molecules: _options.MoleculeFile = None,
    tables: _options.Tables = None,
    labels: _options.LabelFile = None,
    schema: Annotated[Path | None, typer.Option(help="For --tables: a file of their keys and times.")] = None,
    model: Annotated[Model | None, typer.Option(case_sensitive=False, help="The model.")] = None,
    runs: Annotated[int, typer.Option(min=1, help="How many times to train, with successive seeds.")] = 1,
    seed: Annotated[int, typer.Option(min=0, max=2**62, help="The seed of the first run.")] = 0,
    epochs: Annotated[int | None, _setting("The most epochs")] = None,
    patience: Annotated[int | None, _setting("The most epochs without a better validation score")] = None,
    hidden: Annotated[int | None, _setting("The hidden width")] = None,
    layers: Annotated[int | None, _setting("The number of layers", 1, 1000)] = None,
    dropout: Annotated[float | None, _setting("The dropout probability", 0, 1)] = None,
    lr: Annotated[float | None, _setting("The learning rate", 0)] = None,
    batch_size: Annotated[int | None, _setting("The graphs or sampled nodes in a mini-batch")] = None,
    fanout: Annotated[
        str | None,
        typer.Option(help="Sample so many neighbours for each layer, such as 15,10; -1 takes all."),
    ] = None,
    metric: Annotated[str | None, typer.Option(help="The score that chooses the epoch.")] = None,
    out: Annotated[Path | None, typer.Option(help="Save the model that validated best here.")] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="Keep the run's state here; by default beside --out.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue from the checkpoint, if there is one.")
    ] = False,
    device: Device = "cpu",
    as_json: AsJson = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Train on a data set or on your tables, choose the epoch on validation, and report the test score."""
    options = {**locals(), "model": model and model.value, "fanout": _hops(fanout)}
    del options["as_json"]
    with _output.together():
        trained = run_training(Request(**options, voice=_output.voice()))
        _output.print_json(trained.report) if as_json else print(trained)


def _hops(fanout: str | None) -> tuple[int, ...] | None:
    if fanout is None:
        return None
    if not all(re.fullmatch(r"\s*(-1|[0-9]{1,18})\s*", count) for count in fanout.split(",")):
        raise typer.BadParameter(
            f"{fanout!r} is not a number for each layer, such as 15,10; -1 takes all", param_hint="'--fanout'"
        )
    return tuple(map(int, fanout.split(",")))
