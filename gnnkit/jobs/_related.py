"""The job of predicting from related tables, or for the rows of an edge table, with only the past in view."""

import copy
import dataclasses
import json
from typing import Any

import torch

from gnnkit import datasets, training
from gnnkit.base import InputError, has_float64
from gnnkit.datasets import DIALECT, EDGE_OPTIONS
from gnnkit.graph import EdgeType, HeteroData, reverse_of
from gnnkit.models import TableGNN
from gnnkit.training import Fitted, progress_bar, scorer, seeded

from . import _baselines, _report
from ._output import Output
from ._predictions import prediction_table
from ._request import TRAINING, Request
from ._runs import Run
from ._sources import title_of

_TABLE_OPTIONS = ("target", "task", "id_column", "time_column", "split_column", "unlabelled", "unknown_ids")
_FIRST, _SECOND = 32, 4  # the latest rows that refer to a row, and the latest that refer to each of those
_USUAL_PATHS = (
    "u",
    "d",
    "uu",
    "ud",
    "du",
    "dd",
    "udu",
    "udd",
    "ddu",
)  # u: up to a parent, d: down to its rows
_MOST_SEEDS = 1_000_000  # that all the epochs take together, unless that is under three epochs


def train(request: Request) -> _report.Outcome:
    data = _read(request, TRAINING, seed=request.seed)
    request.voice.note(*data.assumptions)
    for table, column, _ in sorted(set(_unseen_relations(data)) - set(map(reverse_of, data.edge_types))):
        request.voice.note(
            f"the key {column!r} of {table!r} is not followed, as no training label sees a row with it"
        )
    if request.tables is not None:
        entries = ",\n".join(
            f"  {json.dumps(dict([entry]), ensure_ascii=False)[1:-1]}" for entry in data.schema.items()
        )
        request.voice.show(
            request.voice.spell("the schema (to change it, save it as a file, edit it and pass schema=FILE):")
            + f"\n{{\n{entries}\n}}"
        )
    results = [_run(data, request, run) for run in range(request.runs)]
    name = title_of(request.edges or [request.tables])
    report = {"dataset": name, **_report.summary("table_gnn", results), "schema": data.schema}
    report["baseline"] = _baselines.for_related(data, results[0])
    files = filter(None, map(request.checkpoint_of, range(request.runs)))
    return _report.Outcome(_report.best_of(results).fitted, report, list(files))


def _read(request: Request, allowed: tuple[str, ...], **more: Any) -> HeteroData:
    is_training = "encoder" not in more
    if request.tables is None if is_training else more["encoder"]["job"] == "edges":
        request.allow(
            ["edges", "nodes", *EDGE_OPTIONS, *allowed], "when the target is a column of the edge table"
        )
        if not request.edges:
            raise InputError("the model predicts for the rows of an edge table; pass edges=")
        return datasets.read_labelled_edges(request.edges, request.nodes or None, **request.reading, **more)
    for name in ("ignore", "categorical") if is_training else ():
        if name in request.reading:
            raise InputError(
                f'{name}= does not say of which table; list the column under "{name}" in schema=, as in '
                f'{{"TABLE": {{"{name}": ["COLUMN"]}}}}'
            )
    request.allow(
        ["tables", "labels", *["schema"] * is_training, *_TABLE_OPTIONS, *DIALECT, *allowed],
        "for related tables",
    )
    if request.tables is None or not request.labels:
        raise InputError(
            "related tables take both tables= and labels=, a table of the ids and dates to predict for"
        )
    return datasets.read_tables(
        request.tables, request.labels, schema=request.schema, **request.reading, **more
    )


def _unseen_relations(data: HeteroData) -> list[EdgeType]:
    """The relations that no training label can see. Their weights would stay random, so they are not used."""
    end, found = data.seed_times[data.train_mask].max(), []
    for key, graph in data.graphs.items():
        is_seen = torch.ones(graph.num_edges, dtype=torch.bool)
        for side, (kind, ends) in enumerate(zip(key[::2], graph.edge_index, strict=True)):
            if (times := data.nodes[kind].get("time")) is not None:
                is_seen &= times[ends] <= end if side else times[ends] < end
        found += [] if is_seen.any() else [key]
    return found


