"""`gnnkit info`."""

from pathlib import Path
from typing import Annotated, Any

import torch
from torch import Tensor

from gnnkit import jobs
from gnnkit.datasets import recipe_at
from gnnkit.distributed import load_part
from gnnkit.graph import Batch, Data, Graph, summary
from gnnkit.storage import GraphStore, part_path, read_manifest
from gnnkit.training import SPLITS, about, labelled_level

from . import _options, _output
from ._options import AsJson, EdgeFile, NodeFile


def _structure(graph: Graph) -> dict[str, Any]:
    from scipy.sparse import coo_array, csgraph

    degrees, (src, dst) = graph.in_degree(), graph.edge_index
    facts: dict[str, Any] = {
        "nodes": [graph.num_src, graph.num_dst] if graph.is_bipartite else graph.num_dst,
        "edges": graph.num_edges,
    }
    keys = (src * graph.num_dst + dst).unique()
    facts["repeated_edges"] = graph.num_edges - len(keys)
    if not graph.is_bipartite:
        size, apart = graph.num_dst, src != dst
        matrix = coo_array((torch.ones(len(src)).numpy(), (src.numpy(), dst.numpy())), shape=(size, size))
        facts |= {
            "undirected": torch.equal(keys, (dst * size + src).unique()),
            "linked_pairs": len((torch.minimum(src, dst) * size + torch.maximum(src, dst))[apart].unique()),
            "self_loops": int((~apart).sum()),
            "isolated_nodes": int((degrees + graph.out_degree() == 0).sum()),
            "components": int(csgraph.connected_components(matrix, directed=False)[0]) if size else 0,
        }
    return facts | _in_degree(degrees)


def _in_degree(degrees: Tensor) -> dict[str, Any]:
    if not len(degrees):
        return {}
    figures = degrees.min(), degrees.median(), degrees.max()
    return {"in_degree": dict(zip(("min", "median", "max"), map(int, figures), strict=True))}


def _partition(folder: Path) -> dict[str, Any]:
    """The whole graph's counts, and those of each part that this machine has."""
    manifest, sizes = read_manifest(folder), {}
    for rank, digest in enumerate(manifest.digests):
        if part_path(folder, rank, digest).exists():
            part = load_part(folder, rank)
            counts = {"nodes": len(part.global_ids), "edges": len(part.edge_ids), "halo": len(part.halo_ids)}
            sizes[f"part_{rank}"] = counts
            del part
    whole = {"nodes": manifest.total_nodes, "edges": manifest.total_edges}
    return {**whole, "parts": len(manifest.digests), **sizes}


def _facts(data: Data | GraphStore) -> dict[str, Any]:
    if isinstance(data, GraphStore):  # the other facts of the structure take all the edges in memory
        facts = {"nodes": data.num_nodes, "edges": data.num_edges, **_in_degree(data._layout()[0].diff())}
    else:
        facts = {**({"graphs": len(data)} if isinstance(data, Batch) else {}), **_structure(data.graph)}
    x, level = data.nodes.get("x"), labelled_level(data)
    if isinstance(x, Tensor) and x.dim() == 2:
        facts["features"] = x.shape[1]
    elif isinstance(x, tuple):
        facts["features"] = [side.shape[-1] if isinstance(side, Tensor) else 0 for side in x]
    if isinstance(y := level.get("y"), Tensor) and y.dtype is torch.int64 and y.dim() == 1:
        names = about(data).get("classes") or ()
        found = zip(*(part.tolist() for part in y[y >= 0].unique(return_counts=True)), strict=True)
        facts["class_sizes"] = {str(names[n] if n < len(names) else n): count for n, count in found}
        facts |= {"classes": len(facts["class_sizes"]), "unlabelled": int((y < 0).sum())}
    if masks := {name: mask for name in SPLITS if isinstance(mask := level.get(f"{name}_mask"), Tensor)}:
        facts["split"] = {name: int(mask.sum()) for name, mask in masks.items()}
    for name, fields in (("node_fields", data.nodes), ("edge_fields", data.edges)):
        facts[name] = {key: summary(value) for key, value in fields.items()}
    return facts


@_options.reads_tables(*jobs.OTHER_COLUMNS)
def info(
    name: Annotated[
        str | None,
        _options.name_argument(
            "A data set's name, or the path of an edge table, a graph file, a saved graph, a store or a "
            "partition."
        ),
    ] = None,
    edges: EdgeFile = None,
    nodes: NodeFile = None,
    as_json: AsJson = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Describe a graph.

    It counts nodes, edges, repeated edges, linked pairs, self-loops, isolated nodes and components, and shows
    the in-degrees, classes, split and fields. Of a store's structure it shows only the nodes, edges and
    in-degrees. Of a partition it shows the nodes, edges and halo nodes of each part on this machine.
    """
    if name is not None and not edges and not jobs.kind_of(path := Path(name)):
        is_table = (path.is_file() or path.suffix) and not recipe_at(path)
        edges, name = ([path], None) if is_table else (None, name)
    elif name is None and edges and len(edges) == 1 and jobs.kind_of(edges[0]):
        name, edges = str(edges[0]), None
    source = jobs.source(name, edges, nodes, reading)
    if source.kind == "partition":
        facts, notes = _partition(Path(source.name)), []
    else:
        facts = _facts(data := source.load())
        notes = _output.assumptions_of(data)
    if as_json:
        _output.print_json({**facts, "assumptions": notes})
        return
    for key, value in facts.items():
        if isinstance(value, dict):
            value = (
                ", ".join([f"{k}: {v}" for k, v in value.items()][:12] + ["..."] * (len(value) > 12))
                or "none"
            )
        print(f"{key.replace('_', ' '):16}{value}")
