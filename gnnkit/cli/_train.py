"""``gnnkit train``."""

import dataclasses
import enum
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

import gnnkit
from gnnkit import datasets, storage
from gnnkit.base import InputError
from gnnkit.graph import Batch, Data
from gnnkit.training import (
    MODELS,
    SPLITS,
    WEIGHTED,
    Recipe,
    checkpoints,
    labelled_level,
    recipe_for,
    relations_of,
    train_run,
    weight_field,
)

from . import _options, _output, _report, _sources
from ._options import AsJson, Device, EdgeFile, NodeFile

Model = enum.Enum("Model", {name: name for name in MODELS})  # type: ignore[misc]


def _setting(text: str, least: float = 1, most: float = 2**31) -> Any:
    return typer.Option(min=least, max=most, help=f"{text}, in place of the model's usual one.")


@_options.reads_tables()
def train(
    name: _sources.Name = None,
    edges: EdgeFile = None,
    nodes: NodeFile = None,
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
    with _output.together() as group:
        source, hops = _sources.source(name, edges, nodes, reading), _hops(fanout, layers)
        first = checkpoint or (out and out.parent / f"{out.name}.checkpoint")
        group.from_first(lambda: _check_files(source, out, checkpoint, first, resume))
        if source.kind == "tables" and "target" not in reading:
            raise InputError("say which column to predict, with --target COLUMN")
        target, start = group.place(_options.present(device)), time.perf_counter()
        data = source.load(seed=seed)
        settings: dict[str, Any] = {"epochs": epochs, "patience": patience, "hidden": hidden, "lr": lr}
        settings |= {"layers": len(hops) if hops else layers, "dropout": dropout, "metric": metric}
        settings |= {"batch_size": batch_size, "fanout": hops}
        dataset = source.dataset(data)
        chosen = model.value if model else group.from_first(lambda: _resumed_model(first) if resume else None)
        family, published = source.origin(data)
        recipe = recipe_for(family, chosen, data, published)
        recipe = dataclasses.replace(
            recipe, **{key: value for key, value in settings.items() if value is not None}
        )
        if recipe.model == "sgc" and (hidden, dropout) != (None, None):
            raise InputError("sgc is one linear map, so it takes neither --hidden nor --dropout")
        _check_recipe(recipe, source, data)
        flags = {"model": recipe.model, **settings, "runs": runs, "seed": seed}
        group.check_same({"kind of data": source.kind, **{_options.as_flag(k): v for k, v in flags.items()}})
        if source.kind == "tables":
            _check_table(data, recipe)
        notes = _output.assumptions_of(data if source.kind == "tables" else None, *_unused(data, recipe))

        results, files = [], []
        for run in range(runs):
            if source.kind == "data set" and (splits := data.globals.get("num_splits", 1)) > 1:
                data = datasets.load(source.name, split=(seed + run) % splits)
            own = None if first is None else checkpoints(first, recipe, run)
            title = f"run {run + 1}/{runs}"
            results.append(train_run(data, recipe, seed + run, target, title, own, resume and bool(own)))
            files += own or []
        report = {"dataset": source.name, **_report.summary(recipe, results), "assumptions": notes}
        if source.kind == "tables":
            report["baseline"] = _report.baseline(data, recipe, results, target)
        if out is not None and not group.rank:
            gnnkit.save(dataclasses.replace(_report.best_of(results).fitted, dataset=dataset), out)
            for file in files if checkpoint is None else ():
                file.unlink(missing_ok=True)
        report |= {"out": out and str(out), "seconds": round(time.perf_counter() - start, 3)}
        _output.print_json(report) if as_json else _report.show(report)


def _hops(fanout: str | None, layers: int | None) -> tuple[int, ...] | None:
    if fanout is None:
        return None
    if not all(re.fullmatch(r"\s*(-1|[0-9]{1,18})\s*", count) for count in fanout.split(",")):
        raise typer.BadParameter(
            f"{fanout!r} is not a number for each layer, such as 15,10; -1 takes all", param_hint="'--fanout'"
        )
    hops = tuple(map(int, fanout.split(",")))
    if layers not in (None, len(hops)):
        raise InputError(f"--layers is {layers}, but --fanout is {fanout}; it takes a number for each layer")
    return hops


def _holds(kind: str) -> Callable[[Path], bool]:
    return lambda path: storage.kind_of(path) == kind


def _resumed_model(checkpoint: Path | None) -> str | None:
    """A run that began with sage goes on with it, whatever the default for its data is now."""
    if checkpoint is None or not checkpoint.exists():
        return None
    return "sage" if storage.read(checkpoint)[1]["identity"]["model"][1][0] == "GraphSAGE" else None


def _check_files(
    source: _sources.Source, out: Path | None, checkpoint: Path | None, first: Path | None, resume: bool
) -> None:
    _options.check_output("--out", out, "a trained model", _holds("fitted"), *source.files, checkpoint)
    _options.check_output("--checkpoint", first, "a checkpoint", _holds("checkpoint"), *source.files)
    if resume and first is None:
        raise InputError("--resume needs the --out or --checkpoint of the run to continue")
    if resume and first is not None and not first.exists():
        print(f"note: there is no {first}, so training starts from the beginning", file=sys.stderr)


def _check_recipe(recipe: Recipe, source: _sources.Source, data: Any) -> None:
    is_large = source.kind in ("store", "partition")
    if recipe.batch_size and not recipe.fanout and not isinstance(data, Batch):
        mend = "leave it out" if source.kind == "partition" else "add --fanout, such as --fanout 15,10"
        raise InputError(f"--batch-size has no use when each step takes the whole graph; {mend}")
    if source.kind == "store" and not recipe.fanout:
        raise InputError("a store is trained on samples; add a number for each layer, as in --fanout 15,10")
    if recipe.model == "gae" and is_large:
        raise InputError(f"gae holds out links, which takes the graph in memory, and not a {source.kind}")
    sides = x if isinstance(x := data.nodes.get("x"), tuple) else [x]
    if not all(isinstance(x, torch.Tensor) and x.dim() == 2 for x in sides):
        raise InputError(f"{source.name} has no features; they are the node field x, of shape [N, F]")
    for field in ("y", *(f"{split}_mask" for split in SPLITS)) if is_large else ():
        if field not in labelled_level(data):
            raise InputError(
                f"{source.name} has no node field {field}; write it again with labels and their split"
            )


def _check_table(data: Data, recipe: Recipe) -> None:
    if recipe.model == "gae":
        raise InputError(
            "gae predicts links, not a --target. In Python, fit takes transforms.split_links(data)"
        )
    sizes = {split: int(labelled_level(data)[f"{split}_mask"].sum()) for split in SPLITS}
    for split, size in sizes.items():
        if not size:
            raise InputError(
                f"none of the {sum(sizes.values())} labelled nodes is in the {split} split; "
                "it takes one in each"
            )


def _unused(data: Any, recipe: Recipe) -> list[str]:
    """What the edges hold and a model that was asked for cannot read."""
    unused = {
        "edge weights": weight_field(data) and recipe.model not in WEIGHTED,
        "relations": relations_of(data) > 1 and recipe.model != "rgcn",
    }
    names = [name for name, is_unused in unused.items() if is_unused and recipe.model != "mlp"]
    return [f"{recipe.model} does not use {name}; rgcn does (--model)." for name in names]
