"""`gnnkit store` and `gnnkit partition`."""

import enum
from pathlib import Path
from typing import Annotated, Any

from gnnkit import distributed, jobs, transforms
from gnnkit.base import InputError
from gnnkit.graph import Batch, Data
from gnnkit.storage import GraphStore, is_store, read_manifest

from . import _options, _output
from ._options import OUTPUT, TARGET, AsJson, EdgeFile, NodeFile, name_argument, option

Method = enum.Enum("Method", {name: name for name in ("metis", "ranges")})  # type: ignore[misc]
_METHODS = (
    'metis cuts few edges, and needs pip install ".[metis]". ranges splits by node number, in little memory.'
)
Seed = Annotated[
    int, option(TARGET, "N", "The seed of the split, if the labelled nodes have none.", min=0, max=2**62)
]


def _whole(source: jobs.Source, seed: int) -> tuple[Any, list[str]]:
    """One graph with the split that gnnkit train would make, and what was assumed in reading it."""
    if source.kind == "partition":
        raise InputError(f"{source.name} is a partition; give the data that it was written from")
    data = source.load(seed=seed)
    if isinstance(data, Batch):
        raise InputError(f"{source.name} is a set of graphs, which gnnkit train takes as it is")
    if isinstance(data, Data) and data.graph.is_bipartite:
        fix = "; if its ids name one type of node, pass --no-bipartite" * (source.kind == "tables")
        raise InputError(f"{source.name} has two types of node, but a store or a partition holds one{fix}")
    if isinstance(data, Data) and "y" in data.nodes and "train_mask" not in data.nodes:
        data = transforms.split_nodes(data, seed=seed)
    if source.kind == "data set":
        data.globals["dataset"] = source.name
    return data, _output.assumptions_of(data) if source.kind == "tables" else []


def _report(facts: dict[str, Any], as_json: bool, what: str) -> None:
    if as_json:
        _output.print_json(facts)
    else:
        print(f"wrote {facts['nodes']:,} nodes and {facts['edges']:,} edges to {facts['out']}, as {what}")


@_options.reads_tables(*jobs.OTHER_COLUMNS)
def store(
    name: Annotated[str | None, name_argument("A data set's name or files, or a saved graph.")] = None,
    edges: EdgeFile = None,
    nodes: NodeFile = None,
    *,
    out: Annotated[Path, option(OUTPUT, "FILE", "The file to write.")],
    seed: Seed = 0,
    as_json: AsJson = False,
    reading: dict[str, Any],
) -> None:
    """Write a graph to one memory-mapped file.

    gnnkit train --fanout samples from this store without loading it. Writing it does read the graph into
    memory; build a larger one in Python with GraphStore.writer. The graph must have one type of node.
    """
    source = jobs.source(name, edges, nodes, reading)
    if source.kind == "store":
        raise InputError(f"{name} is a store already")
    jobs.check_output("out", out, "a store", is_store, *jobs.input_files(name, edges, nodes))
    data, notes = _whole(source, seed)
    written = GraphStore.create(out, data)
    facts = {"out": str(out), "nodes": written.num_nodes, "edges": written.num_edges, "assumptions": notes}
    _report(facts, as_json, "a store")


@_options.reads_tables(*jobs.OTHER_COLUMNS)
def partition(
    name: Annotated[
        str | None, name_argument("A data set's name or files, a saved graph or a store.")
    ] = None,
    edges: EdgeFile = None,
    nodes: NodeFile = None,
    *,
    parts: Annotated[int, option(OUTPUT, "N", "The number of parts, one for each training process.", min=1)],
    out: Annotated[Path, option(OUTPUT, "FOLDER", "The folder to write.")],
    method: Annotated[Method, option(OUTPUT, "METHOD", _METHODS, "--method")] = "metis",  # type: ignore[assignment]
    seed: Seed = 0,
    as_json: AsJson = False,
    reading: dict[str, Any],
) -> None:
    """Split a graph into parts for distributed training.

    Run gnnkit train on the folder under torchrun, with one process for each part. A store is read one part
    at a time, and other data into memory. The graph must have one type of node.
    """
    source = jobs.source(name, edges, nodes, reading)
    if out.exists() and not out.is_dir():
        raise InputError(f"--out is {out}, which is not a folder")
    data, notes = _whole(source, seed)
    distributed.partition(data, parts, out, method=Method(method).value)
    manifest = read_manifest(out)
    counts = {"nodes": manifest.total_nodes, "edges": manifest.total_edges, "parts": parts}
    _report({"out": str(out), **counts, "assumptions": notes}, as_json, f"{parts} part{'s' * (parts > 1)}")
