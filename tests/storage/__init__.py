import pytest

pytest.importorskip("safetensors")
