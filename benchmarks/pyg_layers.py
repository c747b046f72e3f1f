"""Each of PyG's MessagePassing classes that needs no binary package, with inputs for it."""

import importlib

import torch
from torch import nn

HEADS, RELATIONS, EDGE_WIDTH = 4, 4, 8
_HOMES = {
    "CFConv": "nn.models.schnet",
    "GATEConv": "nn.models.attentive_fp",
    "LPAttLayer": "nn.models.lpformer",
    "SparseLinear": "nn.models.linkx",
    **dict.fromkeys(["NeighborEmbedding", "ViS_MP", "ViS_MP_Vertex"], "nn.models.visnet"),
    **dict.fromkeys(["Encoder", "Decoder"], "llm.models.protein_mpnn"),
}
NEED_BINARIES = {"DynamicEdgeConv", "FusedGATConv", "GravNetConv", "PANConv", "SplineConv"}


def find(name):
    """None if this version of PyG does not have it."""
    try:
        return getattr(importlib.import_module("torch_geometric." + _HOMES.get(name, "nn")), name, None)
    except ImportError:
        return None


def mlp(*widths):
    return nn.Sequential(nn.Linear(*widths[:2]), nn.ReLU(), nn.Linear(widths[1], widths[-1]))


def _table(w, nodes):
    """The arguments of each class, its options, and the inputs of its forward."""
    same, heads, types = (w, w), (w, w // HEADS, HEADS), (["node"], [("node", "to", "node")])
    plain = "ARMAConv ClusterGCNConv EGConv FiLMConv GCNConv GENConv GeneralConv GraphConv LEConv MFConv"
    plain += " MixHopConv ResGatedGraphConv SAGEConv SGConv TAGConv HypergraphConv"
    attention = "GATConv GATv2Conv SuperGATConv TransformerConv"
    aggregators = ["mean", "min", "max", "std"], ["identity", "amplification", "attenuation"]
    visnet = (HEADS, w, 5.0, None, False), {}, "x vectors ei weight wide directions"
    return {
        **dict.fromkeys(plain.split(), (same, {}, "x ei")),
        **dict.fromkeys(attention.split(), (heads, {}, "x ei")),
        **dict.fromkeys(["AGNNConv", "LGConv", "SimpleConv", "WLConvContinuous"], ((), {}, "x ei")),
        **dict.fromkeys(["RGCNConv", "FastRGCNConv", "RGATConv"], ((w, w, RELATIONS), {}, "x ei relation")),
        **dict.fromkeys(["HANConv", "HGTConv"], ((w, w, types), {"heads": HEADS}, "x_dict ei_dict")),
        **dict.fromkeys(["ViS_MP", "ViS_MP_Vertex"], visnet),
        "APPNP": ((10, 0.1), {}, "x ei"),
        "CFConv": ((w, w, w, mlp(EDGE_WIDTH, w), 5.0), {}, "x ei weight attr"),
        "CGConv": ((w, EDGE_WIDTH), {}, "x ei attr"),
        "ChebConv": ((w, w, 3), {}, "x ei"),
        "Decoder": ((4 * w, w), {}, "x ei wide x mask"),
        "DNAConv": ((w,), {"heads": HEADS}, "history ei"),
        "EdgeConv": ((mlp(2 * w, w),), {}, "x ei"),
        "Encoder": ((3 * w, w), {}, "x ei wide"),
        "FAConv": ((w,), {}, "x x ei"),
        "FeaStConv": ((w, w, HEADS), {}, "x ei"),
        "GATEConv": ((w, w, EDGE_WIDTH), {}, "x ei attr"),
        "GatedGraphConv": ((w, 2), {}, "x ei"),
        "GCN2Conv": ((w, 0.1), {}, "x x ei"),
        "GINConv": ((mlp(w, w),), {}, "x ei"),
        "GINEConv": ((mlp(w, w),), {}, "x ei wide"),
        "GMMConv": ((w, w, EDGE_WIDTH, 3), {}, "x ei attr"),
        "HEATConv": (
            (w, w // HEADS, 2, RELATIONS, 4, EDGE_WIDTH, 4),
            {"heads": HEADS},
            "x ei kind relation attr",
        ),
        "LabelPropagation": ((3, 0.9), {}, "scores ei"),
        "LPAttLayer": ((w // 2, w // 2, w, 1, 0.0), {}, "ei x x wide"),
        "MeshCNNConv": (same, {}, "x faces"),
        "NeighborEmbedding": ((w, EDGE_WIDTH, 5.0), {}, "kind x ei weight attr"),
        "NNConv": ((w, w, nn.Linear(EDGE_WIDTH, w * w)), {}, "x ei attr"),
        "PDNConv": ((w, w, EDGE_WIDTH, 16), {}, "x ei attr"),
        "PNAConv": ((w, w, *aggregators, torch.tensor([1, 4, 4, 2])), {}, "x ei"),
        "PointGNNConv": ((mlp(w, w, 3), mlp(w + 3, w), mlp(w, w)), {}, "x pos ei"),
        "PointNetConv": ((mlp(w + 3, w),), {}, "x pos ei"),
        "PointTransformerConv": (same, {}, "x pos ei"),
        "PPFConv": ((mlp(w + 4, w),), {}, "x pos normals ei"),
        "SignedConv": ((w, w, True), {}, "x ei reversed"),
        "SparseLinear": ((nodes, w), {}, "ei"),
        "SSGConv": ((w, w, 0.1), {}, "x ei"),
    }


NAMES = sorted(_table(HEADS, 1), key=str.lower)


def case(name, edge_index, nodes, width, dtype=torch.float32, **options):
    """A layer and its arguments. Node features need a gradient."""
    args, usual, inputs = _table(width, nodes)[name]
    edges = edge_index.shape[1]

    def random(*shape, needs_grad=False):
        return torch.randn(shape, dtype=dtype, requires_grad=needs_grad)

    makers = {
        "x": lambda: random(nodes, width, needs_grad=True),
        "x_dict": lambda: {"node": random(nodes, width, needs_grad=True)},
        "history": lambda: random(nodes, 2, width, needs_grad=True),
        "vectors": lambda: random(nodes, 3, width, needs_grad=True),
        "scores": lambda: random(nodes, width).softmax(1),
        "pos": lambda: random(nodes, 3),
        "normals": lambda: random(nodes, 3),
        "kind": lambda: torch.arange(nodes) * 2 // nodes,
        "ei": lambda: edge_index,
        "ei_dict": lambda: {("node", "to", "node"): edge_index},
        "reversed": lambda: edge_index.flip(0),
        "faces": lambda: torch.stack([torch.randint(nodes, (4 * nodes,)), torch.arange(4 * nodes) // 4]),
        "attr": lambda: random(edges, EDGE_WIDTH),
        "wide": lambda: random(edges, width),
        "directions": lambda: nn.functional.normalize(random(edges, 3)),
        "weight": lambda: random(edges).abs(),
        "mask": lambda: (random(edges, 1) > 0).to(dtype),
        "relation": lambda: torch.randint(RELATIONS, (edges,)),
    }
    return find(name)(*args, **{**usual, **options}).to(dtype), [makers[key]() for key in inputs.split()]


def tensors_in(value):
    """The dense floating-point ones."""
    if isinstance(value, (dict, tuple, list)):
        return [
            t for part in (value.values() if isinstance(value, dict) else value) for t in tensors_in(part)
        ]
    is_dense = isinstance(value, torch.Tensor) and value.layout is torch.strided
    return [value] if is_dense and value.is_floating_point() else []
