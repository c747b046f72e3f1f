"""The chunks that a writer is given: checked, and cut into bytes without copying them whole."""

from collections.abc import Iterator
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, InputIndexError, InputTypeError, check_tensor, describe
from gnnkit.graph import as_tensor, check_edge_index

from ..tree import pack

PIECE_BYTES = 2**24

Chunk = Tensor | numpy.ndarray | list[Any]
# The dtype and the shape of a row, or None for a list.
Kind = tuple[str, list[int]] | None


def checked_edges(value: Any, num_nodes: int) -> numpy.ndarray:
    if isinstance(value, numpy.ndarray) and value.dtype.kind in "iu" and value.shape[:-1] == (2,):
        edge_index = numpy.asarray(value)
    else:
        tensor = check_edge_index(as_tensor("edge_index", value))
        _check_plain("edge_index", tensor)
        edge_index = tensor.cpu().numpy()
    for node in (int(edge_index.min()), int(edge_index.max())) if edge_index.size else ():
        if not 0 <= node < num_nodes:
            raise InputIndexError(
                f"edge_index holds {node}, but num_nodes is {num_nodes}; number the nodes from 0"
            )
    return edge_index


def checked_field(label: str, value: Any) -> Chunk:
    if isinstance(value, numpy.ma.MaskedArray):
        raise InputTypeError(f"{label} is a masked array, whose mask would be lost; pass its .filled(...)")
    if not isinstance(value, Tensor) and hasattr(value, "__array__"):
        value = numpy.asarray(value)
        if value.dtype.kind not in "biufc":
            value = value.tolist()
        elif value.dtype.char in "gG":
            raise InputTypeError(f"{label} has dtype {value.dtype}, which torch lacks; convert it to float64")
    if isinstance(value, list):
        pack(value, label)  # fails now, rather than when the build ends
        return value
    if not isinstance(value, (Tensor, numpy.ndarray)) or value.ndim == 0:
        raise InputTypeError(f"{label} is {describe(value)}; expected a dense tensor, array or list of rows")
    if isinstance(value, Tensor):
        check_tensor(label, value)
        _check_plain(label, value)
    return value


def _check_plain(label: str, value: Tensor) -> None:
    if value.is_meta or value.is_quantized or value.is_nested:
        raise InputTypeError(f"{label} is a meta, quantized or nested tensor; pass one with plain values")


def kind_of(chunk: Chunk) -> Kind:
    if isinstance(chunk, list):
        return None
    name = str(chunk.dtype).removeprefix("torch.") if isinstance(chunk, Tensor) else chunk.dtype.name
    return name, list(chunk.shape[1:])


def check_kind(label: str, chunk: Chunk, first: Kind) -> None:
    if kind_of(chunk) != first:
        now, then = (f"{k[0]} with rows of shape {k[1]}" if k else "a list" for k in (kind_of(chunk), first))
        raise InputError(f"{label} is {now}, but its first chunk was {then}; convert it")


def pieces(chunk: Tensor | numpy.ndarray) -> Iterator[numpy.ndarray]:
    row_bytes = torch.Size(chunk.shape[1:]).numel() * chunk.dtype.itemsize
    if not row_bytes:
        return
    step = max(1, PIECE_BYTES // row_bytes)
    for start in range(0, len(chunk), step):
        piece = chunk[start : start + step]
        if isinstance(piece, Tensor):
            flat = piece.detach().cpu().resolve_conj().resolve_neg().contiguous()
            content = flat.as_strided([flat.numel()], [1]).view(torch.uint8).numpy()
        else:
            content = numpy.ascontiguousarray(piece, piece.dtype.newbyteorder("<"))
        # A view of other bytes may be true without being 1.
        yield content.view(numpy.uint8) != 0 if str(chunk.dtype).endswith("bool") else content
