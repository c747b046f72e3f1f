"""Keep PyG's `to_hetero` from rewriting a model around layers that it does not recognise."""

import sys
from collections.abc import Iterator

import torch
from torch import nn

from gnnkit.base import InputTypeError


class Guarded(nn.Module):
    """A module that reads edges or pools nodes.

    PyG knows those by its own base classes. It takes any other for a function of each edge, and so never
    adds up the relations. Its tracer calls no layer, but it does list the children of each one.
    """

    def named_children(self) -> Iterator[tuple[str, nn.Module]]:
        caller = None if torch.compiler.is_compiling() else sys._getframe(1).f_globals.get("__name__")
        if caller == "torch_geometric.nn.fx":
            raise InputTypeError(
                f"PyG's to_hetero and to_hetero_with_bases do not recognise gnnkit's "
                f"{type(self).__name__}, and would give wrong values. Use gnnkit.models.to_hetero(model, "
                "metadata), or RGCNConv with num_bases"
            )
        return super().named_children()
