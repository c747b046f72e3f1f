import pytest

from gnnkit.loaders import GraphStore

from .support import example


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graph.store"


@pytest.fixture
def store(path):
    return GraphStore.create(path, example())


@pytest.fixture
def small_pieces(monkeypatch):
    """A few edges then span many runs, buckets, pieces and blocks."""
    monkeypatch.setattr("gnnkit.storage.store.edges.RUN", 16)
    monkeypatch.setattr("gnnkit.storage.store.chunks.PIECE_BYTES", 40)
    monkeypatch.setattr("gnnkit.storage.store.format.BLOCK_BYTES", 64)
