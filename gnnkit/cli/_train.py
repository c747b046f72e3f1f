"""`gnnkit train`."""

import enum
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from gnnkit.jobs import MODELS, Request, run_training

from . import _options, _output
from ._options import DATA, OUTPUT, TRAINING, AsJson, Device, EdgeFile, NodeFile, option

Model = enum.Enum("Model", {name: name for name in (*MODELS, "lightgcn")})  # type: ignore[misc]


_MODELS = (
    "gcn, sage, gin, gat, gatv2, transformer or rgcn; for nodes, also sgc, gcnii or mlp. gae predicts the "
    "links of a data set or a saved graph, and lightgcn is the model of --task link."
)
_FANOUT = (
    "Train on mini-batches that sample this many neighbours in each layer, such as 15,10; -1 takes all. It "
    "sets --layers, and a store needs it. The reported scores use every neighbour, except on related tables "
    "and labelled edges, where it is the number of latest rows in each hop."
)
_METRIC = (
    "The validation score that chooses the epoch: accuracy, balanced_accuracy, macro_f1, auc, ap, rmse, mae, "
    "r2 or loss. For --task link: recall, ndcg or auc, with a cutoff as in recall@10."
)
_BATCH = (
    "The size of a mini-batch: graphs (by default 32), nodes or links with --fanout (1024), the links of "
    "--task link, or the labels of related tables."
)
_CHECKPOINT = (
    "Where to keep the state of training. Each fit after the first adds .1, .2 and so on. A run is one fit, "
    "or five for sgc on Planetoid and karate, which tries five weight decays. --task link's last step adds "
    ".all. By default it is the name of --out plus .checkpoint, and is removed once the model is saved."
)


def _count(text: str, most: int = 2**31) -> Any:
    return option(TRAINING, "N", text, min=1, max=most)


@_options.reads_tables(
    task="classification, regression, or link to recommend. By default it is inferred from the target.",
    graph_column="The node column that says which graph a node is in, to predict for whole graphs, or none. "
    "By default it is inferred, except with --fanout or a model that cannot pool.",
    **_options.ANY_TABLES,
)
def train(
    name: _options.Name = None,
    edges: EdgeFile = None,
    nodes: NodeFile = None,
    molecules: _options.MoleculeFile = None,
    tables: _options.Tables = None,
    labels: _options.LabelFile = None,
    schema: Annotated[
        Path | None,
        option(DATA, "FILE", "For --tables: a JSON file that corrects the inferred keys and times."),
    ] = None,
    model: Annotated[
        Model | None, option(TRAINING, "MODEL", _MODELS, "--model", case_sensitive=False)
    ] = None,
    runs: Annotated[int, _count("How many times to train. The scores are means over the runs.")] = 1,
    seed: Annotated[
        int, option(TRAINING, "N", "The seed of the first run. Each further run adds 1.", min=0, max=2**62)
    ] = 0,
    epochs: Annotated[int | None, _count("The maximum number of epochs.")] = None,
    patience: Annotated[int | None, _count("Stop after N epochs without a better validation score.")] = None,
    hidden: Annotated[int | None, _count("The hidden width.")] = None,
    layers: Annotated[int | None, _count("The number of layers, or of hops for sgc.", 1000)] = None,
    dropout: Annotated[float | None, option(TRAINING, "P", "The dropout probability.", min=0, max=1)] = None,
    lr: Annotated[float | None, option(TRAINING, "RATE", "Adam's learning rate.", min=0, max=2**31)] = None,
    batch_size: Annotated[int | None, _count(_BATCH)] = None,
    fanout: Annotated[str | None, option(TRAINING, "N,N", _FANOUT)] = None,
    metric: Annotated[str | None, option(TRAINING, "NAME", _METRIC)] = None,
    out: Annotated[
        Path | None, option(OUTPUT, "FILE", "Save the model of the run with the best validation score.")
    ] = None,
    checkpoint: Annotated[Path | None, option(OUTPUT, "FILE", _CHECKPOINT)] = None,
    resume: Annotated[
        bool, option(OUTPUT, None, "Continue an interrupted command from its checkpoint.", "--resume")
    ] = False,
    device: Device = "cpu",
    as_json: AsJson = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Train a model, and score it beside a baseline.

    The data is a NAME, --edges with or without --nodes, --molecules, or --tables with --labels. The
    validation set chooses the best epoch, which is then scored on the test set.

    The model and its settings have defaults that depend on the data. They are listed, with the fields of
    --json, in the documentation of the Python function gnnkit.train.
    """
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
