import pytest

for library in ("safetensors", "sklearn"):
    pytest.importorskip(library)
