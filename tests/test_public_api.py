import inspect
import re

import pytest
import torch

import gnnkit
from gnnkit import layers, models, storage
from tests import public_api

CLASSES = {path: value for path, value in public_api.members() if inspect.isclass(value)}
CLASSES |= {path + end: kind for path, results in public_api.RESULTS.items() for end, kind in results.items()}


def test_the_names_and_signatures_are_the_pinned_ones():
    pytest.importorskip("typer")
    assert public_api.lines() == public_api.PINNED.read_text().splitlines()


def test_every_name_is_typed():
    for path, value in public_api.members():
        if (signature := public_api.signature(value)) is not None:
            bare = {p.name for p in signature.parameters.values() if p.annotation is p.empty}
            assert bare <= {"self", "_cls"}, path
            assert inspect.isclass(value) or signature.return_annotation is not signature.empty, path


def gaps(value, *shared):
    """What the docstring of a function or class leaves out. `shared` may describe its arguments too."""
    if not inspect.getdoc(value) or (inspect.isclass(value) and not value.__doc__):
        return ["a docstring"]
    bases = [base for base in getattr(value, "__mro__", ())[1:] if base.__module__.startswith("gnnkit")]
    text = " ".join(inspect.getdoc(source) or "" for source in (value, *bases, *shared))
    names = getattr(public_api.signature(value), "parameters", ())
    is_named = lambda name: re.search(rf"`[^`\n]*\b{name}\b[^`\n]*`|^ +\**{name}:", text, re.MULTILINE)  # noqa: E731
    return [name for name in names if name not in ("self", "_cls") and not is_named(name)]


@pytest.mark.parametrize("section", sorted({path.split(".")[1] for path, _ in public_api.members()}))
def test_docstrings_describe_every_argument(section):
    """Arguments that a whole class or module shares may be described once, in its docstring."""
    found = {}
    for path, value in public_api.members():
        owner, _, name = path.rpartition(".")
        is_torchs = hasattr(torch.nn.Module, name) and issubclass(CLASSES.get(owner, object), torch.nn.Module)
        if path.split(".")[1] != section or value is None or (is_torchs and name != "forward"):
            continue
        shared = [CLASSES[owner]] if owner in CLASSES else []
        shared += [getattr(gnnkit, section)] * inspect.ismodule(getattr(gnnkit, section))
        found[path] = gaps(value, *shared)
    assert {path: names for path, names in found.items() if names} == {}


def test_an_argument_counts_only_in_code_or_in_a_list_of_arguments():
    def function(graph, size, seed):
        """Samples `graph` to a size.

        Args:
            seed: Fixes the draw.
        """

    assert gaps(function) == ["size"]
    assert gaps(lambda: None) == ["a docstring"]


def test_only_what_all_lists_is_public_or_can_be_named_by_a_saved_file(tmp_path):
    """A package's __init__ also offers names to other packages."""
    pinned = {re.match(r"[\w.]+", line)[0] for line in public_api.PINNED.read_text().splitlines()}
    for package in (getattr(gnnkit, name) for name in gnnkit.__all__):
        others = set(dir(package)) - set(package.__all__) if inspect.ismodule(package) else ()
        assert not pinned & {f"{package.__name__}.{name}" for name in others}
    gnnkit.save(models.MLP([2, 2]), path := tmp_path / "model")
    tree = storage.read(path)[1]
    for name in {*dir(models), *dir(layers), "layers.GCNConv", "_base.Model"} - set(models.__all__):
        storage.write(path, "model", {**tree, "configuration": {"model": name, "arguments": {}}})
        with pytest.raises(gnnkit.FileError, match="which this gnnkit does not know"):
            gnnkit.load(path)
