"""Internal: what is reduced together, as an index and as a CSR layout."""

from .edges import Edges, End, adopt, deferred, snapshot
from .groups import (
    Groups,
    PtrGroups,
    UnreadGroups,
    check_index,
    check_ptr,
    first_offender,
    flattened,
    of_index,
    of_partial,
    of_ptr,
)
from .lookup import MOST_NODES, checked, edges_like, edges_of, unchecked
