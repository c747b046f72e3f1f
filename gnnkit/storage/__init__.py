"""Internal: saved files, graph stores and partitions. Each is versioned, checksummed and free of pickles."""

from .container import check_replaceable, kind_of, read, write
from .failures import checking, writing
from .kinds import GRAPH_KINDS
from .partition import MANIFEST, Piece, Place, part_path, read_manifest, read_piece, write_partition
from .store import GraphStore, is_store
