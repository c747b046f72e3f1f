"""The samples of the README and the manual run as written."""

import re
import runpy
import shlex
import socket
from pathlib import Path

import pytest
import torch

from gnnkit import ops
from tests.support import with_peers

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```python[ \t]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def samples(text):
    """A page's Python blocks as one program, with each line at its number in the page."""
    program = ""
    for block in BLOCK.finditer(text):
        program += "\n" * (text.count("\n", 0, block.start(2)) - program.count("\n"))
        program += re.sub(f"^{block[1]}", "", block[2], flags=re.MULTILINE)
    return program


WITH_SAMPLES = [page for page in PAGES if samples(page.read_text(encoding="utf-8")).strip()]


def test_no_page_loses_its_samples_unnoticed():
    """A fence that is spelled otherwise would take its page out of `test_samples_run`."""
    without = {page.stem for page in PAGES if page not in WITH_SAMPLES}
    assert without <= {"architecture", "command-line", "distributed", "gpu", "performance"}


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


@pytest.mark.usefixtures("offline")
@pytest.mark.parametrize("page", [*map(with_peers, WITH_SAMPLES)], ids=lambda page: page.name)
def test_samples_run(page, tmp_path):
    # A real file, because TorchScript reads the source of what it compiles.
    script = tmp_path / f"{page.stem}_md.py"
    script.write_text(samples(page.read_text(encoding="utf-8")), encoding="utf-8")
    if page.stem in ("explaining", "plots"):
        pytest.importorskip("matplotlib").use("Agg")
    runpy.run_path(str(script), run_name=script.stem)


def commands(page):
    """The `gnnkit` commands of a page's shell blocks, as lists of arguments."""
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    lines = [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]
    return [line[1:] for line in lines if line[:1] == ["gnnkit"]]


@pytest.mark.usefixtures("offline")
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_commands_run(page, tmp_path):
    """Briefly, and with the one data set that needs no network in place of Cora."""
    cli = pytest.importorskip("gnnkit.cli")
    (tmp_path / "edges.csv").write_text(
        "source,target\n" + "".join(f"n{i},n{i // 2}\n" for i in range(1, 60))
    )
    (tmp_path / "nodes.csv").write_text(
        "id,age,label\n" + "".join(f"n{i},{i % 7},{i % 2}\n" for i in range(60))
    )
    if page.stem in (
        "tables",
        "molecules",
        "related-tables",
    ):  # whose samples write the files that their commands read
        test_samples_run(page, tmp_path)
    for words in commands(page):
        brief = ["--epochs", "2"] if words[0] == "train" else []
        with pytest.raises(SystemExit) as stop:
            cli.main([*("karate" if word == "cora" else word for word in words), *brief])
        assert not stop.value.code, words


def test_only_python_blocks_are_taken_and_keep_their_line_numbers():
    text = "# T\n```python\na = 1\n```\n```sh\nmake\n```\n- Item\n  ```python\n  b = a\n  ```\n"
    assert samples(text).splitlines() == ["", "", "a = 1", *[""] * 6, "b = a"]


def test_the_reference_names_every_op():
    text = (ROOT / "docs" / "ops.md").read_text(encoding="utf-8")
    assert [name for name in ops.__all__ if f"`{name}`" not in text] == []
