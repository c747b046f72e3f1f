"""``python -m tests.devices [pytest's arguments]`` runs the files ``on_*.py`` here, on a second device.

A process that has the device cannot be rid of it, so a plain run of pytest does not collect them.
"""

import sys
from pathlib import Path

import pytest

from .device import install

install()
options = ["-o", "python_files=on_*.py", "-o", f"testpaths={Path(__file__).parent.as_posix()}"]
sys.exit(pytest.main([*options, *sys.argv[1:]]))
