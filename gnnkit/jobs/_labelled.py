"""The job of predicting for labelled nodes or graphs, of a data set, a file or tables."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gnnkit import datasets, training
from gnnkit.base import InputError, check_choice
from gnnkit.distributed import Group, join
from gnnkit.graph import Batch, Data
from gnnkit.training import SPLITS, Fitted, about, digest_of, is_part, labelled_level, row_ids, weight_field
from gnnkit.transforms import MASKS

from . import _baselines, _report
from ._output import Output
from ._predictions import prediction_table
from ._recipes import FOR_GRAPHS, MODELS, WEIGHTED, Recipe, edge_width, recipe_for, relations_of
from ._request import READING, SETTINGS, TRAINING, Request, Voice, options_of
from ._runs import train_run
from ._sources import Source, kind_of, source, title_of

_SOURCES = ("name", "edges", "nodes", *READING)
_MOLECULES = ("molecules", *options_of(datasets.read_molecules))
_READ = ("tables", "molecules")  # the kinds of source that come with an encoder and assumptions


def _source(request: Request, others: Iterable[str], purpose: str) -> Source:
    if request.molecules:
        request.allow([*_MOLECULES, *(name for name in others if name != "fanout")], "for molecules")
        return Source("molecules", title_of(request.molecules), request.molecules, reading=request.reading)
    request.allow([*_SOURCES, *others], purpose)
    return source(request.name, request.edges, request.nodes, request.reading, "edges= or molecules=")


def train(request: Request) -> _report.Outcome:
    origin, group = _source(request, ("model", *TRAINING), "for nodes or graphs"), join()
    if origin.kind in _READ and "target" not in request.reading:
        other = ", or pass task=link to recommend" * (origin.kind == "tables")
        raise InputError(f"say which column to predict, with target=COLUMN{other}")
    # Sampling, and a model that cannot pool, ask for nodes whatever the tables look like.
    may_pool = origin.kind == "tables" and not request.fanout and request.model in (None, *FOR_GRAPHS)
    data = origin.load(seed=request.seed, **({"graph_column": "auto"} if may_pool else {}))
    device = torch.device(request.device)
    dataset, recipe = origin.dataset(data), _recipe(request, origin, data)
    flags = {"model": recipe.model, **{name: getattr(request, name) for name in ("runs", "seed", *SETTINGS)}}
    group.check_same({"kind of data": origin.kind, **{f"{name}=": value for name, value in flags.items()}})
    if origin.kind in _READ:
        _check_table(data, recipe)
        request.voice.note(*data.assumptions)
    request.voice.note(*_unused(origin, data, recipe))

    results, files, fits = [], [], len(recipe.weight_decays)
    for run, seed in enumerate(range(request.seed, request.seed + request.runs)):
        if origin.kind == "data set" and (splits := data.globals.get("num_splits", 1)) > 1:
            data = datasets.load(origin.name, split=seed % splits)
        own = [file for n in range(fits) if (file := request.checkpoint_of(run * fits + n))]
        results.append(
            train_run(data, recipe, seed, device, request.title_of(run), own, request.resume and bool(own))
        )
        files += own
    report = {"dataset": origin.name, **_report.summary(recipe.model, results)}
    if origin.kind in _READ and isinstance(data, Batch):
        report["baseline"] = _baselines.for_graphs(data, results)
    elif origin.kind in _READ:
        report["baseline"] = _baselines.for_nodes(
            data, recipe, results, device, request.voice.title("baseline")
        )
    return _report.Outcome(
        dataclasses.replace(_report.best_of(results).fitted, dataset=dataset), report, files
    )


def predict(fitted: Fitted, label: str, request: Request) -> Output:
    """`label` names the model in messages."""
    is_saved = request.name is not None and kind_of(Path(request.name))
    if "smiles_column" in (fitted.encoder or ()) and not request.molecules and not is_saved:
        raise InputError(f"{label} was trained on molecules; give a table of SMILES with molecules=")
    origin, group = _source(request, (), f"for {label}, which predicts for nodes or graphs"), join()
    if group.size > 1 and origin.kind != "partition":
        raise InputError(
            f"{origin.name} is not a partition, so predict for it in one process, without torchrun"
        )
    if fitted.task == "link":
        raise InputError(
            f"{label} holds a link model with no node ids, such as gae; score pairs in Python with "
            "training.predict, or train a recommender with task=link"
        )
    if is_part(data := _data(origin, fitted, label, request.voice)):
        group.check_same({"model": digest_of(fitted.model.state_dict().values())})
    predictions = training.predict(fitted, data)
    ids, splits = row_ids(data, fitted), training.splits_of(fitted, data)
    if is_part(data):
        order = group.joined(data.global_ids).argsort()
        ids, splits = (_in_order(group, order, rows) for rows in (map(str, ids), splits))
        predictions = group.joined(predictions)[order]
    is_blank = data.ptr.diff().numpy() == 0 if origin.kind == "molecules" else None
    return prediction_table(fitted, ids, predictions, splits, is_blank=is_blank)


def _recipe(request: Request, origin: Source, data: Any) -> Recipe:
    if request.model:
        check_choice("model", request.model, MODELS)
    family, published = origin.origin(data)
    recipe = dataclasses.replace(recipe_for(family, request.model, data, published), **request.settings())
    if recipe.model == "sgc" and (request.hidden, request.dropout) != (None, None):
        raise InputError("sgc is one linear layer, so it takes neither hidden= nor dropout=")
    _check_recipe(recipe, origin, data)
    return recipe


def _check_recipe(recipe: Recipe, source: Source, data: Any) -> None:
    is_large = source.kind in ("store", "partition")
    if recipe.batch_size and not recipe.fanout and not isinstance(data, Batch):
        fix = "leave it out" if source.kind == "partition" else "add fanout=, such as fanout=[15, 10]"
        raise InputError(f"batch_size= has no use when each step takes the whole graph; {fix}")
    if source.kind == "store" and not recipe.fanout:
        raise InputError(
            "training on a store needs neighbour sampling; add a number for each layer, as in fanout=[15, 10]"
        )
    if recipe.model == "gae" and is_large:
        raise InputError(f"gae needs the graph in memory, not a {source.kind}; give the original data")
    sides = x if isinstance(x := data.nodes.get("x"), tuple) else [x]
    if not all(isinstance(x, torch.Tensor) and x.dim() == 2 for x in sides):
        raise InputError(f"{source.name} has no features; give it a node field x of shape [N, F]")
    for field in ("y", *MASKS) if is_large else ():
        if field not in labelled_level(data):
            raise InputError(
                f"{source.name} has no node field {field}; write it again with labels and their split"
            )


def _check_table(data: Data, recipe: Recipe) -> None:
    if recipe.model == "gae":
        raise InputError(
            "gae predicts links, not a target=; choose another model, or recommend links with task=link"
        )
    sizes = {split: int(labelled_level(data)[f"{split}_mask"].sum()) for split in SPLITS}
    rows = "graphs" if isinstance(data, Batch) else "nodes"
    for split, size in sizes.items():
        if not size:
            raise InputError(
                f"none of the {sum(sizes.values())} labelled {rows} is in the {split} split; "
                "train, val and test each need one, so add labels or change the split (split_column=)"
            )


def _unused(origin: Source, data: Any, recipe: Recipe) -> list[str]:
    """Notes on what the edges hold that the chosen model cannot read."""
    unused = {
        "edge weights": weight_field(data) and recipe.model not in WEIGHTED,
        "relations": relations_of(data) > 1 and recipe.model != "rgcn",
        "edge features": origin.dataset(data) is None and edge_width(data) and not recipe.edge_dim,
    }
    if origin.kind == "molecules" and recipe.model in ("gcn", "sage", "rgcn"):
        return [f"{recipe.model} does not use the bond types; gin does (model=)."]
    names = [name for name, is_unused in unused.items() if is_unused and recipe.model != "mlp"]
    return [f"{recipe.model} does not use {name}; rgcn does (model=)." for name in names]


def _data(source: Source, fitted: Fitted, model: str, voice: Voice) -> Any:
    """Data whose features are the model's."""
    if source.kind == "molecules" and "smiles_column" not in (fitted.encoder or ()):
        origin = fitted.dataset or ("tables of edges" if fitted.encoder else "other data")
        raise InputError(f"{model} was trained on {origin}, whose features are not those of molecules=")
    if source.kind in _READ:
        if fitted.encoder is None:
            origin = fitted.dataset or "data that was not read from tables"
            raise InputError(f"{model} was trained on {origin}, so pass its name in place of edges=")
        if source.kind == "tables":
            reads_edges = any(getattr(part, "edge_dim", None) for part in fitted.model.modules())
            options = {**source.reading, "encoder": fitted.encoder}
            data = datasets.read_graph_again(source.tables, source.nodes or None, reads_edges, **options)
        else:
            data = source.load(encoder=fitted.encoder)
        voice.note_for_predicting(data.assumptions)
        return data
    data = source.load()
    encoder, dataset = about(data).get("encoder"), source.dataset(data)
    if fitted.encoder is not None and encoder != fitted.encoder:
        raise InputError(
            f"{model} was trained on tables, and {source.name} was not encoded as they were; pass edges="
        )
    if fitted.dataset not in (None, dataset) and (dataset or encoder):
        raise InputError(
            f"{model} was trained on {fitted.dataset}, whose features are not those of {source.name}"
        )
    return data


def _in_order(group: Group, order: Tensor, own: Iterable[str]) -> list[str]:
    """A value for each node of every part, in the order of the whole graph."""
    values = [value for part in group.gather(list(own)) for value in part]
    return [values[row] for row in order.tolist()]
