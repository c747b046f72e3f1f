"""Every notebook runs offline in an empty folder, and draws its figures. The manual shows these runs."""

import json
import re
from pathlib import Path

import pytest

from tests.support import with_peers

EXAMPLES = Path(__file__).parents[1] / "examples"
EXECUTED = EXAMPLES.parent / "build" / "notebooks"
NOTEBOOKS = sorted(EXAMPLES.glob("*.ipynb"), key=lambda path: int(path.stem.split("-")[0]))
PUBLIC_SETS = {
    "2-node-classification": "Cora",
    "4-attention": "Cora",
    "5-molecules": "ESOL",
    "6-link-prediction": "Cora",
}
# Data sets in the user's cache are hidden too, but the compiled kernels beside them stay in use.
OFFLINE = """
from pathlib import Path
from unittest import mock

mock.patch("gnnkit.datasets._sources.download", side_effect=OSError("there is no network")).start()
mock.patch("gnnkit.datasets._sources.cache_folder", lambda: Path("empty cache")).start()
"""
each_notebook = pytest.mark.parametrize("path", [*map(with_peers, NOTEBOOKS)], ids=lambda path: path.stem)


def test_the_readme_lists_every_notebook():
    listed = re.findall(r"\]\((\S+\.ipynb)\)", (EXAMPLES / "README.md").read_text(encoding="utf-8"))
    assert listed == [path.name for path in NOTEBOOKS]
    assert set(PUBLIC_SETS) <= {path.stem for path in NOTEBOOKS}


@each_notebook
def test_has_no_outputs_private_names_or_broken_links(path):
    for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
        source = "".join(cell["source"])
        if cell["cell_type"] == "code":
            assert not cell["outputs"] and cell["execution_count"] is None
            assert not re.search(r"(\.|import )_[a-z]", source)
        else:
            for link in re.findall(r"\]\(([^)#]+)", source):
                assert (EXAMPLES / link).is_file(), link


@each_notebook
def test_runs_offline(path, tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.delenv("GNNKIT_DATA", raising=False)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(OFFLINE))

    nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert "Warning:" not in printed
    fallbacks = re.findall(r"Using generated data instead of (\w+): .*there is no network", printed)
    assert fallbacks == ([PUBLIC_SETS[path.stem]] if path.stem in PUBLIC_SETS else [])
    del notebook.cells[0]
    EXECUTED.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, EXECUTED / path.name)
