"""The built-in messages.

Each is an ordinary function of ``(src, dst, edge)``, whose first axis runs over the edges. Its
body is its definition, but `propagate` runs it as one kernel, with no per-edge copy of the nodes'
features. Operands align from the left, so edge data ``[E]`` acts as ``[E, 1]``.
"""

from typing import Any

from torch import Tensor

from ._operands import padded as _padded
from ._pure import pure as _pure

__all__ = [
    "copy_dst",
    "copy_edge",
    "copy_src",
    "src_add_dst",
    "src_add_edge",
    "src_dot_dst",
    "src_mul_edge",
]


@_pure
def copy_src(src: Tensor, dst: Any, edge: Any) -> Tensor:
    """The source's row."""
    return src


@_pure
def copy_dst(src: Any, dst: Tensor, edge: Any) -> Tensor:
    """The destination's row."""
    return dst


@_pure
def copy_edge(src: Any, dst: Any, edge: Tensor) -> Tensor:
    """The edge's row."""
    return edge


@_pure
def src_mul_edge(src: Tensor, dst: Any, edge: Tensor) -> Tensor:
    """The source's row times the edge's."""
    return _padded(src, edge) * _padded(edge, src)


@_pure
def src_add_edge(src: Tensor, dst: Any, edge: Tensor) -> Tensor:
    """The source's row plus the edge's."""
    return _padded(src, edge) + _padded(edge, src)


@_pure
def src_add_dst(src: Tensor, dst: Tensor, edge: Any) -> Tensor:
    """The source's row plus the destination's."""
    return _padded(src, dst) + _padded(dst, src)


@_pure
def src_dot_dst(src: Tensor, dst: Tensor, edge: Any) -> Tensor:
    """The dot product of the two ends' rows, along their last axis."""
    return (src * dst).sum(-1)
