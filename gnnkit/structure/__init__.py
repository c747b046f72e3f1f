"""Internal: what is reduced together, as an index and as a CSR layout."""

from . import lookup
from .edges import Edges, End, adopt, deferred, snapshot
from .groups import Groups, IndexGroups, PtrGroups, first_offender, flattened, of_index, of_partial, of_ptr
from .lookup import edges_of
