import inspect
import re

import pytest
import torch

import gnnkit
from gnnkit import layers, models, storage
from tests import public_api
from tests.support import ROOT

CODE = re.compile(r"^ *```\w*\n(.*?)^ *```|`([^`]+)`|^(#+ )", re.MULTILINE | re.DOTALL)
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


def sections_of(page):
    """For each heading, the code under it, inline or in blocks, with a line for each inline piece."""
    sections = [""]
    for block, inline, heading in CODE.findall(page):
        sections += [""] * bool(heading)
        sections[-1] += f"{block}{inline}\n"
    return sections


def is_described(path, pages):
    """A name is in code on a page that has its module in code; a method, in a section with its class."""
    owner, _, name = path.rpartition(".")
    if kind := CLASSES.get(owner):
        # An inherited method may be described with the class that it comes from.
        owners = [base.__name__ for base in kind.__mro__ if hasattr(base, name)]
        owners += [owner.split(".")[-1][:-2]] if owner.endswith("()") else []  # the call that returns it
        places = [section for page in pages for section in page]
        use = rf"(^|\.|def ){name}\b"
    else:
        places, owners = map("".join, pages), ["gnnkit|gk" if owner == "gnnkit" else owner.split(".")[-1]]
        use = rf"\b{name}\b"
    patterns = use, rf"\b({'|'.join(owners)})\b"
    return any(all(re.search(pattern, code, re.MULTILINE) for pattern in patterns) for code in places)


def test_every_function_and_class_has_a_docstring_and_is_in_the_manual():
    pages = [sections_of(page.read_text("utf-8")) for page in ROOT.glob("docs/*.md")]
    members = {path: value for path, value in public_api.members() if value is not None}
    bare, missing = [], []
    for path, value in members.items():
        owner, _, name = path.rpartition(".")
        is_torchs = issubclass(CLASSES.get(owner, object), torch.nn.Module) and hasattr(torch.nn.Module, name)
        bare += [] if value.__doc__ or owner in CLASSES else [path]
        missing += [] if is_torchs or is_described(path, pages) else [path]
    assert (bare, missing) == ([], [])


@pytest.mark.parametrize(
    ("path", "page", "expected"),
    [
        ("gnnkit.plot.graph", "`plot.graph(data)`", True),
        ("gnnkit.plot.graph", "`gnnkit.plot` draws a graph", False),
        ("gnnkit.plot.graph", "plot a `graph`", False),
        ("gnnkit.Graph.reverse", "# A\n`Graph` has `reverse()`", True),
        ("gnnkit.Graph.reverse", "```python\ng = Graph(e)\n# turn it\ng.reverse()\n```", True),
        ("gnnkit.Graph.reverse", "`Graph` can reverse", False),
        ("gnnkit.Graph.reverse", "`Graph`\n# Lists\n`items.reverse()`", False),
    ],
)
def test_a_name_counts_only_in_code_and_near_its_owner(path, page, expected):
    assert is_described(path, [sections_of(page)]) == expected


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
