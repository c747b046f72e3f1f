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

_KINDS = storage.GRAPH_KINDS
# For each kind of file that holds a LinkSplit, the kind of its three parts.
_SPLITS = {"link_split": _KINDS["data"], "hetero_link_split": _KINDS["hetero_data"]}
_MODELS, _GRAPHS = ("model", "fitted"), (*_SPLITS, *_KINDS)
_UPGRADE = "which this gnnkit does not know; upgrade gnnkit"


def save(obj: Any, path: FilePath) -> None:
    """Save a graph, a data set or a model as one safetensors file, without pickle.

    **Graphs** keep their edge order, fields, `node_ids` and `info`. These may hold tensors (dense or sparse,
    but not quantized), NumPy arrays and scalars, numbers, strings, booleans and None, in lists, tuples,
    ranges and dicts with string or integer keys, nested up to 100 deep. A subclass of a container or tensor
    comes back as the plain type, and a CSR or CSC matrix comes back with its indices sorted and merged.

    **Models** keep their parameters, buffers and extra state, with their dtypes; which tensors are shared,
    frozen or still lazy; and each submodule's train or eval mode. Gradients and the values of non-persistent
    buffers are not saved. A `torch.compile` wrapper is removed. A model from `gk.models` also keeps its
    arguments, so that `gk.load` can rebuild it. Only the weights are saved for:

    - a module of your own, including a subclass of one of gnnkit's;
    - a model that was given a function or another library's module, such as `act=torch.tanh`;
    - a model in which you replaced a layer, changed an attribute or added a forward hook. This one warns.

    The file is written under a temporary name, flushed and renamed, so an error or a kill leaves the old file
    intact. The next save in that folder removes any `.gnnkit-*.tmp` file that was left. Missing folders are
    created, a symbolic link is followed, and a replaced file keeps its permissions. Saving needs memory for
    at least one more copy of the tensors. Neither saving nor loading uses torch's random generator.

    Args:
        obj: A `gk.Graph`, `gk.Data`, `gk.Batch`, `gk.HeteroData`, `gk.HeteroBatch`, `transforms.LinkSplit`,
            `training.Fitted` or `torch.nn.Module`, or a dict from edge types to `gk.Graph`. Samples and parts
            of a partition are refused, because they depend on the whole graph.
        path: The file to write. A model replaces only a saved model, and graphs replace only saved graphs.
            Either replaces an empty file.

    Raises:
        InputError: A value cannot be saved. The message says where in `obj` it is.
        FileError: The file cannot be written, or `path` holds something else.

    Examples:
        ```python
        gk.save(gk.models.GCN(8, 16, num_layers=2), "model.safetensors")
        model = gk.load("model.safetensors")
        ```
    """
    kind, tree = _pack(obj)
    storage.check_replaceable(path, _MODELS if kind in _MODELS else _GRAPHS)
    storage.write(path, kind, tree)


def load(path: FilePath, *, model: nn.Module | None = None, device: Device = None) -> Any:
    """Load what `gk.save` wrote. No code from the file runs.

    The checksum detects damage, but does not prove who wrote the file, so the content is checked too. Edge
    indices must be in range, and classes are looked up only in `gk.models`. A model is built without
    allocating weights, and is refused if the file's weights do not fill it or if it asks for more than 10,000
    hops. Loading briefly holds two copies of the tensors. The result does not depend on the file afterwards.

    Args:
        path: The file to read.
        model: A module to load the weights into, which is required if only weights were saved. It is filled
            in place and takes the file's dtypes. Names and shapes are checked before anything changes.
        device: Where to put the tensors. By default they go to the CPU, or to the device of `model`.

    Returns:
        An object of the type that was saved.

    Raises:
        FileError: The file is missing, damaged, not from `gk.save` or from a newer gnnkit. Training
            checkpoints, stores and partitions are not read by this function.
        InputError: `model` is needed but missing, or does not match the file.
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
    for kind, (held, pack, _) in _SPLITS.items():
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
        return LinkSplit(*(_SPLITS[kind].unpack(tree[split]) for split in LinkSplit._fields))
    return _KINDS[kind].unpack(tree)


def _check_kind(path: str, kind: str, model: nn.Module | None) -> None:
    if kind == "checkpoint":
        raise FileError(
            f"{path} is a training checkpoint, not a finished model; resume the training from it, "
            "and save the result"
        )
    if kind in ("part", "partition"):
        raise FileError(f"{path} belongs to a partition; open its folder with distributed.load_part")
    if kind not in (*_MODELS, *_GRAPHS):
        raise FileError(f"{path} holds an object of the type {kind!r:.80}, {_UPGRADE}")
    if model is not None and kind not in _MODELS:
        raise InputError(
            f"model is given, but {path} is a saved {kind!r} file, with no weights; leave it out"
        )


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
