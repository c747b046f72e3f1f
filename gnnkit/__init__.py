"""Graph neural networks on PyTorch, with their own scatter and segment kernels.

The manual writes `import gnnkit as gk`.

| To | Use |
|---|---|
| Speed up a PyG model | `gk.accelerate`, `gk.acceleration_report` |
| Hold a graph and its features | `gk.Graph`, `gk.Data`, `gk.HeteroData` |
| Hold many graphs | `gk.Batch`, `gk.HeteroBatch` |
| Pass messages | `gk.propagate`, `gk.edgewise`, `gk.attend`, `gk.edge_softmax`, `gk.fn` |
| See which kernels ran | `gk.explain` |
| Go from tables to predictions | `gk.train`, `gk.predict` |
| Save, load and deploy | `gk.save`, `gk.load`, `gk.deploy` |

The rest is in the modules `gk.layers`, `gk.models`, `gk.datasets`, `gk.transforms`, `gk.loaders`,
`gk.training`, `gk.distributed`, `gk.ops` and `gk.plot`.

In shapes, N is the number of nodes, E of edges, F of features and H of attention heads.
"""

import importlib as _importlib
import typing as _typing

from . import layers, ops
from .base import FileError, InputError
from .graph import Batch, Data, Graph, HeteroBatch, HeteroData
from .messages import attend, edge_softmax, edgewise, fn, propagate
from .runtime import explain

if _typing.TYPE_CHECKING:
    from . import datasets, distributed, loaders, models, plot, training, transforms
    from ._saving import load, save
    from .deployment import deploy
    from .interop import accelerate, acceleration_report
    from .jobs import predict, train

__version__ = "0.2.0"
__all__ = [
    "Batch",
    "Data",
    "FileError",
    "Graph",
    "HeteroBatch",
    "HeteroData",
    "InputError",
    "accelerate",
    "acceleration_report",
    "attend",
    "datasets",
    "deploy",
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
    "predict",
    "propagate",
    "save",
    "train",
    "training",
    "transforms",
]
_HOMES = {"load": "._saving", "save": "._saving", "accelerate": ".interop", "acceleration_report": ".interop"}
_HOMES |= {"train": ".jobs", "predict": ".jobs", "deploy": ".deployment"}


def __getattr__(name: str) -> _typing.Any:
    """The rest is imported on first use."""
    if name in _HOMES:
        globals()[name] = getattr(_importlib.import_module(_HOMES[name], __name__), name)
        return globals()[name]
    if name in __all__:
        return _importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
