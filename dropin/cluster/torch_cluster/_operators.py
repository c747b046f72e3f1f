"""Each search is an operator, so TorchScript, the compilers and torch.func treat it as one opaque call."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _sampling, _searches
from ._absent import absent


def _cuda_version() -> int:
    """The version that torch was built with, in the form 12080 for 12.8, or -1."""
    if torch.version.cuda is None:
        return -1
    major, minor = torch.version.cuda.split(".")[:2]
    return 1000 * int(major) + 10 * int(minor)


def _some_pairs(x: Tensor, *args: Any) -> Tensor:
    return x.new_empty((2, torch.library.get_ctx().new_dynamic_size()), dtype=torch.int64)


def _some_rows(x: Tensor, *args: Any) -> Tensor:
    return x.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _each_row(x: Tensor, *args: Any) -> Tensor:
    return x.new_empty(x.shape[0], dtype=torch.int64)


def _register(function: Callable[..., Tensor], fake: Callable[..., Tensor], *tags: torch.Tag) -> None:
    def run(*args: Any) -> Tensor:
        # After a graph break Dynamo would compile the body. `custom_op` prevents that too, but imports it.
        return (torch.compiler.disable(function) if "torch._dynamo" in sys.modules else function)(*args)

    name = function.__name__
    _OWN.define(torch.library.infer_schema(function, mutates_args=(), op_name=name), tags=tags)
    _OWN.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"gnnkit_cluster::{name}", fake, lib=_OWN)


_OWN = torch.library.Library("gnnkit_cluster", "DEF")
for _search in (_searches.radius, _searches.radius_graph, _searches.knn, _searches.knn_graph):
    _register(_search, _some_pairs)
_register(_searches.nearest, _each_row)
_register(_sampling.fps, _some_rows, torch.Tag.nondeterministic_seeded)

CUDA_VERSION = _cuda_version()
_THEIRS = torch.library.Library("torch_cluster", "FRAGMENT")
_THEIRS.define("cuda_version() -> int")
_THEIRS.impl("cuda_version", _cuda_version, "CompositeImplicitAutograd")
# PyG's Node2Vec and dropout_path call this one directly.
_THEIRS.define(
    "random_walk(Tensor rowptr, Tensor col, Tensor start, int length, float p, float q) -> (Tensor, Tensor)"
)
_THEIRS.impl("random_walk", absent("random_walk"), "CompositeImplicitAutograd")
