"""`Request`: all that `train` or `predict` was asked, which each job reads its share of."""

import dataclasses
import inspect
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from gnnkit import datasets
from gnnkit.base import InputError, InputTypeError, as_path, describe


def options_of(reader: Callable[..., Any]) -> tuple[str, ...]:
    """The keywords that a user may pass on to a reader. The job supplies its seed and encoder."""
    parameters = inspect.signature(reader).parameters.values()
    return tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.name not in ("seed", "encoder"))


READING = options_of(datasets.read_graph)
SETTINGS = ("epochs", "patience", "hidden", "layers", "dropout", "lr", "batch_size", "fanout", "metric")
TRAINING = (*SETTINGS, "runs", "seed", "checkpoint", "resume")
OTHER_COLUMNS = ("time_column", "smiles_column", "bad_smiles")  # of tables that `read_graph` does not read
_TABLES = ("edges", "nodes", "molecules", "labels", "pairs")  # each is one table or a list of them
_ALWAYS = ("reading", "out", "device", "voice")


def input_files(name: str | None, *tables: Any) -> list[Path]:
    """The paths among a data set's name and tables. Each of `tables` may be a list of them."""
    given = [table for own in tables for table in (own if isinstance(own, (list, tuple)) else [own])]
    given += [name] * (name not in datasets.names())
    return [Path(path) for path in given if isinstance(path, (str, os.PathLike))]


def stray_name(name: str | None) -> InputError:
    """On the command line, the second of two values after one option is taken for the name."""
    return InputError(
        f"{name!r} was read as a data set's name, which cannot go with your own tables; leave it out, or if "
        "it is one more value of an option, repeat the option before it"
    )


class Voice:
    """Says on stderr what was assumed, and keeps it for the report. `spell` can turn keywords into flags."""

    def __init__(self, is_heard: bool = True, spell: Callable[[str], str] = str) -> None:
        self.is_heard, self.spell, self.notes = is_heard, spell, list[str]()

    def note(self, *sentences: str) -> None:
        for sentence in map(self.spell, sentences):
            self.notes.append(sentence)
            self.show(f"note: {sentence}")

    def note_for_predicting(self, sentences: Iterable[str]) -> None:
        """Leaves out what a reader says of the labels and their split, which play no part."""
        self.note(*datasets.without_notes_on(sentences, "target", "split_column"))

    def show(self, text: str) -> None:
        if self.is_heard:
            print(text, file=sys.stderr)

    def title(self, text: str) -> str | None:
        """The title of a progress bar, or None for no bar."""
        return text if self.is_heard else None


@dataclasses.dataclass
class Request:
    """The keywords of `train` and `predict`. `reading` has those of `datasets.read_graph` that were given."""

    name: str | None = None
    edges: Any = None
    nodes: Any = None
    molecules: Any = None
    tables: Any = None
    labels: Any = None
    schema: Any = None
    pairs: Any = None
    top: int | None = None
    model: str | None = None
    runs: int = 1
    seed: int = 0
    epochs: int | None = None
    patience: int | None = None
    hidden: int | None = None
    layers: int | None = None
    dropout: float | None = None
    lr: float | None = None
    batch_size: int | None = None
    fanout: tuple[int, ...] | None = None
    metric: str | None = None
    out: Path | None = None
    checkpoint: Path | None = None
    resume: bool = False
    device: str | torch.device = "cpu"
    reading: dict[str, Any] = dataclasses.field(default_factory=dict)
    voice: Voice = dataclasses.field(default_factory=Voice)

    def __post_init__(self) -> None:
        if unknown := self.reading.keys() - {*READING, *OTHER_COLUMNS}:
            known = ", ".join((*READING, *OTHER_COLUMNS))
            raise InputTypeError(
                f"{min(unknown)}= is not an option; the options for reading tables are {known}"
            )
        self.reading = {name: value for name, value in self.reading.items() if value is not None}
        if not isinstance(self.name, str | os.PathLike | None):
            raise InputTypeError(
                f"name is {describe(self.name)}; expected a data set's name or a path. Pass a table by "
                "keyword, as edges= or molecules="
            )
        self.name = None if self.name is None else os.fspath(self.name)
        self.out, self.checkpoint = (path and as_path(path) for path in (self.out, self.checkpoint))
        for name in _TABLES:
            given = getattr(self, name)
            setattr(
                self, name, list(given) if isinstance(given, (list, tuple)) else [given] * (given is not None)
            )

    @property
    def files(self) -> list[Path]:
        """What an output must not replace."""
        return input_files(self.name, *(getattr(self, name) for name in _TABLES), self.tables, self.schema)

    def checkpoint_of(self, fit: int = 0, ending: str = "") -> Path | None:
        """Fits count from 0, through all the runs."""
        first = self.checkpoint or (self.out and self.out.parent / f"{self.out.name}.checkpoint")
        return first and first.parent / (first.name + f".{fit}" * bool(fit) + ending)

    def title_of(self, run: int) -> str | None:
        return self.voice.title(f"run {run + 1}/{self.runs}")

    def settings(self) -> dict[str, Any]:
        """The settings of training that were given, in place of a model's defaults."""
        return {name: value for name in SETTINGS if (value := getattr(self, name)) is not None}

    def allow(self, names: Iterable[str], purpose: str) -> None:
        """Refuse any other option that was given, since it would have no effect."""
        given = [
            field.name
            for field in dataclasses.fields(self)
            if field.name not in _ALWAYS and _is_given(getattr(self, field.name), field.default)
        ]
        if useless := [name for name in (*given, *self.reading) if name not in set(names)]:
            if useless[0] == "name" and (self.edges or self.molecules or self.tables is not None):
                raise stray_name(self.name)
            option = "a data set's name" if useless[0] == "name" else f"{useless[0]}="
            raise InputError(f"{option} has no use {purpose}; leave it out")


def _is_given(value: Any, default: Any) -> bool:
    if isinstance(value, list):
        return bool(value)
    return value is not None if default is None else bool(value != default)
