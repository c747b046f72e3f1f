"""Splits, negative samples, subgraphs and edits of edges. None of them changes its input."""

from ._links import LinkSplit, split_links
from ._masks import split_graphs, split_nodes
from ._negatives import negative_edges

__all__ = ["LinkSplit", "negative_edges", "split_graphs", "split_links", "split_nodes"]
