"""The reader of links to recommend, which imports Arrow and so loads on first use."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy

    from ._tables._link_split import Split
    from ._tables._link_table import LinkTable


def read_links(edges: list[Any], seed: int, **reading: Any) -> "tuple[LinkTable, Split]":
    from ._tables._link_table import read

    return read(edges, seed, **reading)


def read_links_again(
    edges: list[Any], pairs: list[Any], kind: str, columns: dict[str, Any], **reading: Any
) -> "tuple[LinkTable, numpy.ndarray | None]":
    from ._tables._link_table import read_again

    return read_again(edges, pairs, kind, columns, **reading)
