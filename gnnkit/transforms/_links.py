"""Hold out edges for link prediction."""

from typing import Any, NamedTuple

import numpy
import torch

from gnnkit.base import InputError, check_count
from gnnkit.graph import Data, EdgeType, Graph, HeteroData, converted

from ._held_out import negatives_for
from ._kinds import slope
from ._negatives import count_free, only_free
from ._rebuild import as_data, ascending, check_one_graph, check_one_node_set, distinct, pairs_of, rebuilt
from ._shares import part_sizes
from ._structural import remade
from ._times import time_field
from ._typed_links import edge_type_of, split_in_time, without_held_out


class LinkSplit(NamedTuple):
    """The training, validation and test data for link prediction, as `split_links` returns them.

    Each is a `gk.Data` or `gk.HeteroData` without the held-out edges. It has the globals `pairs`, int64
    `[2, P]`, and `labels`, float32 `[P]`, which is 1 for a link and 0 for a non-edge. On a bipartite graph,
    sources and destinations are each numbered within their side. A `gk.HeteroData` also has the global
    `edge_type`, and `seed_times` if it was split by time.

    Attributes:
        train: Lists the training links, and no negatives.
        val: Lists the validation links, and then as many non-edges.
        test: Lists the test links, and then as many non-edges.
    """

    train: Any
    val: Any
    test: Any


def split_links(
    data: Data | Graph | HeteroData,
    *,
    val: float = 0.05,
    test: float = 0.1,
    undirected: bool | None = None,
    seed: int = 0,
    edge_type: EdgeType | str | None = None,
    time: str | bool | None = None,
) -> LinkSplit:
    """Hold out links for validation and testing, and remove them from the graph.

    All the edges between two nodes, repeated or reversed, go to the same split, even in a directed graph. So
    no held-out link can be read off the training graph. `val` and `test` count such linked pairs. Self-loops
    stay in the graph and are never predicted. No edge is added, so call `to_undirected` first if messages
    should flow both ways.

    The negatives are non-edges of the whole graph, chosen as by `negative_edges`. Validation and test share
    none. Between two sides or two types of node, nodes without a training link are as common in the negatives
    as in the held-out links. A table of purchases lists only users who bought something, so such a user would
    otherwise give a link away.

    ```python
    train, val, test = gk.transforms.split_links(gk.datasets.load("karate"))
    assert train.pairs.shape == (2, 66) and test.labels.tolist() == [1] * 8 + [0] * 8
    ```

    Args:
        data: One graph, which may be bipartite or heterogeneous. Node fields and globals are kept, and edge
            fields follow the edges. Degree features from `datasets.read_graph` are computed again from the
            training edges.
        undirected: List each link once, lower node first. Otherwise each direction that is an edge is
            listed. By default it is true if every edge has its reverse.
        edge_type: The edge type to predict in a `gk.HeteroData`. Held-out links also leave its reverse type,
            and any type that joins exactly the same pairs.
        time: The field of timestamps in a `gk.HeteroData`: by default `time` if it exists, and with `False`
            none. The latest links are then held out, and the validation and test graphs each keep the edges
            from before their own period. A negative is the link's source with another destination that
            existed then, and is left out if none is found.
    """
    if isinstance(data := converted(data), HeteroData):
        key, rng = edge_type_of(data, edge_type), numpy.random.default_rng(check_count("seed", seed))
        if (field := time_field(data, time)) is not None:
            return LinkSplit(*split_in_time(data, key, field, val, test, rng))
        alone = split_links(data.graphs[key], val=val, test=test, undirected=undirected, seed=seed)
        return LinkSplit(*without_held_out(data, key, alone))
    if edge_type is not None or time:
        raise InputError("edge_type and time need a HeteroData; build one, even if it has only one node type")
    data = as_data(data)
    check_one_graph("split_links", data)
    graph, rng = data.graph, numpy.random.default_rng(check_count("seed", seed))
    if undirected:
        check_one_node_set("undirected=True", graph)
    pairs = pairs_of(graph)
    candidates = numpy.flatnonzero((pairs[0] != pairs[1]) | graph.is_bipartite)
    directed = pairs.take(candidates, 1)
    unordered = directed if graph.is_bipartite else ascending(directed)
    links, link_of = distinct(unordered)
    listed = links if undirected or graph.is_bipartite else distinct(directed)[0]
    if undirected is None:
        undirected = len(listed) == 2 * len(links)
    undirected = bool(undirected)

    num_val, num_test = part_sizes(len(links), "linked pairs of nodes", val, test)
    parts = numpy.repeat([2, 1, 0], [num_test, num_val, len(links) - num_val - num_test])
    edge_parts = parts[rng.permutation(len(links))][link_of]
    ends, listed = (unordered, links) if undirected else (directed, listed)
    positives = [ends[:, listed[edge_parts[listed] == part]] for part in range(3)]

    first, needed = positives[1].shape[1], positives[1].shape[1] + positives[2].shape[1]
    # If the links' ends are in order, ends in the other order would give a negative away.
    order = 1 if undirected else 0 if graph.is_bipartite else slope(directed[:, listed])
    if needed > (free := count_free(graph, bool(order))):
        raise InputError(
            f"val={val} and test={test} need {needed} negatives, but {only_free(graph, free)}; "
            "hold out fewer links"
        )
    drawn = negatives_for(numpy.concatenate(positives[1:], 1), positives[0], graph, order, rng)
    negatives = numpy.split(drawn, [0, first], axis=1)

    stays = numpy.ones(graph.num_edges, dtype=bool)
    stays[candidates] = edge_parts == 0
    rest = rebuilt(data, pairs, data.edges, numpy.flatnonzero(stays))
    if isinstance(data.globals.get("encoder"), dict) and "x" in data.nodes:
        # Degrees in the whole graph would tell which nodes have lost an edge.
        rest.nodes["x"] = remade(data.nodes["x"], rest.graph)

    def part(real: numpy.ndarray, false: numpy.ndarray) -> Data:
        both = numpy.ascontiguousarray(numpy.concatenate([real, false], 1))
        labels = (numpy.arange(both.shape[1]) < real.shape[1]).astype(numpy.float32)
        task = {"pairs": both, "labels": labels}
        whole = {**rest.globals, **{k: torch.from_numpy(v).to(graph.device) for k, v in task.items()}}
        return rest._with(rest.graph, rest.nodes, rest.edges, whole)

    return LinkSplit(*map(part, positives, negatives))
