"""``gnnkit info``, ``gnnkit datasets`` and ``gnnkit doctor``."""

from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from torch import Tensor

import gnnkit
from gnnkit import _doctor
from gnnkit._errors import InputError
from gnnkit.datasets import _catalogue
from gnnkit.graph import Batch, Data, Graph
from gnnkit.graph._data import _summary
from gnnkit.training._feeds import SPLITS, about, labelled_level

from . import _options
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
    if len(degrees):
        figures = degrees.min(), degrees.median(), degrees.max()
        facts["in_degree"] = dict(zip(("min", "median", "max"), map(int, figures), strict=True))
    return facts


def _facts(data: Data) -> dict[str, Any]:
    facts = {**({"graphs": len(data)} if isinstance(data, Batch) else {}), **_structure(data.graph)}
    x, level = data.nodes.get("x"), labelled_level(data)
    if isinstance(x, Tensor) and x.dim() == 2:
        facts["features"] = x.shape[1]
    if isinstance(y := level.get("y"), Tensor) and y.dtype is torch.int64 and y.dim() == 1:
        names = about(data).get("classes") or ()
        found = zip(*(part.tolist() for part in y[y >= 0].unique(return_counts=True)), strict=True)
        facts["class_sizes"] = {str(names[n] if n < len(names) else n): count for n, count in found}
        facts |= {"classes": len(facts["class_sizes"]), "unlabelled": int((y < 0).sum())}
    if masks := {name: mask for name in SPLITS if isinstance(mask := level.get(f"{name}_mask"), Tensor)}:
        facts["split"] = {name: int(mask.sum()) for name, mask in masks.items()}
    for name, fields in (("node_fields", data.nodes), ("edge_fields", data.edges)):
        facts[name] = {key: _summary(value) for key, value in fields.items()}
    return facts


@_options.reads_tables()
def info(
    name: Annotated[
        str | None, typer.Argument(help="A data set, an edge table, a graph file or a saved graph.")
    ] = None,
    edges: EdgeFile = None,
    nodes: NodeFile = None,
    as_json: AsJson = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Describe a graph: its size, degrees, components, classes and fields."""
    if name is not None and edges is None and (Path(name).is_file() or Path(name).suffix):
        edges, name = Path(name), None
    _options.check_one_source(name, edges, nodes, reading)
    if edges is not None and edges.suffix == ".safetensors":
        _options.check_one_source(str(edges), None, nodes, reading)
        data = gnnkit.load(edges)
        if not isinstance(data, (Graph, Data)):
            raise InputError(f"{edges} holds a {type(data).__name__}, not a graph")
        data = Data(data) if isinstance(data, Graph) else data
    else:
        data = gnnkit.datasets.load(name) if name else gnnkit.datasets.read_graph(edges, nodes, **reading)
    facts, notes = _facts(data), [] if isinstance(data, Batch) else _options.assumptions_of(data)
    if as_json:
        _options.print_json({**facts, "assumptions": notes})
        return
    for key, value in facts.items():
        if isinstance(value, dict):
            value = (
                ", ".join([f"{k}: {v}" for k, v in value.items()][:12] + ["..."] * (len(value) > 12))
                or "none"
            )
        print(f"{key.replace('_', ' '):16}{value}")


def datasets(as_json: AsJson = False) -> None:
    """List the data sets that train and info take by name."""
    rows = [
        {"name": e.name, "task": e.task, "available": e.available, "description": e.description}
        for e in _catalogue.entries()
    ]
    if as_json:
        _options.print_json({"datasets": rows})
        return
    table: list[Any] = [
        (r["name"], r["task"], "here" if r["available"] else "download", r["description"]) for r in rows
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def doctor(as_json: AsJson = False) -> None:
    """Show versions, back ends and threads, and check every kernel family on every device."""
    report = _doctor.report()
    if as_json:
        _options.print_json(report)
    else:
        versions = {name: version or "not installed" for name, version in report["versions"].items()}
        facts = {**versions, **{key: report[key] for key in ("threads", "backend", "cache")}}
        for name, value in {**facts, **report["devices"]}.items():
            print(f"{name:10}{value}")
        print()
        for check in report["checks"]:
            verdict = f"FAILED: {check['problem']}" if check["problem"] else "ok"
            print(f"{check['device']:10}{check['backend'] or '-':11}{check['family']:14}{verdict}")
    raise typer.Exit(0 if report["ok"] else 1)
