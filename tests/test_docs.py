"""The samples of the README and the manual run as written."""

import re
import runpy
import shlex
import socket
from pathlib import Path

import pytest
import torch

from tests import public_api
from tests.support import with_peers

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^( *)```python[ \t]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def samples(text):
    """A page's Python blocks as one program, with each line at its number in the page."""
    program = ""
    for block in BLOCK.finditer(text):
        program += "\n" * (text.count("\n", 0, block.start(2)) - program.count("\n"))
        program += re.sub(f"^{block[1]}", "", block[2], flags=re.MULTILINE)
    return program


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """No network and no data folder; files that a sample writes go to a temporary one."""

    def refuse(*args, **kwargs):
        pytest.fail("a sample tried to use the network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.delenv("GNNKIT_DATA", raising=False)
    monkeypatch.chdir(tmp_path)
    yield
    torch.compiler.reset()


def run_samples(text, script):
    """From a real file, because TorchScript reads the source of what it compiles."""
    if "plot." in samples(text):
        pytest.importorskip("matplotlib").use("Agg")
    script.write_text(samples(text), encoding="utf-8")
    runpy.run_path(str(script), run_name=script.stem)


def commands(page):
    """The `gnnkit` commands of a page's shell blocks, as lists of arguments."""
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    lines = [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]
    return [line[1:] for line in lines if line[:1] == ["gnnkit"]]


def test_no_page_loses_its_samples_unnoticed():
    """A fence that is spelled otherwise would leave nothing to run."""
    without = {page.stem for page in PAGES if not samples(page.read_text("utf-8")) and not commands(page)}
    assert without <= {"architecture", "formats", "gpu", "performance"}


@pytest.mark.usefixtures("offline")
@pytest.mark.parametrize("page", [*map(with_peers, PAGES)], ids=lambda page: page.stem)
def test_samples_and_commands_run(page, tmp_path):
    """Commands train briefly, and with the one data set that needs no network in place of Cora."""
    cli = pytest.importorskip("gnnkit.cli")
    if page.stem in ("README", "index", "command-line"):  # a guide writes the files that it reads
        edges = "".join(f"n{i},n{i // 2}\n" for i in range(1, 60))
        nodes = "".join(f"n{i},{i % 7},{i % 2}\n" for i in range(60))
        (tmp_path / "edges.csv").write_text("source,target\n" + edges)
        (tmp_path / "nodes.csv").write_text("id,age,label\n" + nodes)
    run_samples(page.read_text("utf-8"), tmp_path / "page_md.py")
    for words in commands(page):
        brief = ["--epochs", "2"] if words[0] == "train" and "--epochs" not in words else []
        with pytest.raises(SystemExit) as stop:
            cli.main([*("karate" if word == "cora" else word for word in words), *brief])
        assert not stop.value.code, words


EXAMPLES = {path: value.__doc__ for path, value in public_api.members() if samples(value.__doc__ or "")}


@pytest.mark.usefixtures("offline")
@pytest.mark.parametrize("path", EXAMPLES)
def test_examples_in_docstrings_run(path, tmp_path):
    imports = "```python\nimport torch\nimport gnnkit as gk\n```\n"
    run_samples(imports + EXAMPLES[path], tmp_path / "docstring.py")


def test_only_python_blocks_are_taken_and_keep_their_line_numbers():
    text = "# T\n```python\na = 1\n```\n```sh\nmake\n```\n- Item\n  ```python\n  b = a\n  ```\n"
    assert samples(text).splitlines() == ["", "", "a = 1", *[""] * 6, "b = a"]
