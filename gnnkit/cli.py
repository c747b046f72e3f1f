"""The ``gnnkit`` command."""

import dataclasses
import enum
import json
import statistics
import sys
import time
from typing import Annotated, Any

import torch
import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

import gnnkit
from gnnkit import _doctor, datasets
from gnnkit._errors import InputError
from gnnkit.training import nodes
from gnnkit.training.recipes import RECIPES, Recipe

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
Model = enum.Enum("Model", {name: name for name in RECIPES})  # type: ignore[misc]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on stdout.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gnnkit {gnnkit.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Graph neural networks on PyTorch."""


@app.command()
def train(
    name: Annotated[str, typer.Argument(help=f"The data set: {', '.join(datasets.names())}.")],
    model: Annotated[Model, typer.Option(case_sensitive=False, help="The model.")] = "gcn",  # type: ignore[assignment]
    runs: Annotated[int, typer.Option(min=1, help="How many times to train, with successive seeds.")] = 1,
    seed: Annotated[int, typer.Option(min=0, max=2**62, help="The seed of the first run.")] = 0,
    epochs: Annotated[int | None, typer.Option(min=1, help="Replace the model's usual limit.")] = None,
    device: Annotated[str, typer.Option(help="Where to train, such as cuda.")] = "cpu",
    as_json: AsJson = False,
) -> None:
    """Train a node classifier, choose its epoch on the validation set, and report test accuracy."""
    target = _present(device)
    data, recipe = datasets.load(name).to(target), RECIPES[model.value]
    recipe = dataclasses.replace(recipe, epochs=epochs or recipe.epochs)
    start = time.perf_counter()
    results = _train_runs(data, recipe, range(seed, seed + runs))
    scores = [run.test for run in results]
    report: dict[str, Any] = {
        "dataset": name.lower(),
        "model": model.value,
        "metric": "accuracy",
        "test": statistics.fmean(scores),
        "test_std": statistics.stdev(scores) if runs > 1 else None,
        "validation": statistics.fmean(run.validation for run in results),
        "runs": runs,
        "results": [dataclasses.asdict(run) for run in results],
        "seconds": round(time.perf_counter() - start, 3),
    }
    if as_json:
        print(json.dumps(report))
        return
    spread = f" +/- {report['test_std']:.1%} over {runs} runs" if runs > 1 else ""
    print(
        f"{model.value} on {report['dataset']}: test accuracy {report['test']:.1%}{spread} "
        f"(validation {report['validation']:.1%}, {report['seconds']:.1f} s)"
    )


def _present(device: str) -> torch.device:
    for candidate in _doctor.devices():
        if device in (str(candidate), candidate.type):
            return candidate
    raise InputError(f"there is no device {device!r}; found {', '.join(map(str, _doctor.devices()))}")


def _train_runs(data: gnnkit.Data, recipe: Recipe, seeds: range) -> list[nodes.Run]:
    x, results = nodes.prepare_features(data.x), []
    columns = [TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[score]}")]
    with Progress(*columns, TimeElapsedColumn(), console=Console(stderr=True)) as progress:
        bar = progress.add_task("", total=len(seeds) * recipe.epochs, score="")

        def on_epoch(best: float) -> None:
            progress.update(bar, advance=1, score=f"validation {best:.1%}")

        for done, seed in enumerate(seeds, 1):
            progress.update(bar, description=f"run {done}/{len(seeds)}")
            results.append(nodes.train(data, x, recipe, seed, on_epoch))
            progress.update(bar, completed=done * recipe.epochs)
    return results


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Show versions, back ends and threads, and check every kernel family on every device."""
    report = _doctor.report()
    if as_json:
        print(json.dumps(report))
    else:
        versions = {name: version or "not installed" for name, version in report["versions"].items()}
        facts = {**versions, **{key: report[key] for key in ("threads", "backend", "cache")}}
        for name, value in {**facts, **report["devices"]}.items():
            print(f"{name:10}{value}")
        print()
        for check in report["checks"]:
            verdict = f"FAILED: {check['problem']}" if check["problem"] else "ok"
            print(f"{check['device']:10}{check['backend'] or '-':11}{check['family']:14}{verdict}")
    raise typer.Exit(0 if report["ok"] else 1)


def main() -> None:
    try:
        app(prog_name="gnnkit")
    except (InputError, datasets.DatasetError) as error:
        sys.exit(f"error: {error}")
