import pytest

from gnnkit.kernels import choice


@pytest.fixture
def card(backend, monkeypatch, tmp_path):
    """The Triton back end as a user meets it: chosen for the device, and with no verdicts yet."""
    if backend != "triton":
        pytest.skip("run by `make test-triton`")
    from gnnkit.kernels import cuda

    monkeypatch.delenv("GNNKIT_BACKEND")
    monkeypatch.setenv("GNNKIT_CACHE", str(tmp_path))
    if cuda.INTERPRETED:
        monkeypatch.setattr(choice, "is_gpu", lambda tensor: True)
    monkeypatch.setattr(choice, "_abandoned", set())
    monkeypatch.setattr(choice, "_told_of_capture", set())
    monkeypatch.setattr(cuda.verdicts, "_problems", {})
    return cuda
