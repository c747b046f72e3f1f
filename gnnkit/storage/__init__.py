"""Internal: saved files, graph stores and partitions. Each is versioned, checksummed and free of pickles."""

from .container import check_replaceable, kind_of, read, write
from .failures import checking
from .graphs import (
    pack_batch,
    pack_data,
    pack_graph,
    pack_heterogeneous,
    unpack_batch,
    unpack_data,
    unpack_graph,
    unpack_heterogeneous,
)
from .partition import MANIFEST, Piece, Place, part_path, read_manifest, read_piece, write_partition
from .store import GraphStore, is_store
