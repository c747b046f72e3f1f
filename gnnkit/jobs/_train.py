"""`train`: choose the job, run it and save its model."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from gnnkit import storage
from gnnkit._saving import save
from gnnkit.base import FilePath, InputError, check_count, check_probability
from gnnkit.datasets import EdgeTarget
from gnnkit.distributed import join
from gnnkit.layers import positive
from gnnkit.loaders import fanout_counts
from gnnkit.training import Fitted

from . import _labelled, _links, _related, _report
from ._checks import check_output, present
from ._request import Request, Voice


@dataclasses.dataclass(repr=False)
class Trained:
    """What `train` returns. It prints as the command's summary.

    Attributes:
        fitted: The run that validated best, for `predict` and `save`.
        report: The scores, baselines and assumptions, as `gnnkit train --json` prints them.
    """

    fitted: Fitted
    report: dict[str, Any]
    _lines: list[str]

    def __repr__(self) -> str:
        return "\n".join(self._lines)


def train(
    name: FilePath | None = None,
    *,
    edges: Any = None,
    nodes: Any = None,
    molecules: Any = None,
    tables: Any = None,
    labels: Any = None,
    schema: Any = None,
    model: str | None = None,
    runs: int = 1,
    seed: int = 0,
    epochs: int | None = None,
    patience: int | None = None,
    hidden: int | None = None,
    layers: int | None = None,
    dropout: float | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    fanout: Sequence[int] | None = None,
    metric: str | None = None,
    out: FilePath | None = None,
    checkpoint: FilePath | None = None,
    resume: bool = False,
    device: str | torch.device = "cpu",
    verbose: bool = True,
    **reading: Any,
) -> Trained:
    """Read data, train a suitable model, choose its epoch on validation, and score it beside a baseline.

    This is ``gnnkit train``, and each flag is a keyword. A table is a path or a DataFrame, or a list of them.
    To train a model of your own, use `training.fit`.

    Args:
        name: A data set's name or files, a saved graph, a store or a partition.
        edges: A table of edges. With ``task="link"``, the model learns to recommend more of them.
        nodes: A table with a row for each node.
        molecules: A table with a column of SMILES.
        tables: Related tables: a folder, an SQLite file, or a dict of tables by name.
        labels: What to learn of them: a table with an id, a date, the target and perhaps a split.
        schema: Their keys and times, as a file or a dict, in place of those that are found.
        model: A model's name, in place of the usual one for the data. The same goes for `epochs`, `patience`,
            `hidden`, `layers`, `dropout`, `lr`, `batch_size`, `fanout` and `metric`.
        runs: How many times to train, with seeds from `seed` upward.
        out: Where to save the run that validated best.
        checkpoint: Where to keep the state of training, by default beside `out`.
        resume: Continue from there.
        device: Where to train.
        verbose: Show the assumptions and a progress bar on stderr.
        **reading: ``target``, ``task`` and the other options of `datasets.read_graph`.
    """
    options = {key: value for key, value in locals().items() if key != "verbose"}
    return run_training(Request(**options, voice=Voice(verbose)))


def run_training(request: Request) -> Trained:
    with (group := join()).guard():
        _check_settings(request)
        group.from_first(lambda: _check_files(request))
        request.device, start = group.place(present(request.device)), time.perf_counter()
        outcome = _run(request)
        if request.out is not None and not group.rank:
            save(outcome.fitted, request.out)
            for file in outcome.checkpoints if request.checkpoint is None else ():
                file.unlink(missing_ok=True)
    report = {**outcome.report, "assumptions": request.voice.notes, "out": request.out and str(request.out)}
    report["seconds"] = round(time.perf_counter() - start, 3)
    saved = [f"saved the model to {request.out}"] * (request.out is not None)
    return Trained(outcome.fitted, report, [*_report.lines(report), *saved])


def _run(request: Request) -> _report.Outcome:
    if request.reading.get("task") == "link" or request.model == _links.MODEL:
        return _links.train(request)
    if request.tables is not None or request.labels:
        return _related.train(request)
    try:
        return _labelled.train(request)
    except EdgeTarget:
        return _related.train(request)


def _check_settings(request: Request) -> None:
    check_count("seed", request.seed)
    for name in ("runs", "epochs", "patience", "hidden", "layers", "batch_size"):
        if (value := getattr(request, name)) is not None:
            positive(name, value)
    if request.dropout is not None:
        check_probability("dropout", request.dropout)
    if request.fanout is not None:
        request.fanout = tuple(fanout_counts(request.fanout))
        if request.layers not in (None, len(request.fanout)):
            raise InputError(
                f"layers= is {request.layers}, but fanout= is {','.join(map(str, request.fanout))}; it "
                "takes a number for each layer, so leave out layers="
            )
        request.layers = len(request.fanout)


def _holds(kind: str) -> Callable[[Path], bool]:
    return lambda path: storage.kind_of(path) == kind


def _check_files(request: Request) -> None:
    first = request.checkpoint_of()
    check_output("out", request.out, "a trained model", _holds("fitted"), *request.files, request.checkpoint)
    check_output("checkpoint", first, "a checkpoint", _holds("checkpoint"), *request.files)
    if request.resume and first is None:
        raise InputError("resume= needs the out= or checkpoint= of the run to continue")
    if request.resume and first is not None and not first.exists():
        request.voice.show(f"note: there is no {first}, so training starts from the beginning")
