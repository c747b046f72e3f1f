import inspect
import re

import pytest
import torch

from tests import public_api
from tests.support import ROOT


def test_the_names_and_signatures_are_the_pinned_ones():
    pytest.importorskip("typer")
    assert public_api.lines() == public_api.PINNED.read_text().splitlines()


def test_every_name_is_typed():
    for path, value in public_api.members():
        if (signature := public_api.signature(value)) is not None:
            bare = {p.name for p in signature.parameters.values() if p.annotation is p.empty}
            assert bare <= {"self", "_cls"}, path
            assert inspect.isclass(value) or signature.return_annotation is not signature.empty, path


def test_every_function_and_class_has_a_docstring_and_is_in_the_manual():
    words = set(re.findall(r"\w+", " ".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))))
    classes = {path for path, value in public_api.members() if inspect.isclass(value)}
    for path, value in public_api.members():
        owner, _, name = path.rpartition(".")
        assert value is None or name in words or hasattr(torch.nn.Module, name), path
        assert value is None or owner in classes or value.__doc__, path
