"""Graph neural networks on PyTorch, with their own scatter and segment kernels."""

from . import datasets, distributed, layers, loaders, models, ops, plot, training, transforms
from ._archive import FileError
from ._errors import InputError
from ._saving import load, save
from .graph import Batch, Data, Graph
from .messages import attend, edge_softmax, edgewise, fn, propagate
from .ops._core.explain import explain

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Data",
    "FileError",
    "Graph",
    "InputError",
    "attend",
    "datasets",
    "distributed",
    "edge_softmax",
    "edgewise",
    "explain",
    "fn",
    "layers",
    "load",
    "loaders",
    "models",
    "ops",
    "plot",
    "propagate",
    "save",
    "training",
    "transforms",
]
