"""A store's header and index, and the checks that they agree with each other and with the file."""

import hashlib
import math
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from gnnkit.base import FileError, FilePath

from .. import failures
from ..tree import DTYPES, checked_shape, pack, unpack
from .io import read_at, write_at

VERSION = 1
# As in PNG, the last four bytes show whether something translated line ends.
MAGIC = b"gnnkit.store\r\n\x1a\n"
HEADER_BYTES = 128
BLOCK_BYTES = 2**22
CHECKSUM_BYTES = 32
_START = struct.Struct("<16sQQQ56s")  # magic, version, the index's offset and size, zeros
_ALIGNMENT = 64


def damaged(path: Path, cause: object) -> FileError:
    return failures.damaged(path, cause, "build")


def is_store(path: FilePath) -> bool:
    """Whether `path` is a file that begins as a store does. It may still be damaged."""
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return file.read(12) == MAGIC[:12]
    except OSError:
        return False


def padded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def index_dtype(count: int) -> str:
    return "int32" if count < 2**31 else "int64"


@dataclass(frozen=True)
class Array:
    """Where one array lies. `label` names it in errors."""

    label: str
    dtype: torch.dtype
    shape: list[int]
    offset: int
    checksums: bytes

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Index:
    digest: str
    num_nodes: int
    num_edges: int
    block_bytes: int
    ptr: Array
    sources: Array
    edge_ids: Array | None
    nodes: dict[str, Array | list[Any]]
    edges: dict[str, Array | list[Any]]
    globals: dict[str, Any]
    node_ids: Any

    @property
    def structure(self) -> list[Array]:
        return [array for array in (self.ptr, self.sources, self.edge_ids) if array is not None]

    @property
    def fields(self) -> list[Array]:
        return [field for field in (*self.nodes.values(), *self.edges.values()) if isinstance(field, Array)]


def write_index(descriptor: int, offset: int, tree: dict[str, Any]) -> None:
    """End the file with its index at `offset`, and then write the header."""
    import safetensors.torch

    content = safetensors.torch.save(pack(tree, "store"))
    start = _START.pack(MAGIC, VERSION, offset, len(content), b"")
    write_at(descriptor, offset, content)
    write_at(descriptor, 0, start + _checksum(start, content))


def _checksum(start: bytes, content: bytes) -> bytes:
    digest = hashlib.sha256(start)
    digest.update(content)
    return digest.digest()


def read_index(path: Path, descriptor: int) -> Index:
    import safetensors

    length = os.fstat(descriptor).st_size
    header = read_at(descriptor, 0, min(length, HEADER_BYTES))
    if header[:12] != MAGIC[: min(length, 12)]:
        if b'{"' in header[8:10]:
            raise FileError(f"{path} looks like a safetensors file, not a graph store; try gnnkit.load")
        raise FileError(f"{path} is not a graph store, or its first bytes are damaged")
    if length < HEADER_BYTES:
        raise damaged(path, f"it has only {length} bytes")
    start, checksum = header[: _START.size], header[_START.size :]
    magic, version, offset, size, _ = _START.unpack(start)
    if magic != MAGIC:
        raise damaged(path, "its first bytes were altered, as when a file is copied as text")
    is_complete = offset + size == length
    content = read_at(descriptor, offset, size) if is_complete else b""
    is_whole = is_complete and checksum == _checksum(start, content)
    if version > VERSION:
        raise failures.too_new(path, version, VERSION, is_whole)
    if not is_complete:
        raise damaged(path, f"it has {length:,} bytes, but its header says {offset + size:,}")
    if not is_whole or version < 1:
        raise damaged(path, "the checksum of its index does not match")
    with failures.checking(path, "build", "its index"):
        tree = unpack({name: entry["data"] for name, entry in safetensors.deserialize(content)})
        return _parsed(tree, checksum.hex(), offset)


def _parsed(tree: dict[str, Any], digest: str, end: int) -> Index:
    num_nodes, num_edges, block = checked_shape(
        [tree[key] for key in ("num_nodes", "num_edges", "block_bytes")]
    )
    if not 0 < block <= 2**26 or block % _ALIGNMENT:
        raise ValueError(f"it has blocks of {block} bytes")

    def indices(name: str, rows: int, *dtypes: torch.dtype) -> Array:
        array = _array(name, tree[name], rows, block)
        if len(array.shape) != 1 or array.dtype not in dtypes:
            raise ValueError(f"{name} has dtype {array.dtype} and shape {array.shape}")
        return array

    either = torch.int32, torch.int64
    index = Index(
        digest,
        num_nodes,
        num_edges,
        block,
        indices("ptr", num_nodes + 1, torch.int64),
        indices("sources", num_edges, *either),
        None if tree["edge_ids"] is None else indices("edge_ids", num_edges, *either),
        _fields("nodes", tree["nodes"], num_nodes, block),
        _fields("edges", tree["edges"], num_edges, block),
        {**tree["globals"]},
        tree["node_ids"],
    )
    if len(index.node_ids) != num_nodes:
        raise ValueError(f"it has {len(index.node_ids)} ids for {num_nodes} nodes")
    position = HEADER_BYTES
    for array in sorted(index.structure + index.fields, key=lambda array: (array.offset, array.size)):
        if array.offset != position:
            raise ValueError(f"{array.label} starts at byte {array.offset}, not {position}")
        position += padded(array.size)
    if position != end:
        raise ValueError(f"its arrays end at byte {position}, not {end}")
    return index


def _fields(level: str, entries: dict[str, Any], rows: int, block: int) -> dict[str, Array | list[Any]]:
    fields: dict[str, Array | list[Any]] = {}
    for name, entry in entries.items():
        label = f"{level}[{name!r}]"
        if isinstance(entry, list) and len(entry) != rows:
            raise ValueError(f"{label} has {len(entry)} rows, not {rows}")
        fields[name] = entry if isinstance(entry, list) else _array(label, entry, rows, block)
    return fields


def _array(label: str, entry: dict[str, Any], rows: int, block: int) -> Array:
    if entry["dtype"] not in DTYPES:
        raise ValueError(f"{label} has the dtype {entry['dtype']!r}, which torch {torch.__version__} lacks")
    (offset,) = checked_shape([entry["offset"]])
    checksums = entry["checksums"].numpy().tobytes()
    array = Array(label, DTYPES[entry["dtype"]], checked_shape(entry["shape"]), offset, checksums)
    if array.shape[:1] != [rows] or math.prod(filter(None, array.shape)) >= 2**59:
        raise ValueError(f"{label} has shape {array.shape}; expected {rows} rows")
    if len(checksums) != -(-padded(array.size) // block) * CHECKSUM_BYTES:
        raise ValueError(f"{label} does not have one checksum a block")
    return array
