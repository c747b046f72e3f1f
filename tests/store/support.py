"""The store that the tests share, and files written from the documented format without the writer."""

import hashlib
import struct
from pathlib import Path

import safetensors.torch
import torch

from gnnkit import Data, Graph
from gnnkit.storage.tree import pack
from tests.storage.support import assert_same, contents

FOLDER = Path(__file__).parent / "files"


def example(is_sorted=False):
    """The content of the released files, so it must never change."""
    edge_index = torch.tensor([[0, 4, 2, 2, 1, 0, 3], [3, 1, 2, 1, 3, 3, 0]])
    if is_sorted:
        edge_index = edge_index[:, edge_index[1].argsort(stable=True)]
    x = torch.arange(15.0).view(5, 3) / 4
    return Data(
        Graph(edge_index, 5),
        {"x": x, "half": -x.bfloat16(), "y": torch.arange(5) % 3, "mask": x[:, 0] > 1, "tag": list("vwxyz")},
        {"weight": torch.arange(7, dtype=torch.float64) / 8, "kind": torch.arange(7, dtype=torch.uint8)},
        {"classes": ["a", "b", "ç"], "centre": x.sum(0)},
        [10, 20, 30, 40, "fifty"],
    )


def assert_holds(store, data):
    """Through the mapping, against a plain sort, and then through a copy."""
    assert (store.num_nodes, store.num_edges) == (data.graph.num_nodes, data.graph.num_edges)
    for level in ("nodes", "edges", "globals"):
        assert_same(dict(getattr(store, level)), dict(getattr(data, level)))
    assert_same(store.node_ids, data.node_ids)
    sources, destinations = data.graph.edge_index.tolist()
    order = sorted(range(store.num_edges), key=destinations.__getitem__)
    ptr, stored, edge_ids = store._layout()
    assert ptr.dtype == torch.int64
    assert ptr.tolist() == [sum(d < node for d in destinations) for node in range(store.num_nodes + 1)]
    assert stored.tolist() == [sources[edge] for edge in order]
    if order == sorted(order):
        assert edge_ids is None
    else:
        assert edge_ids.tolist() == order
    assert_same(contents(store.to_data()), contents(data))


def checksums(*blocks):
    return torch.tensor([byte for block in blocks for byte in hashlib.sha256(block).digest()]).byte()


def forge(path, ptr=(0, 1, 3), sources=(1, 0, 1), edge_ids=(2, 0, 1), x=(5, 6), edit=None, version=1, hole=0):
    """A file with correct checksums around any content. `hole` bytes of zeros follow the arrays."""
    body, entries = b"", []
    for values in map(torch.as_tensor, (ptr, sources, edge_ids, x)):
        raw = values.numpy().tobytes()
        raw += bytes(-len(raw) % 64)
        entry = {"dtype": str(values.dtype)[6:], "shape": list(values.shape), "offset": 128 + len(body)}
        entries.append({**entry, "checksums": checksums(*(raw[i : i + 64] for i in range(0, len(raw), 64)))})
        body += raw
    tree = {"num_nodes": len(ptr) - 1, "num_edges": len(sources), "block_bytes": 64}
    tree |= {"ptr": entries[0], "sources": entries[1], "edge_ids": entries[2], "nodes": {"x": entries[3]}}
    tree |= {"edges": {}, "globals": {}, "node_ids": range(len(ptr) - 1)}
    if edit:
        edit(tree)
    index = safetensors.torch.save(pack(tree, "store"))
    start = b"gnnkit.store\r\n\x1a\n" + struct.pack("<QQQ", version, 128 + len(body) + hole, len(index))
    start += bytes(56)
    with path.open("wb") as file:
        file.write(start + hashlib.sha256(start + index).digest() + body)
        file.seek(hole, 1)
        file.write(index)
    return path
