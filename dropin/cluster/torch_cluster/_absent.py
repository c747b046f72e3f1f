"""Stand-ins for the rest of torch-cluster. PyG imports some by name as soon as the package exists."""

from collections.abc import Callable
from typing import Any, NoReturn


def absent(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        # PyG raises the same type without torch-cluster, so code that falls back on that still does.
        raise ImportError(
            f"{name} is not in gnnkit's torch_cluster drop-in, which has only radius, radius_graph, knn, "
            "knn_graph, fps and nearest. To use it, run `pip uninstall torch-cluster` and install the "
            "real package"
        )

    refuse.__name__ = refuse.__qualname__ = name
    refuse.__doc__ = "Not provided: a call raises ImportError."
    return refuse
