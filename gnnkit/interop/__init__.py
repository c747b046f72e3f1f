"""Conversions to and from other libraries, each of which is imported only when it is asked for."""

from .acceleration import accelerate
from .networkx import from_networkx, to_networkx
from .pyg import from_pyg, to_pyg
from .pyg_hetero import hetero_from_pyg, hetero_to_pyg
from .report import acceleration_report
from .scipy import from_scipy, to_scipy
