"""`save` and `load`: which kind of file holds which object."""

import dataclasses
import os
from typing import Any, NoReturn

import torch
from torch import nn

from gnnkit import storage
from gnnkit.base import FileError, FilePath, InputError, InputTypeError, as_path, describe
from gnnkit.graph import Data, Graph, HeteroData
from gnnkit.models import Mismatch, NeedsInstance, TooNew, pack_model, unpack_model
from gnnkit.training import Fitted
from gnnkit.transforms import LinkSplit

Device = torch.device | str | int | None

_KINDS = {**storage.GRAPH_KINDS, **storage.HETERO_KINDS}
# For each kind of file that holds a LinkSplit, the kind of its three parts.
_SPLITS = {"link_split": "data", "hetero_link_split": "hetero_data"}
_MODELS, _GRAPHS = ("model", "fitted"), (*_SPLITS, *_KINDS)
_UPGRADE = "which this gnnkit does not know; upgrade with: pip install --upgrade gnnkit"


def save(obj: Any, path: FilePath) -> None:
    """Write one safetensors file, with no pickle. A kill leaves the old file or the new one whole.

    Args:
        obj: A `Graph`, `Data`, `Batch`, `HeteroData` or `HeteroBatch`, a heterogeneous dict of graphs, a
            `transforms.LinkSplit`, a `torch.nn.Module`, or a `training.Fitted`. A model in `gnnkit.models`
            is saved with its arguments, and any other module as weights only.
        path: The file to write. If it exists, it must hold saved graphs, or for a model a saved model.
    """
    kind, tree = _pack(obj)
    storage.check_replaceable(path, _MODELS if kind in _MODELS else _GRAPHS)
    storage.write(path, kind, tree)


def load(path: FilePath, *, model: nn.Module | None = None, device: Device = None) -> Any:
    """Read what `save` wrote. No code from the file runs.

    Args:
        path: The file. If it is missing, damaged, foreign or too new, the error is an `OSError`.
        model: The module to put the weights into, which a file of weights only needs.
        device: Where to put the tensors. By default they are on the CPU, or where `model` is.
    """
    if not (model is None or isinstance(model, nn.Module)):
        what = f"the class {model.__name__}" if isinstance(model, type) else describe(model)
        raise InputTypeError(f"model is {what}; expected an instance of torch.nn.Module")
    _check_device(device)
    if storage.is_store(as_path(path)):
        raise FileError(f"{os.fspath(path)} is a graph store; open it with loaders.GraphStore")
    with torch.inference_mode(False):  # or a model loaded for inference could never be trained
        kind, tree = storage.read(path)
        _check_kind(name := os.fspath(path), kind, model)
        try:
            obj = _unpack(kind, tree, model)
        except Exception as error:
            _explain(name, error, model)
        return obj if device is None else _moved(kind, obj, device)


def _pack(obj: Any) -> tuple[str, Any]:
    for kind, (held, pack, _) in _KINDS.items():
        if held is (dict if isinstance(obj, dict) else type(obj)):
            return kind, pack(obj)
    if isinstance(obj, nn.Module):
        return "model", pack_model(obj)
    if type(obj) is Fitted:
        fields = {field.name: getattr(obj, field.name) for field in dataclasses.fields(obj)}
        return "fitted", {**fields, "model": pack_model(obj.model)}
    for kind, (held, pack, _) in ((kind, _KINDS[inner]) for kind, inner in _SPLITS.items()):
        if type(obj) is LinkSplit and all(type(part) is held for part in obj):
            return kind, {split: pack(part) for split, part in obj._asdict().items()}
    if isinstance(obj, (str, os.PathLike)):
        raise InputTypeError(f"obj is the path {os.fspath(obj)!r}; the order is save(obj, path)")
    is_derived = isinstance(obj, (Graph, Data, HeteroData, Fitted))
    subclass = ". A subclass would not come back as itself" if is_derived else ""
    raise InputTypeError(
        f"obj is {describe(obj)}; expected a Graph, Data, Batch, dict of graphs, LinkSplit of three Data, "
        f"HeteroData, HeteroBatch, torch.nn.Module or Fitted{subclass}"
    )


def _unpack(kind: str, tree: Any, model: nn.Module | None) -> Any:
    if type(tree) is not dict:
        raise TypeError(f"its content is {describe(tree)}")
    if kind == "model":
        return unpack_model(tree, model)
    if kind == "fitted":
        if unknown := tree.keys() - {field.name for field in dataclasses.fields(Fitted)}:
            raise TooNew(f"a Fitted with the field {min(unknown)!r:.80}")
        return Fitted(**{**tree, "model": unpack_model(tree["model"], model)})
    if kind in _SPLITS:
        return LinkSplit(*(_KINDS[_SPLITS[kind]][2](tree[split]) for split in LinkSplit._fields))
    return _KINDS[kind][2](tree)


def _check_kind(path: str, kind: str, model: nn.Module | None) -> None:
    if kind == "checkpoint":
        raise FileError(
            f"{path} is a training checkpoint, not a finished model; resume the training from it, "
            "and save the result"
        )
    if kind in ("part", "partition"):
        raise FileError(f"{path} belongs to a partition; open its folder with distributed.load_part")
    if kind not in (*_MODELS, *_GRAPHS):
        raise FileError(f"{path} holds the kind {kind!r:.80}, {_UPGRADE}")
    if model is not None and kind not in _MODELS:
        raise InputError(f"model is given, but {path} holds the kind {kind!r}, with no weights; leave it out")


def _explain(path: str, error: Exception, model: nn.Module | None) -> NoReturn:
    if isinstance(error, NeedsInstance):
        raise InputError(
            f"{path} holds {error}; build the same model and pass it, as in load(path, model=an_instance)"
        ) from error
    if isinstance(error, TooNew):
        raise FileError(f"{path} holds {error}, {_UPGRADE}") from error
    if isinstance(error, Mismatch) and model is not None:
        message = f"model does not match {path}: {error}. Build it as the saved one was built"
        raise InputError(message) from error
    with storage.checking(path):
        raise error


def _check_device(device: Any) -> None:
    try:
        if device is not None:
            torch.empty(0, device=torch.device(device))
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"device is {device!r}, which torch cannot use here; try 'cpu'") from error


def _moved(kind: str, obj: Any, device: Any) -> Any:
    if kind == "heterogeneous":
        return {key: graph.to(device) for key, graph in obj.items()}
    if kind in _SPLITS:
        return obj._make(part.to(device) for part in obj)
    if kind == "fitted":
        obj.model.to(device)
        return obj
    return obj.to(device)