def fanout_for(
    data: HeteroData, counts: tuple[int, ...] | None, hops: int | None
) -> dict[EdgeType, list[int]]:
    """How many rows each relation takes at each hop.

    A row's parents are few, and always taken. Of the rows that refer to it, the first step down takes many
    and one straight after it a few. Going down again after going up, as to the other results of a driver's
    races, would multiply the sample, and is done only if `counts` or a number of `hops` is asked for.
    """
    found: dict[EdgeType, list[int]] = {key: [] for key in data.edge_types}
    upward, unseen = set(map(reverse_of, data.edge_types)), _unseen_relations(data)
    # Each type that a hop starts from, and the steps up and down that led there.
    paths = {(data.seed_type, "")}
    for hop in range(len(counts) if counts else hops or 3):
        steps = [
            (key, path + ("u" if key in upward else "d"))
            for kind, path in paths
            for key in found
            if key[2] == kind and key not in unseen
        ]
        if not (counts or hops):
            steps = [(key, path) for key, path in steps if path in _USUAL_PATHS]
            if hop and not steps:
                break
        for key, own in found.items():
            downs = [path.count("d") for other, path in steps if other == key]
            if not downs or key in upward:
                own.append(1 if downs else 0)
            else:
                own.append(counts[hop] if counts else _FIRST if min(downs) == 1 else _SECOND)
        paths = {(key[0], path) for key, path in steps}
    return found


def _run(data: HeteroData, request: Request, run: int) -> Run:
    seed, device, classes = request.seed + run, torch.device(request.device), data.globals.get("classes")
    fanout, rows = fanout_for(data, request.fanout, request.layers), int(data.train_mask.sum())
    hops = max(map(len, fanout.values()), default=1)
    metric = request.metric or ("mae" if classes is None else "auc" if len(classes) == 2 else None)
    epochs = request.epochs or max(3, min(12, _MOST_SEEDS // rows))
    with seeded(seed, device):
        dropout = 0.2 if request.dropout is None else request.dropout
        model = TableGNN.like(data, request.hidden or 32, hops, len(classes or [0]), dropout).to(device)
    title = request.title_of(run)
    with progress_bar(title is not None, epochs, title or "") as report:
        fitted = training.fit(
            model, data, epochs=epochs, patience=request.patience or 4, metric=metric,
            lr=0.003 if request.lr is None else request.lr, fanout=fanout or [0] * hops, recent=True,
            batch_size=request.batch_size or max(32, min(512, rows // 40)), standardize_targets=True,
            average_weights=True, seed=seed, progress=report, checkpoint=request.checkpoint_of(run),
            resume=request.resume,
        )  # fmt: skip
    score = scorer(fitted, data)
    reported = fitted.metric if fitted.metric != "loss" else "mae" if classes is None else "accuracy"
    return Run(seed, fitted, reported, 0.0, score("val")[0], *score("test"))


def predict(fitted: Fitted, label: str, request: Request) -> Output:
    data = _read(request, (), encoder=fitted.encoder)
    request.voice.note_for_predicting(data.assumptions)
    # How a matrix product rounds depends on how many rows it has, and so on what the other seeds see. In
    # float64 that is lost in the rounding to float32.
    is_widened = has_float64(torch.device(request.device))
    model = copy.deepcopy(fitted.model).double() if is_widened else fitted.model
    predictions = training.predict(dataclasses.replace(fitted, model=model), data).to(_dtype(fitted))
    splits = training.splits_of(fitted, data)
    return prediction_table(fitted, data.seed_names, predictions, splits, data.globals.get("seed_dates"))


def _dtype(fitted: Fitted) -> torch.dtype:
    """Values far from 0, such as times, differ in digits that float32 does not have."""
    is_far = fitted.target_scale and abs(fitted.target_scale[0][0]) > 1e3 * fitted.target_scale[1][0]
    return torch.float64 if is_far else torch.float32
