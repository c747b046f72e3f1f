import functools
import http.server
import socket
import threading

import pytest

from gnnkit.datasets import _sources


def _point_at(monkeypatch, port):
    monkeypatch.setattr(_sources, "URLS", dict.fromkeys(_sources.URLS, f"http://127.0.0.1:{port}/"))


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    """Downloads go to a loopback port that is reserved but not listening."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        _point_at(monkeypatch, closed.getsockname()[1])
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty GNNKIT_DATA, beside an empty cache."""
    monkeypatch.setenv("GNNKIT_DATA", str(tmp_path / "data"))
    monkeypatch.setattr("gnnkit.datasets._sources.cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "data"


class _Handler(http.server.SimpleHTTPRequestHandler):
    def copyfile(self, source, outputfile):
        """A file beside which there is a file named cut is sent only in part."""
        content = source.read()
        is_cut = (self.server.site / "cut").exists()
        outputfile.write(content[: len(content) // 2] if is_cut else content)

    def log_message(self, *args):
        pass


@pytest.fixture
def site(tmp_path, monkeypatch, root, _no_network):
    """The folder of a local server, to which every download goes."""
    pytest.importorskip("pooch")
    (folder := tmp_path / "site").mkdir()
    handler = functools.partial(_Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.site = folder
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        _point_at(monkeypatch, server.server_port)
        yield folder
        server.shutdown()
