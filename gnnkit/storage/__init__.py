"""Internal: saved files, graph stores and partitions. Each is versioned, checksummed and free of pickles."""

from .container import check_replaceable, kind_of, read, write
from .failures import checking, writing
from .graphs import GRAPH_KINDS, pack_data, unpack_data
from .hetero import HETERO_KINDS
from .partition import MANIFEST, Piece, Place, part_path, read_manifest, read_piece, write_partition
from .store import GraphStore, is_store
