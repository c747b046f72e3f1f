"""`deploy`: check the request, record, compile, compare with the model, and write the file."""

import itertools
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from gnnkit.base import FileError, FilePath, InputError, InputTypeError, as_path, describe, replacing
from gnnkit.storage import writing
from gnnkit.training import Fitted, predictor

from ._example import DynamicAxes, Example
from ._export import export, undisturbed
from ._sizes import conditions, size_names, spelled


def deploy(
    model: nn.Module | Fitted, example_inputs: Any, path: FilePath, *, dynamic_axes: DynamicAxes | None = None
) -> None:
    """Compile a model to an AOTInductor package that C++ can run on the CPU, with libtorch alone.

    The package computes what the model does in eval mode, on graphs of any size. `deploy` compares the two on
    the example before it writes the file. It needs a C++ compiler; the machine that runs the package does
    not.

    The package takes the example's tensors in order, as the loader's `get_metadata()["inputs"]` lists them.
    It returns the model's tensors as a flat list, each contiguous.

    | In the example | In the package |
    |---|---|
    | A `gk.Graph` | An int64 `edge_index`. The node count comes from the input that has a row for each node |
    | Integers of shape `[2, E]` | Any number of columns |
    | Any other tensor | Any number of rows. With three axes or more, all but the last may vary |
    | A tuple, list or dict | Its tensors, in order |
    | A number, a string or `None` | No input: it is fixed. So leave out `batch_size`, and pass only `batch` |

    An axis that varies needs a size of at least 2 in the example. It may then have any size, even 0 or 1.
    Sizes that happen to be equal in the example are not tied together.

    The package copies an input that is not contiguous. It always checks its inputs, with no need for
    `AOTI_RUNTIME_CHECK_INPUTS`, and throws `std::runtime_error` for:

    - An edge, batch entry, pointer, edge type or category that is out of range or negative. That includes ids
      given to your own `nn.Embedding`, `index_select`, `gather` or `scatter`, but `x[ids]` counts a negative
      id from the end, as in Python.
    - Another dtype, rank, width or device than the example's, or a sparse tensor.
    - Inputs that disagree, such as `edge_attr` with too few rows.
    - A size for which the model's Python code takes another branch. `deploy` warns of such branches.

    The reason goes to stderr. With torch 2.13 it is in the exception too, but not with 2.10.

    Args:
        model: A module on the CPU, which is left as it was. For the result of `training.fit`, the package
            computes its `training.predictor`.
        example_inputs: Its arguments, as a tuple or as a dict by name.
        path: The file to write, ending in `.pt2`. The write is atomic.
        dynamic_axes: Overrides which axes vary, for the inputs that it names: `{"x": [1], "cell": []}`.

    Raises:
        InputError: If the model cannot be exported, or its code fixes a size that should vary.
        FileError: If `path` exists and is not a package, or cannot be written.
        RuntimeError: If there is no C++ compiler, or the package's results differ from the model's.
    """
    from ._inductor import check_compiler, compile_package  # which imports Inductor, in some seconds

    model = predictor(model) if isinstance(model, Fitted) else model
    _check_model(model)
    path = _checked_path(path)
    example = Example(model, example_inputs, dynamic_axes)
    check_compiler()
    names = [entry.name for entry in example.inputs]

    def eager() -> Sequence[Tensor]:
        return example.call(model, example.tensors(), [count for _, count in example.counts])

    with undisturbed(model), tempfile.TemporaryDirectory(prefix="gnnkit-") as folder:
        expected, built = eager(), Path(folder, "model.pt2")
        program = export(model, example)
        compile_package(program, names, built)
        found = torch._inductor.aoti_load_package(str(built))(*example.tensors())
        _compare([found] if isinstance(found, Tensor) else found, expected, eager)
        _warn_of_limits(program, names)
        with writing(path), replacing(_checked_path(path)) as file, built.open("rb") as package:
            shutil.copyfileobj(package, file)


def _check_model(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise InputTypeError(f"model is {describe(model)}; expected an instance of torch.nn.Module")
    for name, tensor in itertools.chain(model.named_parameters(), model.named_buffers()):
        if nn.parameter.is_lazy(tensor):
            raise InputError(f"the model's {name} has no shape yet; call the model once first")
        if not tensor.is_cpu:
            raise InputError(
                f"the model's {name} is on {tensor.device}, but a package runs on the CPU; pass model.cpu()"
            )


def _checked_path(given: FilePath) -> Path:
    path = as_path(given)
    if path.suffix != ".pt2":
        raise InputError(f"path is {str(path)!r}, but torch loads a package only if its name ends in .pt2")
    with writing(path):
        is_other = path.exists() and not (path.is_file() and (not path.stat().st_size or _is_package(path)))
    if is_other:
        raise FileError(
            f"cannot write {path}: it exists and is not an AOTInductor package; "
            "remove it or choose another name"
        )
    return path


def _is_package(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any("data/aotinductor/" in name for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def _agree(found: Tensor, expected: Tensor) -> bool:
    """Loosely, and relative to the largest value: sums run in another order, which may flip an argmax."""
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return False
    if not expected.is_floating_point():
        return bool((found != expected).sum() <= expected.numel() // 100)
    scale = expected.double().nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
    share = 1e-3 if expected.itemsize > 2 else 5e-2
    return torch.allclose(found.double(), expected.double(), 0, share * scale + 1e-6, equal_nan=True)


def _compare(
    found: Sequence[Tensor], expected: Sequence[Tensor], eager: Callable[[], Sequence[Tensor]]
) -> None:
    for slot, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if not _agree(ours, theirs) and _agree(eager()[slot], theirs):  # a random result cannot be compared
            raise RuntimeError(
                f"on the example, result {slot} of the package differs from the model's, so nothing was "
                "written. Look for code that behaves differently under torch.export"
            )


def _warn_of_limits(program: ExportedProgram, names: list[str]) -> None:
    sizes = size_names(program, names)
    if limits := [f"{spelled(holds, sizes)} (from {place})" for holds, place in conditions(program)]:
        warnings.warn(
            f"the model branches on a size, so the package will refuse inputs unless {' and '.join(limits)}",
            stacklevel=3,
        )
