"""The columns of an edge table, as features and as a target."""

import pandas as pd
import pytest

from gnnkit.datasets import EdgeTarget, read_graph


@pytest.mark.parametrize("nodes", [None, pd.DataFrame({"id": ["a", "b", "c"], "age": [1, 2, 3]})])
def test_a_target_in_the_edge_table_is_signalled_before_other_complaints(nodes):
    edges = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"], "label": [0, 1]})
    with pytest.raises(EdgeTarget, match=r"column 'label' .* gk\.train predicts for edges"):
        read_graph(edges, nodes, target="Label")
    with pytest.raises(ValueError, match=r"target=") as caught:
        read_graph(edges, nodes, target="absent", link_column="none")
    assert not isinstance(caught.value, EdgeTarget)


def test_a_target_in_both_tables_is_the_nodes():
    edges = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"]})
    nodes = pd.DataFrame({"id": list("abcdef"), "target": list("xyxyxy")})
    assert read_graph(edges, nodes, target="target").classes == ["x", "y"]
