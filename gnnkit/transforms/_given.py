"""Take PyG's graphs wherever gnnkit's are taken."""

import sys
from typing import Any

from gnnkit.graph import Data


def converted(value: Any) -> Any:
    """PyG's ``Data``, or a ``Batch``, data set or list of them, as gnnkit's. Anything else is as it was."""
    pyg = sys.modules.get("torch_geometric.data")  # whoever holds one of its objects has imported it
    first = value[0] if type(value) in (list, tuple) and value else value
    is_foreign = pyg is not None and isinstance(first, (pyg.Data, pyg.HeteroData, pyg.Dataset))
    return Data.from_pyg(value) if is_foreign else value
