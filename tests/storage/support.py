"""Exact comparison of trees, and files written without gnnkit from the documented format."""

import hashlib
import json

import numpy
import safetensors.torch
import torch

from gnnkit import Batch, Data, Graph, HeteroBatch, HeteroData


def assert_same(found, expected):
    """Equal types, order and bits."""
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, (list, tuple)):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, torch.Tensor):
        assert (found.dtype, found.shape, found.layout) == (expected.dtype, expected.shape, expected.layout)
        assert repr(found.to_dense().tolist()) == repr(expected.to_dense().tolist())
    elif isinstance(expected, (numpy.ndarray, numpy.generic)):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert repr(found.tolist()) == repr(expected.tolist())
    elif isinstance(expected, float):
        assert repr(found) == repr(expected)
    else:
        assert found == expected


def forge(path, tree, entries=None, version="1", kind="test"):
    """A file with a correct checksum around any JSON."""
    text = tree if isinstance(tree, bytes) else json.dumps(tree).encode()
    metadata = {"gnnkit.version": version, "gnnkit.kind": kind, "gnnkit.sha256": "0" * 64}
    tensors = {"tree": torch.frombuffer(bytearray(text), dtype=torch.uint8), **(entries or {})}
    content = safetensors.torch.save(tensors, metadata)
    path.write_bytes(content.replace(b"0" * 64, hashlib.sha256(content).hexdigest().encode(), 1))
    return path


def contents(obj):
    """All that can be read from a graph or its data, through public names."""
    if isinstance(obj, Graph):
        return [obj.edge_index, obj.num_src, obj.num_dst, obj.is_bipartite, obj.is_sorted]
    if isinstance(obj, Data):
        found = [contents(obj.graph), dict(obj.nodes), dict(obj.edges), dict(obj.globals), obj.node_ids]
        return [*found, obj.info, obj.ptr, [contents(part) for part in obj]] if type(obj) is Batch else found
    if isinstance(obj, HeteroData):
        fields = {key: dict(own) for key, own in (*obj.nodes.items(), *obj.edges.items())}
        found = [contents(dict(obj.graphs)), fields, dict(obj.globals), dict(obj.node_ids)]
        return [*found, obj.info, obj.ptr_dict, [*map(contents, obj)]] if type(obj) is HeteroBatch else found
    if isinstance(obj, dict):
        return [(key, contents(graph)) for key, graph in obj.items()]
    return [type(obj).__name__, *map(contents, obj)]
