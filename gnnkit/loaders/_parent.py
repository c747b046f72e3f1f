"""What a sampled block knows of the whole graph."""

import os
import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import Degrees, Parent

_PROBLEM = "GCN normalisation on a sample needs the whole graph's edge weights"
_living: "weakref.WeakValueDictionary[int, SampledParent]" = weakref.WeakValueDictionary()


class SampledParent(Parent):
    """Gives layers the whole graph's degrees for the nodes of one block.

    Args:
        tables: The input nodes' `Degrees`, weighted by each numeric edge field. None is unweighted.
        fields: This block's rows of those fields, to recognise an `edge_weight` by.
        size: The number of the block's sources.
        whole: The `[nodes, 2]` range of each sampled node's edges in the whole graph, and the CSR pointers
            of the seeds' hidden edges, if there are any.
    """

    key: Tensor

    def __init__(
        self,
        tables: Mapping[str | None, Tensor],
        fields: Mapping[str, Tensor],
        size: int,
        whole: tuple[Tensor, Tensor | None],
    ) -> None:
        self.tables, self.fields, self.size, self.whole = tables, fields, size, whole
        self.given: dict[str, Any] = {}  # the rows that the caller has asked for, and may have edited
        # If edges were drawn by weight, "counts" has how many edges each stands for.
        self.weighted: Mapping[str, Tensor] | None = None
        self.__setstate__({})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Each copy has a key of its own. It is random, so that no other process's program can name it."""
        number = int.from_bytes(os.urandom(7), "little")
        vars(self).update(state, key=torch.tensor(number, device="cpu"))
        _living[number] = self

    def in_degree(self, count: int) -> Tensor:
        """How many edges each of the first nodes was sampled from. That is 0 for the outermost nodes."""
        bounds, excluded = self.whole
        degree = bounds[:count, 1] - bounds[:count, 0]
        if excluded is not None:
            degree[: len(excluded) - 1] -= excluded.diff()
        return torch.nn.functional.pad(degree, (0, count - len(degree)))

    def is_field(self, weight: Tensor) -> Tensor:
        """Whether `weight` is these edges' rows of a field, as a tensor so that a compiler can follow."""
        found = torch.zeros((), dtype=torch.bool, device=weight.device)
        for rows in (self.given if torch.compiler.is_compiling() else self.fields).values():
            if isinstance(rows, Tensor) and rows.layout is torch.strided and rows.numel() == len(weight):
                found = found | _same(rows.flatten().to(weight), weight)
        return found

    def counts(self, edges: int) -> Tensor:
        """How many edges each of this graph's stands for, where they were drawn by weight."""
        assert self.weighted is not None
        if torch.compiler.is_dynamo_compiling():
            return torch.ops.gnnkit.sample_table(self.key, None, [edges])
        return self.weighted["counts"]

    def degrees(self, weight: Tensor | None) -> Degrees:
        if weight is not None and weight.requires_grad and torch.is_grad_enabled():
            raise InputError(f"{_PROBLEM}, so edge_weight cannot be learned; use normalize=False")
        if torch.compiler.is_dynamo_compiling():
            weight = None if weight is None else weight.detach()
            return Degrees(*torch.ops.gnnkit.sample_table(self.key, weight, [self.size, 3]).unbind(1))
        return Degrees(*self._degree_table(weight).unbind(1))

    def _degree_table(self, weight: Tensor | None) -> Tensor:
        if weight is None:
            return self.tables[None][: self.size]
        asked = [name for name in self.given if name in self.fields]
        same = [name for name in asked if self.given[name].data_ptr() == weight.data_ptr()]
        for group in (same, asked, self.fields):
            if names := [n for n in group if _same(self.fields[n].flatten().to(weight), weight)]:
                break
        if not names:
            raise InputError(
                f"{_PROBLEM}, but edge_weight is not this block's rows of any edge field. Put the weights in "
                "the sampled data's edges, and pass sample.edges[name][i] with sample.blocks[i]"
            )
        first, *others = (self.tables[name][: self.size] for name in names)
        if first.isnan().any():
            raise InputError(f"{_PROBLEM}, but edges[{names[0]!r}] has a NaN; fill it in, or drop that edge")
        if not all(torch.allclose(first, other, rtol=1e-6, atol=0) for other in others):
            raise InputError(f"{_PROBLEM}, and edge_weight could be any of the fields {names}; keep only one")
        return first


def _same(first: Tensor, second: Tensor) -> Tensor:
    return ((first == second) | (first.isnan() & second.isnan())).all()


def _table(key: Tensor, weight: Tensor | None, shape: list[int]) -> Tensor:
    """A parent's degrees ``[nodes, 3]`` or counts ``[E]``.

    They are made on demand, by code that a compiler cannot follow. So compiled code calls this operator, and
    names the parent by a tensor, which lets one compilation serve every sample.
    """
    if (parent := _living.get(int(key))) is None:
        raise InputError("compiled code needs the degrees of a sample that was freed; keep a reference to it")
    table = parent.counts(*shape) if len(shape) == 1 else parent._degree_table(weight)
    return table.clone(memory_format=torch.contiguous_format)


torch.library.define("gnnkit::sample_table", "(Tensor key, Tensor? weight, SymInt[] shape) -> Tensor")
torch.library.impl("gnnkit::sample_table", "default", _table)
torch.library.register_fake("gnnkit::sample_table")(
    lambda key, weight, shape: key.new_empty(shape, dtype=torch.float64)
)
